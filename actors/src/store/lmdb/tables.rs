//! The two tables of an open environment.

use std::ops::{Bound, ControlFlow};

use heed::types::Bytes;
use heed::{Database, Env, MdbError, PutFlags, RoTxn, RwTxn, WithoutTls};

use super::rows;
use crate::store::error::StoreError;
use crate::store::interface::Visitor;
use crate::store::record::EntryKey;

pub(super) type Table = Database<'static, Bytes, Bytes>;

#[derive(Debug)]
pub(super) struct Tables {
    pub env: Env<WithoutTls>,
    /// Row number → the next piece of the records' bytes.
    pub log: Table,
    /// Entry key and row number → the next piece of the entry.
    pub entries: Table,
}

/// Why a transaction was not committed.
pub(super) enum WriteError {
    Lmdb(heed::Error),
    Store(StoreError),
}

impl From<heed::Error> for WriteError {
    fn from(cause: heed::Error) -> Self {
        Self::Lmdb(cause)
    }
}

impl From<StoreError> for WriteError {
    fn from(cause: StoreError) -> Self {
        Self::Store(cause)
    }
}

impl Tables {
    pub fn append_to_log<'a>(
        &self,
        txn: &mut RwTxn,
        first_row: u64,
        pieces: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> heed::Result<()> {
        let keys = (first_row..).map(u64::to_be_bytes);
        rows::write(pieces, keys, |key, length, fill| {
            let existing = (self.log).get_or_put_reserved_with_flags(
                txn,
                PutFlags::APPEND,
                key,
                length,
                fill,
            )?;
            existing.map_or(Ok(()), |_| Err(MdbError::KeyExist.into()))
        })
    }

    pub fn trim_log(&self, txn: &mut RwTxn, below_row: u64) -> heed::Result<()> {
        let end = below_row.to_be_bytes();
        let rows = (Bound::Unbounded, Bound::Excluded(&end[..]));
        self.log.delete_range(txn, &rows).map(drop)
    }

    /// The highest id that the table of entries has in this space.
    pub fn highest_id(&self, txn: &RoTxn, space: u32) -> Result<Option<u128>, StoreError> {
        let id = u128::MAX;
        let end = row_key(EntryKey { space, id }, u64::MAX);
        let last = self.entries.get_lower_than(txn, &end).map_err(access)?;
        let last = last.and_then(|(key, _)| EntryKey::split_from(key));
        Ok(last.and_then(|(key, _)| (key.space == space).then_some(key.id)))
    }

    pub fn delete_entry(&self, txn: &mut RwTxn, key: EntryKey) -> heed::Result<()> {
        let (lowest, highest) = (row_key(key, 0), row_key(key, u64::MAX));
        let rows = (Bound::Included(&lowest[..]), Bound::Included(&highest[..]));
        self.entries.delete_range(txn, &rows).map(drop)
    }

    /// The number that the entry's next row gets.
    pub fn rows_of_entry(&self, txn: &RoTxn, key: EntryKey) -> Result<u64, WriteError> {
        let last = self.entries.get_lower_than(txn, &row_key(key, u64::MAX))?;
        match last.filter(|(last, _)| last.starts_with(&key.to_bytes())) {
            Some((last, _)) => Ok(rows::number(last)? + 1),
            None => Ok(0),
        }
    }

    pub fn extend_entry(
        &self,
        txn: &mut RwTxn,
        key: EntryKey,
        first_row: u64,
        pieces: &[&[u8]],
    ) -> heed::Result<()> {
        let keys = (first_row..).map(|number| row_key(key, number));
        rows::write(pieces.iter().copied(), keys, |key, length, fill| {
            self.entries.put_reserved(txn, key, length, fill)
        })
    }

    /// Visits the table's entries from `from` to `last`, and says whether `visit` stopped the scan.
    pub fn scan_entries(
        &self,
        txn: &RoTxn,
        (from, last): (EntryKey, Option<EntryKey>),
        visit: &mut Visitor<'_>,
    ) -> Result<ControlFlow<()>, StoreError> {
        let (from, last) = (from.to_bytes(), last.map(|last| row_key(last, u64::MAX)));
        let end = last.as_ref().map(|last| Bound::Included(&last[..]));
        let range = (Bound::Included(&from[..]), end.unwrap_or(Bound::Unbounded));
        let mut current = None;
        let mut value = Vec::new();
        for row in self.entries.range(txn, &range).map_err(access)? {
            let (row_key, row) = row.map_err(access)?;
            let (key, _) = EntryKey::split_from(row_key).ok_or_else(rows::bad_key)?;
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

    pub fn size(&self) -> heed::Result<u64> {
        let txn = self.env.read_txn()?;
        let size = |table: Table| table.stat(&txn).map(|it| it.non_free_page_size() as u64);
        Ok(size(self.log)? + size(self.entries)?)
    }
}

fn row_key(key: EntryKey, number: u64) -> [u8; EntryKey::LENGTH + 8] {
    let mut bytes = [0; EntryKey::LENGTH + 8];
    bytes[..EntryKey::LENGTH].copy_from_slice(&key.to_bytes());
    bytes[EntryKey::LENGTH..].copy_from_slice(&number.to_be_bytes());
    bytes
}

/// LMDB reports a write that was cut short as `EIO`, which hides its usual cause.
pub(super) fn explain(cause: heed::Error) -> String {
    const EIO: i32 = 5;
    match &cause {
        heed::Error::Io(io) if cfg!(unix) && io.raw_os_error() == Some(EIO) => {
            format!("{cause}; the disk may be full")
        }
        _ => cause.to_string(),
    }
}

pub(super) fn access(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Access(cause.to_string())
}
