//! The one engine under every aggregator: correlate, fold, close, release, remember.
//!
//! | File | Holds |
//! |---|---|
//! | [`machine`], [`slot`], [`lasting`] | one key's logic, with no clock and no I/O |
//! | [`actor`] | the actor of one live group: its mailbox and its timer |
//! | [`supervisor`], [`table`] | the actor of one shard, which starts, passivates and replaces those |
//! | [`aggregator`] | the actor that finds each item's shard, and puts the results in order |

mod actor;
mod aggregator;
mod batch;
mod batch_time;
mod command;
mod config;
mod deadline_index;
mod lasting;
mod loading;
mod machine;
mod open_group;
mod openings;
mod passivated;
mod policy;
mod rebuilding;
mod restored;
mod shard_state;
mod slot;
mod state;
mod stored;
mod supervisor;
mod table;
mod unreadable;

pub(crate) use actor::Timers;
pub(crate) use aggregator::{Aggregate, AggregatorActor};
pub(crate) use batch::ShardStatus;
pub(crate) use batch_time::BatchTime;
pub(crate) use command::{CommandResults, GroupCommand, GroupCommands, KeyAction, Listing};
pub(crate) use config::{GroupConfig, Limits};
pub use open_group::OpenGroup;
pub(crate) use open_group::UNSHOWN;
pub(crate) use policy::EventOf;
pub use policy::{Closing, Policy, Slot};
pub(crate) use restored::Restored;
pub(crate) use shard_state::{Cause, GroupEvent};
pub(crate) use slot::merge;
pub(crate) use unreadable::Unreadable;
