//! The store on disk: an appended journal, and the entries that compaction folds it into.

mod copy;
mod journal;
mod open;
mod rows;
mod snapshot;

use std::fs::File;
use std::ops::{Bound, ControlFlow};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use heed::types::Bytes;
use heed::{Database, Env, PutFlags, RoTxn, RwTxn, WithoutTls};

use self::journal::{Folded, Journal};
use super::{EntryKey, Record, Snapshot, Store, StoreError, Visitor};

type Table = Database<'static, Bytes, Bytes>;

/// A store in an LMDB directory. Every commit is synced.
#[derive(Debug)]
pub struct LmdbStore {
    tables: Tables,
    /// How much of the file is known to exist.
    covered: AtomicU64,
    /// Declared last, so that it is released after LMDB has closed.
    _lock: File,
}

#[derive(Clone, Debug)]
struct Tables {
    env: Env<WithoutTls>,
    /// Row number → the next piece of the records' bytes.
    journal: Table,
    /// Entry key and row number → the next piece of the entry.
    entries: Table,
}

impl Store for LmdbStore {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let mut txn = self.tables.env.write_txn().map_err(access)?;
        let last = self.tables.journal.last(&txn).map_err(access)?;
        let first = last.map_or(Ok(0), |(key, _)| row_after(key))?;
        let pieces = records.iter().map(Record::as_bytes);
        let keys = (first..).map(u64::to_be_bytes);
        rows::write(pieces, keys, |key, row| {
            (self.tables.journal).put_with_flags(&mut txn, PutFlags::APPEND, key, row)
        })?;
        self.commit(txn)
    }

    fn compact(&self) -> Result<(), StoreError> {
        // A reader that was killed would otherwise keep its pages from ever being reused.
        self.tables.env.clear_stale_readers().map_err(access)?;
        let mut txn = self.tables.env.write_txn().map_err(access)?;
        // Begun second, so it sees the same commit; its pages stay as they are while `txn` writes.
        let reading = self.tables.env.read_txn().map_err(access)?;
        let journal = Journal::read(self.tables.journal, &reading)?;
        if journal.is_empty() {
            return Ok(());
        }
        for folded in journal.entries() {
            self.write_entry(&mut txn, &folded)?;
        }
        self.tables.journal.clear(&mut txn).map_err(access)?;
        self.commit(txn)
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let txn = self.tables.env.read_txn().map_err(access)?;
        self.tables.scan(&txn, from, visit).map(drop)
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        Ok(Box::new(snapshot::LmdbSnapshot::of(&self.tables)?))
    }

    fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        self.tables.back_up(to)
    }

    fn size(&self) -> Result<u64, StoreError> {
        let txn = self.tables.env.read_txn().map_err(access)?;
        let size = |table: Table| {
            table
                .stat(&txn)
                .map(|stat| stat.non_free_page_size() as u64)
                .map_err(access)
        };
        Ok(size(self.tables.journal)? + size(self.tables.entries)?)
    }
}

impl Tables {
    /// Visits the compacted entries, and says whether `visit` stopped the scan.
    fn scan(
        &self,
        txn: &RoTxn,
        from: EntryKey,
        visit: &mut Visitor<'_>,
    ) -> Result<ControlFlow<()>, StoreError> {
        let from = from.to_bytes();
        let range = (Bound::Included(&from[..]), Bound::Unbounded);
        let mut current = None;
        let mut value = Vec::new();
        for row in self.entries.range(txn, &range).map_err(access)? {
            let (row_key, row) = row.map_err(access)?;
            let (key, _) = EntryKey::split_from(row_key).ok_or_else(bad_key)?;
            // Before the visit, since a damaged key could make an entry look shorter than it is.
            let piece = rows::read(row_key, row)?;
            if let Some(whole) = current.replace(key).filter(|previous| *previous != key) {
                if visit(whole, &value).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                value.clear();
            }
            value.extend_from_slice(piece);
        }
        Ok(current.map_or(ControlFlow::Continue(()), |whole| visit(whole, &value)))
    }
}

impl LmdbStore {
    fn write_entry(&self, txn: &mut RwTxn, folded: &Folded) -> Result<(), StoreError> {
        let key = folded.key;
        let (lowest, highest) = (row_key(key, 0), row_key(key, u64::MAX));
        let mut first = 0;
        if folded.replaces {
            let rows = (Bound::Included(&lowest[..]), Bound::Included(&highest[..]));
            self.tables
                .entries
                .delete_range(txn, &rows)
                .map_err(access)?;
        } else if let Some((last, _)) = self
            .tables
            .entries
            .get_lower_than(txn, &highest)
            .map_err(access)?
            && last >= &lowest[..]
        {
            first = row_after(last)?;
        }
        if folded.is_deleted() {
            return Ok(());
        }
        let keys = (first..).map(|number| row_key(key, number));
        rows::write(folded.pieces(), keys, |key, row| {
            self.tables.entries.put(txn, key, row)
        })
    }

    fn commit(&self, txn: RwTxn) -> Result<(), StoreError> {
        txn.commit().map_err(|cause| access(explain(cause)))?;
        // The commit stands whatever happens here, so a failure must not be reported as its own.
        if let Err(cause) = self.cover_last_page() {
            tracing::warn!(%cause, "cannot extend the store's file to its last page");
        }
        Ok(())
    }

    /// LMDB does not write last pages that are free, and that would look like a truncated file.
    fn cover_last_page(&self) -> heed::Result<()> {
        let needed = open::used_length(&self.tables.env);
        if needed > self.covered.load(Ordering::Relaxed) {
            let file = self.tables.env.try_clone_inner_file()?;
            if file.metadata()?.len() < needed {
                file.set_len(needed)?;
                file.sync_data()?;
            }
            self.covered.store(needed, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn row_key(key: EntryKey, number: u64) -> [u8; EntryKey::LENGTH + 8] {
    let mut bytes = [0; EntryKey::LENGTH + 8];
    bytes[..EntryKey::LENGTH].copy_from_slice(&key.to_bytes());
    bytes[EntryKey::LENGTH..].copy_from_slice(&number.to_be_bytes());
    bytes
}

fn row_after(key: &[u8]) -> Result<u64, StoreError> {
    key.last_chunk()
        .and_then(|number| u64::from_be_bytes(*number).checked_add(1))
        .ok_or_else(bad_key)
}

fn bad_key() -> StoreError {
    StoreError::Damaged("a row has an impossible key".into())
}

/// LMDB reports a write that was cut short as `EIO`, which hides its usual cause.
fn explain(cause: heed::Error) -> String {
    const EIO: i32 = 5;
    match &cause {
        heed::Error::Io(io) if cfg!(unix) && io.raw_os_error() == Some(EIO) => {
            format!("{cause}; the disk may be full")
        }
        _ => cause.to_string(),
    }
}

fn access(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Access(cause.to_string())
}
