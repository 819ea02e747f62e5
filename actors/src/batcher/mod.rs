//! Calls that gather into batches, where each caller awaits its own answer.
//!
//! Nothing is stored, since no caller outlives the process. So a batcher needs no engine, and its
//! handler runs on the user's own runtime, beside the connection pools that it uses.

mod handle;
mod waiting;
mod worker;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

pub use self::handle::{AskError, BatcherHandle};
use self::waiting::Equivalence;
use self::worker::Shared;
use crate::Error;
use crate::blocking::background_runtime;
use crate::threads::no_thread;

const MOST_BACKLOG: usize = u32::MAX as usize >> 3;

/// One for each request, in their order.
enum Answers<A, E> {
    All(Vec<A>),
    Each(Vec<Result<A, E>>),
}

type Handler<Q, A, E> =
    Box<dyn Fn(Vec<Q>) -> BoxFuture<'static, Result<Answers<A, E>, E>> + Send + Sync>;

/// Gathers requests `Q` into batches for one async handler, and gives each caller its own answer
/// `A` or the error `E`: a data loader, a bulk insert, or batched inference.
///
/// By default a request goes at once if the handler has room, and batches form only while it is
/// busy. [`linger`](Self::linger) trades latency for fuller batches.
///
/// ```
/// # use gatherer_actors::{Batcher, BatcherHandle};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// async fn load_names(ids: Vec<u64>) -> std::io::Result<Vec<String>> {
///     Ok(ids.iter().map(|id| format!("user {id}")).collect()) // one query
/// }
///
/// let names: BatcherHandle<u64, String, std::io::Error> =
///     Batcher::new("names", load_names).max_size(500).merge_equal().start()?;
///
/// let (first, second) = tokio::join!(names.ask(7), names.ask(8));
/// assert_eq!((first?, second?), ("user 7".into(), "user 8".into()));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Batcher<Q, A, E> {
    name: String,
    handler: Handler<Q, A, E>,
    max_size: usize,
    linger: Duration,
    concurrency: usize,
    backlog: usize,
    same_key: Option<Equivalence<Q>>,
    merging: Option<Merging<Q, A>>,
}

struct Merging<Q, A> {
    same_request: Equivalence<Q>,
    copy: fn(&A) -> A,
}

impl<Q: Send + 'static, A: Send + 'static, E: Send + Sync + 'static> Batcher<Q, A, E> {
    /// `handler` gives an answer for each request, in their order. Its error goes to every caller
    /// in the batch. `name` is for logs and errors.
    pub fn new<Handling>(
        name: impl Into<String>,
        handler: impl Fn(Vec<Q>) -> Handling + Send + Sync + 'static,
    ) -> Self
    where
        Handling: Future<Output = Result<Vec<A>, E>> + Send + 'static,
    {
        let handler = move |requests| handler(requests).map_ok(Answers::All).boxed();
        Self::of(name.into(), Box::new(handler))
    }

    /// Like [`new`](Self::new), where one request can fail and the rest of its batch succeed.
    pub fn try_each<Handling>(
        name: impl Into<String>,
        handler: impl Fn(Vec<Q>) -> Handling + Send + Sync + 'static,
    ) -> Self
    where
        Handling: Future<Output = Result<Vec<Result<A, E>>, E>> + Send + 'static,
    {
        let handler = move |requests| handler(requests).map_ok(Answers::Each).boxed();
        Self::of(name.into(), Box::new(handler))
    }

    fn of(name: String, handler: Handler<Q, A, E>) -> Self {
        Self {
            name,
            handler,
            max_size: 100,
            linger: Duration::ZERO,
            concurrency: 4,
            backlog: 10_000,
            same_key: None,
            merging: None,
        }
    }

    /// The most requests in one batch; 100 by default.
    pub fn max_size(mut self, requests: usize) -> Self {
        self.max_size = requests;
        self
    }

    /// Holds a batch that is not full for this long after its first request, on tokio's clock.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// How many batches are handled at once, over all keys; 4 by default.
    pub fn concurrency(mut self, batches: usize) -> Self {
        self.concurrency = batches;
        self
    }

    /// How many calls may be in batches, waiting or being handled; 10,000 by default. Further
    /// callers wait for room, in order.
    pub fn backlog(mut self, calls: usize) -> Self {
        self.backlog = calls;
        self
    }

    /// Gives each key batches of its own, such as one table or one model.
    pub fn by_key<K: Eq + Hash>(mut self, key: impl Fn(&Q) -> K + Send + Sync + 'static) -> Self {
        let (key, hasher) = (Arc::new(key), foldhash::fast::RandomState::default());
        let same_key = key.clone();
        self.same_key = Some(Equivalence {
            hash: Box::new(move |request| hasher.hash_one(key(request))),
            holds: Box::new(move |one, other| same_key(one) == same_key(other)),
        });
        self
    }

    /// Puts equal requests into a batch once, and copies the answer. A request never joins one
    /// that the handler already has, so no answer is older than its call.
    pub fn merge_equal(mut self) -> Self
    where
        Q: Eq + Hash,
        A: Clone,
    {
        let hasher = foldhash::fast::RandomState::default();
        self.merging = Some(Merging {
            same_request: Equivalence {
                hash: Box::new(move |request| hasher.hash_one(request)),
                holds: Box::new(Q::eq),
            },
            copy: A::clone,
        });
        self
    }

    /// Starts it on the current tokio runtime. Outside any, it runs on a thread of the library's.
    pub fn start(self) -> Result<BatcherHandle<Q, A, E>, Error> {
        let can_fill = self.max_size <= self.backlog;
        let rules = [
            (self.max_size == 0, "`max_size` must be positive"),
            (self.concurrency == 0, "`concurrency` must be positive"),
            (
                !(1..=MOST_BACKLOG).contains(&self.backlog),
                "`backlog` must be positive, and below 2^29",
            ),
            (
                self.linger == Duration::MAX && !can_fill,
                "no batch would ever go: `linger` is endless, and `backlog` is below `max_size`",
            ),
        ];
        Error::unless_broken(&self.name, rules)?;
        let runtime = match tokio::runtime::Handle::try_current() {
            Ok(current) => current,
            Err(_) => background_runtime().map_err(no_thread)?.clone(),
        };
        Ok(BatcherHandle(Shared::new(self, runtime)))
    }
}

impl<Q, A, E> fmt::Debug for Batcher<Q, A, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
