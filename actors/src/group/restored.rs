//! Bringing an unreadable group back from its dead letter.

use uuid::Uuid;

use super::config::GroupConfig;
use super::machine::Machine;
use super::policy::{Closing, Policy, StateOf};
use super::shard_state::Cause;
use super::slot::merge;
use super::stored::Parts;
use crate::refusal::guarded;
use crate::{Aggregation, DeadLetter, Origin, Reason, Release, Time};

/// The group of a dead letter that the types now read.
pub(crate) struct Restored<P: Policy> {
    pub(super) machine: Machine<P>,
    entry: Vec<u8>,
}

impl<P: Policy> Restored<P> {
    pub fn from_letter(config: &GroupConfig<P>, letter: &DeadLetter) -> Option<Self> {
        matches!(&letter.origin, Origin::Group(step) if *step == config.name).then_some(())?;
        let entry = &letter.payload;
        let machine = Machine::read(config, 0, &Parts::of(entry).ok()?).ok()?;
        Some(Self {
            machine,
            entry: entry.clone(),
        })
    }

    /// Its old number may have been given to another group since.
    pub(super) fn renumber(&mut self, number: u64) {
        (self.machine.group.iter_mut()).for_each(|group| group.number = number);
    }

    /// Stores it as an open group again, and returns it to be activated.
    pub(super) fn reopen(self, config: &GroupConfig<P>, shard: &mut StateOf<P>) -> Machine<P> {
        if let Some(group) = &self.machine.group {
            shard.count_in(&group.progress);
            if let Some(space) = config.space {
                shard.record.put(space.key(group.number), &self.entry);
            }
        }
        self.machine
    }

    /// For one whose key has another group by now: releases it as a flush would, but leaves the key alone.
    pub(super) fn release(self, config: &GroupConfig<P>, shard: &mut StateOf<P>, now: Time) {
        let Some(group) = self.machine.group.filter(|it| !it.progress.is_resting) else {
            return;
        };
        let (reason, progress) = (Reason::Flush, group.progress);
        let closing = guarded(|| Ok(config.policy.closing(&group.state, progress.size, reason)));
        let closing = closing.unwrap_or_else(|_| Closing::usual(reason));
        let release = Release {
            id: Uuid::new_v4(),
            key: self.machine.key,
            body: group.state,
            partial: closing.partial,
            aggregation: Aggregation {
                complete: closing.complete,
                reason: Some(reason),
                missing: closing.missing,
                closed_at: Some(now),
                ..progress.aggregation()
            },
        };
        (shard.events).push((now, Cause::Flush(group.number), merge(config, release)));
    }
}
