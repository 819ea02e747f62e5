//! Makes records of results, and deals them to partitions as Java's producer does.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::batch::put_content;
use super::{CORRELATION_ID, ID, KafkaTopic, TOPIC_NAME, is_topic_name};
use crate::connectors::Outgoing;
use crate::connectors::common::order_key;
use crate::connectors::common::template::fill_all;

/// A broker ends the connection at a request of 100 MiB, and so could never say what is wrong.
const LARGEST_RECORD: usize = 64 << 20;

/// The records of one transaction.
#[derive(Default)]
pub(super) struct Records {
    /// The content of each, one after another.
    pub contents: Vec<u8>,
    pub by_topic: HashMap<Arc<str>, Vec<Entry>>,
    /// Why a result cannot be written, by its place.
    pub rejected: BTreeMap<usize, String>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// Of its result.
    pub place: usize,
    pub content: Range<usize>,
    key_hash: Option<u32>,
}

impl Records {
    pub fn of(results: &[Arc<Outgoing>], to: &KafkaTopic) -> Self {
        let (mut records, fixed) = (Self::default(), to.fixed_topic());
        for (place, result) in results.iter().enumerate() {
            if let Err(cause) = records.add(place, result, to, fixed.as_deref()) {
                records.rejected.insert(place, cause);
            }
        }
        records
    }

    fn add(
        &mut self,
        place: usize,
        result: &Outgoing,
        to: &KafkaTopic,
        fixed: Option<&str>,
    ) -> Result<(), String> {
        let message = &result.message;
        let topic = match fixed {
            Some(topic) => Cow::Borrowed(topic),
            None => to.topic.fill_address(message, |_| false)?.into(),
        };
        if fixed.is_none() && !is_topic_name(&topic) {
            return Err(format!("`{topic:.60}` is not {TOPIC_NAME}"));
        }
        let key = match &to.key {
            Some(key) => key.fill(message, None)?,
            None => Some(order_key(message)),
        };
        let key = key.as_deref().map(super::key::to_bytes);
        let key = key.as_deref();
        let is_tombstone = message.body.is_null() && result.payload == b"null";

        let given = fill_all(&to.headers, message, None)?;
        let own = [
            (ID, &*result.id),
            (CORRELATION_ID, &*message.correlation_id),
            ("Content-Type", result.content_type),
        ];
        let is_kept = |own: &str| {
            !to.headers
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(own))
        };
        let own = own.into_iter().filter(|(name, _)| is_kept(name));
        let headers = Vec::from_iter(own.chain(given.iter().map(|(name, it)| (&**name, &**it))));

        let start = self.contents.len();
        put_content(
            &mut self.contents,
            key,
            (!is_tombstone).then_some(&result.payload),
            &headers,
        );
        let size = self.contents.len() - start;
        if size > LARGEST_RECORD {
            self.contents.truncate(start);
            return Err(format!("its {size} bytes are too many for Kafka"));
        }
        let entry = Entry {
            place,
            content: start..start + size,
            key_hash: key.map(murmur2),
        };
        match self.by_topic.get_mut(&*topic) {
            Some(entries) => entries.push(entry),
            None => drop(self.by_topic.insert(topic.into(), vec![entry])),
        }
        Ok(())
    }
}

impl Entry {
    /// The records of one transaction that have no key stay together, in the partition of its `turn`.
    pub fn partition(&self, partitions: usize, turn: u64) -> usize {
        let number = self
            .key_hash
            .map_or(turn, |hash| (hash & 0x7fff_ffff).into());
        (number % partitions as u64) as usize
    }
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (mixed ^ (mixed >> 24)).wrapping_mul(FACTOR);
    }
    if !rest.is_empty() {
        let word = rest
            .iter()
            .rev()
            .fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}
