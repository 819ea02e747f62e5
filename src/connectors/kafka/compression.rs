//! The four ways in which producers compress a batch.

use std::io::{self, Read};

use bytes::Buf;
use flate2::read::MultiGzDecoder;
use lz4_flex::frame::FrameDecoder;
use ruzstd::decoding::StreamingDecoder;

/// Java's clients frame Snappy in blocks, behind this and two version numbers. Others write one block.
const SNAPPY_BLOCKS: &[u8] = b"\x82SNAPPY\0";

/// Stops at `limit` bytes, since a small batch can hold a thousand times its size.
pub(super) fn decompress(codec: i16, mut data: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    match codec {
        1 => append(MultiGzDecoder::new(data), &mut plain, limit)?,
        2 if data.starts_with(SNAPPY_BLOCKS) => {
            data = data.get(SNAPPY_BLOCKS.len() + 8..).unwrap_or_default();
            while !data.is_empty() {
                let length = data.try_get_u32()? as usize;
                let (block, rest) =
                    (data.split_at_checked(length)).ok_or(io::ErrorKind::UnexpectedEof)?;
                append_snappy(block, &mut plain, limit)?;
                data = rest;
            }
        }
        2 => append_snappy(data, &mut plain, limit)?,
        3 => append(FrameDecoder::new(data), &mut plain, limit)?,
        4 => {
            while !data.is_empty() {
                let frame = StreamingDecoder::new(&mut data).map_err(io::Error::other)?;
                append(frame, &mut plain, limit)?;
            }
        }
        _ => {
            return Err(io::Error::other(format!(
                "its compression, {codec}, is unknown"
            )));
        }
    }
    Ok(plain)
}

fn append(decoder: impl Read, plain: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let room = (limit - plain.len()) as u64;
    decoder.take(room.saturating_add(1)).read_to_end(plain)?;
    check_size(plain.len(), limit)
}

fn append_snappy(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let start = plain.len();
    let end = start.saturating_add(snap::raw::decompress_len(block)?);
    check_size(end, limit)?;
    plain.resize(end, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    Ok(())
}

fn check_size(size: usize, limit: usize) -> io::Result<()> {
    match size > limit {
        true => Err(io::Error::other(format!(
            "decompressed, it passes {limit} bytes; a larger --max-message-size raises that limit"
        ))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_batch_is_decompressed_up_to_the_limit() {
        let plain = [7; 1000];
        let snappy = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(&plain).unwrap();
        for (codec, data) in [(2, snappy), (3, lz4.finish().unwrap())] {
            assert_eq!(decompress(codec, &data, 1000).unwrap(), plain);
            let refusal = decompress(codec, &data, 999).unwrap_err().to_string();
            assert!(refusal.contains("passes 999 bytes"), "{refusal}");
        }
    }
}
