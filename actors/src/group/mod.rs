//! The one engine under every aggregator: correlate, fold, close, release, remember.
//!
//! [`machine`] is one key's logic, with no clock and no I/O. A group [`actor`] drives it, a
//! [`supervisor`] spawns and evicts those, and the aggregator's own actor in [`correlator`] finds
//! each item's key and puts the results in order.

mod actor;
mod correlator;
mod errand;
mod machine;
mod open_group;
mod openings;
mod policy;
mod seats;
mod slot;
mod stage;
mod stored;
mod supervisor;
mod workbench;

pub(crate) use errand::Survey;
pub use open_group::OpenGroup;
pub use policy::{Closing, Policy};
pub use slot::Slot;
pub(crate) use stage::{GroupStage, Happening};
pub(crate) use workbench::{Limits, Rules};
