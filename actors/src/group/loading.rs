//! Reading an aggregator's state from the store, and dealing it out to the shards.

use std::sync::Arc;

use super::config::GroupConfig;
use super::machine::{ACTOR_BYTES, Machine, with_users_types};
use super::passivated::{Passivated, PassivatedGroups};
use super::policy::Policy;
use super::slot::StateOf;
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

/// Returns a shard for each set of closed keys, and the next group's number. The oldest groups are
/// active, as far as the budget goes.
pub(super) fn load<P: Policy>(
    config: &GroupConfig<P>,
    closed: Vec<ExpiringSet<P::Key>>,
    persistence: &Persistence,
    budget: &Arc<Budget>,
) -> Result<(Vec<LoadedShard<P>>, u64), Error> {
    let empty = |closed| LoadedShard {
        state: StateOf::<P>::new(closed),
        active: Vec::new(),
        passivated: PassivatedGroups::new(persistence.clone()),
        account: config.space.map(|_| Account::open(budget)),
    };
    let mut shards: Vec<_> = closed.into_iter().map(empty).collect();
    let Some(space) = config.space else {
        return Ok((shards, 0));
    };
    // Half is left for the indexes of the others.
    let room = match P::MAY_SLEEP {
        true => budget.room() / 2,
        false => usize::MAX,
    };
    let (mut taken, mut next_number) = (0, 0);
    let mut unindexed = vec![Vec::new(); shards.len()];
    std::thread::scope(|scope| {
        let mut check = None;
        persistence.scan(space, 0, |number, entry| {
            let (number, Parts { key, progress, .. }) = (number as u64, Parts::of(entry)?);
            let (print, place) = with_users_types(config, || {
                let key = codec::decode::<P::Key>(key)?;
                Ok(Fingerprint::with_shard(&key, shards.len()))
            })?;
            let (shard, bytes) = (&mut shards[place], ACTOR_BYTES + entry.len());
            shard.state.open_items += progress.count;
            shard.state.openings.add(progress.first_arrival);
            if taken < room {
                shard.active.push(Machine::read(config, number, entry)?);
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
                    deadline: progress.due(),
                    bytes,
                });
                if unindexed.len() == INDEXED_AT_ONCE {
                    shard.passivated.add(unindexed);
                    unindexed.clear();
                }
            }
            next_number = number + 1;
            Ok(true)
        })?;
        let lost = |_| Err(Error::lost("check of the sleeping groups"));
        check.map_or(Ok(()), |check| check.join().unwrap_or_else(lost))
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
    Ok((shards, next_number))
}

/// Rebuilds and drops each group that stays passivated, so that a changed type is refused at the
/// start, and does not stop the chain when the group is activated.
fn rebuild_from<P: Policy>(
    first: u64,
    config: &GroupConfig<P>,
    persistence: &Persistence,
    space: Space,
) -> Result<(), Error> {
    persistence.scan(space, first.into(), |number, entry| {
        Machine::read(config, number as u64, entry).map(|_| true)
    })
}
