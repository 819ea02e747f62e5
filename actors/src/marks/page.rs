//! How a page of marks is stored.

use crate::{Codec, Key, Refusal, StoreError, Time, codec};

/// A page's frames: a key, then its expiry and flag; and the place of a mark that was forgotten.
const KEY: u8 = 1;
const MARK: u8 = 2;
const FORGOTTEN: u8 = 3;

pub(super) fn write_mark(
    (key, until, flag): (&impl Key, Time, bool),
    codec: Codec,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    codec.frame(KEY, key, out)?;
    codec::own_frame(MARK, &(until, flag), out);
    Ok(())
}

pub(super) fn forgetting(place: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    codec::own_frame(FORGOTTEN, &(place as u64), &mut frame);
    frame
}

/// A mark that has not been decoded.
pub(super) struct StoredMark<'a> {
    pub key: &'a [u8],
    terms: &'a [u8],
    pub forgotten: bool,
}

impl StoredMark<'_> {
    /// Its expiry and its flag.
    pub fn terms(&self) -> Result<(Time, bool), StoreError> {
        codec::decode_own(self.terms)
    }
}

pub(super) fn read(entry: &[u8]) -> Result<Vec<StoredMark<'_>>, StoreError> {
    let mut marks = Vec::with_capacity(super::PAGE);
    let (mut key, mut forgotten) = (None, Vec::new());
    for frame in codec::frames(entry) {
        match (frame?, key.take()) {
            ((KEY, bytes), None) => key = Some(bytes),
            ((MARK, terms), Some(key)) if marks.len() < super::PAGE => marks.push(StoredMark {
                key,
                terms,
                forgotten: false,
            }),
            ((FORGOTTEN, place), None) => forgotten.push(codec::decode_own::<u64>(place)?),
            _ => return Err(damaged()),
        }
    }
    for place in forgotten {
        marks.get_mut(place as usize).ok_or_else(damaged)?.forgotten = true;
    }
    Ok(marks)
}

pub(super) fn damaged() -> StoreError {
    StoreError::Damaged("a page of ids is missing or incomplete".into())
}

/// How many marks a stored page holds, expired or not.
pub(crate) fn count_page(entry: &[u8]) -> Result<usize, StoreError> {
    Ok(read(entry)?.iter().filter(|mark| !mark.forgotten).count())
}
