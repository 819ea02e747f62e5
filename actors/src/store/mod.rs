//! Where the engine keeps what it must not forget.
//!
//! A store is an ordered map of entries that changes only by whole [`Record`]s. It knows nothing of
//! groups or of your types. Most programs need only [`Engine::open`](crate::Engine::open).

mod lmdb;
mod memory;
mod record;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use lmdb::LmdbStore;
pub use memory::MemoryStore;
pub use record::{EntryKey, Operation, Record};

/// The version of the stored format that this build writes.
pub const FORMAT_VERSION: u32 = 1;

/// Looks at one entry, and says whether the scan goes on.
pub type Visitor<'a> = dyn FnMut(EntryKey, &[u8]) -> ControlFlow<()> + 'a;

/// A journal of records, and the entries that they add up to.
///
/// One thread calls `append` and `compact`. Any thread may call `scan` meanwhile.
pub trait Store: Send + Sync + 'static {
    /// Adds the records to the journal. After `Ok` they outlive a crash; after `Err` none was added.
    fn append(&self, records: &[Record]) -> Result<(), StoreError>;

    /// Folds the journal into the entries, all or nothing.
    fn compact(&self) -> Result<(), StoreError>;

    /// Visits the entries from `from` upward. It sees at least everything that has been compacted.
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError>;

    /// Everything that has been appended so far, to be read without writing.
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        Err(StoreError::Access(
            "this kind of store cannot be inspected".into(),
        ))
    }

    /// Copies everything that has been appended so far into an [`LmdbStore`] in a new or empty directory.
    fn back_up(&self, _to: &Path) -> Result<(), StoreError> {
        Err(StoreError::Access(
            "this kind of store cannot be backed up".into(),
        ))
    }

    /// The bytes that the journal and the entries take, for the engine's limit on them.
    fn size(&self) -> Result<u64, StoreError> {
        Ok(0)
    }
}

/// A store as it stood at one commit.
pub trait Snapshot: Send {
    /// Visits the entries from `from` upward.
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError>;
}

/// Why a store cannot be used. The store is never reset because of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another engine has the directory open.
    #[error("the store in {} is in use by another engine or command; stop that one first", .0.display())]
    InUse(PathBuf),
    /// The directory holds some other program's database.
    #[error("{} holds a database that is not a gatherer store; choose another directory", .0.display())]
    Foreign(PathBuf),
    /// A later version of gatherer wrote the store.
    #[error(
        "the store has format {0}, and this build reads up to {FORMAT_VERSION}; upgrade gatherer"
    )]
    NewerFormat(u32),
    /// The stored bytes are incomplete or wrong.
    #[error("the store is damaged: {0}; restore it from a backup")]
    Damaged(String),
    /// Reading or writing failed, as on a full disk.
    #[error("the store failed: {0}")]
    Access(String),
    /// Another writer has taken the journal over.
    #[error("another writer has taken over the store")]
    Fenced,
    /// The engine has closed the store.
    #[error("the store has been closed")]
    Closed,
}

#[cfg(test)]
mod tests;
