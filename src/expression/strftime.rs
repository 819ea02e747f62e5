//! Reads a time by a strftime format.
//!
//! chrono does the reading, except where it would misread silently: it skips the zone of `%Z`, and
//! takes the `250` of `.%f` for nanoseconds.

use chrono::format::{self, Fixed, Item, Numeric, Parsed, StrftimeItems};

use crate::message::ZONES;

type Cause = Box<dyn std::error::Error>;

/// Milliseconds since 1970. What the format leaves out below the year is the start of it, in UTC.
pub(super) fn parse(text: &str, format: &str) -> Result<i64, Cause> {
    let (mut parsed, mut rest) = (Parsed::new(), text);
    let mut zone = None;
    for item in StrftimeItems::new(format) {
        rest = read((&mut parsed, &mut zone), rest, item)?;
    }
    if !rest.is_empty() {
        return Err(format!("`{rest:.20}` is left over").into());
    }
    if parsed.timestamp().is_none() {
        fill_in(&mut parsed)?;
    }
    if parsed.offset().is_none() {
        parsed.set_offset(zone.map_or(Ok(0), minutes_east)? * 60)?;
    }
    Ok(parsed.to_datetime()?.timestamp_millis())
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
                return read((parsed, zone), rest, Item::Fixed(Fixed::TimezoneOffset));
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
    let years = [
        parsed.year(),
        parsed.year_mod_100(),
        parsed.isoyear(),
        parsed.isoyear_mod_100(),
    ];
    if years.iter().all(Option::is_none) {
        return Err("it has no year; put one in front, as in `'2024 ' ~ text` with `%Y`".into());
    }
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
    use super::parse;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_zone_counts_however_it_is_written() {
        for (zone, format, hours) in [
            ("EST", "%Z", 5),
            ("[cest]", "[%Z]", -2),
            ("GMT", "%Z", 0),
            ("GMT+01:00", "%Z", -1),
            ("-0300", "%Z", 3),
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
