//! How an outbox is stored: results in segments, with their fate appended to each.

use std::sync::Arc;

use crate::{Data, Error, StoreError, Time, codec};

/// The entry that holds a sink's cursor. Segments are numbered from 1.
pub(crate) const CURSOR: u64 = 0;
/// While this entry exists, the segments from the number in it upward belong to an epoch that has
/// not been committed.
pub(crate) const UNCOMMITTED: u64 = u64::MAX;
/// The memory of a result's place in a backlog, besides the result itself.
pub(crate) const RESULT_OVERHEAD: usize = 96;

/// A result, in the segment's order.
pub(crate) const RESULT: u8 = 1;
/// `(from, to)`: these results are acknowledged or dead.
pub(crate) const DONE: u8 = 2;
/// `(index, failures, next attempt)`.
pub(crate) const FAILED: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
            weight,
            outages: 0,
            turn: None,
        }
    }
}

pub(crate) fn is_segment(id: u128) -> bool {
    id != CURSOR.into() && id != UNCOMMITTED.into()
}

pub(crate) fn done_frame(from: u32, to: u32) -> Vec<u8> {
    codec::own_entry(DONE, &(from, to))
}

/// A stored result's bytes, failures and next attempt; none once it is done.
type Stored<'a> = Option<(&'a [u8], u32, Option<Time>)>;

fn results(entry: &[u8]) -> Result<Vec<Stored<'_>>, StoreError> {
    let mut results = Vec::new();
    for frame in codec::frames(entry) {
        match frame? {
            (RESULT, bytes) => results.push(Some((bytes, 0, None))),
            (DONE, range) => {
                let (from, to): (u32, u32) = codec::decode_own(range)?;
                results
                    .iter_mut()
                    .take(to as usize)
                    .skip(from as usize)
                    .for_each(|result| *result = None);
            }
            (_, failure) => {
                let (index, failures, next): (u32, u32, Time) = codec::decode_own(failure)?;
                if let Some(Some(result)) = results.get_mut(index as usize) {
                    *result = (result.0, failures, Some(next));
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

/// The results of a stored segment that are not done.
pub(crate) fn read<T: Data>(
    listener: &str,
    segment: u64,
    entry: &[u8],
) -> Result<Vec<Undelivered<T>>, Error> {
    let left = (0..)
        .zip(results(entry)?)
        .filter_map(|(index, result)| Some((index, result?)));
    left.map(|(index, (bytes, failures, not_before))| {
        let item = codec::decode(bytes)
            .map_err(|cause| Error::undecodable(listener, "undelivered releases", cause))?;
        let (place, weight) = (Place { segment, index }, RESULT_OVERHEAD + bytes.len());
        Ok(Undelivered {
            failures,
            not_before,
            ..Undelivered::new(place, Arc::new(item), weight)
        })
    })
    .collect()
}
