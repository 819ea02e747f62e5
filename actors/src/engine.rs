//! The engine: a store, a clock and the threads that its actors share.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::budget::DEFAULT_BUDGET;
use crate::clock::Clock;
use crate::persistence::Role;
use crate::runtime::{Runtime, Settings};
use crate::store::{LmdbStore, Store};
use crate::sync::lock;
use crate::{Error, ManualClock, Time};

type SharedChain = Arc<Started>;

/// What an engine asks of each chain that runs on it.
pub(crate) trait RunningChain: Send + Sync {
    fn settle(&self) -> BoxFuture<'_, Result<(), Error>>;
    /// Takes nothing more, and lets its listeners finish.
    fn stop(&self) -> BoxFuture<'_, Result<(), Error>>;
    /// Ends the actors of a chain that has stopped.
    fn end(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Started {
    pub chain: Box<dyn RunningChain>,
    stopped: OnceCell<Result<(), Error>>,
}

impl Started {
    /// Stops it once, however many ask.
    pub async fn stop(&self) -> Result<(), Error> {
        self.stopped.get_or_init(|| self.chain.stop()).await.clone()
    }
}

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

/// Ends the engine when the user lets go of it. The engine's own actors hold only the [`Runtime`].
struct Running {
    runtime: Arc<Runtime>,
    /// In the order of their start. A chain that is still starting has only its name.
    chains: Mutex<Vec<(String, Option<SharedChain>)>>,
    /// Those that were stopped on purpose, whose state is no surprise at the shutdown.
    stopped_names: Mutex<HashSet<String>>,
    shutdown: OnceCell<Result<(), Error>>,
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
pub struct EngineBuilder(Settings);

impl EngineBuilder {
    /// Takes the time from this clock and not from the system's.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.0.clock = Clock::Manual(clock.clone());
        self
    }

    /// How long a shutdown waits for each chain's listeners. The default is 30 seconds.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.0.grace = grace;
        self
    }

    /// Refuses new items while the store holds more than this many bytes. Timers, deliveries and
    /// operators still work, and free space. By default only the disk limits it.
    ///
    /// The dead letters of all chains in memory are held to the same limit, by default 256 MiB.
    pub fn store_limit(mut self, bytes: u64) -> Self {
        self.0.store_limit = Some(bytes);
        self
    }

    /// Over how many shards each aggregator spreads its keys, from 1 to 1,024. The default is the
    /// number of cores. Results do not depend on it, and it can change between runs.
    pub fn shards(mut self, shards: usize) -> Self {
        self.0.shards = Some(shards.clamp(1, MOST_SHARDS));
        self
    }

    /// About how many bytes stored groups and remembered ids may take in memory; 1 GiB by default.
    /// Past that, idle ones sleep in the store until an item or a deadline needs them. A sleeping
    /// group still takes about 65 bytes and an id about 20, and a quarter of the budget is always
    /// left for what is awake.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.0.memory_budget = bytes;
        self
    }

    /// Its chains log within this span, which tells them from those of another engine.
    pub fn span(mut self, span: tracing::Span) -> Self {
        self.0.span = span;
        self
    }

    /// An engine whose state is in LMDB in `directory`, which is created if need be.
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Engine, Error> {
        Ok(self.store(LmdbStore::open(directory)?))
    }

    /// An engine whose state is in `store`.
    pub fn store(self, store: impl Store) -> Engine {
        self.build(Some(Box::new(store)))
    }

    /// An engine that keeps everything in memory.
    pub fn in_memory(self) -> Engine {
        self.build(None)
    }

    fn build(self, store: Option<Box<dyn Store>>) -> Engine {
        let runtime = Arc::new(Runtime::new(self.0, store));
        Engine(Arc::new(Running {
            runtime,
            chains: Mutex::default(),
            stopped_names: Mutex::default(),
            shutdown: OnceCell::new(),
        }))
    }
}

impl Engine {
    /// An engine with other settings than the defaults.
    pub fn builder() -> EngineBuilder {
        EngineBuilder(Settings {
            clock: Clock::System,
            store_limit: None,
            grace: Duration::from_secs(30),
            shards: None,
            memory_budget: DEFAULT_BUDGET,
            span: tracing::Span::none(),
        })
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
        self.0.runtime.clock.now()
    }

    /// Waits until nothing is left to do at the present time: what was sent is committed, what is
    /// due is released, and each listener is done, away, or waiting to retry.
    ///
    /// It does not return while others keep sending, nor if a listener awaits it.
    pub async fn settle(&self) -> Result<(), Error> {
        loop {
            let before = self.0.runtime.activity();
            for started in self.chains() {
                match started.chain.settle().await {
                    // It was stopped by itself meanwhile, and has nothing left to do.
                    Err(Error::Stopped)
                        if !self.0.runtime.is_stopped() && started.stopped.initialized() => {}
                    settled => settled?,
                }
            }
            if self.0.runtime.activity() == before {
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
    ///
    /// It gives [`Error::Lost`] if something that was only in memory reached nobody: a release that
    /// was not acknowledged in time, a flushed group that nothing took, or an event that a queue's
    /// listener did not take.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let stop = async || {
            let mut result = Ok(());
            for chain in self.chains().into_iter().rev() {
                result = Error::combine(result, chain.stop().await);
            }
            // Only a warning is at stake, so a failure to look is not the shutdown's.
            let _ = self.warn_of_idle_chains().await;
            self.0.runtime.stop();
            result
        };
        self.0.shutdown.get_or_init(stop).await.clone()
    }

    /// Stops it as a crash would, whoever still holds a clone or a handle. It waits only for the
    /// commit that is under way.
    pub fn abort(&self) {
        self.0.runtime.stop();
    }

    /// A renamed aggregator leaves its groups under the old name, where nothing else would show them.
    async fn warn_of_idle_chains(&self) -> Result<(), Error> {
        let Some(disk) = self.0.runtime.durable().await? else {
            return Ok(());
        };
        let id_stores = &self.0.runtime.id_stores;
        let mut ran = lock(&self.0.stopped_names).clone();
        ran.extend(self.names());
        for (name, space) in disk.spaces().await {
            let ran = ran.contains(&name.chain);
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

    fn chains(&self) -> Vec<SharedChain> {
        lock(&self.0.chains)
            .iter()
            .filter_map(|(_, chain)| chain.clone())
            .collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        lock(&self.0.chains)
            .iter()
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) fn started(&self, name: &str) -> Result<SharedChain, Error> {
        let chains = lock(&self.0.chains);
        let found = chains.iter().find(|(taken, _)| taken == name);
        (found.and_then(|(_, chain)| chain.clone()))
            .ok_or_else(|| Error::NotFound(format!("running aggregator or chain `{name}`")))
    }

    /// Frees its name, unless another chain has that by now.
    pub(crate) fn forget(&self, name: &str, ended: &SharedChain) {
        lock(&self.0.stopped_names).insert(name.into());
        let is_it = |chain: &SharedChain| Arc::ptr_eq(chain, ended);
        lock(&self.0.chains).retain(|(_, chain)| !chain.as_ref().is_some_and(is_it));
    }

    pub(crate) fn note_deleted(&self, name: &str) {
        lock(&self.0.stopped_names).remove(name);
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    /// Keeps a second chain from using the same name, and with it the same stored state.
    pub(crate) fn reserve(&self, name: &str) -> Result<Reservation, Error> {
        if self.0.runtime.is_stopped() {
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
    pub chain: Option<Box<dyn RunningChain>>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut chains = lock(&self.engine.0.chains);
        chains.retain(|(taken, _)| *taken != self.name);
        if let Some(chain) = self.chain.take() {
            let stopped = OnceCell::new();
            chains.push((
                self.name.clone(),
                Some(Arc::new(Started { chain, stopped })),
            ));
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("durable", &self.0.runtime.store().is_ok())
            .finish_non_exhaustive()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.stop();
    }
}
