//! When the journal is compacted. No clock and no I/O.
//!
//! Commits wait while a compaction runs, so short journals keep latency low. But a compaction
//! rewrites every page that it touches, so when it holds the writer back, longer ones cost less.

use std::time::Duration;

const SHORTEST: usize = 4 << 20;
const LONGEST: usize = 128 << 20;
const MOST_COMMITS: usize = 10_000;
/// However fast the journal fills, a compaction's own sync is paid no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    limit: usize,
    bytes: usize,
    commits: usize,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            limit: SHORTEST,
            bytes: 0,
            commits: 0,
        }
    }

    pub fn note_commit(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.commits += 1;
    }

    /// `interval` is the time since the last compaction ended.
    pub fn is_due(&self, interval: Duration) -> bool {
        (self.bytes >= self.limit && interval >= LEAST_INTERVAL)
            || self.bytes >= LONGEST
            || self.commits >= MOST_COMMITS
    }

    pub fn note_compaction(&mut self, interval: Duration, took: Duration) {
        if took > interval && self.bytes >= self.limit {
            self.limit = (self.bytes * 2).min(LONGEST);
        } else if took < interval / 4 {
            self.limit = (self.limit / 2).max(SHORTEST);
        }
        (self.bytes, self.commits) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The MiB in the journal when each compaction is due, if they take this long.
    fn lengths(pace: &mut Pace, took: Duration) -> [usize; 7] {
        [(); 7].map(|()| {
            while !pace.is_due(SECOND) {
                pace.note_commit(1 << 20);
            }
            let length = pace.bytes >> 20;
            pace.note_compaction(SECOND, took);
            length
        })
    }

    #[test]
    fn the_journal_is_long_only_while_compaction_holds_the_writer_back() {
        let mut pace = Pace::new();
        assert_eq!(lengths(&mut pace, SECOND / 2), [4; 7]);
        assert_eq!(lengths(&mut pace, SECOND * 2), [4, 8, 16, 32, 64, 128, 128]);
        assert_eq!(lengths(&mut pace, SECOND / 8), [128, 64, 32, 16, 8, 4, 4]);
    }

    #[test]
    fn a_fast_writer_waits_for_the_interval_but_not_past_the_longest_journal() {
        let mut pace = Pace::new();
        pace.note_commit(LONGEST - 1);
        assert!(!pace.is_due(Duration::ZERO));
        pace.note_commit(1);
        assert!(pace.is_due(Duration::ZERO));
    }
}
