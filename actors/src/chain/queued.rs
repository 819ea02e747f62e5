//! Input that waits inside a chain, at a call or in a queue, and the deadlines that wait for it.
//!
//! A step that queues notes how far deadlines were due when each lot came in. Until that lot has
//! left, no later deadline fires in the steps that it feeds. A lot that stays while the step's
//! patience runs out stops counting, so that one stuck item cannot stop the timers for ever.

use std::collections::VecDeque;
use std::sync::Arc;

use super::epoch::Epoch;
use super::stage::{Stage, Work};
use crate::Time;
use crate::stamp::{Stamp, Stamped};

/// Past this, neighbouring lots are joined, which only makes deadlines wait longer.
const MOST_LOTS: usize = 1 << 16;

/// What came into a step in one pass.
#[derive(Clone, Copy)]
struct Lot<Limit> {
    /// The step numbers its items in rising order, and this is the lowest number in the lot.
    first: u64,
    left: u64,
    /// Deadlines up to this time came before the lot.
    due: Time,
    lapses_at: Limit,
}

/// What one step has queued, oldest first. `Limit` is what it measures its patience in.
pub(crate) struct Queued<Limit> {
    lots: VecDeque<Lot<Limit>>,
    /// The time of the last pass, and how far deadlines were due in it.
    reached: Time,
    was_due: Time,
}

impl<Limit> Default for Queued<Limit> {
    fn default() -> Self {
        Self {
            lots: VecDeque::new(),
            reached: Time::MIN,
            was_due: Time::MIN,
        }
    }
}

impl<Limit: Copy + Ord> Queued<Limit> {
    /// What a load has found. Nothing says when it came, so it holds every deadline.
    pub fn recovered(count: u64, lapses_at: Limit) -> Self {
        let mut queued = Self::default();
        queued.add(0, count, Time::MIN, lapses_at);
        queued
    }

    /// How far deadlines were due when the first of the pass's items came. Call it in every pass.
    pub fn due_before<T>(&mut self, items: &[Stamped<T>], epoch: &Epoch) -> Time {
        let due = epoch.now.min(epoch.deadline_limit());
        let reached = std::mem::replace(&mut self.reached, epoch.now);
        let was_due = std::mem::replace(&mut self.was_due, due);
        match items.first() {
            // It comes from a deadline that was held, and so is older than its stamp.
            Some((stamp, _)) if stamp.cause == Stamp::DEADLINE && stamp.time <= reached => was_due,
            Some((stamp, _)) => stamp.time.min(due),
            None => due,
        }
    }

    pub fn add(&mut self, first: u64, count: u64, due: Time, lapses_at: Limit) {
        if count == 0 {
            return;
        }
        if self.lots.len() >= MOST_LOTS {
            let join = |pair: &[Lot<Limit>]| Lot {
                left: pair.iter().map(|lot| lot.left).sum(),
                lapses_at: pair[pair.len() - 1].lapses_at.max(pair[0].lapses_at),
                ..pair[0]
            };
            self.lots = self.lots.make_contiguous().chunks(2).map(join).collect();
        }
        self.lots.push_back(Lot {
            first,
            left: count,
            due,
            lapses_at,
        });
    }

    /// An item has left, which renews the patience with its lot and with those behind that.
    pub fn remove(&mut self, number: u64, lapses_at: Limit) {
        let after = self.lots.partition_point(|lot| lot.first <= number);
        if let Some(lot) = after.checked_sub(1).map(|place| &mut self.lots[place]) {
            lot.left = lot.left.saturating_sub(1);
            lot.lapses_at = lot.lapses_at.max(lapses_at);
        }
    }

    /// Forgets the oldest lots as far as they have left or lapsed.
    pub fn trim(&mut self, now: Limit) {
        while let Some(gone) = (self.lots).pop_front_if(|it| it.left == 0 || it.lapses_at <= now) {
            if let Some(next) = self.lots.front_mut() {
                next.lapses_at = next.lapses_at.max(gone.lapses_at);
            }
        }
    }

    pub fn clear(&mut self) {
        self.lots.clear();
    }

    /// The latest deadline that may fire after this step.
    pub fn hold(&self) -> Time {
        self.lots.front().map_or(Time::NEVER, |lot| lot.due)
    }

    /// When that hold ends, unless an item leaves first.
    pub fn lapses_at(&self) -> Option<Limit> {
        self.lots.front().map(|lot| lot.lapses_at)
    }
}

/// Says that the rest of its branch gets nothing from these steps.
pub(super) struct Unrelated(pub Arc<[String]>);

impl<T: 'static> Stage<T, T> for Unrelated {
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        epoch.step_holds.unrelated = Some(self.0.clone());
        Box::pin(async { Ok(items) })
    }
}
