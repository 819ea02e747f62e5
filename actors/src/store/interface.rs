//! What the engine needs of a store.

use std::ops::ControlFlow;
use std::path::Path;

use super::error::StoreError;
use super::record::{EntryKey, Record};

/// Looks at one entry, and says whether the scan goes on.
pub type Visitor<'a> = dyn FnMut(EntryKey, &[u8]) -> ControlFlow<()> + 'a;

/// A log of records, and the entries that they add up to.
///
/// One thread at a time calls `append` and `checkpoint`. Any thread may call `scan` meanwhile.
pub trait Store: Send + Sync + 'static {
    /// Adds the records to the log. After `Ok` they outlive a crash; after `Err` none was added.
    fn append(&self, records: &[Record]) -> Result<(), StoreError>;

    /// Visits the entries from `from` upward. It sees every append that has returned. It sees each
    /// entry whole, but may see different entries as of different commits.
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError>;

    /// Takes one short step toward an empty log, and says whether more is left. No entry changes.
    /// The engine calls it while the store is idle or past its limit.
    fn checkpoint(&self) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Everything that has been appended so far, to be read without writing.
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        Err(StoreError::Access(
            "this kind of store cannot be inspected".into(),
        ))
    }

    /// Copies everything that has been appended so far into an [`LmdbStore`](super::LmdbStore) in
    /// a new or empty directory.
    fn back_up(&self, _to: &Path) -> Result<(), StoreError> {
        Err(StoreError::Access(
            "this kind of store cannot be backed up".into(),
        ))
    }

    /// The bytes that the log and the entries take, for the engine's limit on them.
    fn size(&self) -> Result<u64, StoreError> {
        Ok(0)
    }
}

/// A store as it stood at one commit.
pub trait Snapshot: Send {
    /// Visits the entries from `from` upward.
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError>;
}
