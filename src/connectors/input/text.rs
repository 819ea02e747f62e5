//! Turns a stream's bytes into UTF-8, marks those that are not text, and hashes what is consumed.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use xxhash_rust::xxh3::Xxh3Default;

use crate::connectors::declared_encoding;

const CHUNK: usize = 256 << 10;
const XML: &[u8] = b"<?xml";
/// An XML declaration names its encoding within this many bytes.
const DECLARATION_BYTES: usize = 200;
/// Stands for bytes that are not text. UTF-8 never has it, unlike a replacement character.
pub(super) const NOT_TEXT: u8 = 0xFF;

pub(super) struct Text<R> {
    pub bytes: R,
    /// None until the first bytes show whether an XML declaration names the encoding.
    decoder: Option<Decoder>,
    raw: Vec<u8>,
    /// How many bytes of `raw` wait for the decoder.
    held: usize,
    decoded: Vec<u8>,
    unread: Range<usize>,
    hasher: Xxh3Default,
    /// Where the consumed text starts that is not yet hashed.
    hashed: usize,
    /// The last read found nothing new, in a stream that has not ended.
    pub is_idle: bool,
    pub ended: bool,
    /// It ended within a character. That is not marked, since the file may yet grow to complete it.
    pub cut_short: bool,
}

impl<R: Read> Text<R> {
    /// A byte-order mark stands over `encoding`, and that over an XML declaration.
    pub fn new(bytes: R, encoding: Option<&'static Encoding>) -> Self {
        Self {
            bytes,
            decoder: encoding.map(Encoding::new_decoder),
            raw: vec![0; CHUNK],
            held: 0,
            decoded: Vec::new(),
            unread: 0..0,
            hasher: Xxh3Default::new(),
            hashed: 0,
            is_idle: false,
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

    /// Of all the text that has been consumed.
    pub fn hash(&mut self) -> u64 {
        let start = std::mem::replace(&mut self.hashed, self.unread.start);
        self.hasher.update(&self.decoded[start..self.unread.start]);
        self.hasher.digest()
    }

    /// Reads once, if all that was read before has been consumed.
    pub fn fill(&mut self) -> io::Result<()> {
        if !self.unread.is_empty() {
            return Ok(());
        }
        self.hash();
        (self.unread, self.hashed) = (0..0, 0);
        self.extend()
    }

    /// Reads once, and adds to what is unread.
    pub fn extend(&mut self) -> io::Result<()> {
        if self.ended {
            return Ok(());
        }
        let read = self.bytes.read(&mut self.raw[self.held..]);
        self.is_idle = (read.as_ref()).is_err_and(|it| it.kind() == io::ErrorKind::Interrupted);
        if self.is_idle {
            return Ok(());
        }
        let length = read?;
        self.ended = length == 0;
        let mut raw = &self.raw[..std::mem::take(&mut self.held) + length];
        if self.decoder.is_none() && !self.ended && is_within_declaration(raw) {
            self.held = raw.len();
            return Ok(());
        }
        let declared = || declared_encoding(raw).unwrap_or(UTF_8).new_decoder();
        let decoder = self.decoder.get_or_insert_with(declared);
        loop {
            // There is always room for a character, or for a mark.
            let (start, wanted) = (self.unread.end, self.unread.end + raw.len() + 16);
            self.decoded.resize(self.decoded.len().max(wanted), 0);
            let room = &mut self.decoded[start..wanted - 1];
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(raw, room, self.ended);
            (raw, self.unread.end) = (&raw[read..], start + written);
            match result {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) if self.ended => self.cut_short = true,
                DecoderResult::Malformed(..) => {
                    self.decoded[self.unread.end] = NOT_TEXT;
                    self.unread.end += 1;
                }
            }
        }
    }
}

fn is_within_declaration(head: &[u8]) -> bool {
    (head.starts_with(XML) || XML.starts_with(head))
        && head.len() < DECLARATION_BYTES
        && !head.contains(&b'>')
}
