//! A listener as it is set up.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Context, Recipient};

use super::delivery::{Delivery, Handled, Handler, handler_of};
use super::kind::{Kind, Kinds};
use super::recipient::{handler_of_actor, handler_of_factory};
use super::retry::Retry;
use super::sink::Sink;
use super::stream::{self, Reading, Releases};
use crate::{Data, Error};

/// A hash of a result's key, if it has one.
pub(crate) type OrderKey<T> = Arc<dyn Fn(&T) -> Option<u64> + Send + Sync>;

pub(crate) enum Target<T> {
    Handler(Handler<T>),
    Sink(Box<dyn Sink<T>>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub retry: Retry,
    pub concurrency: usize,
    pub backlog: usize,
    pub time_limit: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            retry: Retry::default(),
            concurrency: 1,
            backlog: 100_000,
            time_limit: None,
        }
    }
}

/// A named subscription to the results of an aggregator or a chain.
///
/// Each result is delivered after its commit, in order, and again until it is acknowledged; so a
/// listener may see one twice, with the same id. The subscription is stored: in a run without
/// this listener, or once its actor has stopped, its results wait for it.
///
/// ```
/// # use gatherer_actors::{Delivery, Listener, Release, Retry};
/// let audit = Listener::from_fn("audit", |order: Delivery<Release<u64, Vec<String>>>| async move {
///     println!("order {} has {} lines", order.key, order.body.len());
/// })
/// .include_timed_out()
/// .retry(Retry::attempts(3));
/// ```
#[must_use]
pub struct Listener<T> {
    pub(crate) name: String,
    pub(crate) target: Target<T>,
    pub(crate) kinds: Kinds,
    /// An aggregator's routes are not subscribed in a run that does not declare them.
    pub(crate) stored: bool,
    pub(crate) order_key: Option<OrderKey<T>>,
    pub(crate) options: Options,
    pub(crate) stream: Option<Arc<Reading>>,
}

impl<T: Data> Listener<T> {
    /// Delivers to an actix actor of yours, which acknowledges by answering `Ok`.
    ///
    /// If the actor dies during a delivery, senders are refused while a result waits for it.
    /// [`supervised`](Self::supervised) replaces the actor instead.
    pub fn new(name: impl Into<String>, actor: Recipient<Delivery<T>>) -> Self {
        Self::of(name.into(), Target::Handler(handler_of_actor(actor)))
    }

    /// Delivers to an actor that `create` makes on a thread of the engine's, and makes again
    /// whenever it has panicked or stopped. The delivery that it died in is retried.
    ///
    /// ```
    /// # use gatherer_actors::actix::{Actor, Context, Handler};
    /// # use gatherer_actors::{Delivery, Listener, Nack};
    /// struct Printer;
    ///
    /// impl Actor for Printer {
    ///     type Context = Context<Self>;
    /// }
    ///
    /// impl Handler<Delivery<String>> for Printer {
    ///     type Result = Result<(), Nack>;
    ///
    ///     fn handle(&mut self, line: Delivery<String>, _: &mut Context<Self>) -> Self::Result {
    ///         Ok(println!("{}", *line))
    ///     }
    /// }
    ///
    /// let printer: Listener<String> = Listener::supervised("printer", || Printer);
    /// ```
    pub fn supervised<A>(name: impl Into<String>, create: impl Fn() -> A + Send + 'static) -> Self
    where
        A: Actor<Context = Context<A>> + actix::Handler<Delivery<T>>,
    {
        let start = Box::new(move || create().start().recipient());
        Self::of(name.into(), Target::Handler(handler_of_factory(start)))
    }

    /// Delivers to an async function, which acknowledges by returning `()` or `Ok`. It runs on a
    /// thread of the engine's, in a tokio runtime.
    pub fn from_fn<Handling>(
        name: impl Into<String>,
        handle: impl Fn(Delivery<T>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        Self::of(name.into(), Target::Handler(handler_of(handle)))
    }

    /// Delivers to a `Stream` that you read, acknowledging each result when it is dealt with. What
    /// is not acknowledged comes again, after a crash too.
    ///
    /// The next result comes once the last is answered. To hold several at once, as
    /// `for_each_concurrent` and `chunks` do, set [`concurrency`](Self::concurrency) to that many.
    ///
    /// ```
    /// # use gatherer_actors::{Aggregator, Engine, Listener};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let engine = Engine::in_memory();
    /// let (listener, mut releases) = Listener::stream("printer");
    /// let pairs = Aggregator::batches("pairs").max_size(2).listener(listener).start(&engine).await?;
    /// pairs.send_all([1, 2]).await.into_result()?;
    ///
    /// while let Some(pair) = releases.recv().await {
    ///     println!("{:?}", pair.body);
    ///     pair.ack();
    /// #   engine.shutdown().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn stream(name: impl Into<String>) -> (Self, Releases<T>) {
        let reading = Arc::<Reading>::default();
        let (handler, releases) = stream::open(reading.clone());
        let mut listener = Self::of(name.into(), Target::Handler(handler));
        listener.stream = Some(reading);
        (listener, releases)
    }

    /// Delivers to a [`Sink`], many at a time. A sink is retried until it works, and only what it
    /// [rejects](crate::Written::rejecting) becomes a dead letter.
    pub fn sink(name: impl Into<String>, sink: impl Sink<T>) -> Self {
        Self::of(name.into(), Target::Sink(Box::new(sink)))
    }

    fn of(name: String, target: Target<T>) -> Self {
        Self {
            name,
            target,
            kinds: Kinds::NONE.with(Kind::Complete),
            stored: true,
            order_key: None,
            options: Options::default(),
            stream: None,
        }
    }

    pub(crate) fn routes(handler: Handler<T>, kinds: Kinds) -> Self {
        Self {
            kinds,
            stored: false,
            ..Self::of("(routes)".into(), Target::Handler(handler))
        }
    }

    /// Also delivers partial releases: groups that timed out, or were flushed before they were whole.
    pub fn include_timed_out(mut self) -> Self {
        self.kinds = self.kinds.with(Kind::Partial);
        self
    }

    /// How a failed delivery is retried. Later results wait behind it.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.options.retry = retry;
        self
    }

    /// Has this many deliveries under way at once, and so gives up their order. The default is 1.
    pub fn concurrency(mut self, deliveries: usize) -> Self {
        self.options.concurrency = deliveries;
        self
    }

    /// With [`concurrency`](Self::concurrency), delivers the results of each key one at a time and
    /// in order. One that waits for its key keeps no other key waiting, and one with no key waits
    /// for none. A queue's listener does not take this option.
    pub fn ordered_by<K: Hash>(
        mut self,
        key: impl Fn(&T) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let hasher = foldhash::quality::RandomState::default();
        self.order_key = Some(Arc::new(move |result| Some(hasher.hash_one(key(result)?))));
        self
    }

    /// Counts a delivery that takes longer than this as failed. By default there is no limit.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.options.time_limit = Some(limit);
        self
    }

    /// How many results may wait for this listener; 100,000 by default. At the limit senders wait,
    /// or are refused with [`BacklogFull`](crate::Code::BacklogFull) if the listener is away. Results
    /// that are only in memory are also limited to 64 MiB.
    pub fn backlog(mut self, results: usize) -> Self {
        self.options.backlog = results;
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Options {
            retry,
            concurrency,
            backlog,
            time_limit,
        } = self.options;
        let rules = [
            (self.name.is_empty(), "the listener's name is empty"),
            (retry.attempts == 0, "`attempts` must be positive"),
            (concurrency == 0, "`concurrency` must be positive"),
            (backlog == 0, "`backlog` must be positive"),
            (
                time_limit == Some(Duration::ZERO),
                "`time_limit` must be positive",
            ),
        ];
        Error::unless_broken(&self.name, rules)
    }
}

impl<T> fmt::Debug for Listener<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("name", &self.name)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
