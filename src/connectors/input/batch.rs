//! Messages that arrived together, before and after they are parsed.

use std::sync::Arc;

use super::Position;
use super::cut::Flaw;
use super::pieces::Piece;
use crate::connectors::csv::Rows;
use crate::connectors::declared_as_utf8;
use crate::flow::{Format, Input, Intake, Origin};

/// Messages that arrived together.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// In their order, unreadable ones too. There may be none, if only the position has moved.
    pub messages: Vec<Intake>,
    /// The size of their text.
    pub bytes: usize,
    /// Where to go on after them.
    pub position: Position,
    /// How far the file that was at this path before had been read, if the source has just gone
    /// on to another. That file may turn up under a new name: see [`Source::furthest`](super::Source::furthest).
    pub left_behind: Option<Position>,
}

impl Batch {
    /// A message that no position accounts for, such as the failure of a whole file.
    pub fn of(message: Intake) -> Self {
        Self {
            messages: vec![message],
            bytes: 0,
            position: Position::default(),
            left_behind: None,
        }
    }
}

/// The text of a [`Batch`], which any thread can [parse](Self::parse).
#[derive(Debug)]
pub struct Unparsed {
    /// As in a [`Batch`].
    pub position: Position,
    /// As in a [`Batch`].
    pub left_behind: Option<Position>,
    pub(super) file: Arc<str>,
    pub(super) input: Arc<Input>,
    pub(super) rows: Option<Arc<Rows>>,
    pub(super) pieces: Gathered,
}

/// Pieces, end to end.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    text: String,
    /// The length, the line and the flaw of each.
    parts: Vec<(usize, Option<u64>, Option<Flaw>)>,
}

impl Gathered {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            text: String::with_capacity(bytes),
            parts: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn push(&mut self, piece: Piece<'_>) {
        self.text.push_str(&piece.text);
        self.parts.push((piece.text.len(), piece.line, piece.flaw));
    }
}

impl Unparsed {
    /// How many lines, rows, elements or documents it has.
    pub fn pieces(&self) -> usize {
        self.pieces.len()
    }

    /// The size of their text.
    pub fn bytes(&self) -> usize {
        self.pieces.text.len()
    }

    /// Makes the messages. If the input [infers years](Input::infers_years), batches must be
    /// parsed in their order.
    pub fn parse(self) -> Batch {
        let mut messages = Vec::with_capacity(self.pieces.len());
        let (mut rest, mut buffer) = (&*self.pieces.text, Vec::new());
        for &(length, line, flaw) in &self.pieces.parts {
            let text;
            (text, rest) = rest.split_at(length);
            messages.extend(self.read(text, Origin::new(&self.file, line), flaw, &mut buffer));
        }
        Batch {
            messages,
            bytes: self.pieces.text.len(),
            position: self.position,
            left_behind: self.left_behind,
        }
    }

    fn read(
        &self,
        text: &str,
        origin: Origin<'_>,
        flaw: Option<Flaw>,
        buffer: &mut Vec<u8>,
    ) -> Option<Intake> {
        let format = self.input.format();
        match (flaw, &self.rows) {
            (Some(flaw @ Flaw::TooLong { .. }), _)
                if matches!(format, Format::Json | Format::Document) && text.starts_with('[') =>
            {
                let cause = format_args!("{flaw}; {}", Input::ARRAY_HINT);
                Some(Intake::unreadable(text, origin, cause))
            }
            (Some(flaw), _) => Some(Intake::unreadable(text, origin, flaw)),
            (None, Some(rows)) => {
                buffer.clear();
                match rows.write_object(text, buffer) {
                    Ok(false) => None,
                    Ok(true) => {
                        let object = String::from_utf8_lossy(buffer);
                        Some(self.input.read_as(&object, text, origin))
                    }
                    Err(cause) => Some(Intake::unreadable(text, origin, cause)),
                }
            }
            (None, None) if format == Format::Document => {
                self.input.read(&declared_as_utf8(text), origin)
            }
            (None, None) => self.input.read(text, origin),
        }
    }
}
