//! Jakarta ORO's regular expressions, translated for fancy-regex.

use std::fmt::Write;

use fancy_regex::{Regex, RegexBuilder};

use super::quoted;

/// Steps back after which a match is given up, and its message fails.
const BACKTRACK_LIMIT: usize = 1_000_000;

#[derive(Debug)]
pub(crate) struct Pattern {
    plain: Regex,
    /// ORO's `$` also matches before a final newline. That takes a lookahead and so the slower
    /// matcher, which only text that ends in a newline has to pay for.
    for_final_newline: Option<Regex>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        let plain = translate(source, r"\z");
        let lenient = translate(source, r"(?=\n?\z)");
        let build =
            |translated| compile(translated).map_err(|why| format!("{}: {why}", quoted(source)));
        Ok(Self {
            plain: build(&plain)?,
            for_final_newline: (lenient != plain).then(|| build(&lenient)).transpose()?,
        })
    }

    /// The regex to run on `text`.
    pub fn regex(&self, text: &str) -> &Regex {
        match &self.for_final_newline {
            Some(regex) if text.ends_with('\n') => regex,
            _ => &self.plain,
        }
    }

    pub fn is_found(&self, text: &str) -> Result<bool, String> {
        self.regex(text).is_match(text).map_err(gave_up)
    }
}

pub(super) fn compile(source: &str) -> Result<Regex, String> {
    let regex = RegexBuilder::new(source)
        .backtrack_limit(BACKTRACK_LIMIT)
        .seek(true)
        .build();
    regex.map_err(|error| match error {
        // The position is left out, since it counts in the translation.
        fancy_regex::Error::ParseError(_, why) => format!("bad regular expression: {why}"),
        other => format!("bad regular expression: {other}"),
    })
}

pub(super) fn gave_up(error: fancy_regex::Error) -> String {
    format!("a regular expression was given up: {error}")
}

/// Rewrites `source`, with `end` for the assertion that the text ends.
fn translate(source: &str, end: &str) -> String {
    let mut flags = String::new();
    let mut out = String::new();
    let mut dollars = Vec::new();
    let mut rest = source;
    while let Some(c) = take(&mut rest) {
        match c {
            '\\' => match rest.chars().next() {
                Some('Z') => {
                    rest = &rest[1..];
                    out.push_str(end);
                }
                Some(c @ ('A' | 'b' | 'B' | 'G' | '1'..='9')) if !is_octal(rest) => {
                    rest = &rest[1..];
                    out.extend(['\\', c]);
                }
                _ => _ = escape(&mut rest, &mut out),
            },
            '[' => class(&mut rest, &mut out),
            '$' => {
                dollars.push(out.len());
                out.push('$');
            }
            '{' if !is_repeat(rest) => literal('{', &mut out),
            // A flag covers the whole pattern, wherever it stands.
            '(' if let Some((letters, after)) = flag_group(rest) => {
                flags.push_str(letters);
                rest = after;
            }
            _ => out.push(c),
        }
    }
    if !flags.contains('m') {
        for at in dollars.into_iter().rev() {
            out.replace_range(at..=at, end);
        }
    }
    let flags: String = "imsx"
        .chars()
        .filter(|flag| flags.contains(*flag))
        .collect();
    if flags.is_empty() {
        out
    } else {
        format!("(?{flags}){out}")
    }
}

fn take(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}

fn literal(c: char, out: &mut String) {
    _ = write!(out, r"\x{{{:X}}}", u32::from(c));
}

/// Three octal digits are a character; fewer are a backreference.
fn is_octal(rest: &str) -> bool {
    rest.bytes()
        .take(3)
        .filter(|digit| matches!(digit, b'0'..=b'7'))
        .count()
        == 3
}

/// Whether what follows a `{` is `n}`, `n,}` or `n,m}`.
fn is_repeat(rest: &str) -> bool {
    let digits = |c: char| c.is_ascii_digit();
    let after = rest.trim_start_matches(digits);
    after.len() < rest.len()
        && after
            .strip_prefix(',')
            .unwrap_or(after)
            .trim_start_matches(digits)
            .starts_with('}')
}

fn flag_group(rest: &str) -> Option<(&str, &str)> {
    let rest = rest.strip_prefix('?')?;
    let after = rest.trim_start_matches(['i', 'm', 's', 'x']);
    Some((&rest[..rest.len() - after.len()], after.strip_prefix(')')?))
}

/// Translates what follows a backslash, and says whether it was a set such as `\d`.
fn escape(rest: &mut &str, out: &mut String) -> bool {
    let number = |rest: &mut &str, radix: u32, most: usize| {
        let length = rest
            .chars()
            .take(most)
            .take_while(|c| c.is_digit(radix))
            .count();
        let (digits, after) = rest.split_at(length);
        *rest = after;
        u32::from_str_radix(digits, radix)
            .ok()
            .and_then(char::from_u32)
            .unwrap_or('\0')
    };
    if rest.starts_with(|c: char| c.is_digit(8)) {
        literal(number(rest, 8, 3), out);
        return false;
    }
    let c = match take(rest) {
        Some(c @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
            out.extend(['\\', c]);
            return true;
        }
        None => {
            out.push('\\');
            return false;
        }
        Some('x') => number(rest, 16, 2),
        Some('c') => take(rest).map_or('c', |c| char::from(c.to_ascii_uppercase() as u8 ^ 64)),
        Some('a') => '\x07',
        Some('b') => '\x08',
        Some('e') => '\x1b',
        Some('f') => '\x0c',
        Some('n') => '\n',
        Some('r') => '\r',
        Some('t') => '\t',
        Some(other) => other,
    };
    literal(c, out);
    false
}

/// Translates what follows a `[`. ORO has no nested sets and no set operators.
fn class(rest: &mut &str, out: &mut String) {
    out.push('[');
    if let Some(after) = rest.strip_prefix('^') {
        *rest = after;
        out.push('^');
    }
    let (mut first, mut may_start_range, mut in_range) = (true, false, false);
    while let Some(c) = take(rest) {
        let set_follows = [r"\d", r"\D", r"\s", r"\S", r"\w", r"\W", "]"]
            .iter()
            .any(|set| rest.starts_with(set));
        let is_set = match c {
            ']' if !first => return out.push(']'),
            '-' if may_start_range && !set_follows => {
                out.push('-');
                (may_start_range, in_range) = (false, true);
                continue;
            }
            '[' if let Some((name, after)) = posix_class(rest) => {
                _ = write!(out, "[:{name}:]");
                *rest = after;
                true
            }
            '\\' => escape(rest, out),
            _ => {
                literal(c, out);
                false
            }
        };
        (first, may_start_range, in_range) = (false, !is_set && !in_range, false);
    }
}

fn posix_class(rest: &str) -> Option<(&str, &str)> {
    let rest = rest.strip_prefix(':')?;
    let after = rest.trim_start_matches(|c: char| c == '^' || c.is_ascii_lowercase());
    Some((&rest[..rest.len() - after.len()], after.strip_prefix(":]")?))
}
