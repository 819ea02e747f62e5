//! Moving items between partitions, each exactly once and in the order of the input.
//!
//! A flow's steps are divided into **stages**, numbered from 1, with a change of key between two of
//! them. Every partition runs every stage. A **sender** is an input or one partition's stage, and a
//! **lane** leads from one sender to one stage of one partition.
//!
//! - **Exactly once.** A sender numbers its items and commits them before anyone can fetch them. It
//!   keeps them until the receiver says that it has committed them. The receiver stores the last
//!   number of each lane with the items, and asks only for later ones. So the messages between
//!   workers need no storage, and any of them may be lost or repeated.
//! - **In order.** Each item has the [`Stamp`] of the input that caused it. Each sender announces a
//!   **frontier**, before which it will send nothing more. A stage takes only items that are before
//!   the frontiers of all its senders, in order of stamp.
//! - **Deadlines.** Each stage also announces the time up to which it has **settled**: its deadlines
//!   have fired, its calls have answered, and the results are committed by their receivers. A
//!   deadline waits for that, and for the frontiers. So a slow call holds up deadlines, and no items.
//!
//! Stamps never decide whether an item is taken, so a wrong clock cannot lose one.

mod announcement;
mod merge;
mod outbox;
mod stage;
mod stamp;
#[cfg(test)]
mod tests;
mod transport;

pub(super) use self::announcement::{Announcements, Lane, Sender};
pub(super) use self::merge::Merge;
pub(super) use self::outbox::{Entry, Fetch, Fetched, Outboxes};
pub(super) use self::stage::StageLinks;
pub(super) use self::stamp::{Position, Stamp, now_in_nanos};
pub(super) use self::transport::Transport;
