//! One key's state machine: items and the time go in; events, changes and the next deadline come out.

use super::stored::{self, Group};
use super::workbench::{Cause, Event, Workbench};
use super::{Policy, Rules, Slot};
use crate::chain::Stamped;
use crate::refusal::guarded;
use crate::{Code, Reason, Refusal, Time, codec};

/// A state replaces its changes once the entry is this many times its size, and not tiny. The cost
/// of the snapshots is then a fixed share of the cost of the changes.
const SNAPSHOT_RATIO: usize = 3;
const SNAPSHOT_FLOOR: usize = 4096;

pub(super) struct Machine<P: Policy> {
    pub key: P::Key,
    pub group: Option<Group<P>>,
}

/// The user's code panicked. The item has been refused, and the group is as it was.
pub(super) struct Panicked;

impl<P: Policy> Machine<P> {
    /// The open group's deadline, if it has one.
    pub fn deadline(&self) -> Option<Time> {
        self.group.as_ref()?.progress.deadline.map(|(time, _)| time)
    }

    pub fn slot<'a>(
        &'a mut self,
        rules: &'a Rules<P>,
        bench: &'a mut Workbench<P>,
        now: Time,
        cause: Cause,
    ) -> Slot<'a, P> {
        Slot {
            rules,
            bench,
            key: &self.key,
            group: &mut self.group,
            now,
            cause,
            added: false,
            closed: None,
            opened: false,
        }
    }

    /// Closes the group if its deadline is at or before `now`. Only this comparison closes a group
    /// by time, so a timer that is late, early or left over from an earlier group changes nothing.
    #[inline]
    pub fn advance(&mut self, rules: &Rules<P>, bench: &mut Workbench<P>, now: Time) {
        if let Some(group) = &self.group
            && let Some((deadline, reason)) = group.progress.deadline
            && deadline <= now
        {
            let cause = Cause::Deadline(group.number);
            self.slot(rules, bench, deadline, cause).close(reason);
        }
    }

    pub fn flush(&mut self, rules: &Rules<P>, bench: &mut Workbench<P>, now: Time) {
        if let Some(cause) = self.group.as_ref().map(|group| Cause::Flush(group.number)) {
            self.slot(rules, bench, now, cause).close(Reason::Flush);
        }
    }

    /// Handles the item at `place` in the epoch.
    pub fn receive(
        &mut self,
        rules: &Rules<P>,
        bench: &mut Workbench<P>,
        place: usize,
        (stamp, item): &mut Stamped<Option<P::Item>>,
    ) -> Result<(), Panicked> {
        let now = stamp.time;
        self.advance(rules, bench, now);
        let late = if self.group.is_none() {
            bench.lateness(&self.key, now)
        } else {
            None
        };
        let mut slot = self.slot(rules, bench, now, Cause::Item(place));
        let keep = rules.keeps_inputs && stamp.input().is_some();
        let receive = || match (item.take_if(|_| keep), item) {
            (Some(item), _) => rules.policy.receive_owned(&mut slot, item),
            (None, Some(item)) => rules.policy.receive(&mut slot, item),
            (None, None) => Ok(()),
        };
        let verdict = late.map_or_else(|| guarded(receive), Err);
        if slot.opened && slot.count() == 0 {
            slot.remove();
        }
        match verdict {
            Ok(()) => {
                slot.accept();
                Ok(())
            }
            Err(refusal) => {
                let panicked = refusal.code() == Code::Panic;
                slot.emit(Event::Refused(refusal));
                if panicked { Err(Panicked) } else { Ok(()) }
            }
        }
    }

    /// Puts what has changed into the record. It must come before another key is worked on.
    pub fn save(&mut self, rules: &Rules<P>, bench: &mut Workbench<P>) {
        let (Some(space), Some(group)) = (
            rules.space,
            self.group.as_mut().filter(|group| group.changed),
        ) else {
            return;
        };
        let length = group.stored + bench.frames.len();
        if !P::KEEPS_CHANGES && length > SNAPSHOT_FLOOR.max(group.snapshot * SNAPSHOT_RATIO) {
            // If the state does not encode, its changes still hold everything.
            if let Ok(snapshot) = snapshot(rules, &self.key, &group.state) {
                (group.stored, group.snapshot) = (0, snapshot.len());
                bench.frames = snapshot;
            }
        }
        codec::own_frame(stored::PROGRESS, &group.progress, &mut bench.frames);
        if group.stored == 0 {
            bench.record.put(space.key(group.number), &bench.frames);
        } else {
            bench.record.append(space.key(group.number), &bench.frames);
        }
        group.stored += bench.frames.len();
        group.changed = false;
        bench.frames.clear();
    }
}

fn snapshot<P: Policy>(
    rules: &Rules<P>,
    key: &P::Key,
    state: &P::State,
) -> Result<Vec<u8>, Refusal> {
    let mut frames = Vec::new();
    rules.codec.frame(stored::KEY, key, &mut frames)?;
    rules.codec.frame(stored::STATE, state, &mut frames)?;
    Ok(frames)
}

impl<P: Policy> Slot<'_, P> {
    fn accept(&mut self) {
        if self.rules.incremental
            && self.added
            && let Some(group) = self.group.as_ref()
            && let Ok(state) = guarded(|| Ok(group.state.clone()))
        {
            self.release(state, false, group.progress.aggregation());
        }
        if self.bench.receipts {
            let open = self
                .group
                .as_ref()
                .map(|group| Box::new(group.progress.aggregation()));
            let aggregation = open.or(self.closed.take());
            self.emit(Event::Accepted(aggregation));
        } else if self.rules.pass_through {
            self.emit(Event::Accepted(None));
        }
    }
}
