//! Rebuilds and drops each group that a load leaves passivated, so that a changed type is found out
//! at the start, and not one group at a time.
//!
//! That is most of a load's work. The loading thread hands copies of the entries to other threads,
//! and does a share itself whenever they are all busy.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::thread::{Scope, ScopedJoinHandle};

use crossbeam_channel::{Receiver, Sender};

use super::config::GroupConfig;
use super::machine::{Machine, with_users_types};
use super::policy::Policy;
use super::stored::Parts;
use crate::{Error, codec};

/// Entries are handed over about this many bytes at a time. A larger one is not copied.
const SHARE_BYTES: usize = 128 << 10;
/// More could not be kept busy by one thread that reads the store.
const MOST_THREADS: usize = 3;

/// What the types have made of the stored groups so far.
#[derive(Default)]
pub(super) struct Readability {
    /// By number, each with the cause.
    pub unreadable: BTreeMap<u64, String>,
    /// Whether the types have read any group, or any item of one.
    pub reads_any: bool,
}

impl Readability {
    pub fn read<P: Policy>(
        &mut self,
        config: &GroupConfig<P>,
        number: u64,
        parts: &Parts<'_>,
    ) -> Option<Machine<P>> {
        let machine = Machine::read(config, number, parts);
        self.reads_any = self.reads_any || machine.is_ok() || reads_an_item(config, parts);
        machine
            .map_err(|cause| self.unreadable.insert(number, cause))
            .ok()
    }

    pub fn add(&mut self, other: Self) {
        self.unreadable.extend(other.unreadable);
        self.reads_any |= other.reads_any;
    }
}

/// Whether the types fit a group but for some of its items.
fn reads_an_item<P: Policy>(config: &GroupConfig<P>, parts: &Parts<'_>) -> bool {
    let fits = with_users_types(|| {
        codec::decode::<P::Key>(parts.key)?;
        let mut state = codec::decode(parts.state)?;
        let change = parts.changes().find_map(|it| codec::decode(it).ok());
        Ok(change.map(|change| config.policy.apply(&mut state, change)))
    });
    matches!(fits, Ok(Some(())))
}

/// [`Readability::read`] for one policy, with the group dropped.
pub(super) type Rebuild<'a> = &'a (dyn Fn(&mut Readability, u64, &Parts<'_>) + Sync);

/// Entries end to end, and the number and the length of each.
#[derive(Default)]
struct Share {
    bytes: Vec<u8>,
    entries: Vec<(u64, usize)>,
}

impl Share {
    fn rebuild(self, rebuild: Rebuild<'_>, found: &mut Readability) -> Result<(), Error> {
        let mut rest = &self.bytes[..];
        for (number, length) in self.entries {
            let entry;
            (entry, rest) = rest.split_at(length);
            rebuild(found, number, &Parts::of(entry)?);
        }
        Ok(())
    }
}

pub(super) struct Rebuilder<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    rebuild: Rebuild<'env>,
    filling: Share,
    queue: (Sender<Share>, Receiver<Share>),
    /// None until there is a share for them.
    threads: Option<Vec<ScopedJoinHandle<'scope, Result<Readability, Error>>>>,
    found: Readability,
}

impl<'scope, 'env> Rebuilder<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, rebuild: Rebuild<'env>) -> Self {
        Self {
            scope,
            rebuild,
            filling: Share::default(),
            queue: crossbeam_channel::bounded(2 * MOST_THREADS),
            threads: None,
            found: Readability::default(),
        }
    }

    pub fn add(&mut self, number: u64, parts: &Parts<'_>) -> Result<(), Error> {
        if parts.entry.len() > SHARE_BYTES {
            (self.rebuild)(&mut self.found, number, parts);
            return Ok(());
        }
        self.filling.bytes.extend_from_slice(parts.entry);
        self.filling.entries.push((number, parts.entry.len()));
        if self.filling.bytes.len() < SHARE_BYTES {
            return Ok(());
        }
        if self.threads.is_none() {
            self.threads = Some(self.start_threads());
        }
        let next = Share {
            bytes: Vec::with_capacity(2 * SHARE_BYTES),
            entries: Vec::with_capacity(self.filling.entries.len()),
        };
        match (self.queue.0).try_send(std::mem::replace(&mut self.filling, next)) {
            Ok(()) => Ok(()),
            Err(busy) => busy.into_inner().rebuild(self.rebuild, &mut self.found),
        }
    }

    /// The work of a thread that cannot be started falls to this one.
    fn start_threads(&self) -> Vec<ScopedJoinHandle<'scope, Result<Readability, Error>>> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let start = |_| {
            let (shares, rebuild) = (self.queue.1.clone(), self.rebuild);
            let work = move || {
                let mut found = Readability::default();
                (shares.iter()).try_for_each(|share| share.rebuild(rebuild, &mut found))?;
                Ok(found)
            };
            std::thread::Builder::new()
                .spawn_scoped(self.scope, work)
                .ok()
        };
        (1..cores).take(MOST_THREADS).filter_map(start).collect()
    }

    pub fn finish(mut self) -> Result<Readability, Error> {
        let (sender, shares) = self.queue;
        drop(sender);
        for share in shares.iter().chain([self.filling]) {
            share.rebuild(self.rebuild, &mut self.found)?;
        }
        for thread in self.threads.into_iter().flatten() {
            let lost = |_| Err(Error::lost("check of the sleeping groups"));
            self.found.add(thread.join().unwrap_or_else(lost)?);
        }
        Ok(self.found)
    }
}
