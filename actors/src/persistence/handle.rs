//! Committing to a store and reading it, from any thread. A read sees every finished commit.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use actix::{Actor, Addr};
use tokio::sync::{Mutex, oneshot};

use super::actor::{Commit, Lane, PersistenceActor};
use super::catalog::{CATALOG, Role, Space, SpaceName};
use super::shared::SharedStore;
use crate::store::{EntryKey, Record, Visitor};
use crate::threads::Pool;
use crate::{Error, StoreError};

#[derive(Clone)]
pub(crate) struct Persistence {
    actor: Addr<PersistenceActor>,
    pub store: SharedStore,
    catalog: Arc<Mutex<BTreeMap<SpaceName, Space>>>,
    /// No number is used twice in a run, since a handle of a deleted chain may still read by its own.
    last_space: Arc<AtomicU32>,
}

impl Persistence {
    pub async fn start(store: SharedStore, threads: &Pool) -> Result<Self, Error> {
        // On the actor's thread, since the first read of a store reads its whole log.
        let start = move || {
            let mut catalog = BTreeMap::new();
            let name = |id, entry: &[u8]| {
                catalog.extend([SpaceName::read(id, entry)?]);
                Ok(true)
            };
            scan_space(CATALOG, 0, name, |from, visit| {
                store.with(|store| store.scan(from, visit))
            })?;
            store.measure();
            let last_space = catalog.values().map(|space| space.0).max().unwrap_or(0);
            Ok(Self {
                actor: PersistenceActor::new(store.clone()).start(),
                store,
                last_space: Arc::new(last_space.into()),
                catalog: Arc::new(Mutex::new(catalog)),
            })
        };
        threads.run(start).await?
    }

    /// The commit has its place in the log's order when this returns.
    pub fn commit(&self, commit: Commit) {
        self.actor.do_send(commit);
    }

    /// Commits the records, whether or not the answer is awaited.
    pub fn request(
        &self,
        records: Vec<Record>,
        lane: Lane,
        urgent: bool,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.commit(Commit {
            records,
            lane,
            urgent,
            done: Box::new(|result| drop(reply.send(result))),
        });
        async { answer.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// Commits a record that builds on no other.
    pub async fn write(&self, record: Record) -> Result<(), StoreError> {
        self.request(vec![record], Lane::default(), true).await
    }

    /// Waits until every commit that has been asked for has succeeded or failed.
    pub async fn committed(&self) -> Result<(), StoreError> {
        self.request(Vec::new(), Lane::default(), true).await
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

    /// What `read` makes of the entry, if there is one.
    pub fn read<V>(
        &self,
        space: Space,
        id: u128,
        read: impl Fn(&[u8]) -> Result<V, Error>,
    ) -> Result<Option<V>, Error> {
        let mut found = None;
        self.scan(space, id, |first, value| {
            found = (first == id).then(|| read(value)).transpose()?;
            Ok(false)
        })?;
        Ok(found)
    }

    pub fn get(&self, space: Space, id: u128) -> Result<Option<Vec<u8>>, Error> {
        self.read(space, id, |entry| Ok(entry.to_vec()))
    }

    /// The space of this name, which is created if it is new.
    pub async fn space(&self, name: SpaceName) -> Result<Space, Error> {
        let mut catalog = self.catalog.lock().await;
        if let Some(space) = catalog.get(&name) {
            return Ok(*space);
        }
        let space = Space(self.last_space.fetch_add(1, Ordering::Relaxed) + 1);
        let mut record = Record::default();
        record.put(CATALOG.key(space.0), &name.entry());
        self.write(record).await?;
        catalog.insert(name, space);
        Ok(space)
    }

    pub async fn spaces(&self) -> Vec<(SpaceName, Space)> {
        self.catalog.lock().await.clone().into_iter().collect()
    }

    pub async fn spaces_of(&self, chain: &str) -> Vec<(SpaceName, Space)> {
        let catalog = self.catalog.lock().await;
        let from = catalog.range(SpaceName::new(chain, "", Role::Clock)..);
        let spaces = from.take_while(|(name, _)| name.chain == chain);
        spaces.map(|(name, space)| (name.clone(), *space)).collect()
    }

    /// Deletes the spaces of a chain that is not running, and says whether it had any.
    pub async fn delete_chain(&self, chain: &str) -> Result<bool, Error> {
        self.committed().await?;
        let (spaces, mut record) = (self.spaces_of(chain).await, Record::default());
        for (_, space) in &spaces {
            record.delete(CATALOG.key(space.0));
            self.scan(*space, 0, |id, _| {
                record.delete(space.key(id));
                Ok(true)
            })?;
        }
        self.write(record).await?;
        let mut catalog = self.catalog.lock().await;
        for (name, _) in &spaces {
            catalog.remove(name);
        }
        Ok(!spaces.is_empty())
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
        result = match key.space == from.space {
            true => visit(key.id, value),
            false => Ok(false),
        };
        match result {
            Ok(true) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    })?;
    result.map(drop)
}
