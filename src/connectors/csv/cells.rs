//! Finds where rows end, and splits them into cells.

use std::borrow::Cow;

/// How a file separates its cells and its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub delimiter: u8,
    /// A line feed, with or without a carriage return before it, or a carriage return alone.
    pub ending: u8,
}

/// Why a row cannot be split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuoteError {
    #[error("a quote that opens a cell is never closed")]
    Unclosed,
    #[error("text follows the quote that closes a cell; a quote within a cell is written twice")]
    TextAfter,
}

impl Dialect {
    pub const fn new(delimiter: u8) -> Self {
        let ending = b'\n';
        Self { delimiter, ending }
    }

    /// The rows of `text`, with their endings. A last one without an ending counts only if
    /// `is_all`.
    pub fn rows(self, text: &str, is_all: bool) -> impl Iterator<Item = &str> {
        let mut rest = text;
        std::iter::from_fn(move || {
            let end = RowScanner::new(self, 0).end_in(rest.as_bytes());
            let end = end.or((is_all && !rest.is_empty()).then_some(rest.len()))?;
            let (row, after) = rest.split_at(end);
            rest = after;
            Some(row)
        })
    }

    /// The cells of one row. There is none after an error.
    pub fn cells(self, row: &str) -> impl Iterator<Item = Result<Cow<'_, str>, QuoteError>> {
        let mut rest = Some(row.trim_end_matches(['\r', '\n']));
        std::iter::from_fn(move || {
            let cut = self.first_cell(rest.take()?);
            Some(cut.map(|(cell, after)| {
                rest = after;
                cell
            }))
        })
    }

    /// Also gives what follows its delimiter, if it has one.
    fn first_cell(self, row: &str) -> Result<(Cow<'_, str>, Option<&str>), QuoteError> {
        let Some(quoted) = row.trim_start_matches(' ').strip_prefix('"') else {
            return Ok(match row.bytes().position(|byte| byte == self.delimiter) {
                Some(end) => (row[..end].into(), Some(&row[end + 1..])),
                None => (row.into(), None),
            });
        };
        let mut end = 0;
        loop {
            end += quoted[end..].find('"').ok_or(QuoteError::Unclosed)?;
            if !quoted[end + 1..].starts_with('"') {
                break;
            }
            end += 2;
        }
        let after = match quoted[end + 1..].trim_start_matches(' ') {
            "" => None,
            after if after.as_bytes()[0] == self.delimiter => Some(&after[1..]),
            _ => return Err(QuoteError::TextAfter),
        };
        let cell = &quoted[..end];
        if !cell.contains(['"', '\r']) {
            return Ok((cell.into(), after));
        }
        // A line break in a cell is the same whichever system saved the file.
        let cell = (cell.replace("\"\"", "\"").replace("\r\n", "\n")).replace('\r', "\n");
        Ok((cell.into(), after))
    }
}

/// Finds the end of a row in text that comes in parts.
#[derive(Clone, Debug)]
pub struct RowScanner {
    dialect: Dialect,
    /// How many cells a whole row has.
    width: usize,
    delimiters: usize,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    /// Where a quote opens a cell: at its start, or just after a closing one, which it doubles.
    Start,
    Bare,
    Quoted,
}

impl RowScanner {
    pub fn new(dialect: Dialect, width: usize) -> Self {
        Self {
            dialect,
            width,
            delimiters: 0,
            place: Place::Start,
        }
    }

    pub fn ending(&self) -> u8 {
        self.dialect.ending
    }

    /// The offset just past the row's ending, if that is in these next bytes.
    pub fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            self.place = match (self.place, byte) {
                (Place::Quoted, b'"') => Place::Start,
                (Place::Quoted, _) | (Place::Start, b'"') => Place::Quoted,
                _ if byte == self.dialect.ending => {
                    (self.place, self.delimiters) = (Place::Start, 0);
                    return Some(at + 1);
                }
                _ if byte == self.dialect.delimiter => {
                    self.delimiters += 1;
                    Place::Start
                }
                (Place::Start, b' ') => Place::Start,
                _ => Place::Bare,
            };
        }
        None
    }

    /// Whether the row so far stops within quotes, or lacks cells.
    pub fn is_unfinished(&self) -> bool {
        self.is_within_quotes() || self.delimiters + 1 < self.width
    }

    pub fn is_within_quotes(&self) -> bool {
        self.place == Place::Quoted
    }
}

/// A column's name without what does not tell it from another.
pub(super) fn folded(name: &str) -> String {
    trimmed(name).to_lowercase().replace([' ', '-'], "_")
}

pub(super) fn trimmed(name: &str) -> &str {
    name.trim_matches(|it: char| it.is_whitespace() || it == '\u{FEFF}')
}
