//! The LMDB environment of a store that is open for writing, which sometimes has to be mapped or
//! opened again.
//!
//! Both need every transaction to have ended. Each transaction is made from a clone of the one
//! `Arc<Tables>` here, and ends before that clone is dropped. So while the lock is held and there
//! is no other clone, there is no transaction.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use heed::MdbError;

use super::open;
use super::tables::Tables;
use crate::store::error::StoreError;
use crate::sync::lock;

/// The pages that have been read count as the process's resident memory until they are unmapped.
const MOST_MAPPED: u64 = 48 << 20;
/// How long a reopening waits for the readers of the old environment.
const READERS_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Environment {
    directory: PathBuf,
    /// None once it has been closed, until it is opened again.
    tables: Mutex<Option<Arc<Tables>>>,
    least_map_size: AtomicUsize,
    /// About how many bytes have been read through the map since it was made.
    mapped: AtomicU64,
    /// How much of the file is known to exist.
    covered: AtomicU64,
}

impl Environment {
    pub fn new(tables: Tables) -> Self {
        Self {
            directory: tables.env.path().into(),
            tables: Mutex::new(Some(Arc::new(tables))),
            least_map_size: 0.into(),
            mapped: 0.into(),
            covered: 0.into(),
        }
    }

    pub fn tables(&self) -> Result<Arc<Tables>, StoreError> {
        let mut tables = lock(&self.tables);
        if self.mapped.load(Relaxed) > MOST_MAPPED
            && let Some(unshared) = tables.as_mut().and_then(Arc::get_mut)
        {
            self.mapped.store(0, Relaxed);
            if remap(unshared).is_err() {
                *tables = None;
            }
        }
        match &*tables {
            Some(open) => Ok(open.clone()),
            None => {
                let open = open::for_writing(&self.directory, self.least_map_size.load(Relaxed))?;
                Ok(tables.insert(Arc::new(open)).clone())
            }
        }
    }

    pub fn note_read(&self, bytes: u64) {
        self.mapped.fetch_add(bytes, Relaxed);
    }

    /// Closes an environment that can commit no more, so that its next use opens it again. Says
    /// whether the commit that failed with `cause` is worth trying again at once.
    pub fn recover(&self, used: Arc<Tables>, cause: &heed::Error) -> bool {
        let map_size = used.env.info().map_size;
        let is_full = matches!(cause, heed::Error::Mdb(MdbError::MapFull));
        // After a failed write of its meta page, LMDB refuses every further transaction.
        let is_dead = matches!(used.env.read_txn(), Err(heed::Error::Mdb(MdbError::Panic)));
        drop(used);
        let grows = is_full && map_size < open::LARGEST_MAP;
        if grows {
            self.least_map_size.store(2 * map_size, Relaxed);
        }
        if grows || is_dead {
            let mut tables = lock(&self.tables);
            let (closing, began) = (tables.take(), Instant::now());
            while closing.as_ref().is_some_and(|it| Arc::strong_count(it) > 1)
                && began.elapsed() < READERS_PATIENCE
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        grows
    }

    /// LMDB does not write last pages that are free, and that would look like a truncated file.
    pub fn cover_last_page(&self, tables: &Tables) -> heed::Result<()> {
        let needed = open::used_length(&tables.env);
        if needed > self.covered.load(Relaxed) {
            let file = tables.env.try_clone_inner_file()?;
            if file.metadata()?.len() < needed {
                file.set_len(needed)?;
                file.sync_data()?;
            }
            self.covered.store(needed, Relaxed);
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
fn remap(tables: &mut Tables) -> heed::Result<()> {
    // SAFETY: no transaction is active, by the invariant at the top of this file.
    unsafe { tables.env.resize(tables.env.info().map_size) }
}
