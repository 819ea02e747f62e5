//! One key's state machine: items and the time go in; events, changes and the next deadline come out.

use uuid::Uuid;

use super::stored::{self, Group};
use super::workbench::{Cause, Event, Parcel, Workbench};
use super::{Policy, Rules, Slot};
use crate::fingerprint::Fingerprint;
use crate::refusal::guarded;
use crate::{Code, Reason, Refusal, Time, codec};

/// A state replaces its changes once the entry is this many times its size, and not tiny. The cost
/// of the snapshots is then a fixed share of the cost of the changes.
const SNAPSHOT_RATIO: usize = 3;
const SNAPSHOT_FLOOR: usize = 4096;

/// The memory of a group's actor, mailbox, timer and seat.
const ACTOR_BYTES: usize = 1400;

/// What a supervisor knows of an open group.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts {
    pub id: Uuid,
    pub number: u64,
    pub deadline: Time,
    /// An estimate of its memory, in which its stored size stands in for its state.
    pub bytes: usize,
}

pub(super) struct Machine<P: Policy> {
    pub key: P::Key,
    pub print: Fingerprint,
    pub group: Option<Group<P>>,
}

/// The user's code panicked. The item has been refused, and the group is as it was.
pub(super) struct Panicked;

impl<P: Policy> Machine<P> {
    /// The open group's deadline, if it has one.
    pub fn deadline(&self) -> Option<Time> {
        self.group.as_ref()?.progress.deadline.map(|(time, _)| time)
    }

    pub fn whereabouts(&self) -> Option<Whereabouts> {
        self.group.as_ref().map(|group| Whereabouts {
            id: group.progress.id,
            number: group.number,
            deadline: group.progress.due(),
            bytes: ACTOR_BYTES + group.stored,
        })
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
            print: self.print,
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

    pub fn flush_if_below(
        &mut self,
        bound: u64,
        rules: &Rules<P>,
        bench: &mut Workbench<P>,
        now: Time,
    ) {
        if let Some(group) = self.group.as_ref().filter(|group| group.number < bound) {
            let cause = Cause::Flush(group.number);
            self.slot(rules, bench, now, cause).close(Reason::Flush);
        }
    }

    pub fn receive(
        &mut self,
        rules: &Rules<P>,
        bench: &mut Workbench<P>,
        parcel: &mut Parcel<P::Item>,
    ) -> Result<(), Panicked> {
        let now = parcel.stamp.time;
        self.advance(rules, bench, now);
        if self.group.is_none()
            && let Some(late) = bench.lateness(&self.key, self.print, now)
        {
            bench.refuse(parcel, late);
            return Ok(());
        }
        let mut slot = self.slot(rules, bench, now, parcel.cause());
        let keep = rules.keeps_inputs && parcel.stamp.input().is_some();
        let verdict = guarded(|| match (parcel.item.take_if(|_| keep), &mut parcel.item) {
            (Some(item), _) => rules.policy.receive_owned(&mut slot, item),
            (None, Some(item)) => rules.policy.receive(&mut slot, item),
            (None, None) => Ok(()),
        });
        if slot.opened && slot.count() == 0 {
            slot.remove();
        }
        match verdict {
            Ok(()) => {
                slot.accept(&mut parcel.item);
                Ok(())
            }
            Err(refusal) => {
                let panicked = refusal.code() == Code::Panic;
                bench.refuse(parcel, refusal);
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
    #[inline]
    fn accept(&mut self, item: &mut Option<P::Item>) {
        if self.rules.incremental
            && self.added
            && let Some(group) = self.group.as_ref()
            && let Ok(state) = guarded(|| Ok(group.state.clone()))
        {
            self.release(state, false, group.progress.aggregation());
        }
        if self.bench.receipts || self.rules.pass_through {
            let open = self.group.as_ref().filter(|_| self.bench.receipts);
            let open = open.map(|group| Box::new(group.progress.aggregation()));
            let item = item.take_if(|_| self.rules.pass_through).map(Box::new);
            let aggregation = open.or(self.closed.take());
            self.emit(Event::Accepted(item, aggregation));
        }
    }
}
