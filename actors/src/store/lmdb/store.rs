//! Committing to an LMDB directory, and reading it meanwhile.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Mutex;

use super::checkpoint::{Goal, Step};
use super::environment::Environment;
use super::index::LogIndex;
use super::tables::{Tables, WriteError, access, explain};
use super::view::{LmdbSnapshot, View};
use super::{copy, open};
use crate::store::error::StoreError;
use crate::store::interface::{Snapshot, Store, Visitor};
use crate::store::record::{EntryKey, Record};
use crate::sync::lock;

/// A scan goes on in a new transaction after this many entries or bytes, so that it neither keeps
/// the index from the writer nor keeps pages from being reused.
const SCAN_ENTRIES: usize = 4096;
const SCAN_BYTES: usize = 16 << 20;
/// The system maps the neighbours of each page that a commit reads.
const MAPPED_BY_A_COMMIT: u64 = 64 << 10;

/// A store in an LMDB directory. Every commit is synced.
#[derive(Debug)]
pub struct LmdbStore {
    environment: Environment,
    index: Mutex<LogIndex>,
    /// Declared last, so that it is released after LMDB has closed.
    _lock: File,
}

impl LmdbStore {
    /// Opens the store in `directory`, creating both if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StoreError> {
        let (tables, lock) = open::exclusively(directory.as_ref())?;
        Ok(Self {
            environment: Environment::new(tables),
            index: Mutex::default(),
            _lock: lock,
        })
    }

    /// Copies the store in `directory` into the new or empty directory `to`, as it stands at one
    /// commit. Another process's engine may be running on it. The copy opens like any store.
    pub fn back_up_directory(
        directory: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> Result<(), StoreError> {
        let (tables, _lock) = open::for_reading(directory.as_ref())?;
        copy::back_up(&tables, to.as_ref())
    }

    /// Gives the free space in the store's file back to the system, and returns the file's length
    /// before and after. It needs room for a copy of what is in use, and no engine may be running.
    pub fn shrink(directory: impl AsRef<Path>) -> Result<(u64, u64), StoreError> {
        let directory = directory.as_ref();
        let failed = |cause| open::failed_in(directory, cause);
        let data = open::existing_data(directory)?;
        let store = Self::open(directory)?;
        data.try_lock()
            .map_err(|_| StoreError::InUse(directory.into()))?;
        let before = data.metadata().map_err(failed)?.len();
        while store.checkpoint()? {}
        copy::write_unfinished(&*store.environment.tables()?, directory)?;
        drop(store.environment);
        copy::finish(directory).map_err(failed)?;
        let after = open::existing_data(directory)?.metadata().map_err(failed)?;
        Ok((before, after.len()))
    }

    /// The store in `directory` as it stands. Another process's engine may be running on it.
    pub(crate) fn snapshot_of(
        directory: impl AsRef<Path>,
    ) -> Result<Box<dyn Snapshot>, StoreError> {
        let (tables, lock) = open::for_reading(directory.as_ref())?;
        let mut snapshot = LmdbSnapshot::of(tables.into())?;
        snapshot.lock = Some(lock);
        Ok(Box::new(snapshot))
    }

    /// Commits the records with a step of the checkpoint, and says whether there was anything to do.
    fn commit(&self, records: &[Record], goal: Goal) -> Result<bool, StoreError> {
        loop {
            let tables = self.environment.tables()?;
            match self.try_commit(&tables, records, goal) {
                Ok(committed) => return Ok(committed),
                Err(WriteError::Store(error)) => return Err(error),
                Err(WriteError::Lmdb(cause)) if self.environment.recover(tables, &cause) => {}
                Err(WriteError::Lmdb(cause)) => return Err(access(explain(cause))),
            }
        }
    }

    fn try_commit(
        &self,
        tables: &Tables,
        records: &[Record],
        goal: Goal,
    ) -> Result<bool, WriteError> {
        let mut txn = tables.env.write_txn()?;
        // Begun second, so it sees the same commit; its pages stay as they are while `txn` writes.
        let reading = tables.env.read_txn()?;
        let (step, next_row) = {
            let mut index = lock(&self.index);
            index.advance(tables, &reading)?;
            (Step::plan(&mut index, goal), index.next_row())
        };
        let has_records = records.iter().any(|record| !record.is_empty());
        if step.is_empty() && !has_records {
            return Ok(false);
        }
        if step.trimmed > 0 {
            // A reader that was killed would otherwise keep its pages from ever being reused.
            tables.env.clear_stale_readers()?;
        }
        let copied = step.run(tables, &mut View::new(tables, &reading, next_row), &mut txn)?;
        drop(reading);
        let logged = || std::iter::once(&copied).chain(records);
        if has_records || !copied.is_empty() {
            tables.append_to_log(&mut txn, next_row, logged().map(Record::as_bytes))?;
        }
        txn.commit()?;
        let written = logged().map(Record::len).sum::<usize>() as u64;
        (self.environment).note_read(MAPPED_BY_A_COMMIT + written + step.trimmed);
        // The commit stands whatever happens here, so a failure must not be reported as its own.
        if let Err(cause) = self.environment.cover_last_page(tables) {
            tracing::warn!(%cause, "cannot extend the store's file to its last page");
        }
        Ok(true)
    }

    /// Scans in one transaction, no further than `most_changed` entries of the log. Returns the
    /// last key that it covered, unless the scan is over.
    fn scan_part(
        &self,
        from: EntryKey,
        most_changed: usize,
        visit: &mut Visitor<'_>,
    ) -> Result<Option<EntryKey>, StoreError> {
        let tables = self.environment.tables()?;
        let mut index = lock(&self.index);
        // Begun under the lock, so that the index cannot be ahead of it.
        let txn = tables.env.read_txn().map_err(access)?;
        index.advance(&tables, &txn)?;
        let changed: Vec<_> = (index.range(from).take(most_changed))
            .map(|(key, changes)| (key, changes.clone()))
            .collect();
        let mut view = View::new(&tables, &txn, index.next_row());
        drop(index);

        let last = changed.get(most_changed - 1).map(|(key, _)| *key);
        let (mut entries, mut bytes, mut paused_at) = (0, 0, None);
        let changed = changed.iter().map(|(key, changes)| (*key, changes));
        let flow = view.scan((from, last), changed, &mut |key, value| {
            (entries, bytes) = (entries + 1, bytes + value.len());
            visit(key, value)?;
            paused_at = (entries >= SCAN_ENTRIES || bytes >= SCAN_BYTES).then_some(key);
            paused_at.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })?;
        self.environment.note_read(bytes as u64);
        Ok(if flow.is_break() { paused_at } else { last })
    }
}

impl Store for LmdbStore {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        self.commit(records, Goal::KeepUp).map(drop)
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        // Most scans want one entry, so the parts start small.
        let (mut next, mut most_changed) = (Some(from), 1);
        while let Some(from) = next {
            next = (self.scan_part(from, most_changed, visit)?).and_then(EntryKey::successor);
            most_changed = (most_changed * 8).min(SCAN_ENTRIES);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<bool, StoreError> {
        self.commit(&[], Goal::Empty)
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        Ok(Box::new(LmdbSnapshot::of(self.environment.tables()?)?))
    }

    fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        copy::back_up(&*self.environment.tables()?, to)
    }

    fn size(&self) -> Result<u64, StoreError> {
        self.environment.tables()?.size().map_err(access)
    }
}
