//! What the groups of one supervisor share while they work through an epoch.

use std::sync::Arc;

use super::Policy;
use crate::chain::Stamp;
use crate::codec::SpotCheck;
use crate::fingerprint::Fingerprint;
use crate::marks::Marks;
use crate::persistence::Space;
use crate::store::Record;
use crate::{Aggregation, Code, Codec, Error, Refusal, Release, Time};

/// What does not change about an aggregator while it runs.
pub(crate) struct Rules<P> {
    pub name: String,
    pub policy: Arc<P>,
    pub codec: Codec,
    /// Where open groups are stored, unless they are in memory.
    pub space: Option<Space>,
    pub incremental: bool,
    pub pass_through: bool,
    /// A refused input goes back as its sender's own copy, so the policy may keep this one.
    pub keeps_inputs: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub open_groups: Option<usize>,
    pub group_bytes: Option<usize>,
}

/// Where an event belongs among an epoch's others, whichever actor ran first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// The deadline of the group with this number.
    Deadline(u64),
    /// The item at this place in the epoch, with the cause and the part of its stamp.
    Item(u32, u32, u32),
    /// The flush of the group with this number.
    Flush(u64),
}

impl Cause {
    pub fn stamp(self, time: Time) -> Stamp {
        match self {
            Self::Deadline(_) => Stamp::deadline(time),
            Self::Item(_, cause, part) => Stamp { time, cause, part },
            Self::Flush(_) => Stamp::action(time),
        }
    }
}

/// An item on its way to its group. It is gone once its policy has kept it.
pub(super) struct Parcel<T> {
    pub stamp: Stamp,
    /// Among all the epoch's items, whatever their shard.
    pub place: u32,
    pub item: Option<T>,
}

impl<T> Parcel<T> {
    pub fn cause(&self) -> Cause {
        Cause::Item(self.place, self.stamp.cause, self.stamp.part)
    }
}

pub(super) type Released<P> = Release<<P as Policy>::Key, <P as Policy>::Output>;

pub(super) enum Event<P: Policy> {
    /// The item is there if it passes through, and the aggregation if senders want receipts.
    Accepted(Option<Box<P::Item>>, Option<Box<Aggregation>>),
    /// The item is there unless its policy kept it.
    Refused(Box<(Option<P::Item>, Refusal)>),
    /// A closed group, or an open one so far.
    Release(Box<Released<P>>),
    /// The merge failed. The bytes are a release of the state.
    Unmerged(Box<(Refusal, Vec<u8>)>),
}

pub(super) type Events<P> = Vec<(Time, Cause, Event<P>)>;

pub(super) fn refusal_event<P: Policy>(
    parcel: &mut Parcel<P::Item>,
    refusal: Refusal,
) -> (Time, Cause, Event<P>) {
    let event = Event::Refused(Box::new((parcel.item.take(), refusal)));
    (parcel.stamp.time, parcel.cause(), event)
}

pub(super) struct Workbench<P: Policy> {
    pub events: Events<P>,
    pub record: Record,
    pub closed: Marks<P::Key>,
    /// Frames of the group being worked on that are not in the record yet.
    pub frames: Vec<u8>,

    pub first_number: u64,
    pub spot_check: SpotCheck,
    pub receipts: bool,
    pub open_items: u64,
    pub openings: super::openings::Openings,
    pub errands: super::errand::Results,
    /// Something could not be stored or read, so the epoch must not be committed.
    pub failure: Option<Error>,
}

impl<P: Policy> Workbench<P> {
    pub fn new(closed: Marks<P::Key>) -> Self {
        Self {
            events: Vec::new(),
            record: Record::default(),
            closed,
            frames: Vec::new(),
            first_number: 0,
            spot_check: SpotCheck::default(),
            receipts: false,
            open_items: 0,
            openings: Default::default(),
            errands: Default::default(),
            failure: None,
        }
    }

    pub fn refuse(&mut self, parcel: &mut Parcel<P::Item>, refusal: Refusal) {
        self.events.push(refusal_event(parcel, refusal));
    }

    /// Why an item with this key is late, if it is.
    #[inline]
    pub fn lateness(&mut self, key: &P::Key, print: Fingerprint, now: Time) -> Option<Refusal> {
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
