//! Bytes as rows of a table. Each row ends in a checksum, since LMDB has none.

use std::io::{self, Write};

use heed::ReservedSpace;
use xxhash_rust::xxh3::xxh3_64;

use crate::store::error::StoreError;

const CHECKSUM: usize = 8;
/// The most in a row: eight 4 KiB pages less their header. A larger value needs a longer run of
/// free pages, which a fragmented file lacks, so the file would grow.
const ROW: usize = 8 * 4096 - 16 - CHECKSUM;

pub(super) type Fill<'a> = dyn FnMut(&mut ReservedSpace<'_>) -> io::Result<()> + 'a;

fn checksum(key: &[u8], content: &[u8]) -> [u8; CHECKSUM] {
    (xxh3_64(key) ^ xxh3_64(content).rotate_left(1)).to_le_bytes()
}

/// Writes the pieces, joined, as one or more rows under the first of the endless `keys`. `put` is
/// given a row's key and length, and what fills the room that LMDB reserves for it.
pub(super) fn write<'a>(
    mut pieces: impl Iterator<Item = &'a [u8]> + Clone,
    keys: impl Iterator<Item = impl AsRef<[u8]>>,
    mut put: impl FnMut(&[u8], usize, &mut Fill<'_>) -> heed::Result<()>,
) -> heed::Result<()> {
    let (mut left, mut piece) = (pieces.clone().map(<[u8]>::len).sum::<usize>(), &[][..]);
    for key in keys {
        let (key, length) = (key.as_ref(), left.min(ROW));
        put(key, length + CHECKSUM, &mut |row| {
            while row.remaining() > CHECKSUM {
                if piece.is_empty() {
                    piece = pieces.next().ok_or(io::ErrorKind::UnexpectedEof)?;
                }
                let head;
                (head, piece) = piece.split_at(piece.len().min(row.remaining() - CHECKSUM));
                row.write_all(head)?;
            }
            let checksum = checksum(key, row.written_mut());
            row.write_all(&checksum)
        })?;
        left -= length;
        if left == 0 {
            break;
        }
    }
    Ok(())
}

/// What the row holds, if it is as it was written.
pub(super) fn read<'a>(key: &[u8], row: &'a [u8]) -> Result<&'a [u8], StoreError> {
    match row.split_last_chunk() {
        Some((content, stored)) if *stored == checksum(key, content) && content.len() <= ROW => {
            Ok(content)
        }
        _ => Err(StoreError::Damaged(
            "a row does not match its checksum".into(),
        )),
    }
}

/// What a row holds that this process has just written. It touches none of the row's pages.
pub(super) fn read_unchecked(row: &[u8]) -> &[u8] {
    &row[..row.len().saturating_sub(CHECKSUM)]
}

/// The number at the end of a row's key.
pub(super) fn number(key: &[u8]) -> Result<u64, StoreError> {
    key.last_chunk()
        .map(|number| u64::from_be_bytes(*number))
        .filter(|number| *number < 1 << 63)
        .ok_or_else(bad_key)
}

pub(super) fn bad_key() -> StoreError {
    StoreError::Damaged("a row has an impossible key".into())
}
