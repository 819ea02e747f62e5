//! A shard's open groups that have no actor, and are only in the store.

use super::agenda::Agenda;
use super::machine::Machine;
use super::{Policy, Rules, stored};
use crate::fingerprint::{Fingerprint, Index};
use crate::persistence::Persistence;
use crate::{Error, StoreError, Time};

/// About how many of a shard's sleeping groups one epoch wakes for their deadlines, or for a flush.
pub(super) const WAKE_AT_ONCE: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct Sleeper {
    pub print: Fingerprint,
    pub number: u64,
    pub deadline: Time,
}

pub(super) struct Sleepers {
    persistence: Persistence,
    by_key: Index,
    by_deadline: Agenda,
    /// As last worked out, and how many have been added since.
    horizon: Option<Time>,
    added: usize,
}

impl Sleepers {
    pub fn new(persistence: Persistence) -> Self {
        Self {
            persistence,
            by_key: Index::default(),
            by_deadline: Agenda::default(),
            horizon: None,
            added: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn bytes(&self) -> usize {
        self.by_key.bytes() + self.by_deadline.bytes()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_deadline
            .iter()
            .next()
            .map(|(deadline, _)| *deadline)
    }

    /// The deadline by which [`WAKE_AT_ONCE`] of them are due. It is counted out only now and then.
    pub fn horizon(&mut self, now: Time) -> Time {
        if self.added >= WAKE_AT_ONCE || self.horizon.is_some_and(|horizon| horizon <= now) {
            (self.horizon, self.added) = (None, 0);
        }
        *self.horizon.get_or_insert_with(|| {
            self.by_key.trim();
            let last = self.by_deadline.iter().nth(WAKE_AT_ONCE);
            last.map_or(Time::NEVER, |(deadline, _)| *deadline)
        })
    }

    /// Takes many at once, so that the cache misses of their index entries overlap.
    pub fn add(&mut self, groups: &[Sleeper]) {
        for group in groups {
            self.by_key.insert(group.print, group.number);
        }
        for group in groups.iter().filter(|group| group.deadline != Time::NEVER) {
            self.by_deadline.insert((group.deadline, group.number));
            self.added += 1;
        }
    }

    /// The key's group, if it sleeps here.
    #[inline]
    pub fn wake_key<P: Policy>(
        &mut self,
        rules: &Rules<P>,
        key: &P::Key,
        print: Fingerprint,
    ) -> Result<Option<Machine<P>>, Error> {
        if self.by_key.is_empty() {
            return Ok(None);
        }
        let read = |number| self.read(rules, number);
        let is_it = |read: &Result<Machine<P>, _>| !matches!(read, Ok(other) if other.key != *key);
        let machine = self
            .by_key
            .numbers(print)
            .map(read)
            .find(is_it)
            .transpose()?;
        Ok(machine.inspect(|machine| self.remove(machine)))
    }

    /// The group with this number, if it sleeps here.
    pub fn wake_number<P: Policy>(
        &mut self,
        rules: &Rules<P>,
        print: Fingerprint,
        number: u64,
    ) -> Result<Option<Machine<P>>, Error> {
        let sleeps = self.by_key.numbers(print).any(|other| other == number);
        let machine = sleeps.then(|| self.read(rules, number)).transpose()?;
        Ok(machine.inspect(|machine| self.remove(machine)))
    }

    /// A group whose deadline is at or before `now`, while there is one.
    pub fn wake_due<P: Policy>(
        &mut self,
        rules: &Rules<P>,
        now: Time,
    ) -> Result<Option<Machine<P>>, Error> {
        let first = self.by_deadline.iter().next().copied();
        let due = first.filter(|(deadline, _)| *deadline <= now);
        // Here too, so that a stored deadline that differs cannot keep it due for ever.
        due.inspect(|entry| self.by_deadline.remove(*entry));
        let machine = due
            .map(|(_, number)| self.read(rules, number))
            .transpose()?;
        Ok(machine.inspect(|machine| self.remove(machine)))
    }

    fn read<P: Policy>(&self, rules: &Rules<P>, number: u64) -> Result<Machine<P>, Error> {
        let entry = rules
            .space
            .map(|space| self.persistence.get(space, number.into()));
        let entry = entry.transpose()?.flatten();
        let missing = || StoreError::Damaged("a sleeping group is missing".into());
        stored::read(rules, number, &entry.ok_or_else(missing)?)
    }

    fn remove<P: Policy>(&mut self, machine: &Machine<P>) {
        if let Some(group) = machine.whereabouts() {
            self.by_key.remove(machine.print, group.number);
            self.by_deadline.remove((group.deadline, group.number));
        }
    }
}
