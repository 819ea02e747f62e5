//! Times as messages write them.

use std::ops::RangeInclusive;

use chrono::DateTime;
use gatherer_actors::Time;

/// The years 0 to 9999, which are all that RFC 3339 can write.
const WRITABLE: RangeInclusive<f64> = -62_167_219_200_000.0..=253_402_300_799_999.0;

/// Why some text is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
        .or_else(|| Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis() as f64))
        .ok_or_else(|| TimeError::Unreadable(text.to_owned()))?;
    if !WRITABLE.contains(&millis) {
        return Err(TimeError::OutOfRange(text.to_owned()));
    }
    Ok(Time::from_millis(millis.floor() as i64))
}
