//! Engines on each kind of store, and the orders that most tests send.

mod disk;
mod logs;

use std::future::{Ready, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gatherer_actors::store::{LmdbStore, MemoryStore};
use gatherer_actors::*;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use self::disk::Disk;
pub use self::logs::Logs;

enum Place {
    Lmdb(TempDir),
    MemoryStore(MemoryStore),
    Nowhere,
}

/// An engine on a manual clock, whose store can be made to fail.
pub struct Rig {
    pub engine: Engine,
    pub clock: ManualClock,
    pub disk: Disk,
    /// For the next engine.
    pub shards: usize,
    pub memory_budget: usize,
    place: Place,
}

impl Rig {
    pub fn lmdb() -> Self {
        Self::on(Place::Lmdb(tempfile::tempdir().unwrap()))
    }

    pub fn memory_store() -> Self {
        Self::on(Place::MemoryStore(MemoryStore::default()))
    }

    pub fn in_memory() -> Self {
        Self::on(Place::Nowhere)
    }

    /// One on disk, and one with no store.
    pub fn both() -> impl Iterator<Item = Self> {
        [Self::lmdb, Self::in_memory].into_iter().map(|rig| rig())
    }

    /// Those that can be restarted.
    pub fn stored() -> impl Iterator<Item = Self> {
        [Self::lmdb, Self::memory_store]
            .into_iter()
            .map(|rig| rig())
    }

    fn on(place: Place) -> Self {
        let mut rig = Self {
            engine: Engine::in_memory(),
            clock: ManualClock::default(),
            disk: Disk::default(),
            shards: 3,
            memory_budget: usize::MAX,
            place,
        };
        rig.crash(());
        rig
    }

    /// The same rig on a new engine with this budget.
    pub fn with_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self.crash(());
        self
    }

    /// Gives the next engine other shards, and a budget from nothing to plenty.
    pub fn rearrange(&mut self, random: &mut fastrand::Rng) {
        self.shards = random.usize(1..5);
        self.memory_budget = [0, 6000, usize::MAX][random.usize(0..3)];
    }

    /// Drops the engine with no shutdown, and opens the next. It takes the handles, since they
    /// would keep the old engine running.
    pub fn crash<Handles>(&mut self, handles: Handles) {
        drop(handles);
        self.engine = Engine::in_memory();
        let builder = Engine::builder()
            .clock(&self.clock)
            .shards(self.shards)
            .memory_budget(self.memory_budget);
        let (kind, engine) = match &self.place {
            Place::Lmdb(directory) => (
                "LMDB",
                builder.store(self.disk.around(LmdbStore::open(directory).unwrap())),
            ),
            Place::MemoryStore(store) => (
                "a memory store",
                builder.store(self.disk.around(store.clone())),
            ),
            Place::Nowhere => ("no store", builder.in_memory()),
        };
        println!("an engine on {kind}");
        self.engine = engine;
    }

    pub async fn start<P: Policy>(
        &self,
        aggregator: Aggregator<P>,
    ) -> Handle<P::Item, Release<P::Key, P::Output>> {
        aggregator.start(&self.engine).await.unwrap()
    }

    /// Starts the aggregator with a listener that takes every release.
    pub async fn watch<P: Policy>(
        &self,
        aggregator: Aggregator<P>,
    ) -> Watched<P::Item, Release<P::Key, P::Output>> {
        let seen = Seen::default();
        let listener = seen.listener("watch").include_timed_out();
        (self.start(aggregator.listener(listener)).await, seen)
    }

    /// Starts the chain with a listener at its end.
    pub async fn watch_chain<In: Data, Out: Data>(
        &self,
        chain: Chain<In, Out>,
    ) -> Watched<In, Out> {
        let seen = Seen::default();
        let chain = chain.listener(seen.listener("watch"));
        (chain.start(&self.engine).await.unwrap(), seen)
    }

    pub async fn settle(&self) {
        self.engine.settle().await.unwrap();
    }

    /// Settles, however often a store failure that is over is still reported.
    pub async fn recover(&self) {
        while let Err(error) = self.engine.settle().await {
            assert_eq!(error.code(), Code::ObjectStoreAccess, "{error}");
        }
    }

    /// Finishes the present work, lets the time pass, and finishes what that causes.
    pub async fn pass(&self, seconds: u64) {
        self.settle().await;
        self.clock.advance(secs(seconds));
        self.settle().await;
    }

    /// What has been delivered since the last look, once nothing is left to do.
    pub async fn take<T: Data>(&self, seen: &Seen<T>) -> Vec<T> {
        self.settle().await;
        seen.take()
    }

    pub async fn bodies<K: Data, B: Data>(&self, seen: &Seen<Release<K, B>>) -> Vec<B> {
        self.take(seen)
            .await
            .into_iter()
            .map(|release| release.body)
            .collect()
    }

    /// Each release's body, its reason, and whether it is partial.
    pub async fn endings<K: Data, B: Data>(
        &self,
        seen: &Seen<Release<K, B>>,
    ) -> Vec<(B, Reason, bool)> {
        let ending = |release: Release<K, B>| {
            (
                release.body,
                release.aggregation.reason.unwrap(),
                release.partial,
            )
        };
        self.take(seen).await.into_iter().map(ending).collect()
    }

    pub async fn letters<In: Data, Out: Data>(&self, handle: &Handle<In, Out>) -> Vec<DeadLetter> {
        self.settle().await;
        handle.dead_letters(.., usize::MAX).await.unwrap()
    }
}

pub type Watched<In, Out> = (Handle<In, Out>, Seen<Out>);

/// A list that the engine's threads add to.
#[derive(Clone)]
pub struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Data> Seen<T> {
    pub fn push(&self, value: T) {
        self.0.lock().unwrap().push(value);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn route(&self) -> impl Fn(Delivery<T>) -> Ready<()> + Send + use<T> {
        let seen = self.clone();
        move |delivery| {
            seen.push(delivery.into_owned());
            ready(())
        }
    }

    pub fn listener(&self, name: &str) -> Listener<T> {
        Listener::from_fn(name, self.route())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub order: u32,
    pub of: u32,
    pub number: u32,
}

pub fn line(order: u32, of: u32, number: u32) -> Line {
    Line { order, of, number }
}

pub type Order = Release<u32, Vec<u32>>;
pub type Orders = Aggregator<Standard<Line, u32, List<Line, u32>>>;

/// Groups of line numbers, which time out after 30 seconds.
pub fn orders() -> Orders {
    orders_named("orders")
}

pub fn orders_named(name: &str) -> Orders {
    Aggregator::groups(name, |line: &Line| line.order)
        .content(|line| line.number)
        .size(|line| line.of)
        .timeout(secs(30))
}

pub fn numbers() -> Aggregator<Standard<u32, ()>> {
    Aggregator::batches("numbers")
}

/// `GATHERER_SEEDS` says how many, and `GATHERER_SEED` which is first.
pub fn seeds() -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let first = setting("GATHERER_SEED").unwrap_or(0);
    first..first + setting("GATHERER_SEEDS").unwrap_or(12)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

/// Sends the items in one commit, and expects all of them to be accepted.
pub async fn send<In: Data, Out: Data>(
    handle: &Handle<In, Out>,
    items: impl IntoIterator<Item = In>,
) {
    handle.send_all(items).await.into_result().unwrap();
}

/// The code with which the item is refused.
pub async fn refusal<In: Data, Out: Data>(handle: &Handle<In, Out>, item: In) -> Code {
    handle.send(item).await.unwrap_err().code()
}

pub fn codes<T>(report: &Report<T>) -> Vec<Code> {
    report.refused.iter().map(Refused::code).collect()
}

/// The counts of the first step that holds state.
pub async fn held<In: Data, Out: Data>(handle: &Handle<In, Out>) -> StepStats {
    handle.stats().await.unwrap().steps.remove(0)
}

/// A listener that rejects everything.
pub fn rejecting<T: Data>(name: &str) -> Listener<T> {
    Listener::from_fn(name, |_| ready(Err::<(), _>(Nack::reject("no"))))
}

/// A listener that notes each attempt's number and release, and fails those before `works_at`.
pub fn flaky(works_at: u32, attempts: &Seen<(u32, Order)>) -> Listener<Order> {
    let attempts = attempts.clone();
    Listener::from_fn("flaky", move |order: Delivery<Order>| {
        let attempt = order.attempt();
        attempts.push((attempt, order.into_owned()));
        ready(if attempt < works_at {
            Err("not yet")
        } else {
            Ok(())
        })
    })
    .retry(Retry::attempts(4).backoff(secs(1), secs(3)))
}

/// A listener that tells when each delivery starts, and ends one for each permit that it is given.
pub struct Gate {
    pub entered: tokio::sync::mpsc::UnboundedReceiver<u32>,
    pub permits: Arc<tokio::sync::Semaphore>,
}

pub fn gated() -> (Listener<Order>, Gate) {
    let (enter, entered) = tokio::sync::mpsc::unbounded_channel();
    let gate = Gate {
        entered,
        permits: Arc::new(tokio::sync::Semaphore::new(0)),
    };
    let permits = gate.permits.clone();
    let listener = Listener::from_fn("gated", move |order: Delivery<Order>| {
        let (enter, permits) = (enter.clone(), permits.clone());
        async move {
            let _ = enter.send(order.key);
            permits.acquire().await.unwrap().forget();
        }
    });
    (listener, gate)
}
