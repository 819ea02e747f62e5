//! The store on disk: an appended journal, and the entries that compaction folds it into.

mod copy;
mod open;
mod snapshot;

use std::collections::HashMap;
use std::fs::File;
use std::ops::{Bound, ControlFlow};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::RandomState;
use heed::types::Bytes;
use heed::{Database, Env, PutFlags, RoTxn, RwTxn, WithoutTls};

use super::{EntryKey, Operation, Record, Snapshot, Store, StoreError, Visitor};

/// The largest row: eight 4 KiB pages less their header. A larger value needs a longer run of free
/// pages, which a fragmented file lacks, so the file would grow.
const ROW: usize = 8 * 4096 - 16;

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

/// What the whole journal does to one entry.
#[derive(Default)]
struct Folded<'a> {
    replaces: bool,
    /// Empty if the entry ends up deleted.
    pieces: Vec<&'a [u8]>,
}

impl Store for LmdbStore {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let mut txn = self.tables.env.write_txn().map_err(access)?;
        let last = self.tables.journal.last(&txn).map_err(access)?;
        let first = last.map_or(Ok(0), |(key, _)| row_after(key))?;
        let pieces = records.iter().map(Record::as_bytes);
        in_rows(pieces, first, |number, row| {
            self.tables.journal.put_with_flags(
                &mut txn,
                PutFlags::APPEND,
                &number.to_be_bytes(),
                row,
            )
        })?;
        self.commit(txn)
    }

    fn compact(&self) -> Result<(), StoreError> {
        // A reader that was killed would otherwise keep its pages from ever being reused.
        self.tables.env.clear_stale_readers().map_err(access)?;
        let mut txn = self.tables.env.write_txn().map_err(access)?;
        let journal = self.tables.journal(&txn)?;
        if journal.is_empty() {
            return Ok(());
        }
        for (key, folded) in fold(&journal)? {
            self.write_entry(&mut txn, key, &folded)?;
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
    fn journal(&self, txn: &RoTxn) -> Result<Record, StoreError> {
        let mut bytes = Vec::new();
        for row in self.journal.iter(txn).map_err(access)? {
            bytes.extend_from_slice(row.map_err(access)?.1);
        }
        Ok(Record::from_bytes(bytes))
    }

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
            let (key, piece) = row.map_err(access)?;
            let (key, _) = EntryKey::split_from(key).ok_or_else(bad_key)?;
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
    fn write_entry(
        &self,
        txn: &mut RwTxn,
        key: EntryKey,
        folded: &Folded,
    ) -> Result<(), StoreError> {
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
        if folded.pieces.is_empty() {
            return Ok(());
        }
        in_rows(folded.pieces.iter().copied(), first, |number, row| {
            self.tables.entries.put(txn, &row_key(key, number), row)
        })
    }

    fn commit(&self, txn: RwTxn) -> Result<(), StoreError> {
        txn.commit().map_err(access)?;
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

/// Each entry's net change, in key order. What came and went within the journal costs no write.
fn fold(journal: &Record) -> Result<Vec<(EntryKey, Folded<'_>)>, StoreError> {
    let mut entries: HashMap<EntryKey, Folded, RandomState> = HashMap::default();
    for change in journal.operations() {
        let (key, operation) = change?;
        let entry = entries.entry(key).or_default();
        if !matches!(operation, Operation::Append(_)) {
            entry.replaces = true;
            entry.pieces.clear();
        }
        if let Operation::Put(value) | Operation::Append(value) = operation {
            entry.pieces.push(value);
        }
    }
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    Ok(entries)
}

/// Writes the pieces, joined, as one or more rows numbered from `first`.
fn in_rows<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    first: u64,
    mut put: impl FnMut(u64, &[u8]) -> heed::Result<()>,
) -> Result<(), StoreError> {
    let mut number = first;
    let mut row = Vec::new();
    for mut piece in pieces {
        while row.len() + piece.len() > ROW {
            let (head, rest) = piece.split_at(ROW - row.len());
            if row.is_empty() {
                put(number, head).map_err(access)?;
            } else {
                row.extend_from_slice(head);
                put(number, &row).map_err(access)?;
                row.clear();
            }
            number += 1;
            piece = rest;
        }
        row.extend_from_slice(piece);
    }
    put(number, &row).map_err(access)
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

fn access(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Access(cause.to_string())
}
