//! Clock windows and cut-offs, from cron expressions.

use chrono::{DateTime, Utc};
use croner::parser::{CronParser, FixedTimeRule};
use gatherer_actors::Time;

use crate::zone::Zone;

/// A cron expression in a time zone.
///
/// It has five fields, or six with the seconds first, or is a name such as `@daily`.
///
/// A time that a clock change skips comes once, right after the change, and one that it repeats
/// comes only the first time. An expression for every hour keeps its pace through both.
///
/// ```
/// # use gatherer::{Time, cron::Cron};
/// let cut_off = Cron::new("0 17 * * *")?.in_zone("Europe/Berlin")?;
/// let next = cut_off.next_after(Time::EPOCH).unwrap();
/// assert_eq!(next.to_string(), "1970-01-01T16:00:00.000Z");
/// # Ok::<(), gatherer::cron::CronError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cron {
    pattern: croner::Cron,
    zone: Zone,
}

/// Why a [`Cron`] could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CronError {
    /// The expression cannot be read.
    #[error("not a cron expression: {0}")]
    Expression(String),
    /// The expression names a date that does not exist, such as 30 February.
    #[error("this cron expression names a time that never comes")]
    Never,
    /// The zone is not in the IANA database.
    #[error("unknown time zone `{0}`: write an IANA name such as Europe/Berlin")]
    Zone(String),
}

impl Cron {
    /// Reads `expression`, in UTC.
    pub fn new(expression: &str) -> Result<Self, CronError> {
        let parse = |rule| {
            let parser = CronParser::builder().sloppy_ranges(true);
            let pattern = parser.fixed_time_rule(rule).build().parse(expression);
            pattern.map_err(|error| CronError::Expression(error.to_string()))
        };
        let mut pattern = parse(FixedTimeRule::All)?;
        if (0..24).all(|hour| pattern.pattern.hour_match(hour).unwrap_or(false)) {
            pattern = parse(FixedTimeRule::SingleValue)?;
        }
        let cron = Self {
            pattern,
            zone: Zone::UTC,
        };
        cron.next_after(Time::EPOCH).ok_or(CronError::Never)?;
        Ok(cron)
    }

    /// The same expression on the clocks of `zone`, such as `America/New_York`.
    pub fn in_zone(self, zone: &str) -> Result<Self, CronError> {
        let zone = zone.parse().map_err(|_| CronError::Zone(zone.to_owned()))?;
        Ok(Self { zone, ..self })
    }

    /// The first time that it names after `time`, if there is one.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        let second = DateTime::<Utc>::from_timestamp(time.as_millis().div_euclid(1000), 0)?;
        let local = second.with_timezone(&self.zone);
        let next = self.pattern.find_next_occurrence(&local, false).ok()?;
        Some(Time::from_millis(next.timestamp_millis()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(expression: &str, zone: &str, after: &str) -> String {
        let cron = Cron::new(expression).unwrap().in_zone(zone).unwrap();
        let after: DateTime<Utc> = after.parse().unwrap();
        cron.next_after(after.into()).unwrap().to_string()
    }

    #[test]
    fn the_next_time_is_strictly_later_and_on_the_second() {
        let five = |after| next("*/5 * * * *", "UTC", after);
        assert_eq!(five("2024-01-01T00:04:59.999Z"), "2024-01-01T00:05:00.000Z");
        assert_eq!(five("2024-01-01T00:05:00Z"), "2024-01-01T00:10:00.000Z");
    }

    #[test]
    fn clock_changes_neither_skip_nor_repeat_a_cut_off() {
        let nightly = |after| next("30 2 * * *", "Europe/Berlin", after);
        assert_eq!(nightly("2024-03-30T12:00:00Z"), "2024-03-31T01:00:00.000Z");
        assert_eq!(nightly("2024-10-27T00:30:00Z"), "2024-10-28T01:30:00.000Z");
        assert_eq!(nightly("2024-10-27T01:10:00Z"), "2024-10-28T01:30:00.000Z");
        let windows = |after| next("*/30 * * * *", "Europe/Berlin", after);
        assert_eq!(windows("2024-10-27T00:40:00Z"), "2024-10-27T01:00:00.000Z");
        assert_eq!(windows("2024-10-27T01:10:00Z"), "2024-10-27T01:30:00.000Z");
    }

    #[test]
    fn lists_ranges_and_steps_fire_once_across_a_clock_change() {
        for expression in [
            "30 2,14 * * *",
            "30 2-2 * * *",
            "30 2/12 * * *",
            "30,45 2,14 * * *",
        ] {
            let next = |after| next(expression, "Europe/Berlin", after);
            assert_eq!(next("2024-03-30T23:00:00Z"), "2024-03-31T01:00:00.000Z");
            assert!(
                *next("2024-03-31T01:00:00Z") >= *"2024-03-31T12:30",
                "{expression}"
            );
            assert_eq!(next("2024-10-26T23:00:00Z"), "2024-10-27T00:30:00.000Z");
            for after in ["2024-10-27T00:45:00Z", "2024-10-27T01:10:00Z"] {
                assert!(*next(after) >= *"2024-10-27T13:30", "{expression}");
            }
        }
        let hourly = |after| next("30 * * * *", "Europe/Berlin", after);
        assert_eq!(hourly("2024-10-27T00:30:00Z"), "2024-10-27T01:30:00.000Z");
        assert_eq!(hourly("2024-03-31T00:30:00Z"), "2024-03-31T01:30:00.000Z");
    }

    #[test]
    fn impossible_schedules_are_refused() {
        assert_eq!(Cron::new("0 0 30 2 *").unwrap_err(), CronError::Never);
        assert!(Cron::new("61 * * * *").is_err());
        let hourly = Cron::new("@hourly").unwrap();
        assert_eq!(hourly.next_after(Time::NEVER), None);
        assert!(hourly.in_zone("Mars/Olympus").is_err());
    }
}
