//! Records are compressed on their way to the journal. Every byte there is written six times by
//! three servers, which costs far more than LZ4 does.

use crate::StoreError;
use crate::store::Record;

/// The first byte of a compressed record. No plain record begins with it.
const LZ4: u8 = 0xC4;
/// LZ4 cannot make anything smaller than by this factor.
const BEST_RATIO: usize = 255;

pub(super) fn compress(record: &[u8]) -> Vec<u8> {
    let length = (record.len() as u64).to_le_bytes();
    [&[LZ4][..], &length, &lz4_flex::block::compress(record)].concat()
}

/// The first release wrote its records plain.
pub(super) fn decompress(stored: Record) -> Result<Record, StoreError> {
    let [LZ4, rest @ ..] = stored.as_bytes() else {
        return Ok(stored);
    };
    let plain = rest.split_first_chunk().and_then(|(length, block)| {
        let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
        (length / BEST_RATIO <= block.len()).then_some(())?;
        (lz4_flex::block::decompress(block, length).ok()).filter(|it| it.len() == length)
    });
    let damaged = || StoreError::Damaged("a record of the journal cannot be decompressed".into());
    plain.map(Record::from_bytes).ok_or_else(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stored: Vec<u8>) -> Option<Vec<u8>> {
        Some(
            decompress(Record::from_bytes(stored))
                .ok()?
                .as_bytes()
                .into(),
        )
    }

    #[test]
    fn a_record_comes_back_whether_or_not_it_was_compressed() {
        for record in [vec![], vec![1, 2, 3], vec![1; 10 << 20]] {
            assert_eq!(read(compress(&record)), Some(record.clone()));
            assert_eq!(read(record.clone()), Some(record));
        }
    }

    #[test]
    fn a_damaged_length_is_an_error() {
        for place in [1, 8] {
            let mut stored = compress(&[1; 100]);
            stored[place] += 1;
            assert_eq!(read(stored), None);
        }
    }
}
