//! Cuts text into lines, rows or elements, or takes it whole, in bounded memory.

use std::borrow::Cow;
use std::io::{self, Read};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::array::ArrayScanner;
use super::cut::{Cut, Flaw};
use super::text::{NOT_TEXT, Text};
use crate::connectors::csv::RowScanner;

/// How much of a message that is too long goes into its record.
const SHOWN_BYTES: usize = 1024;

/// How far a source has been read. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of UTF-8, whatever the file's encoding and compression.
    offset: u64,
    /// Of all those bytes. A name, a date or an inode does not tell whether a file is the same.
    hash: u64,
    line_feeds: u64,
    /// The last line had no line feed, and was taken as it was.
    within_line: bool,
}

impl Position {
    /// How many bytes of text come before it, counted in UTF-8.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn lines(&self) -> u64 {
        self.line_feeds
    }
}

/// A line or a row without its ending, an element, or a document.
pub(super) struct Piece<'a> {
    pub text: Cow<'a, str>,
    /// Where it starts.
    pub line: Option<u64>,
    pub flaw: Option<Flaw>,
}

/// What a piece is.
pub(super) enum Framing {
    Lines,
    /// Lines that each hold a JSON value.
    Values,
    Whole,
    Rows(RowScanner),
    Elements(ArrayScanner),
}

impl Framing {
    fn cut(&mut self, bytes: &[u8]) -> Cut {
        let end = match self {
            Self::Lines | Self::Values => memchr::memchr(b'\n', bytes).map(|at| at + 1),
            Self::Whole => None,
            Self::Rows(scanner) => scanner.end_in(bytes),
            Self::Elements(scanner) => return scanner.cut(bytes),
        };
        Cut { skipped: 0, end }
    }

    fn count_lines(&self, bytes: &[u8]) -> u64 {
        let ending = match self {
            Self::Lines | Self::Values => return bytes.ends_with(b"\n").into(),
            Self::Whole => return 0,
            Self::Rows(scanner) => scanner.ending(),
            Self::Elements(_) => b'\n',
        };
        memchr::memchr_iter(ending, bytes).count() as u64
    }
}

/// What has been consumed since the last piece.
#[derive(Clone, Copy, Default)]
struct Pending {
    bytes: u64,
    lines: u64,
    /// Of those, the ones that come before the piece.
    skipped_bytes: u64,
    skipped_lines: u64,
}

pub(super) struct Pieces<R> {
    pub text: Text<R>,
    pub framing: Framing,
    limit: usize,
    /// The piece so far, up to just past the limit.
    kept: Vec<u8>,
    pending: Pending,
    /// The end of the last piece. Its hash is brought up to date only when it is needed.
    position: Position,
    finished: bool,
    /// The start of the next line, if an earlier run took it as a whole one, up to the limit.
    taken: Vec<u8>,
    /// Whether a later run can take a last piece that is plainly not finished.
    pub defers: bool,
    /// The number of the line that has been left for it, and why.
    pub deferred: Option<(u64, &'static str)>,
}

impl<R: Read> Pieces<R> {
    pub fn new(text: Text<R>, framing: Framing, limit: usize) -> Self {
        Self {
            text,
            framing,
            limit,
            kept: Vec::new(),
            pending: Pending::default(),
            position: Position::default(),
            finished: false,
            taken: Vec::new(),
            defers: false,
            deferred: None,
        }
    }

    pub fn position(&mut self) -> Position {
        if self.pending.bytes == 0 {
            self.position.hash = self.text.hash();
        }
        self.position
    }

    /// Whether part of a piece has been read.
    pub fn has_rest(&self) -> bool {
        self.pending.bytes > 0 || !self.text.unread().is_empty()
    }

    /// Passes over what an earlier run read. False if the text is no longer the same up to there.
    /// It can be called again with a further position.
    pub fn skip_to(&mut self, stopped: Position) -> io::Result<bool> {
        let mut left = stopped.offset.saturating_sub(self.position.offset);
        let mut ends_in_digit = false;
        while left > 0 && !(self.text.ended && self.text.unread().is_empty()) {
            self.text.fill()?;
            let count = left.min(self.text.unread().len() as u64) as usize;
            let mut skipped = &self.text.unread()[..count];
            ends_in_digit = skipped.last().map_or(ends_in_digit, u8::is_ascii_digit);
            if let Some(line_feed) = memchr::memrchr(b'\n', skipped) {
                self.taken.clear();
                skipped = &skipped[line_feed + 1..];
            }
            let room = self.limit.saturating_sub(self.taken.len());
            self.taken.extend(&skipped[..skipped.len().min(room)]);
            self.text.consume(count);
            left -= count as u64;
        }
        self.position = stopped;
        if let (Framing::Elements(scanner), 1..) = (&mut self.framing, stopped.offset) {
            *scanner = ArrayScanner::resumed();
        }
        // A document that grew is another document.
        let must_end = matches!(self.framing, Framing::Whole) && stopped.offset > 0;
        // So is an array whose last number did.
        let was_number = matches!(self.framing, Framing::Elements(_)) && ends_in_digit;
        while (must_end || was_number) && self.text.unread().is_empty() && !self.text.ended {
            self.text.fill()?;
        }
        let goes_on = |next: &u8| b"0123456789.eE".contains(next);
        let has_grown = match must_end {
            true => !self.text.ended,
            false => was_number && self.text.unread().first().is_some_and(goes_on),
        };
        let is_same = stopped.offset == 0 || self.text.hash() == stopped.hash;
        Ok(left == 0 && is_same && !has_grown)
    }

    /// Passes over a header that ends at this offset, unless that has been done.
    pub fn skip_header(&mut self, end: usize) {
        let count = (end as u64).saturating_sub(self.position.offset) as usize;
        let header = &self.text.unread()[..count.min(self.text.unread().len())];
        self.position.line_feeds += self.framing.count_lines(header);
        self.position.offset += header.len() as u64;
        self.text.consume(header.len());
    }

    /// False once the last piece has been given.
    pub fn fill(&mut self) -> io::Result<bool> {
        self.text.fill()?;
        Ok(!self.finished)
    }

    /// The next piece, if all of it has arrived.
    pub fn next(&mut self) -> Option<Piece<'_>> {
        loop {
            let has_ending = self.gather()?;
            // Since `pending` stays, the position remains the start of this piece.
            if !has_ending && self.defers && self.is_unfinished() {
                let is_blank = self.kept.trim_ascii().is_empty()
                    && !self.text.cut_short
                    && !matches!(self.framing, Framing::Elements(_));
                let line = self.position.line_feeds + self.pending.skipped_lines + 1;
                let cause = match &self.framing {
                    Framing::Rows(it) if it.is_within_quotes() => {
                        "opens a quote that is not closed"
                    }
                    _ => "has no ending and is not finished",
                };
                self.deferred = (!is_blank).then_some((line, cause));
                return None;
            }
            if let Framing::Elements(scanner) = &mut self.framing {
                let flaw = match has_ending {
                    true => scanner.flaw.take(),
                    false => Some(scanner.last_flaw()?),
                };
                let (length, line) = self.advance();
                let piece = self.piece(length, line);
                let flaw = flaw.or(piece.flaw);
                return Some(Piece { flaw, ..piece });
            }
            let (length, line) = self.advance();
            let ending = match &self.kept[..] {
                _ if matches!(self.framing, Framing::Whole) => 0,
                [.., b'\r', b'\n'] => 2,
                [.., b'\r' | b'\n'] => 1,
                _ => usize::from(has_ending),
            };
            self.kept.truncate(self.kept.len() - ending);
            let continued = self.position.within_line;
            let cut_short = !has_ending && self.text.cut_short;
            let exists = length > 0 || cut_short;
            self.position.within_line = !has_ending && (exists || continued);
            let taken = std::mem::take(&mut self.taken);
            // The ending of a line that an earlier run took is not a blank line.
            let is_json = matches!(self.framing, Framing::Values);
            let is_blank =
                || self.kept.is_empty() || (is_json && self.kept.trim_ascii().is_empty());
            if !exists || (continued && is_blank()) {
                continue;
            }
            self.kept.extend(cut_short.then_some(NOT_TEXT));
            if !continued {
                return Some(self.piece(length - ending as u64, line));
            }
            let length = length - ending as u64 + taken.len() as u64;
            self.kept.splice(..0, taken);
            let piece = self.piece(length, line);
            let flaw = Some(Flaw::Grown);
            return Some(Piece { flaw, ..piece });
        }
    }

    /// Moves the position past the piece, and gives its length and its first line.
    fn advance(&mut self) -> (u64, u64) {
        let pending = std::mem::take(&mut self.pending);
        let line = self.position.line_feeds + pending.skipped_lines + 1;
        self.position.offset += pending.bytes;
        self.position.line_feeds += pending.lines;
        (pending.bytes - pending.skipped_bytes, line)
    }

    /// Whether the last piece, which has no ending, stops within a character, a value or a row.
    fn is_unfinished(&self) -> bool {
        // After `1.` or `1e` the parser reports a bad number, at the end, and not the end itself.
        let ends_early =
            |error: serde_json::Error| error.is_eof() || error.column() >= self.kept.len();
        match &self.framing {
            Framing::Elements(scanner) => scanner.is_open(),
            Framing::Whole => false,
            _ if self.position.within_line || self.pending.bytes > self.limit as u64 => false,
            _ if self.text.cut_short => true,
            Framing::Lines => false,
            Framing::Values => {
                serde_json::from_slice::<IgnoredAny>(&self.kept).is_err_and(ends_early)
            }
            Framing::Rows(scanner) => scanner.is_unfinished(),
        }
    }

    /// Consumes text up to the end of a piece, if that has come, and tells whether it is a proper
    /// ending and not just that of the text.
    fn gather(&mut self) -> Option<bool> {
        if self.finished {
            return None;
        }
        let Cut { skipped, end } = self.framing.cut(self.text.unread());
        if self.pending.bytes == 0 {
            self.kept.clear();
            if end.is_none() {
                self.position.hash = self.text.hash();
            }
        }
        let unread = self.text.unread();
        let part = &unread[..end.unwrap_or(unread.len())];
        let (before, own) = part.split_at(skipped);
        let room = (self.limit.saturating_add(b"\r\n".len())).saturating_sub(self.kept.len());
        self.kept.extend_from_slice(&own[..own.len().min(room)]);
        self.pending.bytes += part.len() as u64;
        self.pending.lines += self.framing.count_lines(part);
        self.pending.skipped_bytes += skipped as u64;
        self.pending.skipped_lines += self.framing.count_lines(before);
        self.text.consume(part.len());
        self.finished = end.is_none() && self.text.ended;
        (end.is_some() || self.finished).then_some(end.is_some())
    }

    fn piece(&self, length: u64, line: u64) -> Piece<'_> {
        let limit = self.limit;
        let (text, flaw) = if length > limit as u64 {
            let start = &self.kept[..self.kept.len().min(limit).min(SHOWN_BYTES)];
            let flaw = Flaw::TooLong { length, limit };
            (String::from_utf8_lossy(start), Some(flaw))
        } else if let Ok(text) = str::from_utf8(&self.kept) {
            (text.into(), None)
        } else {
            (String::from_utf8_lossy(&self.kept), Some(Flaw::NotText))
        };
        let line = (!matches!(self.framing, Framing::Whole)).then_some(line);
        Piece { text, line, flaw }
    }
}
