//! A durable queue whose readers merge what is already waiting, as IBM FTM does on MQ.

mod coalesce;
mod core;
mod event;
mod listener;
mod merge;
mod request;
mod rounds;
mod stage;
mod store;
mod table;
mod unit;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::coalesce::Coalesce;
use self::core::QueueCore;
pub use self::event::{CorrelationId, Event, Mergeable, Merged};
use self::listener::QueueListeners;
use self::merge::MergeRules;
use self::request::Arrivals;
pub use self::request::Received;
use self::stage::QueueStage;
use self::store::QueueStore;
pub(crate) use self::store::{COUNTERS as COUNTERS_ENTRY, stored_depth};
use self::unit::QueueAccess;
pub use self::unit::{QueueHandle, UnitOfWork};
use crate::{Chain, Codec, Data, Engine, Error, Listener};

/// A queue of events: first in, first out within a priority, with its backlog on disk.
///
/// A consumer that keeps up gets each event at once, and one that falls behind gets fewer, fuller
/// ones. Read it with a [`listener`](Self::listener) or with units of work, or put it in the middle
/// of a chain with [`Chain::coalesce`].
///
/// ```
/// # use gatherer_actors::{Engine, Event, Queue};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let payments = Queue::new("payments").threshold(|_| 50).start(&engine).await?;
///
/// let mut work = payments.begin();
/// work.raise(Event::new("settled", 'A', [1]));
/// work.raise(Event::new("settled", 'A', [2]));
/// work.commit().await?;
///
/// let mut work = payments.begin();
/// assert_eq!(work.get().await?.unwrap().event.values, [1, 2]);
/// work.commit().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Queue<E> {
    name: String,
    rules: MergeRules<E>,
    max_depth: u64,
    backout_limit: u32,
    pace: Option<Duration>,
    in_memory: bool,
    codec: Option<Codec>,
    listeners: Vec<Listener<Merged<E>>>,
}

impl<E: Mergeable> Queue<E> {
    /// A queue that merges up to 100 values. Its name identifies its events in the store.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            rules: MergeRules {
                threshold: Arc::new(|_| 100),
                enabled: true,
                tag_below_percent: 100,
                merge_below_percent: 100,
            },
            max_depth: u64::MAX,
            backout_limit: 10,
            pace: None,
            in_memory: false,
            codec: None,
            listeners: Vec::new(),
        }
    }

    /// The most values in an event that is merged into this one, as its type has it.
    pub fn threshold(mut self, values: impl Fn(&E) -> u64 + Send + Sync + 'static) -> Self {
        self.rules.threshold = Arc::new(values);
        self
    }

    /// Whether events are tagged, and merged when read: FTM's `ENABLE_EVENT_MERGE`. Those raised in
    /// one unit of work merge either way.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.rules.enabled = enabled;
        self
    }

    /// On writing, tags an event whose count is below this share of its threshold: FTM's
    /// `REAGGR_THRESH_OUT`. It is clamped to 1..=100, and 100 by default.
    pub fn tag_below_percent(mut self, percent: u32) -> Self {
        self.rules.tag_below_percent = percent;
        self
    }

    /// On reading, merges into an event whose count is below this share of its threshold: FTM's
    /// `REAGGR_THRESH_IN`. It is clamped to 1..=100, and 100 by default.
    pub fn merge_below_percent(mut self, percent: u32) -> Self {
        self.rules.merge_below_percent = percent;
        self
    }

    /// Refuses events while it holds this many. By default only the store limits it.
    pub fn max_depth(mut self, events: u64) -> Self {
        self.max_depth = events;
        self
    }

    /// An event that units of work have backed out this often is a dead letter; 10 by default. A
    /// listener goes by its own [`Retry`](crate::Retry).
    pub fn backout_limit(mut self, backouts: u32) -> Self {
        self.backout_limit = backouts;
        self
    }

    /// For [`Chain::coalesce`]: the least time between two reads.
    pub fn pace(mut self, pace: Duration) -> Self {
        self.pace = Some(pace);
        self
    }

    /// Keeps the events in memory, even on an engine that has a store.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// How its events are encoded.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = Some(codec);
        self
    }

    /// Adds a merging reader. QueueListeners compete, so each event goes to one of them.
    ///
    /// It takes the oldest event and merges later ones with the same tag into it, until the
    /// threshold is reached, none waits, or the next cannot merge. If a merged event fails, its
    /// members are retried singly. While it pauses before a retry, another reader may take the event.
    pub fn listener(mut self, listener: Listener<Merged<E>>) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Starts its actors. The backlog stays in the store.
    pub async fn start(self, engine: &Engine) -> Result<QueueHandle<E>, Error> {
        let mut chain = Chain::new(&self.name);
        chain.draft.settings.in_memory = self.in_memory;
        chain.start_queue(self, engine).await
    }

    fn core<In>(&self, chain: &mut Chain<In, E>, misplaced: (bool, &'static str)) -> QueueCore<E> {
        let names: HashSet<_> = self.listeners.iter().map(Listener::name).collect();
        let rules = [
            (
                names.len() < self.listeners.len(),
                "two listeners have one name",
            ),
            (self.max_depth == 0, "`max_depth` must be positive"),
            (self.backout_limit == 0, "`backout_limit` must be positive"),
            (self.pace == Some(Duration::ZERO), "`pace` must be positive"),
            misplaced,
        ];
        chain.draft.report_broken(&self.name, rules);
        QueueCore {
            refuser: chain.draft.named_step(&self.name),
            rules: self.rules.clone(),
            store: QueueStore::in_memory(),
            max_depth: self.max_depth,
            in_memory: self.in_memory,
            codec: self.codec,
            spot_check: Default::default(),
            counts: Default::default(),
            first_new: None,
        }
    }
}

impl<E> fmt::Debug for Queue<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl<In: 'static, E: Mergeable> Chain<In, E> {
    /// Adds a queue, and a merging reader that passes its events to the next step.
    ///
    /// The reader keeps the queue's [`pace`](Queue::pace). With none it reads at once, unless a
    /// listener of the chain is 256 results behind. A flush drains the queue whatever the pace.
    pub fn coalesce(mut self, queue: Queue<E>) -> Chain<In, Merged<E>> {
        let core = queue.core(
            &mut self,
            (
                !queue.listeners.is_empty(),
                "after `coalesce`, listeners go on the chain",
            ),
        );
        self.then(Coalesce::new(core, queue.pace))
    }
}

impl<In: Data, E: Mergeable> Chain<In, E> {
    /// Ends the chain in a queue, and starts it. Each result is written to the queue in the commit
    /// that makes it, so a slow reader gets an aggregator's releases merged.
    pub async fn start_queue(
        mut self,
        queue: Queue<E>,
        engine: &Engine,
    ) -> Result<QueueHandle<E, In>, Error> {
        let core = queue.core(
            &mut self,
            (queue.pace.is_some(), "`pace` is for `coalesce` only"),
        );
        let Queue {
            name: step,
            rules,
            backout_limit,
            listeners,
            ..
        } = queue;
        let arrivals = Arrivals::default();
        let stage = QueueStage {
            core,
            backout_limit,
            arrivals: arrivals.clone(),
            listeners,
            listener_actors: QueueListeners::new(),
            held: Default::default(),
            rounds: Default::default(),
        };
        let handle = self.then(stage).start(engine).await?;
        let queue = Arc::new(QueueAccess {
            controller: handle.controller().clone(),
            step,
            rules,
            arrivals,
        });
        Ok(QueueHandle { handle, queue })
    }
}
