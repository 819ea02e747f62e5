//! Passing items from one partition to another, each exactly once.
//!
//! A parcel is committed to its source's journal before it is sent, and has the same number
//! whoever sends it. A sender has one message under way to each inbox and repeats it until it is
//! stored, so a receiver meets a source's numbers in order, and drops those up to its highest.

mod receiver;
mod sender;
#[cfg(test)]
mod tests;
mod wire;

pub(super) use self::receiver::{Position, Receiver};
pub(super) use self::sender::Sender;
