//! The store on disk: an append-only log, and a table of the entries that have outlived it.
//!
//! An entry is its rows in the table, if any, with its changes in the log applied to them. Most
//! entries are deleted while they are still in the log, and never reach the table.
//!
//! - Each commit is one LMDB transaction. It holds the new records and one bounded step of the
//!   [`checkpoint`], so no commit waits for more than its own share of that work.
//! - The [`index`] is derived from the log alone. Recovery and reading are the same code.
//! - A row of the log is deleted only once every change in it is in the table or is superseded.

mod checkpoint;
mod copy;
mod environment;
mod index;
mod open;
mod rows;
mod store;
mod tables;
mod view;

pub use store::LmdbStore;
