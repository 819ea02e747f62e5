//! The engine: a store, a clock and the threads that its actors share.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};

use crate::budget::{Budget, DEFAULT_BUDGET};
use crate::chain::Controller;
use crate::clock::Clock;
use crate::persistence::{Persistence, Role, SharedStore};
use crate::store::{LmdbStore, MemoryStore, Store};
use crate::threads::Pool;
use crate::validator::SharedIdStores;
use crate::{Error, ManualClock, Time, lock};

/// Each listener has a thread to itself up to this many, so one that blocks holds up no other.
const LISTENER_THREADS: usize = 32;
/// Dead letters that nobody looks at must not take all the memory.
const DEAD_LETTER_MEMORY: u64 = 256 << 20;
pub(crate) const MOST_SHARDS: usize = 1024;

/// What aggregators and chains run on. It is cheap to clone, and works from any async runtime.
///
/// End it with [`shutdown`](Self::shutdown). Dropping the last clone and the last
/// [`Handle`](crate::Handle) stops it as a crash would: what was accepted is in the store.
/// A clone that a route or a listener has captured is never dropped before the shutdown.
///
/// ```
/// # use gatherer_actors::Engine;
/// # #[tokio::main] async fn main() -> Result<(), gatherer_actors::Error> {
/// # let state = tempfile::tempdir().unwrap();
/// let engine = Engine::open(&state)?;
/// // start aggregators on it, and send to them
/// engine.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Running>);

/// Ends the engine when the user lets go of it. The engine's own actors hold only the [`Core`].
struct Running {
    core: Arc<Core>,
    /// In the order of their start. A chain that is still starting has only its name.
    chains: Mutex<Vec<(String, Option<Controller>)>>,
    shutdown: OnceCell<Result<(), Error>>,
}

pub(crate) struct Core {
    pub clock: Clock,
    pub grace: Duration,
    pub shards: usize,
    pub budget: Arc<Budget>,
    pub chain_threads: Pool,
    pub shard_threads: Pool,
    pub listener_threads: Pool,
    store_thread: Pool,
    durable: Option<LazyPersistence>,
    /// Holds the dead letters of chains in memory.
    volatile: LazyPersistence,
    pub id_stores: SharedIdStores,
    activity: AtomicU64,
    stopped: watch::Sender<bool>,
}

struct LazyPersistence {
    store: SharedStore,
    started: OnceCell<Persistence>,
}

/// Settings for an [`Engine`].
///
/// ```
/// # use gatherer_actors::Engine;
/// # let state = tempfile::tempdir()?;
/// let engine = Engine::builder().shards(4).memory_budget(256 << 20).open(&state)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct EngineBuilder {
    clock: Clock,
    store_limit: Option<u64>,
    grace: Duration,
    shards: Option<usize>,
    memory_budget: usize,
}

impl EngineBuilder {
    /// Takes the time from this clock and not from the system's.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = Clock::Manual(clock.clone());
        self
    }

    /// How long a shutdown waits for each chain's listeners. The default is 30 seconds.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Refuses new items while the store holds more than this many bytes. Timers, deliveries and
    /// operators still work, and free space. By default only the disk limits it.
    ///
    /// The dead letters of all chains in memory are held to the same limit, by default 256 MiB.
    pub fn store_limit(mut self, bytes: u64) -> Self {
        self.store_limit = Some(bytes);
        self
    }

    /// Over how many shards each aggregator spreads its keys, from 1 to 1,024. The default is the
    /// number of cores. Results do not depend on it, and it can change between runs.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = Some(shards.clamp(1, MOST_SHARDS));
        self
    }

    /// About how many bytes stored groups and remembered ids may take in memory; 1 GiB by default.
    /// Past that, idle ones sleep in the store until an item or a deadline needs them. A sleeping
    /// group still takes about 65 bytes and an id about 20, and a quarter of the budget is always
    /// left for what is awake.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// An engine whose state is in LMDB in `directory`, which is created if need be.
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Engine, Error> {
        Ok(self.store(LmdbStore::open(directory)?))
    }

    /// An engine whose state is in `store`.
    pub fn store(self, store: impl Store) -> Engine {
        let durable = LazyPersistence::new(store, self.store_limit);
        self.build(Some(durable))
    }

    /// An engine that keeps everything in memory.
    pub fn in_memory(self) -> Engine {
        self.build(None)
    }

    fn build(self, durable: Option<LazyPersistence>) -> Engine {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let core = Arc::new(Core {
            clock: self.clock,
            grace: self.grace,
            shards: self.shards.unwrap_or(cores),
            budget: Arc::new(Budget::new(self.memory_budget)),
            chain_threads: Pool::new("gatherer-chain", cores),
            shard_threads: Pool::new("gatherer-shard", (cores - 1).max(1)),
            listener_threads: Pool::new("gatherer-listen", LISTENER_THREADS),
            store_thread: Pool::new("gatherer-store", 1),
            durable,
            volatile: LazyPersistence::new(
                MemoryStore::default(),
                self.store_limit.or(Some(DEAD_LETTER_MEMORY)),
            ),
            id_stores: SharedIdStores::default(),
            activity: AtomicU64::new(0),
            stopped: watch::Sender::new(false),
        });
        Engine(Arc::new(Running {
            core,
            chains: Mutex::default(),
            shutdown: OnceCell::new(),
        }))
    }
}

impl Engine {
    /// An engine with other settings than the defaults.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            clock: Clock::System,
            store_limit: None,
            grace: Duration::from_secs(30),
            shards: None,
            memory_budget: DEFAULT_BUDGET,
        }
    }

    /// An engine whose state is in LMDB in `directory`, which is created if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(directory)
    }

    /// An engine that keeps everything in memory.
    pub fn in_memory() -> Self {
        Self::builder().in_memory()
    }

    /// The time on the engine's clock.
    pub fn now(&self) -> Time {
        self.0.core.clock.now()
    }

    /// Waits until nothing is left to do at the present time: what was sent is committed, what is
    /// due is released, and each listener is done, away, or waiting to retry.
    ///
    /// It does not return while others keep sending, nor if a listener awaits it.
    pub async fn settle(&self) -> Result<(), Error> {
        let activity = &self.0.core.activity;
        loop {
            let before = activity.load(Ordering::SeqCst);
            for chain in self.controllers() {
                chain.settle().await?;
            }
            if activity.load(Ordering::SeqCst) == before {
                return Ok(());
            }
        }
    }

    /// Stops taking items, commits those that were taken, lets the listeners finish, and closes
    /// the store. Open groups stay on disk for the next run; those in memory are flushed.
    ///
    /// A stored release whose listener is away, or pausing before a retry, also waits for the next run.
    /// Chains stop in the reverse order of their start, so a listener can still send to a chain
    /// that was started before its own.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let stop = async || {
            let mut result = Ok(());
            for chain in self.controllers().into_iter().rev() {
                result = result.and(chain.stop().await);
            }
            // Only a warning is at stake, so a failure to look is not the shutdown's.
            let _ = self.warn_of_idle_chains().await;
            self.0.core.stop();
            result
        };
        self.0.shutdown.get_or_init(stop).await.clone()
    }

    /// Stops it as a crash would, whoever still holds a clone or a handle. It waits only for the
    /// commit that is under way.
    pub fn abort(&self) {
        self.0.core.stop();
    }

    /// A renamed aggregator leaves its groups under the old name, where nothing else would show them.
    async fn warn_of_idle_chains(&self) -> Result<(), Error> {
        let Some(disk) = self.0.core.durable().await? else {
            return Ok(());
        };
        let id_stores = &self.0.core.id_stores;
        for (name, space) in disk.spaces().await {
            let ran = lock(&self.0.chains)
                .iter()
                .any(|(chain, _)| *chain == name.chain);
            let first = match name.role {
                Role::Groups | Role::Queue if !ran => 0,
                Role::Outbox { .. } if !ran => 1,
                Role::SeenIds if name.chain.is_empty() && !id_stores.is_used(&name.step) => 0,
                _ => continue,
            };
            disk.scan(space, first, |_, _| {
                tracing::warn!(
                    name = name.chain,
                    step = name.step,
                    "the store holds state under a name that was not started"
                );
                Ok(false)
            })?;
        }
        Ok(())
    }

    fn controllers(&self) -> Vec<Controller> {
        lock(&self.0.chains)
            .iter()
            .filter_map(|(_, chain)| chain.clone())
            .collect()
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    /// Keeps a second chain from using the same name, and with it the same stored state.
    pub(crate) fn reserve(&self, name: &str) -> Result<Reservation, Error> {
        if self.0.core.is_stopped() {
            return Err(Error::Stopped);
        }
        let mut chains = lock(&self.0.chains);
        if chains.iter().any(|(taken, _)| taken == name) {
            return Err(Error::config(
                name,
                "something of this name already runs on the engine",
            ));
        }
        chains.push((name.into(), None));
        Ok(Reservation {
            engine: self.clone(),
            name: name.into(),
            chain: None,
        })
    }
}

/// A name on an engine. It is free again when this is dropped, unless a chain has started under it.
pub(crate) struct Reservation {
    pub engine: Engine,
    name: String,
    pub chain: Option<Controller>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut chains = lock(&self.engine.0.chains);
        chains.retain(|(taken, _)| *taken != self.name);
        chains.extend(
            self.chain
                .take()
                .map(|chain| (self.name.clone(), Some(chain))),
        );
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("durable", &self.0.core.durable.is_some())
            .finish_non_exhaustive()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.core.stop();
    }
}

impl Core {
    pub async fn durable(&self) -> Result<Option<Persistence>, Error> {
        match &self.durable {
            Some(durable) => durable.get(&self.store_thread).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn store(&self) -> Result<&SharedStore, Error> {
        self.durable
            .as_ref()
            .map(|durable| &durable.store)
            .ok_or_else(|| Error::NotFound("store, since the engine is in memory".into()))
    }

    pub async fn volatile(&self) -> Result<Persistence, Error> {
        self.volatile.get(&self.store_thread).await
    }

    /// Tells [`Engine::settle`] that something happened which may have caused more work.
    pub fn stir(&self) {
        self.activity.fetch_add(1, Ordering::SeqCst);
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow()
    }

    pub async fn stopped(&self) {
        let _ = self.stopped.subscribe().wait_for(|stopped| *stopped).await;
    }

    fn stop(&self) {
        self.stopped.send_replace(true);
        if let Some(durable) = &self.durable {
            durable.store.close();
        }
        for threads in [
            &self.chain_threads,
            &self.shard_threads,
            &self.listener_threads,
            &self.store_thread,
        ] {
            threads.stop();
        }
    }
}

impl LazyPersistence {
    fn new(store: impl Store, limit: Option<u64>) -> Self {
        Self {
            store: SharedStore::new(store, limit),
            started: OnceCell::new(),
        }
    }

    async fn get(&self, thread: &Pool) -> Result<Persistence, Error> {
        let start = || Persistence::start(self.store.clone(), thread);
        self.started.get_or_try_init(start).await.cloned()
    }
}
