//! A shard's open groups that have no actor, and are only in the store. Users know them as sleeping.
//!
//! All that stays in memory is a fingerprint of the key and the deadline. A group is passivated
//! only once all its changes are committed, so its entry is the whole group.

use smallvec::SmallVec;

use super::config::GroupConfig;
use super::deadline_index::DeadlineIndex;
use super::machine::{ACTOR_BYTES, GroupMeta, Machine, with_users_types};
use super::policy::Policy;
use super::stored::{Parts, Progress};
use super::unreadable::Unreadable;
use crate::fingerprint::{Fingerprint, Index};
use crate::persistence::Persistence;
use crate::{Error, StoreError, Time, codec};

/// About how many of a shard's passivated groups one epoch activates, and how many bytes of them.
const GROUPS_AT_ONCE: usize = 16_384;
const BYTES_AT_ONCE: usize = 32 << 20;

#[derive(Clone, Copy)]
pub(super) struct Passivated {
    pub print: Fingerprint,
    pub number: u64,
    pub deadline: Time,
    pub bytes: usize,
    pub is_resting: bool,
}

impl Passivated {
    pub fn new(print: Fingerprint, group: GroupMeta) -> Self {
        Self {
            print,
            number: group.number,
            deadline: group.deadline,
            bytes: group.bytes,
            is_resting: group.is_resting,
        }
    }
}

pub(super) struct PassivatedGroups {
    persistence: Persistence,
    by_key: Index,
    by_deadline: DeadlineIndex,
    /// The memory that they would take if they were active, and the most that one would.
    bytes: usize,
    pub largest: usize,
    /// How many of them rest.
    pub resting: usize,
    /// As last worked out, and how many have been added since.
    horizon: Option<Time>,
    added: usize,
    /// Those that could not be activated, for the end of the batch.
    pub unreadable: Vec<(Unreadable, Progress)>,
}

impl PassivatedGroups {
    pub fn new(persistence: Persistence) -> Self {
        Self {
            persistence,
            by_key: Index::default(),
            by_deadline: DeadlineIndex::default(),
            bytes: 0,
            largest: 0,
            resting: 0,
            horizon: None,
            added: 0,
            unreadable: Vec::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn index_bytes(&self) -> usize {
        self.by_key.bytes() + self.by_deadline.bytes()
    }

    pub fn next_deadline(&self) -> Time {
        self.by_deadline.earliest()
    }

    pub fn activation_limit(&self) -> usize {
        let average = self.bytes / self.len().max(1);
        (BYTES_AT_ONCE / average.max(1)).clamp(1, GROUPS_AT_ONCE)
    }

    /// The deadline by which as many are due as one epoch should activate. It is counted out only
    /// now and then.
    pub fn horizon(&mut self, due: Time) -> Time {
        let limit = self.activation_limit();
        if self.added >= limit || self.horizon.is_some_and(|horizon| horizon <= due) {
            (self.horizon, self.added) = (None, 0);
        }
        *self.horizon.get_or_insert_with(|| {
            self.by_key.trim();
            let last = self.by_deadline.iter().nth(limit);
            last.map_or(Time::NEVER, |(deadline, _)| *deadline)
        })
    }

    /// Takes many at once, so that the cache misses of their index entries overlap.
    pub fn add(&mut self, groups: &[Passivated]) {
        for group in groups {
            self.by_key.insert(group.print, group.number);
            self.bytes += group.bytes;
            self.resting += usize::from(group.is_resting);
            self.largest = self.largest.max(group.bytes);
        }
        for group in groups.iter().filter(|group| group.deadline != Time::NEVER) {
            self.by_deadline.insert((group.deadline, group.number));
            self.added += 1;
        }
    }

    /// The key's group, if it is here.
    #[inline]
    pub fn take<P: Policy>(
        &mut self,
        config: &GroupConfig<P>,
        key: &P::Key,
        print: Fingerprint,
    ) -> Result<Option<Machine<P>>, Error> {
        if self.by_key.is_empty() {
            return Ok(None);
        }
        let numbers: SmallVec<[u64; 2]> = self.by_key.numbers(print).collect();
        for number in numbers {
            if let Some(machine) = self.read(config, number)?.filter(|it| it.key == *key) {
                self.remove(&machine);
                return Ok(Some(machine));
            }
        }
        Ok(None)
    }

    /// A group whose deadline is at or before `due`, while there is one.
    pub fn take_due<P: Policy>(
        &mut self,
        config: &GroupConfig<P>,
        due: Time,
    ) -> Result<Option<Machine<P>>, Error> {
        loop {
            let first = self.by_deadline.iter().next().copied();
            let Some((deadline, number)) = first.filter(|(deadline, _)| *deadline <= due) else {
                return Ok(None);
            };
            // Here too, so that a stored deadline that differs cannot keep it due for ever.
            self.by_deadline.remove((deadline, number));
            if let Some(machine) = self.read(config, number)? {
                self.remove(&machine);
                return Ok(Some(machine));
            }
        }
    }

    /// Moves a group whose key cannot be read to `unreadable`, if it is here.
    pub fn set_aside<P: Policy>(
        &mut self,
        config: &GroupConfig<P>,
        number: u64,
    ) -> Result<(), Error> {
        match self.by_key.print_of(number) {
            Some(_) => self.read(config, number).map(drop),
            None => Ok(()),
        }
    }

    /// None if the types cannot read it, in which case it moves to `unreadable`.
    fn read<P: Policy>(
        &mut self,
        config: &GroupConfig<P>,
        number: u64,
    ) -> Result<Option<Machine<P>>, Error> {
        let read = |entry: &[u8]| {
            let parts = Parts::of(entry)?;
            Ok(Machine::read(config, number, &parts).map_err(|cause| {
                let print =
                    with_users_types(|| Ok(Fingerprint::of(&codec::decode::<P::Key>(parts.key)?)));
                (cause, print.ok(), parts.progress, entry.len())
            }))
        };
        let machine = (config.space).map(|space| self.persistence.read(space, number.into(), read));
        let missing = || StoreError::Damaged("a sleeping group is missing".into());
        let (cause, print, progress, bytes) =
            match machine.transpose()?.flatten().ok_or_else(missing)? {
                Ok(machine) => return Ok(Some(machine)),
                Err(unreadable) => unreadable,
            };
        if let Some(print) = print.or_else(|| self.by_key.print_of(number)) {
            self.by_key.remove(print, number);
        }
        self.by_deadline.remove((progress.due(), number));
        self.bytes = self.bytes.saturating_sub(ACTOR_BYTES + bytes);
        self.resting -= usize::from(progress.is_resting);
        self.unreadable
            .push((Unreadable::new(number, cause), progress));
        Ok(None)
    }

    fn remove<P: Policy>(&mut self, machine: &Machine<P>) {
        if let Some(group) = machine.meta() {
            self.by_key.remove(machine.print, group.number);
            self.by_deadline.remove((group.deadline, group.number));
            self.bytes = self.bytes.saturating_sub(group.bytes);
            self.resting -= usize::from(group.is_resting);
        }
        if self.by_key.is_empty() {
            (self.bytes, self.largest) = (0, 0);
        }
    }
}
