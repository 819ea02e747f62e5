//! One epoch's work for one shard, and what comes of it.

use std::collections::VecDeque;

use actix::Message;
use tokio::sync::oneshot;

use super::Policy;
use super::errand::{Errands, Results};
use super::workbench::{Events, Parcel};
use crate::fingerprint::Fingerprint;
use crate::store::Record;
use crate::{Error, StepStats, Time};

/// A shard's items, and their keys. It goes back empty, to be filled again.
pub(super) struct Load<P: Policy> {
    pub parcels: Vec<Parcel<P::Item>>,
    pub keys: VecDeque<(P::Key, Fingerprint)>,
}

impl<P: Policy> Default for Load<P> {
    fn default() -> Self {
        Self {
            parcels: Vec::new(),
            keys: VecDeque::new(),
        }
    }
}

/// What is the same for every shard.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub now: Time,
    /// Groups with a number below this are flushed.
    pub flush_below: u64,
    pub receipts: bool,
    /// A group's number is this plus the place of its opening item, so numbers follow opening order.
    pub first_number: u64,
}

pub(super) type Reply<P> = oneshot::Sender<Result<Done<P>, Error>>;

pub(super) struct Job<P: Policy> {
    pub load: Load<P>,
    pub terms: Terms,
    pub errands: Errands<P::Key>,
    pub reply: Reply<P>,
}

impl<P: Policy> Message for Job<P> {
    type Result = ();
}

pub(super) struct Done<P: Policy> {
    pub load: Load<P>,
    /// In order of time and cause.
    pub events: Events<P>,
    pub record: Record,
    pub errands: Results,
    pub standing: Standing,
}

/// How a shard stands between its jobs.
#[derive(Clone)]
pub(super) struct Standing {
    pub next_deadline: Time,
    pub next_expiry: Time,
    /// An epoch that went further would wake too many groups at once.
    pub horizon: Time,
    pub stats: StepStats,
}

impl Standing {
    pub fn of_all<'a>(shards: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self {
            next_deadline: Time::NEVER,
            next_expiry: Time::NEVER,
            horizon: Time::NEVER,
            stats: StepStats::default(),
        };
        for shard in shards {
            all.next_deadline = all.next_deadline.min(shard.next_deadline);
            all.next_expiry = all.next_expiry.min(shard.next_expiry);
            all.horizon = all.horizon.min(shard.horizon);
            let (sum, part) = (&mut all.stats, &shard.stats);
            sum.open_groups += part.open_groups;
            sum.sleeping_groups += part.sleeping_groups;
            sum.open_items += part.open_items;
            sum.remembered_ids += part.remembered_ids;
            sum.restarts += part.restarts;
            sum.oldest_arrival = [sum.oldest_arrival, part.oldest_arrival]
                .into_iter()
                .flatten()
                .min();
        }
        all
    }
}
