//! Reading an aggregator's state from the store, and dealing it out to the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::config::GroupConfig;
use super::machine::{ACTOR_BYTES, Machine, with_users_types};
use super::passivated::{Passivated, PassivatedGroups};
use super::policy::{Policy, StateOf};
use super::stored::Parts;
use crate::budget::{Account, Budget, Usage};
use crate::expiring::ExpiringSet;
use crate::fingerprint::Fingerprint;
use crate::persistence::{Persistence, Space};
use crate::threads::no_thread;
use crate::{Error, codec};

const INDEXED_AT_ONCE: usize = 1024;

pub(super) struct LoadedShard<P: Policy> {
    pub state: StateOf<P>,
    pub active: Vec<Machine<P>>,
    pub passivated: PassivatedGroups,
    /// None if its groups are in memory, and so cannot be passivated.
    pub account: Option<Account>,
}

/// What a load has learnt of the stored groups as a whole.
#[derive(Default)]
pub(super) struct Found {
    pub next_number: u64,
    /// The groups that no shard has, by number, each with the cause.
    pub unreadable: BTreeMap<u64, String>,
    /// Whether the types have read any group, or any item of one.
    reads_any: bool,
}

impl Found {
    /// Notes what the types make of a group.
    fn read<P: Policy>(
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
}

/// Returns a shard for each set of closed keys. Types that read nothing refuse a start, but not a
/// reload, since they wrote what is there.
pub(super) fn load<P: Policy>(
    config: &GroupConfig<P>,
    closed: Vec<ExpiringSet<P::Key>>,
    persistence: &Persistence,
    budget: &Arc<Budget>,
    is_reload: bool,
) -> Result<(Vec<LoadedShard<P>>, Found), Error> {
    let empty = |closed| LoadedShard {
        state: StateOf::<P>::new(closed),
        active: Vec::new(),
        passivated: PassivatedGroups::new(persistence.clone()),
        account: config.space.map(|_| Account::open(budget)),
    };
    let mut shards: Vec<_> = closed.into_iter().map(empty).collect();
    let mut found = Found::default();
    let Some(space) = config.space else {
        return Ok((shards, found));
    };
    loop {
        let checked = deal(
            config,
            (persistence, space),
            budget,
            &mut shards,
            &mut found,
        )?;
        let known = found.unreadable.len();
        found.unreadable.extend(checked.unreadable);
        found.reads_any |= checked.reads_any;
        if let Some(cause) = found
            .unreadable
            .values()
            .next()
            .filter(|_| !found.reads_any && !is_reload)
        {
            return Err(Error::undecodable(&config.name, "open groups", cause));
        }
        if found.unreadable.len() == known {
            return Ok((shards, found));
        }
        // Some that were dealt out as passivated have turned out to be unreadable.
        shards = (shards.into_iter().map(|shard| empty(shard.state.closed))).collect();
    }
}

/// Gives the shards every group that is not known to be unreadable. The oldest are active, as far
/// as the budget goes. Returns what the check of the others found.
fn deal<P: Policy>(
    config: &GroupConfig<P>,
    (persistence, space): (&Persistence, Space),
    budget: &Budget,
    shards: &mut [LoadedShard<P>],
    found: &mut Found,
) -> Result<Found, Error> {
    // Half is left for the indexes of the others.
    let room = match P::MAY_SLEEP {
        true => budget.room() / 2,
        false => usize::MAX,
    };
    let mut taken = 0;
    let mut unindexed = vec![Vec::new(); shards.len()];
    let checked = std::thread::scope(|scope| {
        let mut check = None;
        persistence.scan(space, 0, |number, entry| {
            let (number, parts) = (number as u64, Parts::of(entry)?);
            found.next_number = number + 1;
            if found.unreadable.contains_key(&number) {
                return Ok(true);
            }
            let keyed = with_users_types(|| {
                let key = codec::decode::<P::Key>(parts.key)?;
                Ok(Fingerprint::with_shard(&key, shards.len()))
            });
            let Ok((print, place)) = keyed.map_err(|cause| found.unreadable.insert(number, cause))
            else {
                return Ok(true);
            };
            let (shard, bytes) = (&mut shards[place], ACTOR_BYTES + entry.len());
            if taken < room {
                let Some(machine) = found.read(config, number, &parts) else {
                    return Ok(true);
                };
                shard.active.push(machine);
                taken += bytes;
            } else {
                if check.is_none() {
                    let rebuild = move || rebuild_from(number, config, persistence, space);
                    let thread = std::thread::Builder::new().spawn_scoped(scope, rebuild);
                    check = Some(thread.map_err(no_thread)?);
                }
                let unindexed = &mut unindexed[place];
                unindexed.push(Passivated {
                    print,
                    number,
                    deadline: parts.progress.due(),
                    bytes,
                    is_resting: parts.progress.is_resting,
                });
                if unindexed.len() == INDEXED_AT_ONCE {
                    shard.passivated.add(unindexed);
                    unindexed.clear();
                }
            }
            shard.state.count_in(&parts.progress);
            Ok(true)
        })?;
        let lost = |_| Err(Error::lost("check of the sleeping groups"));
        check.map_or(Ok(Found::default()), |check| {
            check.join().unwrap_or_else(lost)
        })
    })?;
    // The next aggregator to load must see that the room is taken.
    let awake = match P::MAY_SLEEP {
        true => taken / shards.len(),
        false => 0,
    };
    for (shard, unindexed) in shards.iter_mut().zip(unindexed) {
        shard.passivated.add(&unindexed);
        let indexes = shard.passivated.index_bytes();
        if let Some(account) = &mut shard.account {
            account.set(Usage { awake, indexes } + shard.state.closed.usage());
        }
    }
    Ok(checked)
}

/// Rebuilds and drops each group that stays passivated, so that a changed type is found out at the
/// start, and not one group at a time.
fn rebuild_from<P: Policy>(
    first: u64,
    config: &GroupConfig<P>,
    persistence: &Persistence,
    space: Space,
) -> Result<Found, Error> {
    let mut found = Found::default();
    persistence.scan(space, first.into(), |number, entry| {
        found.read(config, number as u64, &Parts::of(entry)?);
        Ok(true)
    })?;
    Ok(found)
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
