//! Cuts text into lines, or takes it whole, in bounded memory.

use std::borrow::Cow;
use std::io::{self, Read};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::text::{NOT_TEXT, Text};

/// How much of a message that is too long goes into its record.
const SHOWN_BYTES: usize = 1024;

/// How far a source has been read. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of UTF-8, whatever the file's encoding.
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
}

/// A line without its ending, or a document.
pub(super) struct Piece<'a> {
    pub text: Cow<'a, str>,
    pub line: Option<u64>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it has bytes that are not text, shown as \u{FFFD}; save it as UTF-8")]
    NotText,
    #[error(
        "its {length} bytes pass the limit of {limit} (--max-message-size); \
         the body is only its start"
    )]
    TooLong { length: u64, limit: usize },
    #[error(
        "an earlier run took this line while it had no ending, and it has grown since; \
         the body is the whole line"
    )]
    Grown,
}

pub(super) struct Pieces<R> {
    text: Text<R>,
    whole: bool,
    limit: usize,
    /// The piece so far, up to just past the limit.
    kept: Vec<u8>,
    /// How many bytes of it have been consumed.
    length: u64,
    hasher: Xxh3Default,
    /// The end of the last piece. Its hash is brought up to date only when it is needed.
    position: Position,
    finished: bool,
    /// The start of the next line, if an earlier run took it as a whole one, up to the limit.
    taken: Vec<u8>,
    /// Whether each line is a JSON value.
    pub is_json: bool,
    /// Whether a later run can take a last line that is plainly not finished.
    pub defers: bool,
    /// The regular file that is being read, to look up its length.
    pub file: Option<same_file::Handle>,
    /// The number of the line that has been left for it.
    pub deferred: Option<u64>,
}

impl<R: Read> Pieces<R> {
    pub fn new(bytes: R, whole: bool, limit: usize) -> Self {
        Self {
            text: Text::new(bytes),
            whole,
            limit,
            kept: Vec::new(),
            length: 0,
            hasher: Xxh3Default::new(),
            position: Position::default(),
            finished: false,
            taken: Vec::new(),
            is_json: false,
            defers: false,
            file: None,
            deferred: None,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.text.bytes_read
    }

    pub fn position(&self) -> Position {
        let hash = match self.length {
            0 => self.hasher.digest(),
            _ => self.position.hash,
        };
        Position {
            hash,
            ..self.position
        }
    }

    /// Passes over what an earlier run read. False if the text is no longer the same up to there.
    /// It can be called again with a further position.
    pub fn skip_to(&mut self, stopped: Position) -> io::Result<bool> {
        let mut left = stopped.offset.saturating_sub(self.position.offset);
        while left > 0 && !self.text.ended {
            self.text.fill()?;
            let count = left.min(self.text.unread().len() as u64) as usize;
            let mut skipped = &self.text.unread()[..count];
            self.hasher.update(skipped);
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
        // A document that grew is another document.
        let must_end = self.whole && stopped.offset > 0;
        while must_end && self.text.unread().is_empty() && !self.text.ended {
            self.text.fill()?;
        }
        let is_same = stopped.offset == 0 || self.hasher.digest() == stopped.hash;
        Ok(left == 0 && is_same && (!must_end || self.text.ended))
    }

    /// False once the last piece has been given.
    pub fn fill(&mut self) -> io::Result<bool> {
        self.text.fill()?;
        Ok(!self.finished)
    }

    /// The next piece, if all of it has arrived.
    pub fn next(&mut self) -> Option<Piece<'_>> {
        loop {
            let has_line_feed = self.gather()?;
            // Since `length` stays, the position remains the start of this line.
            if !has_line_feed && self.defers && self.is_unfinished() {
                let is_blank = self.kept.trim_ascii().is_empty() && !self.text.cut_short;
                self.deferred = (!is_blank).then_some(self.position.line_feeds + 1);
                return None;
            }
            let length = std::mem::take(&mut self.length);
            let ending = match &self.kept[..] {
                _ if self.whole => 0,
                [.., b'\r', b'\n'] => 2,
                [.., b'\r' | b'\n'] => 1,
                _ => usize::from(has_line_feed),
            };
            self.kept.truncate(self.kept.len() - ending);
            let line = self.position.line_feeds + 1;
            let continued = self.position.within_line;
            let cut_short = !has_line_feed && self.text.cut_short;
            let exists = length > 0 || cut_short;
            self.position.offset += length;
            self.position.line_feeds += u64::from(has_line_feed);
            self.position.within_line = !has_line_feed && (exists || continued);
            let taken = std::mem::take(&mut self.taken);
            // The ending of a line that an earlier run took is not a blank line.
            let is_blank =
                self.kept.is_empty() || (self.is_json && self.kept.trim_ascii().is_empty());
            if !exists || (continued && is_blank) {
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

    /// Whether the last line, which has no ending, stops within a character or a JSON value.
    fn is_unfinished(&self) -> bool {
        if self.whole || self.position.within_line || self.length > self.limit as u64 {
            return false;
        }
        // After `1.` or `1e` the parser reports a bad number, at the end, and not the end itself.
        let ends_early =
            |error: serde_json::Error| error.is_eof() || error.column() >= self.kept.len();
        self.text.cut_short
            || (self.is_json
                && serde_json::from_slice::<IgnoredAny>(&self.kept).is_err_and(ends_early))
    }

    /// Consumes text up to the end of a piece, if that has come, and tells whether it is a line feed.
    fn gather(&mut self) -> Option<bool> {
        if self.finished {
            return None;
        }
        let unread = self.text.unread();
        let line_feed = memchr::memchr(b'\n', unread).filter(|_| !self.whole);
        if self.length == 0 {
            self.kept.clear();
            if line_feed.is_none() {
                self.position.hash = self.hasher.digest();
            }
        }
        let part = &unread[..line_feed.map_or(unread.len(), |at| at + 1)];
        let room = (self.limit.saturating_add(b"\r\n".len())).saturating_sub(self.kept.len());
        self.kept.extend_from_slice(&part[..part.len().min(room)]);
        self.hasher.update(part);
        self.length += part.len() as u64;
        self.text.consume(part.len());
        self.finished = line_feed.is_none() && self.text.ended;
        (line_feed.is_some() || self.finished).then_some(line_feed.is_some())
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
        let line = (!self.whole).then_some(line);
        Piece { text, line, flaw }
    }
}
