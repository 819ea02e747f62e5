//! What the groups of one shard share, and what they leave for the end of the batch.

use std::sync::Arc;

use super::command::{CommandResults, KeyAction};
use super::openings::Openings;
use super::stored::Progress;
use crate::codec::SpotCheck;
use crate::expiring::ExpiringSet;
use crate::fingerprint::Fingerprint;
use crate::stamp::Stamp;
use crate::store::Record;
use crate::{Aggregation, Code, Error, Key, Refusal, Release, Time};

/// Where an event belongs among those of the same time, whichever actor ran first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// This deadline of the group with this number.
    Deadline(Time, u64),
    /// The item at this place in the batch, with the cause and the part of its stamp.
    Item(u32, u32, u32),
    /// The flush of the group with this number.
    Flush(u64),
}

impl Cause {
    pub fn stamp(self, time: Time) -> Stamp {
        match self {
            Self::Deadline(..) => Stamp::deadline(time),
            Self::Item(_, cause, part) => Stamp { time, cause, part },
            Self::Flush(_) => Stamp::action(time),
        }
    }
}

/// By time and cause. The sort is stable, since one cause can have several events.
pub(super) fn sort_events<Event>(events: &mut [(Time, Cause, Event)]) {
    events.sort_by_key(|(time, cause, _)| (*time, *cause));
}

/// An item on its way to its group.
pub(super) struct Envelope<T> {
    pub stamp: Stamp,
    /// Among all the batch's items, whatever their shard.
    pub place: u32,
    pub item: T,
}

impl<T> Envelope<T> {
    #[inline]
    pub fn cause(&self) -> Cause {
        Cause::Item(self.place, self.stamp.cause, self.stamp.part)
    }

    pub fn refused<K, B>(self, refusal: Refusal) -> (Time, Cause, GroupEvent<T, K, B>) {
        let (time, cause) = (self.stamp.time, self.cause());
        (time, cause, GroupEvent::refused(Some(self.item), refusal))
    }
}

/// What a group did, for items `T`, keys `K` and bodies `B`.
pub(crate) enum GroupEvent<T, K, B> {
    /// The item is there if it passes through, and the aggregation if senders want receipts.
    Accepted(Option<Box<T>>, Option<Box<Aggregation>>),
    /// The item is there unless its policy kept it.
    Refused(Box<(Option<T>, Refusal)>),
    /// A closed group, or an open one so far.
    Release(Arc<Release<K, B>>),
    /// The merge failed. The bytes are a release of the state.
    Unmerged(Box<(Refusal, Vec<u8>)>),
}

impl<T, K, B> GroupEvent<T, K, B> {
    pub(super) fn refused(item: Option<T>, refusal: Refusal) -> Self {
        Self::Refused(Box::new((item, refusal)))
    }
}

pub(super) struct ShardState<T, K, B> {
    pub events: Vec<(Time, Cause, GroupEvent<T, K, B>)>,
    pub record: Record,
    pub closed: ExpiringSet<K>,
    /// Frames of the group being worked on that are not in the record yet.
    pub frames: Vec<u8>,
    /// A group's number is this plus the place of its opening item, so numbers follow opening order.
    pub first_number: u64,
    pub spot_check: SpotCheck,
    pub receipts: bool,
    pub open_items: u64,
    pub openings: Openings,
    /// How many groups rest.
    pub resting: usize,
    pub key_action: Option<KeyAction>,
    pub results: CommandResults,
    /// Something could not be stored or read, so the epoch must not be committed.
    pub failure: Option<Error>,
}

impl<T, K: Key, B> ShardState<T, K, B> {
    pub fn new(closed: ExpiringSet<K>) -> Self {
        Self {
            events: Vec::new(),
            record: Record::default(),
            closed,
            frames: Vec::new(),
            first_number: 0,
            spot_check: SpotCheck::default(),
            receipts: false,
            open_items: 0,
            openings: Openings::default(),
            resting: 0,
            key_action: None,
            results: CommandResults::default(),
            failure: None,
        }
    }

    /// Adds a group to the statistics.
    pub fn count_in(&mut self, group: &Progress) {
        self.open_items += group.count;
        match group.is_resting {
            true => self.resting += 1,
            false => self.openings.add(group.first_arrival),
        }
    }

    #[inline]
    pub fn count_out(&mut self, group: &Progress) {
        self.open_items -= group.count;
        match group.is_resting {
            true => self.resting -= 1,
            false => self.openings.remove(group.first_arrival),
        }
    }

    /// Why an item with this key is late, if it is.
    #[inline]
    pub fn lateness(&mut self, key: &K, print: Fingerprint, now: Time) -> Option<Refusal> {
        let closed = self.closed.get(key, print, now).unwrap_or_else(|error| {
            self.failure = Some(error);
            None
        });
        closed.map(|timed_out| match timed_out {
            true => Refusal::new(
                Code::GroupTimedOut,
                "the group has timed out, and is not yet evicted",
            ),
            false => Refusal::new(
                Code::GroupCompleted,
                "the group is complete, and is not yet evicted",
            ),
        })
    }
}
