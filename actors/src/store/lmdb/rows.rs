//! Bytes as rows of a table. Each row ends in a checksum, since LMDB has none.

use xxhash_rust::xxh3::xxh3_64;

use crate::store::error::StoreError;

const CHECKSUM: usize = 8;
/// The most in a row: eight 4 KiB pages less their header. A larger value needs a longer run of
/// free pages, which a fragmented file lacks, so the file would grow.
const ROW: usize = 8 * 4096 - 16 - CHECKSUM;

fn checksum(key: &[u8], content: &[u8]) -> [u8; CHECKSUM] {
    (xxh3_64(key) ^ xxh3_64(content).rotate_left(1)).to_le_bytes()
}

/// Writes the pieces, joined, as one or more rows under the first of the endless `keys`.
pub(super) fn write<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    keys: impl Iterator<Item = impl AsRef<[u8]>>,
    mut put: impl FnMut(&[u8], &[u8]) -> heed::Result<()>,
) -> heed::Result<()> {
    let mut pieces = pieces.filter(|piece| !piece.is_empty()).peekable();
    let mut row = Vec::new();
    for key in keys {
        row.clear();
        while row.len() < ROW
            && let Some(piece) = pieces.peek_mut()
        {
            let (head, rest) = piece.split_at(piece.len().min(ROW - row.len()));
            row.reserve(head.len() + CHECKSUM);
            row.extend_from_slice(head);
            *piece = rest;
            pieces.next_if(|piece| piece.is_empty());
        }
        row.extend(checksum(key.as_ref(), &row));
        put(key.as_ref(), &row)?;
        if pieces.peek().is_none() {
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
