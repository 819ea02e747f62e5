//! Reading an aggregator's state from the store, and dealing it out to the shards.

use std::sync::Arc;

use super::config::GroupConfig;
use super::machine::{ACTOR_BYTES, Machine, with_users_types};
use super::passivated::{Passivated, PassivatedGroups};
use super::policy::{Policy, StateOf};
use super::rebuilding::{Readability, Rebuilder};
use super::stored::Parts;
use crate::budget::{Account, Budget, Usage};
use crate::expiring::ExpiringSet;
use crate::fingerprint::Fingerprint;
use crate::persistence::{Persistence, Space};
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
    /// No shard has those that are unreadable.
    pub groups: Readability,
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
        let known = found.groups.unreadable.len();
        found.groups.add(checked);
        let Readability {
            unreadable,
            reads_any,
        } = &found.groups;
        if let Some(cause) = unreadable
            .values()
            .next()
            .filter(|_| !reads_any && !is_reload)
        {
            return Err(Error::undecodable(&config.name, "open groups", cause));
        }
        if unreadable.len() == known {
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
) -> Result<Readability, Error> {
    // Half is left for the indexes of the others.
    let room = match P::MAY_SLEEP {
        true => budget.room() / 2,
        false => usize::MAX,
    };
    let mut taken = 0;
    let mut unindexed = vec![Vec::new(); shards.len()];
    let rebuild = |found: &mut Readability, number, parts: &Parts<'_>| {
        found.read(config, number, parts);
    };
    let checked = std::thread::scope(|scope| {
        let mut rebuilder = Rebuilder::new(scope, &rebuild);
        persistence.scan(space, 0, |number, entry| {
            let (number, parts) = (number as u64, Parts::of(entry)?);
            found.next_number = number + 1;
            let found = &mut found.groups;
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
                rebuilder.add(number, &parts)?;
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
        rebuilder.finish()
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
