//! Where the engine keeps what it must not forget.
//!
//! A store is an ordered map of entries that changes only by whole [`Record`]s. It knows nothing of
//! groups or of your types. Most programs need only [`Engine::open`](crate::Engine::open).

mod error;
mod interface;
mod lmdb;
mod memory;
mod record;

pub use error::{FORMAT_VERSION, StoreError};
pub use interface::{Snapshot, Store, Visitor};
pub use lmdb::LmdbStore;
pub use memory::MemoryStore;
pub use record::{EntryKey, Operation, Record};

#[cfg(test)]
mod tests;
