//! Scatter-gather: have parts worked on, and await one result.

mod late;
mod policy;
mod run;

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::policy::Gathering;
pub use self::run::ScatterHandle;
use crate::{Data, Delivery, Engine, Error, Handled, Listener, Reason, Refusal};

/// Sends parts to async functions or actors, and gathers their replies of type `R`.
///
/// A gather ends when every part has answered, at its quorum, or at its timeout. It lives in
/// memory, like the caller that awaits it. For work that must outlive a crash, use a
/// [`Splitter`](crate::Splitter), a listener and [`Aggregator::parts`](crate::Aggregator::parts).
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Engine, ScatterGather};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let numbers = ScatterGather::new("numbers").timeout(Duration::from_secs(2)).start(&engine).await?;
///
/// let gathered = numbers.run(["1", "two", "3"], |text| async move { text.parse::<u8>() }).await?;
/// assert_eq!(gathered.replies, [(0, 1), (2, 3)]);
/// assert_eq!(gathered.failed[0].0, 1);
/// # Ok(()) }
/// ```
#[must_use]
pub struct ScatterGather<R> {
    name: String,
    policy: Gathering<R>,
    concurrency: usize,
    on_late: Option<Listener<LateReply<R>>>,
}

/// The result of one gather. Each part is in exactly one of its three lists, by index, ascending.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gathered<R> {
    /// The gather's id, which its late replies carry.
    pub id: Uuid,
    /// The parts that replied.
    pub replies: Vec<(usize, R)>,
    /// The parts whose work failed or panicked.
    pub failed: Vec<(usize, Refusal)>,
    /// The parts that had not answered, or had not been sent.
    pub missing: Vec<usize>,
    /// What ended it: `Size` once every part had answered, `Quorum`, `Timeout`, or `Flush` at shutdown.
    pub reason: Reason,
    /// Whether every part replied, or the quorum did.
    pub complete: bool,
}

/// An answer that came after its gather had ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LateReply<R> {
    /// The gather's id.
    pub gather: Uuid,
    /// The part's index.
    pub index: usize,
    /// The reply, or why the work failed.
    pub answer: Result<R, Refusal>,
}

impl<R: Data> ScatterGather<R> {
    /// Works on all parts at once, and waits 30 seconds for all of them.
    pub fn new(name: impl Into<String>) -> Self {
        let (timeout, eviction) = (Duration::from_secs(30), Duration::from_secs(180));
        let policy = Gathering {
            timeout,
            quorum: None,
            eviction,
            replies: PhantomData,
        };
        Self {
            name: name.into(),
            policy,
            concurrency: usize::MAX,
            on_late: None,
        }
    }

    /// Ends a gather this long after it began, with whatever has come.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// Ends a gather at this many replies. Failures do not count.
    pub fn quorum(mut self, replies: usize) -> Self {
        self.policy.quorum = Some(replies);
        self
    }

    /// Works on this many parts of a gather at once. With 1, they go strictly in order. No part is
    /// sent once its gather has ended.
    pub fn concurrency(mut self, parts: usize) -> Self {
        self.concurrency = parts;
        self
    }

    /// How long after a gather's end its unfinished work goes on, and its answers go to the
    /// late route; 180 seconds by default. Then that work is dropped.
    pub fn eviction(mut self, eviction: Duration) -> Self {
        self.policy.eviction = eviction;
        self
    }

    /// The route for late answers. It is retried like any route. Without one, or when its attempts
    /// are used up, they are only logged.
    #[doc(alias = "invalidate")]
    pub fn on_late<Handling>(
        mut self,
        route: impl Fn(Delivery<LateReply<R>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        self.on_late = Some(Listener::from_fn("late", route));
        self
    }

    /// Starts its actors.
    pub async fn start(self, engine: &Engine) -> Result<ScatterHandle<R>, Error> {
        Error::unless_broken(
            &self.name,
            [
                (self.policy.timeout.is_zero(), "`timeout` must be positive"),
                (self.policy.quorum == Some(0), "`quorum` must be positive"),
                (self.concurrency == 0, "`concurrency` must be positive"),
            ],
        )?;
        ScatterHandle::start(self, engine).await
    }
}

impl<R> fmt::Debug for ScatterGather<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScatterGather")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
