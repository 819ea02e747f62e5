//! One open file or pipe, and for CSV the header that must be found before its rows.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::array::ArrayScanner;
use super::compression::Unpacked;
use super::pieces::{Framing, Piece, Pieces, Position};
use super::text::{NOT_TEXT, Text};
use crate::connectors::csv::{HEAD_BYTES, Header, Rows};
use crate::flow::{Format, Input};

pub(super) struct Opened {
    pub pieces: Pieces<Unpacked>,
    /// The regular file that is being read, to look up its length.
    pub file: Option<same_file::Handle>,
    /// Whether the end of the file is only where its writer has got to.
    pub waits: Arc<AtomicBool>,
    pub rows: Option<Arc<Rows>>,
    /// The line of a header that was chosen over an earlier row, until that has been reported.
    pub doubtful_header: Option<u64>,
    lacks_header: bool,
    /// How much text the header was last looked for in.
    searched: usize,
}

impl Opened {
    pub fn new(bytes: impl Read + Send + 'static, input: &Input, limit: usize) -> Self {
        let framing = match input.format() {
            Format::Json | Format::Envelope => Framing::Values,
            Format::Text | Format::Csv => Framing::Lines,
            Format::Document => Framing::Whole,
            Format::Array => Framing::Elements(ArrayScanner::default()),
        };
        // The declaration on one line does not speak for the others.
        let default = (input.format() != Format::Document).then_some(encoding_rs::UTF_8);
        let text = Text::new(Unpacked::new(bytes), input.encoding().or(default));
        Self {
            pieces: Pieces::new(text, framing, limit),
            file: None,
            waits: Arc::default(),
            rows: None,
            doubtful_header: None,
            lacks_header: input.format() == Format::Csv,
            searched: 0,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.pieces.text.bytes.bytes_read()
    }

    /// Passes over what an earlier run read. False if the text is no longer the same up to there.
    pub fn skip_to(&mut self, stopped: Position, input: &Input) -> io::Result<bool> {
        let mut header = None;
        if self.lacks_header && stopped.offset() > 0 {
            // No further than that run, since a file that is followed may end there for now.
            let enough = stopped.offset().min(HEAD_BYTES as u64) as usize;
            while self.pieces.text.unread().len() < enough && !self.pieces.text.ended {
                self.pieces.text.extend()?;
            }
            header = Some(self.find_header(input, true));
        }
        let is_same = self.pieces.skip_to(stopped)?;
        if let Some(header) = header.filter(|_| is_same) {
            header?.into_iter().for_each(|it| self.use_header(it));
        }
        self.waits.store(true, Ordering::Relaxed);
        Ok(is_same)
    }

    /// False once the last piece has been given.
    pub fn fill(&mut self, input: &Input) -> io::Result<bool> {
        if !self.lacks_header {
            return self.pieces.fill();
        }
        self.pieces.text.extend()?;
        let (length, ended) = (self.pieces.text.unread().len(), self.pieces.text.ended);
        if std::mem::replace(&mut self.searched, length) == length && !ended {
            return Ok(true);
        }
        let header = self.find_header(input, ended || length >= HEAD_BYTES)?;
        // A header without its ending may not be whole yet, and no row follows it.
        let is_ended = |it: &Header| b"\r\n".contains(&self.pieces.text.unread()[it.end - 1]);
        match header.filter(is_ended) {
            Some(header) => {
                let is_doubtful = header.is_doubtful;
                self.use_header(header);
                self.doubtful_header = is_doubtful.then(|| self.pieces.position().lines());
            }
            None if length >= HEAD_BYTES => return Err(unfit("its first MiB has no CSV header")),
            None => return Ok(!ended),
        }
        Ok(true)
    }

    pub fn lacks_header(&self) -> bool {
        self.lacks_header
    }

    pub fn next(&mut self) -> Option<Piece<'_>> {
        (!self.lacks_header).then(|| self.pieces.next())?
    }

    fn find_header(&self, input: &Input, is_all: bool) -> io::Result<Option<Header>> {
        // One byte for each, so that the offsets stay right.
        let unread = self.pieces.text.unread();
        let head = (unread.iter()).map(|&byte| if byte == NOT_TEXT { b'?' } else { byte });
        let head = String::from_utf8(head.collect()).map_err(io::Error::other)?;
        if head.lines().next().is_some_and(|it| it.contains('\0')) {
            return Err(unfit(
                "its first line has zero bytes; if it is UTF-16, set `encoding = \"utf-16le\"` or `\"utf-16be\"`",
            ));
        }
        let found = Header::find(&head, is_all, input.members(), input.csv());
        let is_flawed = |end: usize| {
            let header = unread[..end]
                .trim_ascii_end()
                .rsplit(|it| *it == b'\n')
                .next();
            header.is_some_and(|it| it.contains(&NOT_TEXT))
        };
        let flaw = super::cut::Flaw::NotText;
        match found {
            Ok(Some(header)) if is_flawed(header.end) => {
                Err(unfit(format!("in its header, {flaw}")))
            }
            Err(cause) if cause.contains('?') && unread.contains(&NOT_TEXT) => {
                Err(unfit(format!("{cause}. Also, {flaw}")))
            }
            found => found.map_err(unfit),
        }
    }

    fn use_header(&mut self, header: Header) {
        self.lacks_header = false;
        self.rows = Some(Arc::new(header.rows));
        self.pieces.framing = Framing::Rows(header.scanner);
        self.pieces.skip_header(header.end);
    }
}

/// The file does not suit the flow.
fn unfit(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.into())
}
