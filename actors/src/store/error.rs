//! Why a store cannot be used.

use std::path::PathBuf;

/// The version of the stored format that this build writes. It opens every earlier one.
pub const FORMAT_VERSION: u32 = 2;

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
