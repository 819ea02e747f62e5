//! Reads a time by a strftime format.
//!
//! chrono does the reading, except where it would misread silently: it skips the zone of `%Z`, and
//! takes the `250` of `.%f` for nanoseconds.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use chrono::format::{self, Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDateTime, Offset, TimeDelta, TimeZone};
use gatherer_actors::Time;

use crate::message::ZONES;
use crate::zone::Zone;

type Cause = Box<dyn std::error::Error>;

/// Gives years to the times of a flow that are written without one.
#[derive(Debug)]
pub struct Years {
    first: i32,
    /// The latest time that was given a year, in milliseconds.
    previous: AtomicI64,
}

impl Years {
    const NO_TIME: i64 = i64::MIN;

    /// The first time is in the year `first`, and each later one is nearest to the one before it.
    pub fn starting_in(first: i32) -> Self {
        let previous = Self::NO_TIME.into();
        Self { first, previous }
    }

    /// The latest time that was given a year.
    fn previous(&self) -> Option<Time> {
        let millis = self.previous.load(Relaxed);
        (millis != Self::NO_TIME).then(|| Time::from_millis(millis))
    }

    /// Carries on from where an earlier run stopped.
    pub fn resume_after(&self, previous: Time) {
        self.previous.store(previous.as_millis(), Relaxed);
    }

    /// A message that has a time `at` is measured against that, which is the same on any shard.
    fn choose(
        &self,
        at: Option<Time>,
        in_year: impl Fn(i32) -> Result<i64, Cause>,
    ) -> Result<i64, Cause> {
        let near = at.or(self.previous()).map(Time::as_millis);
        let millis = match near.and_then(DateTime::from_timestamp_millis) {
            Some(near) => {
                let distance = |millis: &i64| millis.abs_diff(near.timestamp_millis());
                let years = near.year() - 1..=near.year() + 1;
                let nearest = years
                    .filter_map(|year| in_year(year).ok())
                    .min_by_key(distance);
                nearest.map_or_else(|| in_year(near.year()), Ok)?
            }
            None => in_year(self.first)?,
        };
        if at.is_none() {
            self.previous.store(millis, Relaxed);
        }
        Ok(millis)
    }
}

/// Milliseconds since 1970. What the format leaves out below the year is the start of it, in `zone`.
/// `years` comes with the time of the message, if it has one.
pub(super) fn parse(
    text: &str,
    format: &str,
    zone: Zone,
    years: Option<(&Years, Option<Time>)>,
) -> Result<i64, Cause> {
    let (mut parsed, mut rest) = (Parsed::new(), text);
    let mut abbreviation = None;
    for item in StrftimeItems::new(format) {
        rest = read((&mut parsed, &mut abbreviation), rest, item)?;
    }
    if !rest.is_empty() {
        return Err(format!("`{rest:.20}` is left over").into());
    }
    if parsed.timestamp().is_some() {
        parsed.set_offset(parsed.offset().unwrap_or(0).into())?;
        return Ok(parsed.to_datetime()?.timestamp_millis());
    }
    fill_in(&mut parsed)?;
    let year = [
        parsed.year(),
        parsed.year_mod_100(),
        parsed.isoyear(),
        parsed.isoyear_mod_100(),
    ];
    if year.iter().any(Option::is_some) {
        return instant(&parsed, abbreviation, zone);
    }
    let (years, at) = years.ok_or("it has no year; set `first_year` in [input]")?;
    years.choose(at, |year| {
        let mut parsed = parsed.clone();
        parsed.set_year(year.into())?;
        instant(&parsed, abbreviation, zone)
    })
}

fn instant(parsed: &Parsed, abbreviation: Option<&str>, zone: Zone) -> Result<i64, Cause> {
    let local = parsed.to_naive_datetime_with_offset(0)?;
    let seconds_east = match parsed.offset() {
        Some(offset) => offset.into(),
        None => seconds_east(local, abbreviation, zone)?,
    };
    Ok(local.and_utc().timestamp_millis() - seconds_east * 1000)
}

/// An abbreviation that `zone` uses at that time means what it does there. Without one, a time that
/// a clock change repeats is the earlier, and one that it skips is read by the offset before it.
fn seconds_east(
    local: NaiveDateTime,
    abbreviation: Option<&str>,
    zone: Zone,
) -> Result<i64, Cause> {
    let offsets = zone.offset_from_local_datetime(&local);
    let mut offsets = offsets.earliest().into_iter().chain(offsets.latest());
    let offset = match abbreviation {
        Some(name) => match offsets.find(|it| it.to_string().eq_ignore_ascii_case(name)) {
            Some(offset) => offset,
            None => return Ok(minutes_east(name)? * 60),
        },
        None => offsets.next().unwrap_or_else(|| {
            zone.offset_from_utc_datetime(
                &local
                    .checked_sub_signed(TimeDelta::days(1))
                    .unwrap_or(local),
            )
        }),
    };
    Ok(offset.fix().local_minus_utc().into())
}

/// Returns the text after the item.
fn read<'a>(
    (parsed, zone): (&mut Parsed, &mut Option<&'a str>),
    text: &'a str,
    item: Item<'_>,
) -> Result<&'a str, Cause> {
    let item = match item {
        Item::Numeric(Numeric::Nanosecond, _) if text.starts_with(|c: char| c.is_ascii_digit()) => {
            let (digits, rest) = span(text, char::is_ascii_digit);
            parsed.set_nanosecond(format!("{digits:0<9.9}").parse()?)?;
            return Ok(rest);
        }
        Item::Fixed(Fixed::TimezoneName) => match span(text, char::is_ascii_alphabetic) {
            ("" | "GMT" | "UTC", rest) if rest.starts_with(['+', '-']) => {
                let (seconds, rest) = offset(rest).ok_or("its offset is not like -03 or +05:30")?;
                parsed.set_offset(seconds)?;
                return Ok(rest);
            }
            (name, rest) => {
                *zone = Some(name);
                return Ok(rest);
            }
        },
        Item::Fixed(Fixed::TimezoneOffset | Fixed::TimezoneOffsetColon) => {
            Item::Fixed(Fixed::TimezoneOffsetZ)
        }
        other => other,
    };
    Ok(format::parse_and_remainder(parsed, text, [item].iter())?)
}

/// The seconds of an offset such as `-3`, `-03`, `+0530` or `+05:30`, and the text after it.
fn offset(text: &str) -> Option<(i64, &str)> {
    let (sign, rest) = text.split_at_checked(1)?;
    let (digits, rest) = span(rest, char::is_ascii_digit);
    let (hours, (minutes, rest)) = match (digits.len(), rest.strip_prefix(':')) {
        (1 | 2, Some(rest)) if span(rest, char::is_ascii_digit).0.len() == 2 => {
            (digits, rest.split_at(2))
        }
        (1 | 2, _) => (digits, ("0", rest)),
        (4, _) => (&digits[..2], (&digits[2..], rest)),
        _ => return None,
    };
    let (hours, minutes) = (hours.parse::<i64>().ok()?, minutes.parse::<i64>().ok()?);
    let seconds = (hours < 24 && minutes < 60).then_some(hours * 3600 + minutes * 60)?;
    Some((if sign == "-" { -seconds } else { seconds }, rest))
}

fn span(text: &str, belongs: fn(&char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(&c)).unwrap_or(text.len()))
}

fn minutes_east(zone: &str) -> Result<i64, String> {
    let mut zones = [("GMT", 0), ("Z", 0)].iter().chain(&ZONES);
    let known = zones.find(|(name, _)| name.eq_ignore_ascii_case(zone));
    let (_, minutes) = known.ok_or_else(|| format!("`{zone:.20}` is not a known zone"))?;
    Ok(*minutes)
}

fn fill_in(parsed: &mut Parsed) -> Result<(), Cause> {
    let other_ways = [
        parsed.ordinal(),
        parsed.isoweek(),
        parsed.week_from_mon(),
        parsed.week_from_sun(),
    ];
    if parsed.day().is_none() && other_ways.iter().all(Option::is_none) {
        parsed.set_month(parsed.month().unwrap_or(1).into())?;
        parsed.set_day(1)?;
    }
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour(0)?;
    }
    Ok(parsed.set_minute(parsed.minute().unwrap_or(0).into())?)
}

#[cfg(test)]
mod tests {
    use super::{Cause, Zone};

    fn parse(text: &str, format: &str) -> Result<i64, Cause> {
        super::parse(text, format, Zone::UTC, None)
    }

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_zone_counts_however_it_is_written() {
        for (zone, format, hours) in [
            ("EST", "%Z", 5),
            ("[cest]", "[%Z]", -2),
            ("GMT", "%Z", 0),
            ("GMT+01:00", "%Z", -1),
            ("-0300", "%Z", 3),
            ("-03", "%Z", 3),
            ("UTC+8", "%Z", -8),
            ("Z", "%z", 0),
            ("Z", "%:z", 0),
            ("+02:00", "%z", -2),
            ("-0800 (PST)", "%z (%Z)", 8),
        ] {
            let time = parse(&format!("1970-01-01 {zone}"), &format!("%F {format}"));
            assert_eq!(time.unwrap(), hours * HOUR, "{zone}");
        }
    }

    #[test]
    fn an_offset_stands_whatever_name_is_beside_it() {
        for (text, format) in [("+0800 CST", "%z %Z"), ("PHT +0800", "%Z %z")] {
            let time = parse(&format!("1970 {text}"), &format!("%Y {format}"));
            assert_eq!(time.unwrap(), -8 * HOUR, "{text}");
        }
    }

    #[test]
    fn a_fraction_is_of_a_second() {
        for (fraction, format) in [
            (".25", ".%f"),
            (",250000", ",%f"),
            (".250000000999", ".%f"),
            (".25", "%.f"),
            ("250", "%3f"),
        ] {
            let time = parse(
                &format!("1970 00:00:01{fraction}"),
                &format!("%Y %T{format}"),
            );
            assert_eq!(time.unwrap(), 1250, "{fraction}");
        }
    }

    #[test]
    fn what_is_left_out_is_the_start() {
        for (text, format, days) in [
            ("1971", "%Y", 365),
            ("1970-02", "%Y-%m", 31),
            ("1970-033", "%Y-%j", 32),
        ] {
            assert_eq!(parse(text, format).unwrap(), days * 24 * HOUR, "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (text, format, cause) in [
            ("1970 XYZ", "%Y %Z", "`XYZ` is not a known zone"),
            ("Mar 1", "%b %e", "no year"),
            ("1970-01", "%Y", "`-01` is left over"),
        ] {
            let error = parse(text, format).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
