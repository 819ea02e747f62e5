//! What all the actors of one engine share: its clock, threads, stores and memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::OnceCell;

use crate::Error;
use crate::budget::Budget;
use crate::clock::Clock;
use crate::expiring::ids::SharedIdStores;
use crate::listener_threads::ListenerThreads;
use crate::persistence::{Persistence, SharedStore};
use crate::store::{MemoryStore, Store};
use crate::threads::Pool;
use crate::turns::Turns;

/// Dead letters that nobody looks at must not take all the memory.
const DEAD_LETTER_MEMORY: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub store_limit: Option<u64>,
    pub grace: Duration,
    pub shards: Option<usize>,
    pub memory_budget: usize,
    pub span: tracing::Span,
}

pub(crate) struct Runtime {
    pub clock: Clock,
    pub grace: Duration,
    pub shards: usize,
    pub span: tracing::Span,
    pub budget: Arc<Budget>,
    pub chain_threads: Pool,
    pub shard_threads: Pool,
    pub listener_threads: ListenerThreads,
    /// One for each of the two stores, since a commit blocks its thread.
    store_threads: Pool,
    durable: Option<LazyPersistence>,
    /// Holds the dead letters of chains in memory.
    volatile: LazyPersistence,
    pub id_stores: SharedIdStores,
    pub turns: Turns,
    activity: AtomicU64,
    stopped: AtomicBool,
}

struct LazyPersistence {
    store: SharedStore,
    started: OnceCell<Persistence>,
}

impl Runtime {
    pub fn new(settings: Settings, store: Option<Box<dyn Store>>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let limit = settings.store_limit;
        Self {
            clock: settings.clock,
            grace: settings.grace,
            span: settings.span,
            shards: settings.shards.unwrap_or(cores),
            budget: Arc::new(Budget::new(settings.memory_budget)),
            chain_threads: Pool::new("gatherer-chain", cores),
            shard_threads: Pool::new("gatherer-shard", (cores - 1).max(1)),
            listener_threads: ListenerThreads::new(),
            store_threads: Pool::new("gatherer-store", 2),
            durable: store.map(|store| LazyPersistence::new(store, limit)),
            volatile: LazyPersistence::new(
                Box::new(MemoryStore::default()),
                limit.or(Some(DEAD_LETTER_MEMORY)),
            ),
            id_stores: SharedIdStores::default(),
            turns: Turns::new(),
            activity: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
        }
    }

    pub async fn durable(&self) -> Result<Option<Persistence>, Error> {
        match &self.durable {
            Some(durable) => durable.get(&self.store_threads).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn store(&self) -> Result<&SharedStore, Error> {
        (self.durable.as_ref().map(|durable| &durable.store))
            .ok_or_else(|| Error::NotFound("store, since the engine is in memory".into()))
    }

    pub async fn volatile(&self) -> Result<Persistence, Error> {
        self.volatile.get(&self.store_threads).await
    }

    /// Tells [`Engine::settle`](crate::Engine::settle) that something happened which may have
    /// caused more work.
    pub fn note_activity(&self) {
        self.activity.fetch_add(1, SeqCst);
    }

    pub fn activity(&self) -> u64 {
        self.activity.load(SeqCst)
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        if let Some(durable) = &self.durable {
            durable.store.close();
        }
        self.listener_threads.stop();
        for threads in [
            &self.chain_threads,
            &self.shard_threads,
            &self.store_threads,
        ] {
            threads.stop();
        }
    }
}

impl LazyPersistence {
    fn new(store: Box<dyn Store>, limit: Option<u64>) -> Self {
        Self {
            store: SharedStore::new(store, limit),
            started: OnceCell::new(),
        }
    }

    async fn get(&self, threads: &Pool) -> Result<Persistence, Error> {
        let start = || Persistence::start(self.store.clone(), threads);
        self.started.get_or_try_init(start).await.cloned()
    }
}
