//! Lenient reading of a time: fields roll over, and text after the last one is left alone.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Offset, TimeZone};

use super::{DAYS, DateFormat, MONTHS, Part, quoted};
use crate::message::ZONES;
use crate::zone::Zone;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// What the text has said so far. Every number fits in 32 bits, so no sum of them overflows.
#[derive(Default)]
struct Fields {
    before_christ: bool,
    year: Option<i64>,
    month0: i64,
    /// The letter that names the day (`d`, `D`, `w`, `W` or `F`), and its number.
    day: Option<(char, i64)>,
    weekday: Option<i64>,
    hour_of_day: Option<i64>,
    hour_of_half: i64,
    afternoon: bool,
    millis: i64,
    minutes_east: Option<i64>,
}

impl DateFormat {
    /// The epoch milliseconds that `text` names.
    pub fn parse(&self, text: &str) -> Result<i64, String> {
        let millis = self
            .fields(text)
            .and_then(|fields| fields.resolve(self.zone));
        millis.ok_or_else(|| format!("{} is not a time of the form {}", quoted(text), self.source))
    }

    fn fields(&self, mut rest: &str) -> Option<Fields> {
        let mut fields = Fields::default();
        for (index, part) in self.parts.iter().enumerate() {
            match *part {
                Part::Literal(c) => rest = rest.strip_prefix(c)?,
                Part::Field(letter, width) => {
                    rest = rest.trim_start_matches([' ', '\t']);
                    // Only a number that runs into the next one is held to its width.
                    let abuts = matches!(self.parts.get(index + 1), Some(&Part::Field(letter, width)) if is_number(letter, width));
                    if is_number(letter, width) {
                        let before = rest.len();
                        let value = number(&mut rest, if abuts { width } else { usize::MAX })?;
                        let short_year = matches!(letter, 'y' | 'Y')
                            && width <= 2
                            && before - rest.len() == 2
                            && value >= 0;
                        fields.set(
                            letter,
                            if short_year {
                                self.century + (value - self.century).rem_euclid(100)
                            } else {
                                value
                            },
                        );
                    } else {
                        fields.read_word(letter, width, &mut rest)?;
                    }
                }
            }
        }
        Some(fields)
    }
}

fn is_number(letter: char, width: usize) -> bool {
    !("GEazZX".contains(letter) || matches!(letter, 'M' | 'L') && width > 2)
}

impl Fields {
    fn set(&mut self, letter: char, value: i64) {
        match letter {
            'y' | 'Y' => self.year = Some(value),
            'M' | 'L' => self.month0 = value - 1,
            'w' | 'W' | 'F' if matches!(self.day, Some(('d' | 'D', _))) => {}
            'd' | 'D' | 'w' | 'W' | 'F' => self.day = Some((letter, value)),
            'u' => self.weekday = Some(value.rem_euclid(7)),
            'k' if value == 24 => self.hour_of_day = Some(0),
            'H' | 'k' => self.hour_of_day = Some(value),
            'h' if value == 12 => self.hour_of_half = 0,
            'h' | 'K' => self.hour_of_half = value,
            'm' => self.millis = self.millis.saturating_add(value * MINUTE),
            's' => self.millis = self.millis.saturating_add(value * 1000),
            _ => self.millis = self.millis.saturating_add(value),
        }
    }

    fn read_word(&mut self, letter: char, width: usize, rest: &mut &str) -> Option<()> {
        let name = |rest: &mut &str, names: &[&str]| {
            let whole = word(rest, names.iter().copied());
            whole
                .or_else(|| word(rest, names.iter().map(|name| &name[..3])))
                .map(|index| index as i64)
        };
        match letter {
            'G' => self.before_christ = word(rest, ["AD", "BC"])? == 1,
            'a' => self.afternoon = word(rest, ["AM", "PM"])? == 1,
            'E' => self.weekday = Some(name(rest, &DAYS)?),
            'M' | 'L' => self.month0 = name(rest, &MONTHS)?,
            'X' if word(rest, ["Z"]).is_some() => self.minutes_east = Some(0),
            'X' => self.minutes_east = Some(offset(rest, ["", "", ":"][width - 1], width > 1)?),
            _ if word(rest, ["GMT"]).is_some() => {
                self.minutes_east = Some(if rest.starts_with(['+', '-']) {
                    offset(rest, ":", true)?
                } else {
                    0
                });
            }
            _ if rest.starts_with(['+', '-']) => self.minutes_east = Some(offset(rest, "", true)?),
            _ => self.minutes_east = Some(ZONES[word(rest, ZONES.map(|(name, _)| name))?].1),
        }
        Some(())
    }

    fn resolve(&self, zone: Zone) -> Option<i64> {
        let year = self.year.unwrap_or(1970);
        let year = if self.before_christ { 1 - year } else { year };
        let month0 = if matches!(self.day, Some(('D' | 'w', _))) {
            0
        } else {
            self.month0
        };
        let year = i32::try_from(year + month0.div_euclid(12)).ok()?;
        let first = NaiveDate::from_ymd_opt(year, month0.rem_euclid(12) as u32 + 1, 1)?;
        let to_weekday =
            self.weekday.unwrap_or(0) - i64::from(first.weekday().num_days_from_sunday());
        let days = match self.day {
            Some(('d' | 'D', day)) => day - 1,
            Some(('F', nth)) => to_weekday.rem_euclid(7) + 7 * (nth - 1),
            Some((_, week)) => to_weekday + 7 * (week - 1),
            None => self.weekday.map_or(0, |_| to_weekday.rem_euclid(7)),
        };
        let hours = self
            .hour_of_day
            .unwrap_or(self.hour_of_half + 12 * i64::from(self.afternoon));
        let midnight = first.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        let wall = (midnight + days * DAY + hours * HOUR).checked_add(self.millis)?;
        if let Some(minutes) = self.minutes_east {
            return wall.checked_sub(minutes * MINUTE);
        }
        // Java takes the later of a repeated hour, and reads a skipped one by the offset before it.
        let naive = |millis| DateTime::from_timestamp_millis(millis).map(|time| time.naive_utc());
        let offset = match zone.offset_from_local_datetime(&naive(wall)?).latest() {
            Some(offset) => offset,
            None => zone.offset_from_utc_datetime(&naive(wall - DAY)?),
        };
        Some(wall - i64::from(offset.fix().local_minus_utc()) * 1000)
    }
}

/// Takes an integer of at most `width` characters.
fn number(rest: &mut &str, width: usize) -> Option<i64> {
    let sign = usize::from(rest.starts_with('-'));
    let length = sign
        + rest
            .bytes()
            .take(width)
            .skip(sign)
            .take_while(u8::is_ascii_digit)
            .count();
    let (digits, after) = rest.split_at(length);
    *rest = after;
    digits.parse::<i32>().ok().map(i64::from)
}

/// Takes the first of `words` that `rest` starts with, in any case, and gives its index.
fn word<'w>(rest: &mut &str, words: impl IntoIterator<Item = &'w str>) -> Option<usize> {
    words
        .into_iter()
        .position(|word| match rest.split_at_checked(word.len()) {
            Some((start, after)) if start.eq_ignore_ascii_case(word) => {
                *rest = after;
                true
            }
            _ => false,
        })
}

/// Takes a signed offset, and gives it in minutes.
fn offset(rest: &mut &str, separator: &str, has_minutes: bool) -> Option<i64> {
    let sign = [1, -1][word(rest, ["+", "-"])?];
    let hours = number(rest, 2).filter(|hours| (0..24).contains(hours))?;
    if !has_minutes {
        return Some(sign * hours * 60);
    }
    *rest = rest.strip_prefix(separator)?;
    Some(sign * (hours * 60 + number(rest, 2).filter(|minutes| (0..60).contains(minutes))?))
}
