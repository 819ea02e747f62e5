//! The persistence actor, and the handle through which the rest of the engine reaches a store.

mod actor;
mod catalog;
mod dead_letters;
mod handle;
mod shared;

pub(crate) use actor::{Commit, Lane};
pub(crate) use catalog::{CATALOG, Role, Space, SpaceName};
pub(crate) use dead_letters::{DeadLetters, existing_ids};
pub(crate) use handle::{Persistence, scan_space};
pub(crate) use shared::SharedStore;
