//! Tells the chain how far the inputs have been read, so that no deadline fires ahead of the lines
//! that were waiting for us when it came.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gatherer::{Engine, SourceProgress, Time};

/// A file's end is looked up this often while it is read.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A pipe that gives nothing for this long is empty.
pub const PIPE_SILENCE: Duration = Duration::from_millis(50);
/// A longer pause between two batches of a pipe that is not empty is ours, and not its writer's.
const STALL: Duration = Duration::from_millis(100);
/// Deadlines that passed before the run wait this long for a pipe that never falls silent.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// Where the files ended at earlier times, oldest first.
#[derive(Default)]
pub struct FileEnds(VecDeque<(Time, u64)>);

impl FileEnds {
    pub fn wants_a_look(&self, now: Time) -> bool {
        (self.0.back()).is_none_or(|(last, _)| now.since(*last) >= LOOK_EVERY)
    }

    pub fn note(&mut self, time: Time, end: u64) {
        // An end that is no further, as after a truncation, makes the earlier ones needless.
        while self.0.pop_back_if(|(_, earlier)| *earlier >= end).is_some() {}
        self.0.push_back((time, end));
    }

    /// The latest time whose end lies within the bytes that have been read, if that is news.
    pub fn passed(&mut self, bytes_read: u64) -> Option<Time> {
        let passed = std::iter::from_fn(|| self.0.pop_front_if(|(_, end)| *end <= bytes_read));
        passed.last().map(|(time, _)| time)
    }
}

/// A pipe has no end to look up, and its writer waits while we do. So its deadlines run late by as
/// long as we have stalled since it was last empty.
pub struct PipeLag {
    lag: Duration,
    /// When a batch last came, or the pipe was last found empty.
    last_look: Instant,
    first_wait_ends: Instant,
}

impl PipeLag {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            lag: Duration::ZERO,
            last_look: now,
            first_wait_ends: now + FIRST_WAIT,
        }
    }

    /// Gives the time since the last look, and counts it if it was a stall.
    fn look(&mut self) -> Duration {
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut self.last_look, now);
        if pause > STALL {
            self.lag += pause;
        }
        pause
    }

    /// A silence shows only that the pipe was empty as it began. The process may have been stopped
    /// since, and the reader not have run yet.
    pub fn note_empty(&mut self, engine: &Engine, progress: &SourceProgress) {
        let now = engine.now();
        let pause = self.look();
        if pause <= STALL {
            self.lag = Duration::ZERO;
        }
        self.first_wait_ends = self.last_look;
        progress.read_up_to(before(now, pause));
    }

    /// Comes before the batch is pushed.
    pub fn note_batch(&mut self, engine: &Engine, progress: &SourceProgress) {
        let now = engine.now();
        self.look();
        if self.last_look >= self.first_wait_ends {
            progress.read_up_to(before(now, self.lag));
        }
    }
}

fn before(time: Time, span: Duration) -> Time {
    Time::from_millis(time.as_millis() - span.as_millis() as i64)
}
