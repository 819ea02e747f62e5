//! Adds up the partitions' statistics, as if they were one chain's.

use crate::{ListenerStats, Stats, StoreStats};

pub(super) fn of(partitions: impl Iterator<Item = Stats>) -> Stats {
    let mut total = Stats::default();
    for part in partitions {
        for step in part.steps {
            match total.steps.iter_mut().find(|it| it.name == step.name) {
                Some(sum) => *sum += &step,
                None => total.steps.push(step),
            }
        }
        for listener in part.listeners {
            add_listener(&mut total.listeners, listener);
        }
        total.dead_letters += part.dead_letters;
        total.store = total.store.into_iter().chain(part.store).reduce(add_store);
    }
    total
}

fn add_listener(all: &mut Vec<ListenerStats>, one: ListenerStats) {
    match (all.iter_mut()).find(|it| it.step == one.step && it.name == one.name) {
        Some(sum) => {
            (sum.backlog, sum.away) = (sum.backlog + one.backlog, sum.away || one.away);
            sum.failure = sum.failure.take().or(one.failure);
        }
        None => all.push(one),
    }
}

fn add_store(mut sum: StoreStats, store: StoreStats) -> StoreStats {
    sum.bytes += store.bytes;
    sum.full |= store.full;
    sum.failing |= store.failing;
    sum.commits += store.commits;
    sum.failed_commits += store.failed_commits;
    sum.commit_time += store.commit_time;
    for ((_, sum), (_, count)) in sum.commits_within.iter_mut().zip(store.commits_within) {
        *sum += count;
    }
    sum
}
