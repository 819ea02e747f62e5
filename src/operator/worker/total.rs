//! Adds up the statuses of partitions or of workers, as if they were one chain's.

use std::collections::BTreeMap;

use crate::Counts;
use crate::operator::{ListenerStatus, OutletStatus, Status, StepStatus, StoreStatus};

/// The time is the first's. A step that only the second has, as during an edit, comes last.
pub(super) fn add(mut sum: Status, part: Status) -> Status {
    merge(&mut sum.steps, part.steps, |it| it.name.clone(), add_step);
    let name = |it: &ListenerStatus| (it.step.clone(), it.name.clone());
    merge(&mut sum.listeners, part.listeners, name, add_listener);
    sum.dead_letters += part.dead_letters;
    sum.store = sum.store.into_iter().chain(part.store).reduce(add_store);
    sum
}

fn merge<T, K: Eq>(all: &mut Vec<T>, more: Vec<T>, key: fn(&T) -> K, add: fn(&mut T, T)) {
    for one in more {
        match all.iter_mut().find(|it| key(it) == key(&one)) {
            Some(sum) => add(sum, one),
            None => all.push(one),
        }
    }
}

fn add_step(sum: &mut StepStatus, part: StepStatus) {
    // A path is absent only if it is so on every worker where the step has had a message.
    match (has_had_messages(sum), has_had_messages(&part)) {
        (true, true) => (sum.absent_paths)
            .retain(|it| (part.absent_paths.iter()).any(|other| other.path == it.path)),
        (false, true) => sum.absent_paths = part.absent_paths,
        (_, false) => {}
    }
    sum.open_groups += part.open_groups;
    sum.sleeping_groups += part.sleeping_groups;
    sum.open_items += part.open_items;
    let arrivals = sum.oldest_arrival.into_iter().chain(part.oldest_arrival);
    sum.oldest_arrival = arrivals.min();
    sum.watermark = sum.watermark.into_iter().chain(part.watermark).min();
    sum.queued += part.queued;
    sum.remembered_ids += part.remembered_ids;
    sum.counts = (sum.counts.take().into_iter().chain(part.counts)).reduce(add_counts);
    let name = |it: &OutletStatus| it.name.clone();
    merge(&mut sum.outlets, part.outlets, name, |sum, part| {
        sum.count = sum.count.into_iter().chain(part.count).reduce(|a, b| a + b);
    });
}

fn has_had_messages(step: &StepStatus) -> bool {
    !step.absent_paths.is_empty() || step.outlets.iter().any(|it| it.count > Some(0))
}

fn add_counts(mut sum: Counts, part: Counts) -> Counts {
    fn add_each<K: Ord>(sum: &mut BTreeMap<K, u64>, part: BTreeMap<K, u64>) {
        (part.into_iter()).for_each(|(key, count)| *sum.entry(key).or_default() += count);
    }
    sum.accepted += part.accepted;
    sum.discarded += part.discarded;
    add_each(&mut sum.refused, part.refused);
    add_each(&mut sum.released, part.released);
    sum
}

fn add_listener(sum: &mut ListenerStatus, part: ListenerStatus) {
    sum.backlog += part.backlog;
    sum.away |= part.away;
    sum.failure = sum.failure.take().or(part.failure);
    sum.refused |= part.refused;
}

fn add_store(mut sum: StoreStatus, part: StoreStatus) -> StoreStatus {
    sum.bytes += part.bytes;
    sum.full |= part.full;
    sum.failing |= part.failing;
    sum.commits += part.commits;
    sum.failed_commits += part.failed_commits;
    sum.commit_seconds += part.commit_seconds;
    for ((_, sum), (_, count)) in sum.commits_within.iter_mut().zip(part.commits_within) {
        *sum += count;
    }
    sum
}
