//! Turns a stream's bytes into UTF-8, and marks those that are not text.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

const CHUNK: usize = 256 << 10;
/// Stands for bytes that are not text. UTF-8 never has it, unlike a replacement character.
pub(super) const NOT_TEXT: u8 = 0xFF;

pub(super) struct Text<R> {
    bytes: R,
    decoder: Decoder,
    raw: Vec<u8>,
    decoded: Vec<u8>,
    unread: std::ops::Range<usize>,
    pub bytes_read: u64,
    pub ended: bool,
    /// It ended within a character. That is not marked, since the file may yet grow to complete it.
    pub cut_short: bool,
}

impl<R: Read> Text<R> {
    pub fn new(bytes: R) -> Self {
        Self {
            bytes,
            decoder: UTF_8.new_decoder(),
            raw: vec![0; CHUNK],
            // No byte becomes more than two; the rest is for a character begun in the last chunk.
            decoded: vec![0; 2 * CHUNK + 16],
            unread: 0..0,
            bytes_read: 0,
            ended: false,
            cut_short: false,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.decoded[self.unread.clone()]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.unread.start += bytes;
    }

    /// Reads once, if all that was read before has been consumed.
    pub fn fill(&mut self) -> io::Result<()> {
        if self.ended || !self.unread.is_empty() {
            return Ok(());
        }
        let length = match self.bytes.read(&mut self.raw) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => return Ok(()),
            read => read?,
        };
        self.bytes_read += length as u64;
        self.ended = length == 0;
        let (mut raw, mut end) = (&self.raw[..length], 0);
        loop {
            let room = &mut self.decoded[end..];
            let (result, read, written) =
                (self.decoder).decode_to_utf8_without_replacement(raw, room, self.ended);
            (raw, end) = (&raw[read..], end + written);
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => self.decoded.resize(end + CHUNK, 0),
                DecoderResult::Malformed(..) if self.ended => self.cut_short = true,
                DecoderResult::Malformed(..) => {
                    self.decoded[end] = NOT_TEXT;
                    end += 1;
                }
            }
        }
        self.unread = 0..end;
        Ok(())
    }
}
