//! The live clock, on which silence is measured. It runs with the chain's clock while the input is
//! connected and caught up, and stands still in an outage, behind a backlog and between two runs.

use std::time::Duration;

use crate::Time;

/// It must be shown the chain's time at least this often.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// A source that has not been read up to this long ago is behind, or cut off.
const LAG: Duration = Duration::from_secs(1);
/// The system's clock has been set, or we were stalled, if this much passes between two looks.
pub(super) const STALL: Duration = Duration::from_secs(3);

pub(super) struct LiveClock {
    pub reading: Time,
    /// The chain's time at that reading. None while it stands still.
    at: Option<Time>,
    /// Its reading when it last began to run.
    resumed: Time,
    /// A clock for tests is meant to jump.
    pub is_manual: bool,
}

impl LiveClock {
    pub fn standing_at(reading: Time) -> Self {
        Self {
            reading,
            at: None,
            resumed: reading,
            is_manual: false,
        }
    }

    /// At `now`, all the input that had come by `read` has been taken. It needs `transit` to get here.
    pub fn observe(&mut self, now: Time, read: Time, transit: Duration) {
        let read = read.min(now);
        match self.at {
            _ if now.since(read) > LAG.saturating_add(transit) => self.at = None,
            Some(at) if self.is_manual || read.since(at) <= STALL => {
                self.reading = self.reading + read.since(at);
                self.at = Some(at.max(read));
            }
            _ => (self.resumed, self.at) = (self.reading, Some(read)),
        }
    }

    /// What it will read once the input has been taken up to `now`.
    pub fn reading_at(&self, now: Time) -> Time {
        self.reading + self.at.map_or(Duration::ZERO, |at| now.since(at))
    }

    /// Its reading, if it has run for `quiet` without a break.
    pub fn after(&self, quiet: Duration) -> Option<Time> {
        (self.at.is_some() && self.reading.since(self.resumed) >= quiet).then_some(self.reading)
    }

    /// The chain's time at which [`after`](Self::after) gives `reading`, if nothing stops it.
    pub fn time_of(&self, reading: Time, quiet: Duration, now: Time) -> Time {
        let resumed = self.at.map_or(self.reading, |_| self.resumed);
        self.at.unwrap_or(now) + reading.max(resumed + quiet).since(self.reading)
    }
}
