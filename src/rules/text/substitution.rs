//! `s/pattern/replacement/flags`, and the way into `s//OP=ARG/e`.

use fancy_regex::Regex;

use super::function::Function;
use super::pattern::{Pattern, gave_up};
use super::quoted;
use crate::Time;
use crate::zone::Zone;

/// The only expressions in whose replacement `\n` and `\r` are line ends.
const LINE_ENDS: [(&str, &str); 5] = [
    (r"s/\n/\r/g", "\r"),
    (r"s/\n/\r\n/g", "\r\n"),
    (r"s/\r/\n/g", "\n"),
    (r"s/\r/\r\n/g", "\r\n"),
    (r"s/\r\n/\n/g", "\n"),
];

/// How many bytes a substitution may add. A message can supply both the text and its replacement,
/// and so square its own size.
const MOST_GROWTH: usize = 16 << 20;

pub(super) fn check_growth(added: usize) -> Result<(), String> {
    if added > MOST_GROWTH {
        Err(format!(
            "a substitution would add more than {} MiB",
            MOST_GROWTH >> 20
        ))
    } else {
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Substitution(Form);

#[derive(Debug)]
enum Form {
    Replace {
        pattern: Box<Pattern>,
        replacement: Replacement,
        all: bool,
        by_line: bool,
    },
    Function(Function),
}

impl Substitution {
    pub fn new(source: &str, zone: Zone) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{} is not of the form s/pattern/replacement/flags",
                quoted(source)
            )
        };
        let mut chars = source.strip_prefix('s').ok_or_else(malformed)?.chars();
        let delimiter = chars.next().ok_or_else(malformed)?;
        let (pattern, rest) = split_unescaped(chars.as_str(), delimiter).ok_or_else(malformed)?;
        let (replacement, flags) = rest.rsplit_once(delimiter).ok_or_else(malformed)?;
        if source.ends_with("/e") {
            return Function::new(replacement, zone).map(|function| Self(Form::Function(function)));
        }
        if pattern.is_empty() {
            return Err(format!("{} has an empty pattern", quoted(source)));
        }
        let line_end = LINE_ENDS.iter().find(|(whole, _)| *whole == source);
        let replacement = match (line_end, byte(replacement)) {
            (Some((_, text)), _) => Replacement(text.chars().map(Piece::Char).collect()),
            (_, Some(byte)) => Replacement(vec![Piece::Char(byte.into())]),
            _ => Replacement::new(replacement),
        };
        Ok(Self(Form::Replace {
            pattern: Box::new(Pattern::new(pattern)?),
            replacement,
            all: flags.contains('g'),
            by_line: flags.contains('m'),
        }))
    }

    /// Whether `source` ends in the `i` flag, which QBroker passes over.
    pub fn asks_to_ignore_case(source: &str) -> bool {
        let flags = source
            .chars()
            .nth(1)
            .and_then(|delimiter| source.rsplit(delimiter).next());
        flags.is_some_and(|flags| flags.contains('i'))
    }

    pub fn apply(&self, text: &str, now: Time) -> Result<String, String> {
        match &self.0 {
            Form::Function(function) => function.apply(text, now),
            Form::Replace {
                pattern,
                replacement,
                all,
                by_line,
            } => {
                let edit = |text: &str| replacement.apply(pattern.regex(text), text, *all);
                if !by_line || text.is_empty() {
                    return edit(text);
                }
                let lines = text.split('\n').map(|line| {
                    if line.is_empty() {
                        Ok(String::new())
                    } else {
                        edit(line)
                    }
                });
                Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n"))
            }
        }
    }
}

fn split_unescaped(text: &str, delimiter: char) -> Option<(&str, &str)> {
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        if c == delimiter {
            return Some((&text[..at], chars.as_str()));
        } else if c == '\\' {
            chars.next();
        }
    }
    None
}

/// The value of a replacement that is exactly `\xHH`.
fn byte(replacement: &str) -> Option<u8> {
    let digits = replacement.strip_prefix('\\')?.strip_prefix(['x', 'X'])?;
    let is_hex = digits.len() == 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    u8::from_str_radix(digits, 16).ok().filter(|_| is_hex)
}

#[derive(Debug)]
pub(super) struct Replacement(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Char(char),
    Group(usize),
    /// `\u` and `\l`.
    NextCase(Case),
    /// `\U`, `\L` and `\E`.
    Case(Option<Case>),
}

#[derive(Clone, Copy, Debug)]
enum Case {
    Upper,
    Lower,
}

impl Replacement {
    pub fn new(source: &str) -> Self {
        let mut pieces = Vec::new();
        let mut chars = source.chars().peekable();
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '$' if chars.next_if_eq(&'&').is_some() => Piece::Group(0),
                '$' if chars.peek().is_some_and(char::is_ascii_digit) => {
                    let digits: String =
                        std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
                    Piece::Group(digits.parse().unwrap_or(usize::MAX))
                }
                '\\' => match chars.next().unwrap_or('\\') {
                    'u' => Piece::NextCase(Case::Upper),
                    'l' => Piece::NextCase(Case::Lower),
                    'U' => Piece::Case(Some(Case::Upper)),
                    'L' => Piece::Case(Some(Case::Lower)),
                    'E' => Piece::Case(None),
                    quoted => Piece::Char(quoted),
                },
                _ => Piece::Char(c),
            });
        }
        Self(pieces)
    }

    /// Replaces the first match of `regex` in `text`, or `all` of them.
    pub fn apply(&self, regex: &Regex, text: &str, all: bool) -> Result<String, String> {
        let mut out = String::with_capacity(text.len());
        let mut copied = 0;
        for captures in regex
            .captures_iter(text)
            .take(if all { usize::MAX } else { 1 })
        {
            let captures = captures.map_err(gave_up)?;
            let Some(whole) = captures.get(0) else {
                continue;
            };
            out.push_str(text.get(copied..whole.start()).unwrap_or_default());
            copied = whole.end();
            self.expand(
                |index| {
                    (index < captures.len())
                        .then(|| captures.get(index))?
                        .map(|group| group.as_str())
                },
                text.len(),
                &mut out,
            )?;
        }
        out.push_str(&text[copied..]);
        Ok(out)
    }

    fn expand<'t>(
        &self,
        group: impl Fn(usize) -> Option<&'t str>,
        original_length: usize,
        out: &mut String,
    ) -> Result<(), String> {
        let (mut next, mut lasting) = (None, None);
        let mut buffer = [0; 4];
        for piece in &self.0 {
            let text = match *piece {
                Piece::Char(c) => &*c.encode_utf8(&mut buffer),
                Piece::Group(index) => group(index).unwrap_or_default(),
                Piece::NextCase(case) => {
                    next = Some(case);
                    continue;
                }
                Piece::Case(case) => {
                    lasting = case;
                    continue;
                }
            };
            check_growth((out.len() + text.len()).saturating_sub(original_length))?;
            if next.is_none() && lasting.is_none() {
                out.push_str(text);
                continue;
            }
            for c in text.chars() {
                match next.take().or(lasting) {
                    Some(Case::Upper) => out.extend(c.to_uppercase()),
                    Some(Case::Lower) => out.extend(c.to_lowercase()),
                    None => out.push(c),
                }
            }
        }
        Ok(())
    }
}
