//! Reading an aggregator's state from the store, and dealing it out to the shards.

use super::machine::Machine;
use super::sleepers::{Sleeper, Sleepers};
use super::stored::{self, Outline};
use super::workbench::Workbench;
use super::{Policy, Rules};
use crate::Error;
use crate::budget::{Account, Usage};
use crate::chain::Site;
use crate::marks::Marks;
use crate::persistence::{Persistence, Space};
use crate::threads::no_thread;

const INDEXED_AT_ONCE: usize = 1024;

/// One shard's state.
pub(super) struct Loaded<P: Policy> {
    pub bench: Workbench<P>,
    pub awake: Vec<Machine<P>>,
    pub sleepers: Sleepers,
    pub account: Option<Account>,
}

/// Returns a shard for each set of closed ids, and the next group's number. The oldest groups are
/// awake, as far as the budget goes.
pub(super) fn load<P: Policy>(
    rules: &Rules<P>,
    closed: Vec<Marks<P::Key>>,
    site: &Site,
) -> Result<(Vec<Loaded<P>>, u64), Error> {
    let budget = &site.core.budget;
    let empty = |closed| Loaded {
        bench: Workbench::new(closed),
        awake: Vec::new(),
        sleepers: Sleepers::new(site.persistence.clone()),
        account: rules.space.map(|_| Account::open(budget)),
    };
    let mut shards: Vec<_> = closed.into_iter().map(empty).collect();
    let Some(space) = rules.space else {
        return Ok((shards, 0));
    };
    // Half is left for the indexes of those that stay asleep.
    let room = if P::MAY_SLEEP {
        budget.room() / 2
    } else {
        usize::MAX
    };
    let (mut taken, mut next_number) = (0, 0);
    let mut unindexed = vec![Vec::new(); shards.len()];
    let persistence = &site.persistence;
    std::thread::scope(|scope| {
        let mut check = None;
        persistence.scan(space, 0, |number, entry| {
            let number = number as u64;
            let outline = Outline::of(rules, entry, shards.len())?;
            let (shard, progress) = (&mut shards[outline.shard], outline.progress);
            shard.bench.open_items += progress.count;
            shard.bench.openings.add(progress.first_arrival);
            if taken < room {
                let machine = stored::read(rules, number, entry)?;
                taken += machine.whereabouts().map_or(0, |group| group.bytes);

                shard.awake.push(machine);
            } else {
                if check.is_none() {
                    let rebuild = move || rebuild_from(number, rules, persistence, space);
                    let thread = std::thread::Builder::new().spawn_scoped(scope, rebuild);
                    check = Some(thread.map_err(no_thread)?);
                }
                let (print, deadline) = (outline.print, progress.due());
                let unindexed = &mut unindexed[outline.shard];
                unindexed.push(Sleeper {
                    print,
                    number,
                    deadline,
                });
                if unindexed.len() == INDEXED_AT_ONCE {
                    shard.sleepers.add(unindexed);
                    unindexed.clear();
                }
            }
            next_number = number + 1;
            Ok(true)
        })?;
        check.map_or(Ok(()), |check| {
            check
                .join()
                .unwrap_or_else(|_| Err(Error::lost("check of the sleeping groups")))
        })
    })?;
    // The next aggregator to load must see that the room is taken.
    let awake = if P::MAY_SLEEP {
        taken / shards.len()
    } else {
        0
    };
    for (shard, unindexed) in shards.iter_mut().zip(unindexed) {
        shard.sleepers.add(&unindexed);
        let indexes = shard.sleepers.bytes();
        if let Some(account) = &mut shard.account {
            account.set(Usage { awake, indexes } + shard.bench.closed.usage());
        }
    }
    Ok((shards, next_number))
}

/// Rebuilds and drops each group that stays asleep, so that a changed type is refused at the start,
/// and does not stop the chain when the group wakes.
fn rebuild_from<P: Policy>(
    first: u64,
    rules: &Rules<P>,
    persistence: &Persistence,
    space: Space,
) -> Result<(), Error> {
    persistence.scan(space, first.into(), |number, entry| {
        stored::read(rules, number as u64, entry).map(|_| true)
    })
}
