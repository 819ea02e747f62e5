//! Undoes gzip and Zstandard, which are known by their first bytes, so that a pipe needs no name.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::read::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

type Bytes = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Gzip,
    Zstd,
    Unsupported(&'static str),
}

const MARKS: [(&[u8], Packing); 7] = [
    (b"\x1F\x8B", Packing::Gzip),
    (b"\x28\xB5\x2F\xFD", Packing::Zstd),
    // `pzstd` starts with a frame that is to be skipped.
    (b"\x50\x2A\x4D\x18", Packing::Zstd),
    (
        b"PK\x03\x04",
        Packing::Unsupported("a ZIP archive or an Excel workbook"),
    ),
    (
        b"\xD0\xCF\x11\xE0",
        Packing::Unsupported("an Excel workbook"),
    ),
    (b"\xFD7zXZ\0", Packing::Unsupported("compressed with xz")),
    (b"BZh91AY&SY", Packing::Unsupported("compressed with bzip2")),
];

/// A tar archive has its mark after the name of its first file, and may be compressed as well.
const TAR_MARK: &[u8] = b"\0ustar";
const TAR_MARK_END: usize = 262;

fn unsupported(what: &str) -> io::Error {
    let cause = format!("it is {what}; only text, gzip and Zstandard can be read");
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}

impl Packing {
    pub fn of(head: &[u8]) -> Option<Self> {
        let mut marks = MARKS.iter();
        marks.find_map(|(mark, packing)| head.starts_with(mark).then_some(*packing))
    }
}

/// A stream's bytes, decompressed if need be.
pub(super) struct Unpacked {
    bytes: Bytes,
    /// The first bytes, until they show what the stream is.
    head: Option<Vec<u8>>,
    /// The start of the decompressed bytes, up to where a tar archive would show.
    start: Vec<u8>,
    /// As they are stored.
    taken: Arc<AtomicU64>,
    /// Whether a decoder may hold text of the bytes that it has taken.
    is_decoding: bool,
}

impl Unpacked {
    pub fn new(bytes: impl Read + Send + 'static) -> Self {
        let taken = Arc::default();
        Self {
            bytes: Box::new(Counted(bytes, Arc::clone(&taken))),
            head: Some(Vec::new()),
            start: Vec::new(),
            taken,
            is_decoding: false,
        }
    }

    /// In stored bytes. It reaches the stream's length only once all its text has been given.
    pub fn bytes_read(&self) -> u64 {
        (self.taken.load(Relaxed)).saturating_sub(self.is_decoding.into())
    }

    /// Reads no more than it must, since a pipe's first line may be short.
    fn recognise(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        while let Some(head) = &mut self.head {
            let length = self.bytes.read(buffer)?;
            head.extend_from_slice(&buffer[..length]);
            let may_be = |mark: &[u8]| mark.len() > head.len() && mark.starts_with(head);
            if length > 0 && MARKS.iter().any(|(mark, _)| may_be(mark)) {
                continue;
            }
            let packing = Packing::of(head);
            let rest = std::mem::replace(&mut self.bytes, Box::new(io::empty()));
            let all = Cursor::new(self.head.take().unwrap_or_default()).chain(rest);
            self.is_decoding = packing.is_some();
            self.bytes = match packing {
                None => Box::new(all),
                Some(Packing::Gzip) => Box::new(MultiGzDecoder::new(all)),
                Some(Packing::Zstd) => Box::new(Frames(BufReader::new(all), FrameDecoder::new())),
                Some(Packing::Unsupported(what)) => return Err(unsupported(what)),
            };
        }
        Ok(())
    }
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recognise(buffer)?;
        let length = self.bytes.read(buffer).map_err(|cause| {
            if !self.is_decoding || cause.kind() == io::ErrorKind::Interrupted {
                return cause;
            }
            io::Error::other(format!(
                "its compressed data is cut short or damaged ({cause})"
            ))
        })?;
        self.is_decoding &= length > 0;
        let wanted = TAR_MARK_END - self.start.len();
        self.start.extend_from_slice(&buffer[..length.min(wanted)]);
        if self.start.len() == TAR_MARK_END && self.start.ends_with(TAR_MARK) {
            return Err(unsupported("a tar archive"));
        }
        Ok(length)
    }
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}

/// Zstandard frames, one after another. The library's own reader stops after the first, and does
/// not compare its checksum.
struct Frames<R>(R, FrameDecoder);

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(bytes, frame) = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let decoded =
                    frame.decode_blocks(&mut *bytes, BlockDecodingStrategy::UptoBlocks(1));
                decoded.map_err(io::Error::other)?;
                continue;
            }
            let stored = frame.get_checksum_from_data();
            if stored.is_some() && stored != frame.get_calculated_checksum() {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if bytes.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match frame.init(&mut *bytes) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => drop(io::copy(&mut bytes.take(length.into()), &mut io::sink())?),
                started => started.map_err(io::Error::other)?,
            }
        }
        frame.read(buffer)
    }
}
