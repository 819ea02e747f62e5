//! The persistence actor, and the handle through which the rest of the engine reaches a store.

mod actor;
mod catalog;
mod writer;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use actix::{Actor, Addr};
use tokio::sync::{Mutex, oneshot};

use self::actor::PersistenceActor;
pub(crate) use self::catalog::{Role, Space, SpaceName};
use self::writer::{Request, Work};
use crate::store::{EntryKey, Record, Store};
use crate::threads::Pool;
use crate::{Error, StoreError};

/// A store that can be closed while others still hold it.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<RwLock<Option<Box<dyn Store>>>>);

impl SharedStore {
    pub fn new(store: impl Store) -> Self {
        Self(Arc::new(RwLock::new(Some(Box::new(store)))))
    }

    fn with<V>(
        &self,
        work: impl FnOnce(&dyn Store) -> Result<V, StoreError>,
    ) -> Result<V, StoreError> {
        let store = self.0.read().unwrap_or_else(PoisonError::into_inner);
        work(store.as_deref().ok_or(StoreError::Closed)?)
    }

    /// Waits for the commit that is under way, if any.
    pub fn close(&self) {
        self.0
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
        mut visit: impl FnMut(u128, &[u8]) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let from = space.key(from);
        let mut result = Ok(true);
        let mut visit = |key: EntryKey, value: &[u8]| {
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
        };
        self.store.with(|store| store.scan(from, &mut visit))?;
        result.map(drop)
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
