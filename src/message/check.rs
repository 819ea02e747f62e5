//! Checks JSON in one pass, which also drops the space between its tokens and finds some members.
//!
//! It says only whether the text is valid. The cause of an error comes from serde_json.

use std::borrow::Cow;

/// Where the names of some members of an object start in its compact text, and 0 for none. Each is
/// the last member of its name, and that name has no escape.
pub(super) type Index = [u16; 7];

/// None if `text` is not JSON, or nests deeper than `max_depth` or 128. The index is of the first
/// few of `wanted` that it has.
pub(super) fn check<'a>(
    text: &'a str,
    max_depth: usize,
    wanted: &[String],
) -> Option<(Cow<'a, str>, Index)> {
    let mut checker = Checker {
        text,
        at: 0,
        compact: String::new(),
        copied: 0,
        wanted: &wanted[..wanted.len().min(Index::default().len())],
        index: Index::default(),
    };
    checker.document(max_depth.min(u128::BITS as usize))?;
    if checker.copied == 0 {
        return Some((text.into(), checker.index));
    }
    checker.compact.push_str(&text[checker.copied..]);
    Some((checker.compact.into(), checker.index))
}

struct Checker<'a> {
    text: &'a str,
    at: usize,
    /// The text up to `copied`, without its space.
    compact: String,
    copied: usize,
    wanted: &'a [String],
    index: Index,
}

impl Checker<'_> {
    fn document(&mut self, max_depth: usize) -> Option<()> {
        // A bit for each open container, the innermost lowest, which is set for an object.
        let (mut objects, mut depth) = (0_u128, 0);
        loop {
            match self.token()? {
                b'"' => drop(self.string()?),
                open @ (b'{' | b'[') => {
                    if depth == max_depth {
                        return None;
                    }
                    let is_object = open == b'{';
                    self.skip_space();
                    if !self.take(if is_object { b'}' } else { b']' }) {
                        (objects, depth) = (objects << 1 | u128::from(is_object), depth + 1);
                        if is_object {
                            self.name(depth == 1)?;
                        }
                        continue;
                    }
                }
                b't' => self.word(b"rue")?,
                b'f' => self.word(b"alse")?,
                b'n' => self.word(b"ull")?,
                first => self.number(first)?,
            }
            loop {
                match (self.token(), depth, objects & 1 == 1) {
                    (rest, 0, _) => return rest.is_none().then_some(()),
                    (Some(b','), _, true) => break self.name(depth == 1)?,
                    (Some(b','), _, false) => break,
                    (Some(b'}'), _, true) | (Some(b']'), _, false) => {
                        (objects, depth) = (objects >> 1, depth - 1);
                    }
                    _ => return None,
                }
            }
        }
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn take(&mut self, wanted: u8) -> bool {
        let is_there = self.peek() == Some(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    /// The next byte that is not space.
    #[inline]
    fn token(&mut self) -> Option<u8> {
        if self.peek()? <= b' ' {
            self.skip_space();
        }
        let byte = self.peek()?;
        self.at += 1;
        Some(byte)
    }

    fn skip_space(&mut self) {
        let start = self.at;
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        if self.at > start {
            if self.copied == 0 {
                self.compact.reserve(self.text.len());
            }
            self.compact.push_str(&self.text[self.copied..start]);
            self.copied = self.at;
        }
    }

    /// A member's name and its colon.
    #[inline]
    fn name(&mut self, is_outermost: bool) -> Option<()> {
        (self.token()? == b'"').then_some(())?;
        let start = self.at;
        let has_escape = self.string()?;
        if is_outermost && has_escape {
            // It may be another spelling of a name in the index.
            self.index = Index::default();
        } else if is_outermost {
            let name = &self.text.as_bytes()[start..self.at - 1];
            if let Some(place) = self.wanted.iter().position(|it| it.as_bytes() == name) {
                let offset = start - self.copied + self.compact.len();
                self.index[place] = offset.try_into().unwrap_or(0);
            }
        }
        (self.token()? == b':').then_some(())
    }

    /// The rest of a string after its opening quote. Tells whether it has an escape.
    #[inline]
    fn string(&mut self) -> Option<bool> {
        let (bytes, mut has_escape) = (self.text.as_bytes(), false);
        loop {
            self.at = plain_end(bytes, self.at) + 1;
            match bytes.get(self.at - 1)? {
                b'"' => return Some(has_escape),
                b'\\' => has_escape = true,
                _ => return None,
            }
            self.at += match bytes.get(self.at..)? {
                [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 1,
                [b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 5,
                _ => return None,
            };
        }
    }

    fn word(&mut self, rest: &[u8]) -> Option<()> {
        let is_there = self.text.as_bytes()[self.at..].starts_with(rest);
        is_there.then(|| self.at += rest.len())
    }

    /// The rest of a number after its first byte.
    #[inline]
    fn number(&mut self, first: u8) -> Option<()> {
        self.at -= usize::from(first != b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            let _ = self.take(b'+') || self.take(b'-');
            self.digits()?;
        }
        Some(())
    }

    /// One or more.
    #[inline]
    fn digits(&mut self) -> Option<()> {
        let rest = &self.text.as_bytes()[self.at..];
        let count = rest.iter().take_while(|it| it.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(())
    }
}

/// The offset of the next quote, backslash or control character, or else of the end.
#[inline]
pub(super) fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let found = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while (bytes.get(at)).is_some_and(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')) {
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use crate::message::{Json, scan};

    const TOKENS: &[&str] = &[
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        " ",
        "\n",
        "\"",
        "\\",
        "\"a\"",
        "\"a\":",
        "\"b\" :",
        "0",
        "1",
        "-",
        ".",
        "e",
        "E+",
        "true",
        "nul",
        "null",
        "\"\\u0061\":",
        "\\u00e",
        "\\ud800",
        "é",
        "\t",
        "\u{1}",
        "\u{7f}",
        "{\"a\":1,\"b\":",
        "\"a long text, with é and \\\" in it\"",
    ];
    const SEEDS: [&str; 3] = [
        r#"{"a":1,"b":{"a":[true,false,null,-0.5e-7]},"c":"x\ny","a":"last","ab":2}"#,
        r#" { "b" : [ { } , [ ] , 10 ] , "a" : "\u00e9 is a long way off" } "#,
        r#"[{"a":1},"a",0]"#,
    ];

    #[test]
    fn it_agrees_with_serde_json_and_its_index_with_a_scan() {
        let (mut rng, mut valid) = (fastrand::Rng::with_seed(18), 0);
        let wanted = ["a", "b", "z", "a\":1,\"b"].map(String::from);
        for _ in 0..30_000 {
            let mut text = SEEDS[rng.usize(..SEEDS.len())].to_owned();
            for _ in 0..rng.usize(..3) {
                let start = text.floor_char_boundary(rng.usize(..=text.len()));
                let end = text.floor_char_boundary(start + rng.usize(..3));
                text.replace_range(start..end, TOKENS[rng.usize(..TOKENS.len())]);
            }
            let checked = super::check(&text, 128, &wanted);
            let is_valid = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            assert_eq!(checked.is_some(), is_valid, "{text}");
            let Some((compact, _)) = checked else {
                continue;
            };
            assert_eq!(Some(compact), scan::compact(&text, 128), "{text}");
            let (indexed, plain) = (Json::parse_for(&text, &wanted), Json::parse(&text));
            let (indexed, plain) = (indexed.unwrap(), plain.unwrap());
            for name in wanted.iter().map(String::as_str).chain(["c", "", "ab"]) {
                assert_eq!(indexed.get(name), plain.get(name), "{name} in {text}");
            }
            valid += 1;
        }
        assert!(valid > 10_000, "{valid}");
    }

    #[test]
    fn a_later_member_beyond_the_index_still_counts() {
        let text = format!(r#"{{"a":1,"long":"{}","a":2}}"#, "x".repeat(70_000));
        let json = Json::parse_for(&text, &["a".into()]).unwrap();
        assert_eq!(json.get("a").unwrap().as_str(), "2");
    }
}
