//! How far an output has got, by our own state and by Kafka.
//!
//! A transaction cannot commit together with our state. So each transaction holds a [`Mark`] that says
//! which results it has, and after a crash between the two commits those results are skipped.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connectors::Outgoing;

/// A mark has a bit for each result, and a broker allows it 4,096 bytes.
pub(super) const MOST_RESULTS: usize = 16_384;

/// What our state holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// Names the sequence of results, which begins with the state.
    pub stream: Uuid,
    /// How many of them are done with.
    pub count: u64,
    /// What they were last written under.
    pub transactional_id: String,
}

/// What Kafka holds, as the metadata of an offset in the group that has the transactional id's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// It rises with each transaction, whoever writes it.
    pub serial: u64,
    /// Names the writer, for as long as its process runs.
    pub writer: Uuid,
    pub stream: Uuid,
    /// The results that the last transaction with any had.
    pub from: u64,
    pub to: u64,
    /// A bit for each of those, in base64. It is set if the result is to be a dead letter.
    pub rejected: String,
    /// Hashes of the first half of those, and of all.
    pub digests: [u64; 2],
    /// Whether it was carried over from an earlier transactional id.
    pub is_inherited: bool,
}

impl Mark {
    /// Whether the cursor is from before more than the last transaction, which no crash can cause.
    pub fn is_far_past(&self, cursor: &Cursor) -> bool {
        self.stream == cursor.stream && self.from > cursor.count
    }

    /// How many results after the cursor are written already.
    pub fn written_after(&self, cursor: &Cursor) -> usize {
        match self.stream == cursor.stream && self.from <= cursor.count {
            true => self.to.saturating_sub(cursor.count) as usize,
            false => 0,
        }
    }

    /// Whether the results after the cursor begin with those that are written. A backup has other ones.
    ///
    /// They were offered together once. Read back, they may weigh a little more and come in two parts.
    pub fn matches(&self, cursor: &Cursor, results: &[Arc<Outgoing>]) -> bool {
        let count = self.written_after(cursor);
        let part = |count, place: usize| Some(digest(results.get(..count)?) == self.digests[place]);
        cursor.count > self.from || part(count, 1).or(part(count.div_ceil(2), 0)) == Some(true)
    }

    /// The places of the rejected ones among those.
    pub fn rejected_after(&self, cursor: &Cursor) -> Vec<usize> {
        let bits = BASE64_STANDARD.decode(&self.rejected).unwrap_or_default();
        let skipped = cursor.count.saturating_sub(self.from) as usize;
        let is_set = |bit: usize| bits.get(bit / 8).is_some_and(|it| it >> (bit % 8) & 1 == 1);
        Vec::from_iter((0..self.written_after(cursor)).filter(|place| is_set(skipped + place)))
    }

    /// Makes it the mark of these results after the cursor.
    pub fn cover(
        &mut self,
        cursor: &Cursor,
        results: &[Arc<Outgoing>],
        rejected: &BTreeMap<usize, String>,
    ) {
        let count = results.len();
        let mut bits = vec![0u8; rejected.keys().last().map_or(0, |last| last / 8 + 1)];
        rejected
            .keys()
            .for_each(|place| bits[place / 8] |= 1 << (place % 8));
        self.stream = cursor.stream;
        (self.from, self.to) = (cursor.count, cursor.count + count as u64);
        self.rejected = BASE64_STANDARD.encode(bits);
        self.digests = [digest(&results[..count.div_ceil(2)]), digest(results)];
        self.is_inherited = false;
    }
}

fn digest(results: &[Arc<Outgoing>]) -> u64 {
    let parts = results
        .iter()
        .flat_map(|it| [it.id.as_bytes(), &it.payload]);
    parts.fold(0, |hash, part| xxh3_64_with_seed(part, hash))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Json, Message};

    #[test]
    fn a_mark_tells_what_is_written_from_any_place_in_its_transaction() {
        let at = |count| Cursor {
            stream: Uuid::from_u128(1),
            count,
            transactional_id: String::new(),
        };
        let mut mark = Mark::default();
        let rejected = [1, 9, MOST_RESULTS - 1].map(|place| (place, String::new()));
        let result =
            |id: usize| Arc::new(Outgoing::body(Message::with_id(id.to_string(), Json::NULL)));
        let mut results = Vec::from_iter((0..MOST_RESULTS).map(result));
        mark.cover(&at(100), &results, &rejected.into());
        assert!(mark.matches(&at(100), &results) && mark.matches(&at(100), &results[..9000]));
        results[MOST_RESULTS - 1] = result(0);
        assert!(!mark.matches(&at(100), &results) && !mark.matches(&at(100), &results[..1]));
        assert!(serde_json::to_string(&mark).unwrap().len() < 4000);
        assert_eq!(mark.written_after(&at(102)), MOST_RESULTS - 2);
        assert_eq!(mark.rejected_after(&at(102)), [7, MOST_RESULTS - 3]);
        assert_eq!(mark.written_after(&at(100 + MOST_RESULTS as u64)), 0);
        assert!(mark.is_far_past(&at(99)) && !mark.is_far_past(&at(100)));
        let stream = Uuid::from_u128(2);
        assert_eq!(mark.written_after(&Cursor { stream, ..at(100) }), 0);
    }
}
