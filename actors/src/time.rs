//! Moments on the engine's clock.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

/// A moment, in whole milliseconds since the Unix epoch. It prints as RFC 3339, in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(i64);

impl Time {
    /// The start of 1970.
    pub const EPOCH: Self = Self(0);
    /// Earlier than every other time.
    pub(crate) const MIN: Self = Self(i64::MIN);

    /// Later than every other time.
    pub const NEVER: Self = Self(i64::MAX);

    /// The moment `millis` milliseconds after the Unix epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the Unix epoch.
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is, or zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// Rounds the duration up to a whole millisecond, and stops at [`Time::NEVER`].
impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = i64::try_from(duration.as_secs())
            .ok()
            .and_then(|seconds| seconds.checked_mul(1000))
            .and_then(|whole| {
                whole.checked_add(duration.subsec_nanos().div_ceil(1_000_000).into())
            });
        millis.map_or(Self::NEVER, |millis| Self(self.0.saturating_add(millis)))
    }
}

impl From<DateTime<Utc>> for Time {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_millis())
    }
}

/// A time outside chrono's range becomes the nearest end of that range.
impl From<Time> for DateTime<Utc> {
    fn from(time: Time) -> Self {
        let nearest = if time.0 < 0 {
            Self::MIN_UTC
        } else {
            Self::MAX_UTC
        };
        Self::from_timestamp_millis(time.0).unwrap_or(nearest)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&DateTime::from(*self).to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
