//! Chains: steps that an item crosses in one commit.
//!
//! Senders' submissions line up in the [`inbox`]. The [`driver`] makes an [`epoch`] of whatever
//! waits, runs it through each [`stage`], and hands its records to the store. The next epoch runs
//! while those are synced, and [`commit`] answers the senders.

mod admin;
mod admission;
mod builder;
mod clock;
mod combinators;
mod commit;
mod context;
mod control;
mod deferred;
mod driver;
mod entrance;
mod epoch;
mod feed;
mod handle;
mod inbox;
mod ledger;
mod outbox;
mod progress;
mod queued;
mod receipt;
mod relay;
mod relays;
mod settings;
mod sink;
mod stage;
mod step_holds;
mod tap;
mod topic;
mod upstream;

pub(crate) use admin::{Cursor, GroupQuery, StepRequest};
pub use admission::Destination;
pub use builder::Chain;
pub(crate) use clock::stored_replay_time;
pub(crate) use combinators::Refuse;
pub(crate) use context::ChainContext;
pub(crate) use control::{Controller, EventsInMemory};
pub(crate) use deferred::{Deferred, PASS_BYTES};
pub use entrance::{Add, Entrance};
pub(crate) use epoch::{Epoch, Flush};
pub use feed::{Feed, Report};
pub(crate) use feed::{position_id, read_position};
pub use handle::Handle;
pub(crate) use ledger::Ledger;
pub(crate) use outbox::first_uncommitted;
pub(crate) use progress::Hold;
pub use progress::SourceProgress;
pub(crate) use queued::Queued;
pub use receipt::Receipt;
pub use relay::Relay;
pub(crate) use relay::Relayed;
pub use sink::FeedSink;
pub(crate) use stage::{Refuser, Stage, Work};
pub use tap::{Cause, Tap};
pub(crate) use topic::{Topic, subscribed_names};
pub(crate) use upstream::Upstream;
