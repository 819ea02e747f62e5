//! What a chain, its steps, its listeners and its store hold and have done.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, Reason, Refusal, Time};

/// A chain's state at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The aggregators, validators, splitters and queues, in the chain's order.
    pub steps: Vec<StepStats>,
    /// Every subscription, and each step's routes.
    pub listeners: Vec<ListenerStats>,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// Interventions that wait for its next start.
    pub queued_actions: u64,
    /// The time on its clock. A store has one only under replay.
    pub now: Option<Time>,
    /// Its store, if it is running on one.
    pub store: Option<StoreStats>,
}

/// One step's state.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepStats {
    /// The step's name.
    pub name: String,
    /// Groups that are open.
    pub open_groups: usize,
    /// How many of them sleep in the store. Each of the others has an actor.
    pub sleeping_groups: usize,
    /// Items in those groups.
    pub open_items: u64,
    /// When the oldest of those groups opened, to within a second.
    pub oldest_arrival: Option<Time>,
    /// The time up to which its windows have closed. It has none before its first item, nor if
    /// each key has its own.
    pub watermark: Option<Time>,
    /// Events on its queue, with those that are being read.
    pub queued: u64,
    /// Closed or seen ids that are held. Expired ones are dropped a few hundred at a time.
    pub remembered_ids: usize,
    /// Group actors that were replaced after a panic, since the step was loaded.
    pub restarts: u64,
    /// What it has done so far.
    pub counts: Counts,
}

/// Adds another shard's or partition's part of the same step.
impl AddAssign<&Self> for StepStats {
    fn add_assign(&mut self, part: &Self) {
        self.open_groups += part.open_groups;
        self.sleeping_groups += part.sleeping_groups;
        self.open_items += part.open_items;
        let arrivals = self.oldest_arrival.into_iter().chain(part.oldest_arrival);
        self.oldest_arrival = arrivals.min();
        self.watermark = self.watermark.into_iter().chain(part.watermark).min();
        self.queued += part.queued;
        self.remembered_ids += part.remembered_ids;
        self.restarts += part.restarts;
        self.counts.add(part.counts.clone());
    }
}

/// One subscription's state.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ListenerStats {
    /// The step that it listens to.
    pub step: String,
    /// The listener's name.
    pub name: String,
    /// Releases that it has not acknowledged.
    pub backlog: usize,
    /// Whether nothing is taking them.
    pub away: bool,
    /// Why its latest attempt failed, unless one has succeeded since.
    pub failure: Option<String>,
    /// Whether that was a sink's error of the kind `PermissionDenied`, which waiting will not mend.
    pub refused: bool,
}

/// What a step has done since its store was new.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Items that it took or let pass.
    pub accepted: u64,
    /// Items that it turned away, by code.
    pub refused: BTreeMap<Code, u64>,
    /// Releases, by what closed them.
    pub released: BTreeMap<Reason, u64>,
    /// Items in groups that an operator discarded.
    pub discarded: u64,
}

impl Counts {
    pub(crate) fn refuse(&mut self, code: Code) {
        *self.refused.entry(code).or_default() += 1;
    }

    /// Counts one item as accepted or refused.
    pub(crate) fn judge<T>(&mut self, verdict: &Result<T, Refusal>) {
        match verdict {
            Ok(_) => self.accepted += 1,
            Err(refusal) => self.refuse(refusal.code()),
        }
    }

    pub(crate) fn release(&mut self, reason: Option<Reason>) {
        reason
            .into_iter()
            .for_each(|reason| *self.released.entry(reason).or_default() += 1);
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.accepted += more.accepted;
        self.discarded += more.discarded;
        more.refused
            .into_iter()
            .for_each(|(code, count)| *self.refused.entry(code).or_default() += count);
        more.released
            .into_iter()
            .for_each(|(reason, count)| *self.released.entry(reason).or_default() += count);
    }
}

/// The upper bounds, in microseconds, by which commits are counted.
const BOUNDS: [u64; 12] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000,
];

/// The size of an engine's store, and its commits since it was opened. All chains share them.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StoreStats {
    /// What it holds, as [`store_limit`](crate::EngineBuilder::store_limit) counts it.
    pub bytes: u64,
    /// Whether that is past the limit, so that new items are refused.
    pub full: bool,
    /// Commits that succeeded. Each is one sync.
    pub commits: u64,
    /// Commits that failed.
    pub failed_commits: u64,
    /// Whether the latest one failed.
    pub failing: bool,
    /// How long those that succeeded took together.
    pub commit_time: Duration,
    /// For some durations, ascending, how many of those took no longer.
    pub commits_within: Vec<(Duration, u64)>,
}

impl StoreStats {
    pub(crate) fn new() -> Self {
        Self {
            commits_within: Vec::from(BOUNDS.map(|bound| (Duration::from_micros(bound), 0))),
            ..Self::default()
        }
    }

    pub(crate) fn note_commit(&mut self, took: Duration, succeeded: bool) {
        self.failing = !succeeded;
        if self.failing {
            self.failed_commits += 1;
            return;
        }
        self.commits += 1;
        self.commit_time += took;
        for (bound, count) in &mut self.commits_within {
            *count += u64::from(took <= *bound);
        }
    }
}
