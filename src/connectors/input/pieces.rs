//! Cuts text into lines, or takes it whole, in bounded memory.

use std::borrow::Cow;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::text::{NOT_TEXT, Text};

/// How much of a message that is too long goes into its record.
const SHOWN_BYTES: usize = 1024;

/// How far a source has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of UTF-8, whatever the file's encoding.
    offset: u64,
    /// Of all those bytes. A name, a date or an inode does not tell whether a file is the same.
    hash: u64,
    line_feeds: u64,
    /// The last line had no line feed, and was taken as it was.
    within_line: bool,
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
            position: Position {
                offset: 0,
                hash: 0,
                line_feeds: 0,
                within_line: false,
            },
            finished: false,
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
    pub fn skip_to(&mut self, stopped: Position) -> io::Result<bool> {
        let mut left = stopped.offset;
        while left > 0 && !self.text.ended {
            self.text.fill()?;
            let skipped = left.min(self.text.unread().len() as u64);
            self.hasher.update(&self.text.unread()[..skipped as usize]);
            self.text.consume(skipped as usize);
            left -= skipped;
        }
        self.position = stopped;
        // A document that grew is another document.
        let must_end = self.whole && stopped.offset > 0;
        while must_end && self.text.unread().is_empty() && !self.text.ended {
            self.text.fill()?;
        }
        Ok(left == 0 && self.hasher.digest() == stopped.hash && (!must_end || self.text.ended))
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
            // The ending of a line that an earlier run took is not a blank line.
            if !exists || (continued && self.kept.is_empty()) {
                continue;
            }
            self.kept.extend(cut_short.then_some(NOT_TEXT));
            return Some(self.piece(length - ending as u64, line));
        }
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
