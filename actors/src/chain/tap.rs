//! A place in a chain where its program can take items out, and store them in the same commit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::epoch::Epoch;
use super::stage::{Stage, Work};
use crate::stamp::{Stamp, Stamped};
use crate::store::Record;
use crate::{Chain, Time};

/// Why an item has reached a [tap](Chain::tap).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It comes from the item at this place among those that share the commit.
    Input(usize),
    /// A deadline has fired.
    Deadline,
    /// A call has answered, an operator has acted, or the chain is being flushed.
    Other,
}

/// Some items at a [tap](Chain::tap), and the commit that they are part of.
pub struct Tap<'a, T> {
    name: &'a Arc<str>,
    items: &'a mut Vec<Stamped<T>>,
    epoch: &'a mut Epoch,
}

impl<T> Tap<'_, T> {
    /// Visits the items in order. Those for which `keep` is false go no further.
    pub fn retain(&mut self, mut keep: impl FnMut(&T, Cause) -> bool) {
        self.items.retain(|(stamp, item)| {
            let cause = match stamp.input() {
                Some(place) => Cause::Input(place),
                None if stamp.cause == Stamp::DEADLINE => Cause::Deadline,
                None => Cause::Other,
            };
            keep(item, cause)
        });
    }

    /// Changes that are committed with the chain's own. The engine numbers its spaces upward from
    /// 0, so use one near [`u32::MAX`].
    pub fn record(&mut self) -> &mut Record {
        &mut self.epoch.writes.record
    }

    /// Runs `effect` after the commit, and not at all if that fails. It must be quick.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.epoch.writes.after_commit(effect);
    }

    /// Lets no later deadline than `time` fire in the steps that follow. A tap that calls this must
    /// do so each time that it runs. After raising the time, call
    /// [`Handle::next_deadline`](crate::Handle::next_deadline) to release what has become due.
    pub fn hold_deadlines(&mut self, time: Time) {
        self.epoch.step_holds.note(self.name, time, time);
    }

    /// Tells the windows that follow that results of an earlier window are on their way to them.
    pub fn await_windows(&mut self) {
        self.epoch.awaits_windows = true;
    }

    /// Tells them that items take up to this long to get here. Deadlines that are held back for no
    /// longer are then no sign of a backlog, behind which silence would not count.
    pub fn allow_transit(&mut self, transit: Duration) {
        self.epoch.transit = transit;
    }

    /// The time up to which the earlier steps have fired their deadlines and finished their calls.
    /// It is none while they have more to give in this commit.
    pub fn settled_until(&self) -> Option<Time> {
        let epoch = &self.epoch;
        (epoch.is_drained()).then(|| epoch.now.min(epoch.deadline_limit()))
    }
}

impl<T> fmt::Debug for Tap<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Tap").field("items", &self.items.len())).finish_non_exhaustive()
    }
}

impl<In: 'static, Out: 'static> Chain<In, Out> {
    /// Calls `visit` at least once for each commit, with the items that have come this far, if any.
    /// It is how a cluster moves items between engines. A panic in it fails the commit.
    pub fn tap(self, visit: impl FnMut(&mut Tap<'_, Out>) + Send + 'static) -> Self {
        self.then(TapStage {
            name: "(tap)".into(),
            visit: Box::new(visit),
        })
    }
}

type Visit<T> = Box<dyn FnMut(&mut Tap<'_, T>) + Send>;

struct TapStage<T> {
    name: Arc<str>,
    visit: Visit<T>,
}

impl<T: 'static> Stage<T, T> for TapStage<T> {
    fn run<'a>(
        &'a mut self,
        mut items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        (self.visit)(&mut Tap {
            name: &self.name,
            items: &mut items,
            epoch,
        });
        Box::pin(async { Ok(items) })
    }
}
