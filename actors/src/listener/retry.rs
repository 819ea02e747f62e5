//! When a failed delivery is tried again.

use std::time::Duration;

/// How often, and how patiently, a failed delivery is tried again before it is a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    first_pause: Duration,
    longest_pause: Duration,
}

/// Ten attempts, with pauses that double from 100 ms up to 30 s.
impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 10,
            first_pause: Duration::from_millis(100),
            longest_pause: Duration::from_secs(30),
        }
    }
}

impl Retry {
    /// This many attempts in all, with the default pauses.
    pub fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            ..Self::default()
        }
    }

    /// Never gives up.
    pub fn forever() -> Self {
        Self::attempts(u32::MAX)
    }

    /// Pauses that double from `first` up to `longest`, on the engine's clock.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self {
            first_pause: first,
            longest_pause: longest,
            ..self
        }
    }

    pub(crate) fn pause_after(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first_pause
            .saturating_mul(factor)
            .min(self.longest_pause)
    }
}
