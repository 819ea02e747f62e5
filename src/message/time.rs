//! Times as messages write them.

use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use gatherer_actors::Time;

/// The years 0 to 9999, which are all that RFC 3339 can write.
const WRITABLE: RangeInclusive<f64> = -62_167_219_200_000.0..=253_402_300_799_999.0;

/// Why some text is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimeError {
    /// It is in neither form.
    #[error(
        "`{0:.60}` is not a time: write epoch milliseconds or RFC 3339, such as 2024-05-01T12:00:00Z"
    )]
    Unreadable(String),
    /// It is too far from today.
    #[error("`{0:.60}` is outside the years 0 to 9999: a time is in milliseconds since 1970")]
    OutOfRange(String),
}

/// Reads epoch milliseconds or RFC 3339. Parts of a millisecond are dropped.
pub fn parse_time(text: &str) -> Result<Time, TimeError> {
    let millis = (text.parse().ok())
        .filter(|number: &f64| !number.is_nan())
        .or_else(|| Some(rfc3339(text)?.timestamp_millis() as f64))
        .ok_or_else(|| TimeError::Unreadable(text.to_owned()))?;
    if !WRITABLE.contains(&millis) {
        return Err(TimeError::OutOfRange(text.to_owned()));
    }
    Ok(Time::from_millis(millis.floor() as i64))
}

/// The instant that `text` names, if it is in RFC 3339.
pub(crate) fn rfc3339(text: &str) -> Option<DateTime<Utc>> {
    Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc())
}

/// Zone names, each with its minutes east of Greenwich.
pub(crate) const ZONES: [(&str, i64); 31] = [
    ("UTC", 0),
    ("WET", 0),
    ("WEST", 60),
    ("BST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("IST", 330),
    ("HKT", 480),
    ("SGT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("AST", -240),
    ("ADT", -180),
    ("EST", -300),
    ("EDT", -240),
    ("CST", -360),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
    ("AKST", -540),
    ("AKDT", -480),
    ("HST", -600),
];
