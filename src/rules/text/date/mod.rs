//! Java's `SimpleDateFormat`, in its default lenient mode and with US names and weeks.

mod parse;

use std::fmt::Write;

use chrono::{DateTime, Datelike, Days, NaiveDate, Offset, Timelike, Utc};

use super::quoted;
use crate::zone::Zone;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

#[derive(Debug)]
pub(crate) struct DateFormat {
    source: String,
    parts: Vec<Part>,
    zone: Zone,
    /// A two-digit year falls in the century that starts here, 80 years before the node loaded.
    century: i64,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Literal(char),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
}

impl DateFormat {
    pub fn new(source: &str, zone: Zone) -> Result<Self, String> {
        let wrong = |why: &str| Err(format!("{} is not a time pattern: {why}", quoted(source)));
        let mut parts = Vec::new();
        let mut in_quotes = false;
        let mut chars = source.chars().peekable();
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&'\'').is_none() {
                in_quotes = !in_quotes;
            } else if in_quotes || !c.is_ascii_alphabetic() {
                parts.push(Part::Literal(c));
            } else {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(c) || width > if c == 'X' { 3 } else { 99 } {
                    return wrong(&format!("{} means nothing", c.to_string().repeat(width)));
                }
                parts.push(Part::Field(c, width));
            }
        }
        if in_quotes {
            return wrong("a quote is not closed");
        }
        Ok(Self {
            source: source.to_owned(),
            parts,
            zone,
            century: i64::from(Utc::now().year()) - 80,
        })
    }

    pub fn format(&self, millis: i64) -> Result<String, String> {
        let time =
            DateTime::from_timestamp_millis(millis).filter(|time| time.year().abs() < 200_000);
        let time = time
            .ok_or_else(|| format!("{millis} is too far from 1970"))?
            .with_timezone(&self.zone);
        let mut out = String::new();
        for part in &self.parts {
            match *part {
                Part::Literal(c) => out.push(c),
                Part::Field(letter, width) => _ = write_field(&mut out, &time, letter, width),
            }
        }
        Ok(out)
    }
}

fn write_field(
    out: &mut String,
    time: &DateTime<Zone>,
    letter: char,
    width: usize,
) -> std::fmt::Result {
    let name = |name: &'static str| if width < 4 { &name[..3] } else { name };
    let year = |year: u32| if width == 2 { year % 100 } else { year };
    let weekday = time.weekday().num_days_from_sunday();
    // Week 1 holds the first of January, so a week belongs to the year of its Saturday.
    let saturday: NaiveDate = time.date_naive() + Days::new((6 - weekday).into());
    let number = match letter {
        'G' => return out.write_str(if time.year_ce().0 { "AD" } else { "BC" }),
        'M' | 'L' if width > 2 => return out.write_str(name(MONTHS[time.month0() as usize])),
        'E' => return out.write_str(name(DAYS[weekday as usize])),
        'a' => return out.write_str(if time.hour() < 12 { "AM" } else { "PM" }),
        'z' => return write!(out, "{}", time.offset()),
        'Z' | 'X' => {
            let minutes = time.offset().fix().local_minus_utc() / 60;
            let sign = if minutes < 0 { '-' } else { '+' };
            let (hours, rest) = (minutes.abs() / 60, minutes.abs() % 60);
            return match (letter, width) {
                ('X', _) if minutes == 0 => out.write_char('Z'),
                ('X', 1) => write!(out, "{sign}{hours:02}"),
                ('X', 3) => write!(out, "{sign}{hours:02}:{rest:02}"),
                _ => write!(out, "{sign}{hours:02}{rest:02}"),
            };
        }
        'y' => year(time.year_ce().1),
        'Y' => year(saturday.year_ce().1),
        'M' | 'L' => time.month(),
        'w' => saturday.ordinal0() / 7 + 1,
        'W' => (time.day0() + 6 - weekday) / 7 + 1,
        'D' => time.ordinal(),
        'd' => time.day(),
        'F' => time.day0() / 7 + 1,
        'u' => time.weekday().number_from_monday(),
        'H' => time.hour(),
        'k' => (time.hour() + 23) % 24 + 1,
        'K' => time.hour() % 12,
        'h' => time.hour12().1,
        'm' => time.minute(),
        's' => time.second(),
        _ => time.timestamp_subsec_millis(),
    };
    write!(out, "{number:0width$}")
}
