//! How an outbox is stored: results in segments, with their fate appended to each.

use std::sync::Arc;

use crate::{Data, Error, StoreError, Time, codec};

/// The entry that holds a sink's cursor. Segments are numbered from 1.
pub(super) const CURSOR: u64 = 0;

/// A result, in the segment's order.
pub(super) const RESULT: u8 = 1;
/// `(from, to)`: these results are acknowledged or dead.
pub(super) const DONE: u8 = 2;
/// `(index, failures, next attempt)`.
pub(super) const FAILED: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub segment: u64,
    pub index: u32,
}

/// A result that has not been acknowledged.
pub(super) struct Undelivered<T> {
    pub place: Place,
    pub item: Arc<T>,
    pub failures: u32,
    pub not_before: Option<Time>,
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
    if id == CURSOR.into() {
        Ok(0)
    } else {
        Ok(results(entry)?.iter().flatten().count())
    }
}

/// The results of a stored segment that are not done.
pub(super) fn read<T: Data>(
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
        Ok(Undelivered {
            place: Place { segment, index },
            item: Arc::new(item),
            failures,
            not_before,
        })
    })
    .collect()
}
