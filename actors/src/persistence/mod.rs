//! The persistence actor, and the handle through which the rest of the engine reaches a store.

mod actor;
mod catalog;
mod meter;
mod pace;
mod writer;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use actix::{Actor, Addr};
use tokio::sync::{Mutex, oneshot};

use self::actor::PersistenceActor;
pub(crate) use self::catalog::{CATALOG, Role, Space, SpaceName};
pub use self::meter::StoreStats;
use self::writer::{Request, Work};
use crate::store::{EntryKey, Record, Store, Visitor};
use crate::threads::Pool;
use crate::{Code, Error, Refusal, StoreError, lock};

/// A store that can be closed while others still hold it.
#[derive(Clone)]
pub(crate) struct SharedStore {
    store: Arc<RwLock<Option<Box<dyn Store>>>>,
    limit: Option<u64>,
    /// Whether it was past its limit when it was last measured.
    full: Arc<AtomicBool>,
    meter: Arc<std::sync::Mutex<StoreStats>>,
}

impl SharedStore {
    pub fn new(store: impl Store, limit: Option<u64>) -> Self {
        Self {
            store: Arc::new(RwLock::new(Some(Box::new(store)))),
            limit,
            full: Arc::default(),
            meter: Arc::new(StoreStats::new().into()),
        }
    }

    fn is_past_limit(&self) -> bool {
        self.limit
            .is_some_and(|limit| self.with(Store::size).is_ok_and(|size| size > limit))
    }

    pub fn with<V>(
        &self,
        work: impl FnOnce(&dyn Store) -> Result<V, StoreError>,
    ) -> Result<V, StoreError> {
        let store = self.store.read().unwrap_or_else(PoisonError::into_inner);
        work(store.as_deref().ok_or(StoreError::Closed)?)
    }

    /// Waits for the commit that is under way, if any.
    pub fn close(&self) {
        self.store
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
    }
}

/// A sequence in which each step builds on the one before: once one fails, so do all later ones.
#[derive(Clone, Default)]
pub(crate) struct Lane(Arc<AtomicBool>);

impl Lane {
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub fn mark_broken(&self) {
        self.0.store(true, Ordering::Release);
    }
}

/// The answer to a request that has already taken its place in the journal's order.
pub(crate) struct Pending(oneshot::Receiver<Result<(), StoreError>>);

impl Pending {
    pub async fn done(self) -> Result<(), StoreError> {
        self.0.await.unwrap_or(Err(StoreError::Closed))
    }
}

#[derive(Clone)]
pub(crate) struct Persistence {
    actor: Addr<PersistenceActor>,
    store: SharedStore,
    catalog: Arc<Mutex<catalog::Catalog>>,
}

impl Persistence {
    pub async fn start(store: SharedStore, threads: &Pool) -> Result<Self, Error> {
        let actor = PersistenceActor::new(store.clone())?;
        let actor = threads.run(|| actor.start()).await?;
        let persistence = Self {
            actor,
            store,
            catalog: Arc::default(),
        };
        persistence.load_catalog().await?;
        Ok(persistence)
    }

    /// Commits the record as soon as the writer is free.
    pub fn commit(&self, record: Record, lane: &Lane) -> Pending {
        self.request(Work::Commit {
            record,
            lane: lane.clone(),
            urgent: true,
        })
    }

    /// Commits a record that no sender waits for. It may wait a moment to share another's sync.
    pub fn commit_soon(&self, record: Record) -> Pending {
        self.request(Work::Commit {
            record,
            lane: Lane::default(),
            urgent: false,
        })
    }

    /// Makes everything committed so far visible to [`scan`](Self::scan).
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.request(Work::Compact).done().await
    }

    /// Visits the entries of `space` from id `from` upward, while `visit` returns true.
    pub fn scan(
        &self,
        space: Space,
        from: u128,
        visit: impl FnMut(u128, &[u8]) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        scan_space(space, from, visit, |from, visit| {
            self.store.with(|store| store.scan(from, visit))
        })
    }

    /// Why no new item can be taken, if the store is past its limit.
    pub fn fullness(&self) -> Option<Refusal> {
        let limit = self
            .store
            .limit
            .filter(|_| self.store.full.load(Ordering::Relaxed))?;
        let message = format!(
            "the store is past its limit of {limit} bytes; release or discard its groups or dead letters, or raise the limit"
        );
        Some(Refusal::new(Code::LimitExceeded, message))
    }

    pub fn stats(&self) -> StoreStats {
        StoreStats {
            bytes: self.store.with(Store::size).unwrap_or_default(),
            full: self.store.full.load(Ordering::Relaxed),
            ..lock(&self.store.meter).clone()
        }
    }

    pub fn get(&self, space: Space, id: u128) -> Result<Option<Vec<u8>>, Error> {
        let mut found = None;
        self.scan(space, id, |first, value| {
            found = (first == id).then(|| value.to_vec());
            Ok(false)
        })?;
        Ok(found)
    }

    fn request(&self, work: Work) -> Pending {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(Request { work, reply });
        Pending(answer)
    }
}

/// Narrows a scan of all entries to those of one space.
pub(crate) fn scan_space(
    space: Space,
    from: u128,
    mut visit: impl FnMut(u128, &[u8]) -> Result<bool, Error>,
    scan: impl FnOnce(EntryKey, &mut Visitor<'_>) -> Result<(), StoreError>,
) -> Result<(), Error> {
    let from = space.key(from);
    let mut result = Ok(true);
    scan(from, &mut |key, value| {
        result = if key.space == from.space {
            visit(key.id, value)
        } else {
            Ok(false)
        };
        if matches!(result, Ok(true)) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    result.map(drop)
}
