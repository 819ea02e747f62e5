//! How a message's time is read, and which times are refused. `[input]` says so for the whole flow.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use gatherer_actors::Time;

use super::{Setting, Table};
use crate::decimal::{Decimal, Rounding};
use crate::message::{TimeError, parse_time};

const DEFAULT_MAX_AHEAD: Duration = Duration::from_secs(24 * 60 * 60);

/// As seconds these are the years 2001 to 2286. As milliseconds they are early 1970.
pub(crate) const LIKELY_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

/// Each unit, and how many of it make a second.
const UNITS: [(&str, u32); 4] = [
    ("s", 1),
    ("ms", 1_000),
    ("us", 1_000_000),
    ("ns", 1_000_000_000),
];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    /// From `time_unit`.
    per_second: Option<u32>,
    max_ahead: Option<Duration>,
}

impl Times {
    /// `has_times` tells whether anything gives messages a time.
    pub fn from_table(table: &mut Table<'_>, has_times: bool) -> Self {
        for setting in ["time_unit", "max_ahead"]
            .iter()
            .filter_map(|key| table.peek(key))
        {
            if !has_times && !table.reading.has_windows {
                setting.key_error(format!("`{}` needs `time`", setting.name()), None);
            }
        }
        let times = Self {
            per_second: table.read("time_unit", |unit| unit.choice(&UNITS)),
            max_ahead: table.read("max_ahead", Setting::lifetime),
        };
        table.reading.times.set(times);
        times
    }

    /// Reads RFC 3339, or a number in the `time_unit`.
    pub fn parse(self, text: &str) -> Result<Time, TimeError> {
        let in_millis = |per_second: u32| {
            let decimals = per_second.ilog10().cast_signed();
            let millis = text
                .parse::<Decimal>()
                .ok()?
                .product(&Decimal::new(1000, decimals));
            Some(millis.rounded(0, Rounding::Floor).to_string())
        };
        parse_time(
            self.per_second
                .and_then(in_millis)
                .as_deref()
                .unwrap_or(text),
        )
    }

    /// Reads the value of `time`, which unlike an envelope's `at` has no unit by definition.
    pub fn parse_value(self, text: &str) -> Result<Time, String> {
        const HINT: &str = r#"set `time_unit` in [input] to "s", "ms", "us" or "ns""#;
        match self.parse(text) {
            Ok(time)
                if self.per_second.is_none()
                    && LIKELY_SECONDS.contains(&time.as_millis())
                    && Decimal::is_spelled_by(text) =>
            {
                Err(format!(
                    "`{text:.60}` looks like seconds, and as milliseconds it is {time}; {HINT}"
                ))
            }
            Ok(time) => Ok(time),
            Err(cause @ TimeError::OutOfRange(_)) => {
                Err(format!("{cause}; for another unit, {HINT}"))
            }
            Err(cause) => Err(cause.to_string()),
        }
    }

    /// One wrong stamp would otherwise move a replay's clock, which never goes back.
    pub fn check_ahead(self, time: Time) -> Result<(), String> {
        let max_ahead = self.max_ahead.unwrap_or(DEFAULT_MAX_AHEAD);
        if time <= system_time() + max_ahead {
            return Ok(());
        }
        let max_ahead = humantime::format_duration(max_ahead);
        Err(format!(
            "its time, {time}, is more than `max_ahead` ({max_ahead}) past the system's clock"
        ))
    }
}

pub(crate) fn system_time() -> Time {
    Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
