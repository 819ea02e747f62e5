//! Appends JSON text to a buffer.

use chrono::{DateTime, Datelike, Timelike};
use gatherer_actors::Time;
use serde::Serialize;

use super::Json;

/// Appends a string or a number.
pub(super) fn scalar(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a scalar can always be written to memory");
}

/// Appends a string. Most need no escape, and are copied whole.
pub(super) fn string(out: &mut Vec<u8>, text: &str) {
    if super::check::plain_end(text.as_bytes(), 0) < text.len() {
        return scalar(out, text);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Appends a time as it is displayed, without the cost of formatting: a release has four.
fn time(out: &mut Vec<u8>, time: Time) {
    let utc = DateTime::from(time).naive_utc();
    let Ok(year @ ..10_000) = u32::try_from(utc.year()) else {
        return scalar(out, &format_args!("{time}"));
    };
    let mut text = *br#""0000-00-00T00:00:00.000Z""#;
    for (place, mut number) in [
        (1..5, year),
        (6..8, utc.month()),
        (9..11, utc.day()),
        (12..14, utc.hour()),
        (15..17, utc.minute()),
        (18..20, utc.second()),
        (21..24, utc.nanosecond() / 1_000_000),
    ] {
        for digit in text[place].iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
    }
    out.extend_from_slice(&text);
}

/// An object that is being appended. The names are our own, so they need no escapes.
pub(crate) struct Object<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl<'a> Object<'a> {
    pub fn begin(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, empty: true }
    }

    /// Starts a member, and returns the place for its value.
    pub fn member(&mut self, name: &'static str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    pub fn scalar(&mut self, name: &'static str, value: &(impl Serialize + ?Sized)) {
        scalar(self.member(name), value);
    }

    pub fn string(&mut self, name: &'static str, text: &str) {
        string(self.member(name), text);
    }

    pub fn json(&mut self, name: &'static str, value: &Json) {
        let (out, text) = (self.member(name), value.as_str());
        // With room for what follows, or a huge value would be copied again at the next byte.
        out.reserve(text.len() + text.len() / 8);
        out.extend_from_slice(text.as_bytes());
    }

    pub fn time(&mut self, name: &'static str, value: Time) {
        time(self.member(name), value);
    }

    pub fn end(self) {
        self.out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_written_as_it_is_displayed() {
        for millis in [0, -1, 1_709_210_096_007, 253_402_300_800_000, i64::MIN] {
            let (mut out, value) = (Vec::new(), Time::from_millis(millis));
            time(&mut out, value);
            assert_eq!(String::from_utf8(out).unwrap(), format!("\"{value}\""));
        }
    }
}
