//! How a store is doing.

use std::time::Duration;

use serde::Serialize;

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
    pub(super) fn new() -> Self {
        Self {
            commits_within: Vec::from(BOUNDS.map(|bound| (Duration::from_micros(bound), 0))),
            ..Self::default()
        }
    }

    pub(super) fn note_commit(&mut self, took: Duration, succeeded: bool) {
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
