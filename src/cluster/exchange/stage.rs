//! Joins the stages of a partition's chain to the exchange, with a tap before and after each.
//!
//! The chain is given one batch at a time, so an item's place in a commit finds its stamp. A
//! stage's cursor is raised only after the items before it are committed. So when the tap after a
//! stage sees a cursor, it has seen all the results of the items before that cursor.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::announcement::{Announcement, Sender};
use super::merge::Reached;
use super::outbox::{Entry, Outboxes};
use super::stamp::{Gap, Position, Stamp};
use crate::cluster::journal::{Journal, Table};
use crate::cluster::parcel::Parcel;
use crate::cluster::sync::lock;
use crate::store::Record;
use crate::{Cause, StoreError, Tap};

/// The longest that one hand-over holds deadlines back in a cluster that keeps up.
const HAND_OVER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct StageState {
    reached: Reached,
    /// What the steps went by in the present commit.
    seen: Reached,
    /// Its frontier, and the time up to which it has settled, as of its last commit.
    passed: Reached,
    /// The number of its last result, and the place after all its results. A new owner restores
    /// both, or its timeouts and answers would overtake the results that are under way.
    numbered: u64,
    latest: Option<Gap>,
    /// Whether it has a window, whose watermark the later windows on this partition can see.
    has_watermark: bool,
    /// The last numbers of its entries in the journal, oldest first.
    stored: VecDeque<u64>,
}

#[derive(Default)]
struct State {
    stages: BTreeMap<u32, StageState>,
    /// Of the batch that the chain has now.
    stamps: Vec<Stamp>,
}

pub(in crate::cluster) struct StageLinks {
    pub outboxes: Arc<Outboxes>,
    state: Mutex<State>,
}

impl StageLinks {
    /// Fills the outboxes with what earlier owners left, the last of whom was `heard`. It blocks.
    pub fn load(
        journal: &Journal,
        outboxes: Arc<Outboxes>,
        stages: u32,
        heard: Option<&Announcement>,
    ) -> Result<Self, StoreError> {
        let mut state = State::default();
        // The flow may have had more stages, and nobody waits for those.
        let frontier = |stage| match (1..stages).contains(&stage) {
            true => Position::MIN,
            false => Position::MAX,
        };
        (0..stages).for_each(|stage| outboxes.add(Sender::Stage(stage), [], frontier(stage)));
        for (stage, _, (numbered, latest)) in journal.load(Table::ResultCounts, None)? {
            let own = state.stages.entry(stage).or_default();
            (own.numbered, own.latest) = (numbered, latest);
        }
        for stage in 1..stages {
            let announced = heard.and_then(|it| it.frontier_of(Sender::Stage(stage)));
            let own = state.stages.entry(stage).or_default();
            own.latest = own.latest.max(announced.map(Gap::before));
        }
        for (stage, last, entries) in journal.load::<Vec<Entry>>(Table::Results, None)? {
            (state.stages.entry(stage).or_default().stored).push_back(last);
            outboxes.add(Sender::Stage(stage), addressed(entries), frontier(stage));
        }
        let state = Mutex::new(state);
        Ok(Self { outboxes, state })
    }

    pub fn set_stamps(&self, stamps: Vec<Stamp>) {
        lock(&self.state).stamps = stamps;
    }

    /// For stage 1 and upward.
    pub fn set_reached(&self, all: &[Reached]) {
        let mut state = lock(&self.state);
        for (stage, &reached) in (1..).zip(all) {
            state.stages.entry(stage).or_default().reached = reached;
        }
    }

    /// The tap before a stage's steps, which holds back the deadlines that are not due.
    pub fn enter<T>(&self, stage: u32, has_watermark: bool, tap: &mut Tap<'_, T>) {
        let mut state = lock(&self.state);
        let own = state.stages.entry(stage).or_default();
        let Reached { cursor, due } = own.reached;
        (own.seen, own.has_watermark) = (own.reached, has_watermark);
        tap.hold_deadlines(due);
        tap.allow_transit(HAND_OVER * stage);
        // A window would otherwise follow an earlier one's watermark past results that are under way.
        let mut earlier = state.stages.range(..stage).map(|(_, it)| it);
        if earlier.any(|it| it.has_watermark && it.latest >= Some(Gap::before(cursor))) {
            tap.await_windows();
        }
    }

    /// The tap after a stage's steps, which stores its results for later stages and sends them.
    pub fn leave<T>(
        self: &Arc<Self>,
        stage: u32,
        parcel_of: fn(&T) -> Option<&Parcel>,
        tap: &mut Tap<'_, T>,
    ) {
        let State { stages, stamps } = &mut *lock(&self.state);
        let (own, mut entries) = (stages.entry(stage).or_default(), Vec::new());
        tap.retain(|item, cause| {
            let Some((parcel, to)) = parcel_of(item).and_then(|it| Some((it, it.stage?))) else {
                return true;
            };
            own.numbered += 1;
            let stamp = match cause {
                Cause::Input(place) if place < stamps.len() => stamps[place].child(own.numbered),
                // It follows the stage's earlier results, and precedes those of the lines to come.
                _ => {
                    let gap = Gap::before(own.passed.cursor);
                    let gap = own.latest.map_or(gap, |latest| latest.max(gap));
                    Stamp::uncaused(gap, own.numbered, self.outboxes.partition)
                }
            };
            own.latest = own.latest.max(Some(stamp.gap()));
            entries.push(Entry {
                number: own.numbered,
                stage: to,
                stamp,
                parcel: Parcel {
                    stage: None,
                    ..parcel.clone()
                },
            });
            false
        });
        let before = own.passed;
        if let Some(settled) = tap.settled_until() {
            let due = before.due.max(settled.min(own.seen.due));
            own.passed = Reached { due, ..own.seen };
        }
        let (links, passed, last) = (self.clone(), own.passed, own.numbered);
        if !entries.is_empty() {
            Table::Results.put(stage, last, &entries, tap.record());
            Table::ResultCounts.put(stage, 0, &(last, own.latest), tap.record());
        } else if passed == before {
            return;
        }
        tap.after_commit(move || {
            let is_stored = !entries.is_empty();
            (links.outboxes).add(Sender::Stage(stage), addressed(entries), passed.cursor);
            links.outboxes.settle(stage, last, passed.due);
            // Only now, or they would seem to have been acknowledged.
            if is_stored && let Some(own) = lock(&links.state).stages.get_mut(&stage) {
                own.stored.push_back(last);
            }
        });
    }

    /// Deletes the stored results that have been acknowledged.
    pub fn deletions(&self) -> Record {
        let mut record = Record::default();
        for (&stage, own) in &mut lock(&self.state).stages {
            let oldest = self.outboxes.oldest(Sender::Stage(stage));
            while let Some(last) =
                (own.stored).pop_front_if(|it| oldest.is_none_or(|old| *it < old))
            {
                Table::Results.delete(stage, last, &mut record);
            }
        }
        record
    }
}

fn addressed(entries: Vec<Entry>) -> impl Iterator<Item = (u32, Entry)> {
    entries.into_iter().map(|it| (it.parcel.partition, it))
}
