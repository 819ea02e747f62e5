//! How an outbox is stored: results in segments, with their fate appended to each.

use std::sync::Arc;

use crate::{Data, DecodeError, StoreError, Time, codec};

/// The entry that holds a sink's cursor. Segments are numbered from 1.
pub(crate) const CURSOR: u64 = 0;
/// While this entry exists, the segments from the number in it upward belong to an epoch that has
/// not been committed.
pub(crate) const UNCOMMITTED: u64 = u64::MAX;
/// The entry that is the subscription's mark. See [`caution`](super::caution).
pub(crate) const MARK: u64 = u64::MAX - 1;
/// The memory of a result's place in a backlog, besides the result itself.
pub(crate) const RESULT_OVERHEAD: usize = 96;

/// A result, in the segment's order.
pub(crate) const RESULT: u8 = 1;
/// `(from, to)`: these results are acknowledged or dead.
pub(crate) const DONE: u8 = 2;
/// `(index, failures, next attempt)`.
pub(crate) const FAILED: u8 = 3;
/// `(index, crashes)`. The last one counts.
pub(crate) const CRASHES: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub segment: u64,
    pub index: u32,
}

/// A result that has not been acknowledged.
pub(crate) struct Undelivered<T> {
    pub place: Place,
    pub item: Arc<T>,
    pub failures: u32,
    pub not_before: Option<Time>,
    /// See [`caution`](super::caution).
    pub crashes: Option<u32>,
    pub weight: usize,
    /// The attempts in this run that did not count.
    pub outages: u32,
    /// Set once it is the one result of this key that may be delivered.
    pub turn: Option<u64>,
}

impl<T> Undelivered<T> {
    pub fn new(place: Place, item: Arc<T>, weight: usize) -> Self {
        Self {
            place,
            item,
            failures: 0,
            not_before: None,
            crashes: None,
            weight,
            outages: 0,
            turn: None,
        }
    }
}

pub(crate) fn is_segment(id: u128) -> bool {
    id > CURSOR.into() && id < MARK.into()
}

pub(crate) fn mark_entry() -> Vec<u8> {
    codec::own_entry(CRASHES, &())
}

pub(crate) fn done_frame(from: u32, to: u32) -> Vec<u8> {
    codec::own_entry(DONE, &(from, to))
}

#[derive(Default)]
struct Stored<'a> {
    bytes: &'a [u8],
    failures: u32,
    not_before: Option<Time>,
    crashes: Option<u32>,
}

/// A result that its type cannot read back.
pub(crate) struct Unreadable {
    pub place: Place,
    pub bytes: Vec<u8>,
    pub cause: DecodeError,
}

/// Those that are done are none.
fn results(entry: &[u8]) -> Result<Vec<Option<Stored<'_>>>, StoreError> {
    let mut results = Vec::new();
    for frame in codec::frames(entry) {
        match frame? {
            (RESULT, bytes) => results.push(Some(Stored {
                bytes,
                ..Stored::default()
            })),
            (DONE, range) => {
                let (from, to): (u32, u32) = codec::decode_own(range)?;
                results
                    .iter_mut()
                    .take(to as usize)
                    .skip(from as usize)
                    .for_each(|result| *result = None);
            }
            (CRASHES, frame) => {
                let (index, crashes): (u32, Option<u32>) = codec::decode_own(frame)?;
                if let Some(Some(result)) = results.get_mut(index as usize) {
                    result.crashes = crashes;
                }
            }
            (_, failure) => {
                let (index, failures, next): (u32, u32, Time) = codec::decode_own(failure)?;
                if let Some(Some(result)) = results.get_mut(index as usize) {
                    (result.failures, result.not_before) = (failures, Some(next));
                }
            }
        }
    }
    Ok(results)
}

/// How many results wait in this entry of an outbox.
pub(crate) fn count_undelivered(id: u128, entry: &[u8]) -> Result<usize, StoreError> {
    if !is_segment(id) {
        Ok(0)
    } else {
        Ok(results(entry)?.iter().flatten().count())
    }
}

/// The results of a stored segment that are not done, but for those that go to `unreadable`.
pub(crate) fn read<T: Data>(
    segment: u64,
    entry: &[u8],
    mut unreadable: impl FnMut(Unreadable),
) -> Result<Vec<Undelivered<T>>, StoreError> {
    let mut left = Vec::new();
    for (index, stored) in (0..).zip(results(entry)?) {
        let Some(stored) = stored else { continue };
        let (place, bytes) = (Place { segment, index }, stored.bytes);
        match codec::decode(bytes) {
            Ok(item) => left.push(Undelivered {
                failures: stored.failures,
                not_before: stored.not_before,
                crashes: stored.crashes,
                ..Undelivered::new(place, Arc::new(item), RESULT_OVERHEAD + bytes.len())
            }),
            Err(cause) => unreadable(Unreadable {
                place,
                bytes: bytes.into(),
                cause,
            }),
        }
    }
    Ok(left)
}
