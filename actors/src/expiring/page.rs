//! How a page of members is stored.

use crate::fingerprint::Fingerprint;
use crate::{Codec, Key, Refusal, StoreError, Time, codec};

/// A match in a sleeping page reads all of it, so pages are small.
pub(super) const PAGE: usize = 256;

pub(super) struct Member<K> {
    pub key: K,
    pub until: Time,
    pub print: Fingerprint,
    pub flag: bool,
}

/// A page's frames: a key, then its expiry and flag; and the place of a member that was forgotten.
const KEY: u8 = 1;
const TERMS: u8 = 2;
const FORGOTTEN: u8 = 3;

pub(super) fn write_member(
    (key, until, flag): (&impl Key, Time, bool),
    codec: Codec,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    codec.frame(KEY, key, out)?;
    codec::own_frame(TERMS, &(until, flag), out);
    Ok(())
}

/// Whether the key of the one member in `frames` can be read back.
pub(super) fn is_readable<K: Key>(frames: &[u8]) -> bool {
    codec::find_frame(frames, KEY).is_ok_and(|key| codec::decode::<K>(key).is_ok())
}

pub(super) fn forgetting(place: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    codec::own_frame(FORGOTTEN, &(place as u64), &mut frame);
    frame
}

/// A member that has not been decoded.
pub(super) struct StoredMember<'a> {
    pub key: &'a [u8],
    terms: &'a [u8],
    pub forgotten: bool,
}

impl StoredMember<'_> {
    /// Its expiry and its flag.
    pub fn terms(&self) -> Result<(Time, bool), StoreError> {
        codec::decode_own(self.terms)
    }
}

pub(super) fn read(entry: &[u8]) -> Result<Vec<StoredMember<'_>>, StoreError> {
    let mut members = Vec::with_capacity(PAGE);
    let (mut key, mut forgotten) = (None, Vec::new());
    for frame in codec::frames(entry) {
        match (frame?, key.take()) {
            ((KEY, bytes), None) => key = Some(bytes),
            ((TERMS, terms), Some(key)) if members.len() < PAGE => members.push(StoredMember {
                key,
                terms,
                forgotten: false,
            }),
            ((FORGOTTEN, place), None) => forgotten.push(codec::decode_own::<u64>(place)?),
            _ => return Err(damaged()),
        }
    }
    for place in forgotten {
        members
            .get_mut(place as usize)
            .ok_or_else(damaged)?
            .forgotten = true;
    }
    Ok(members)
}

pub(super) fn damaged() -> StoreError {
    StoreError::Damaged("a page of ids is missing or incomplete".into())
}

/// How many members a stored page holds, expired or not.
pub(crate) fn count_page(entry: &[u8]) -> Result<usize, StoreError> {
    Ok(read(entry)?
        .iter()
        .filter(|member| !member.forgotten)
        .count())
}
