//! One pass's work for one shard, and what comes of it.

use std::collections::VecDeque;

use actix::Message;
use tokio::sync::oneshot;

use super::batch_time::BatchTime;
use super::command::{CommandResults, GroupCommands};
use super::policy::{EventOf, Policy};
use super::restored::Restored;
use super::shard_state::Cause;
use crate::fingerprint::Fingerprint;
use crate::stamp::Stamped;
use crate::store::Record;
use crate::{Error, StepStats, Time};

/// An item's key, and its place among all the batch's items, whatever their shard.
pub(super) struct Address<K> {
    pub key: K,
    pub print: Fingerprint,
    pub place: u32,
}

/// A shard's items in order, and the address of each. They are two lists, so that a lone shard
/// takes the batch's items without a copy.
pub(super) struct Keyed<P: Policy> {
    pub addresses: VecDeque<Address<P::Key>>,
    pub items: VecDeque<Stamped<P::Item>>,
}

impl<P: Policy> Default for Keyed<P> {
    fn default() -> Self {
        let (addresses, items) = Default::default();
        Self { addresses, items }
    }
}

impl<P: Policy> Keyed<P> {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

pub(super) struct Batch<P: Policy> {
    pub items: Keyed<P>,
    pub time: BatchTime,
    /// Groups with a number below this are flushed.
    pub flush_below: u64,
    pub receipts: bool,
    pub first_number: u64,
    pub commands: Option<GroupCommands<P::Key>>,
    pub restored: Vec<Restored<P>>,
    pub reply: oneshot::Sender<Result<BatchResult<P>, Error>>,
}

impl<P: Policy> Message for Batch<P> {
    type Result = ();
}

pub(super) struct BatchResult<P: Policy> {
    /// Empty, to be filled again.
    pub items: Keyed<P>,
    /// In order of time and cause.
    pub events: Vec<(Time, Cause, EventOf<P>)>,
    pub record: Record,
    pub results: CommandResults,
    pub status: ShardStatus,
}

/// How a shard stands between its batches.
#[derive(Clone)]
pub(crate) struct ShardStatus {
    pub next_deadline: Time,
    pub next_expiry: Time,
    /// Firing later deadlines than this at once would activate too many groups.
    pub horizon: Time,
    /// How many passivated groups one epoch should activate.
    pub activation_limit: usize,
    /// No open group takes more memory than this.
    pub largest_group: usize,
    /// How many groups are passivated, those that rest included.
    pub passivated: usize,
    pub stats: StepStats,
}

impl Default for ShardStatus {
    fn default() -> Self {
        Self {
            next_deadline: Time::NEVER,
            next_expiry: Time::NEVER,
            horizon: Time::NEVER,
            activation_limit: usize::MAX,
            largest_group: 0,
            passivated: 0,
            stats: StepStats::default(),
        }
    }
}

impl ShardStatus {
    pub(super) fn and(mut self, shard: &Self) -> Self {
        self.next_deadline = self.next_deadline.min(shard.next_deadline);
        self.next_expiry = self.next_expiry.min(shard.next_expiry);
        self.horizon = self.horizon.min(shard.horizon);
        self.activation_limit = self.activation_limit.min(shard.activation_limit);
        self.largest_group = self.largest_group.max(shard.largest_group);
        self.passivated += shard.passivated;
        self.stats += &shard.stats;
        self
    }
}
