//! The one engine under every aggregator: correlate, fold, close, release, remember.
//!
//! [`machine`] is one key's logic, with no clock and no I/O. A group [`actor`] drives it, each
//! shard's [`supervisor`] spawns and evicts those, and the aggregator's own actor in [`correlator`]
//! finds each item's key and shard, and puts the results in order.

mod actor;
mod agenda;
mod alarm;
mod correlator;
mod errand;
mod job;
mod loading;
mod machine;
mod open_group;
mod openings;
mod policy;
mod seats;
mod sleepers;
mod slot;
mod stage;
mod stored;
mod summons;
mod supervisor;
mod workbench;

pub(crate) use errand::Survey;
pub use open_group::OpenGroup;
pub use policy::{Closing, Policy};
pub use slot::Slot;
pub(crate) use stage::{GroupStage, Happening, Placement};
pub(crate) use workbench::{Limits, Rules};
