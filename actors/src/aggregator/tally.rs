//! What the closing options need to know of a group's items, apart from their content.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Positions;
use super::amount::Amount;
use crate::{Missing, Rank};

/// A release lists this many missing parts at most.
pub(super) const MOST_MISSING: usize = 1000;

/// What one item adds to the tally. Most items add nothing, and have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub rank: Option<Rank>,
    /// Its sequence index.
    pub index: Option<u64>,
    pub distinct: Option<String>,
    pub bytes: u64,
    pub amount: Amount,
    #[serde(rename = "ends")]
    pub flags: Flags,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub distinct: BTreeSet<String>,
    /// The values that complete the group, each with its place in the list that named them.
    pub expected: BTreeMap<String, usize>,
    pub indexes: BTreeSet<u64>,
    pub bytes: u64,
    pub sum: Amount,
    /// `ends` and `gives_size` are set if any item had them.
    #[serde(rename = "ended")]
    pub flags: Flags,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    /// The item is marked as the last of its group.
    pub ends: bool,
    /// The item counts, and its part is not applied.
    pub skipped: bool,
    /// The group's size came from the item, so an end marker does not change it.
    pub gives_size: bool,
    /// Stored so that `missing` can be worked out without the aggregator's options.
    pub first_index: u64,
    /// How the item was placed. In a tally, how the latest was that had an index or a placement.
    pub positions: Positions,
    pub extras: Option<Box<Extras>>,
}

/// The facts that few items have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    /// The expected values, if the item gives them to a group that is open.
    pub expected: Vec<String>,
    /// The id of the sequence that a batch is now taking, and how many items came before it.
    pub run: Option<(u64, u64)>,
    /// The version of the batch's totals, and how many items they cover.
    pub measured: Option<(u32, u64)>,
}

impl Flags {
    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

impl Facts {
    /// Only a group keeps its indexes, to tell which are missing.
    pub fn add_to(self, tally: &mut Tally, keep_index: bool) {
        tally.distinct.extend(self.distinct);
        tally.indexes.extend(self.index.filter(|_| keep_index));
        tally.bytes = tally.bytes.saturating_add(self.bytes);
        tally.sum += &self.amount;
        tally.flags.ends |= self.flags.ends;
        tally.flags.gives_size |= self.flags.gives_size;
        if self.index.is_some() {
            tally.flags.first_index = self.flags.first_index;
        }
        if self.index.is_some() || self.flags.positions != Positions::Ignored {
            tally.flags.positions = self.flags.positions;
        }
        if let Some(extras) = self.flags.extras {
            tally.expect(extras.expected);
            let kept = tally.flags.extras();
            kept.run = extras.run.or(kept.run);
            kept.measured = extras.measured.or(kept.measured);
        }
    }
}

impl Tally {
    /// A repeated value keeps its first place.
    pub fn expect(&mut self, values: Vec<String>) {
        for (place, value) in values.into_iter().enumerate() {
            self.expected.entry(value).or_insert(place);
        }
    }

    /// How many of its `count` items fill a place. A trailer without a name or an index fills none.
    pub fn parts(&self, count: u64) -> u64 {
        match self.flags.positions {
            _ if !self.expected.is_empty() => self.distinct.len() as u64,
            Positions::Required => self.indexes.len() as u64,
            Positions::Unique if self.has_gap(self.flags.first_index) => self.indexes.len() as u64,
            _ => count,
        }
    }

    pub fn has_all_expected(&self) -> bool {
        !self.expected.is_empty() && self.distinct.len() >= self.expected.len()
    }

    /// Whether an index is absent between `first_index` and the highest that has come.
    pub fn has_gap(&self, first_index: u64) -> bool {
        let present = self.indexes.len() as u64;
        (self.indexes.last()).is_some_and(|highest| highest.saturating_sub(first_index) >= present)
    }

    /// The expected values that are absent; or else the absent indexes, if any item had one.
    pub fn missing(&self, first_index: u64, size: Option<u64>) -> Vec<Missing> {
        if !self.expected.is_empty() {
            let mut absent: Vec<_> = self
                .expected
                .iter()
                .filter(|(value, _)| !self.distinct.contains(*value))
                .collect();
            absent.sort_unstable_by_key(|(_, place)| **place);
            return absent
                .into_iter()
                .take(MOST_MISSING)
                .map(|(value, _)| Missing::Value(value.clone()))
                .collect();
        }
        let Some(&highest) = self.indexes.last() else {
            return Vec::new();
        };
        let end = size.map_or(highest, |size| first_index.saturating_add(size));
        let absent = (first_index..end).filter(|index| !self.indexes.contains(index));
        absent.take(MOST_MISSING).map(Missing::Index).collect()
    }
}

// Flags are stored as a byte of bits, then `first_index` unless it is 0, and then any extras. Format 1
// had the boolean `ends` in their place, which in bincode is the same byte.
const ENDS: u8 = 1;
const SKIPPED: u8 = 2;
const GIVES_SIZE: u8 = 4;
const HAS_FIRST_INDEX: u8 = 8;
const HAS_EXTRAS: u8 = 16;
const UNIQUE: u8 = 32;
const REQUIRED: u8 = 64;

impl Serialize for Flags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bit = |is_set: bool, bit: u8| u8::from(is_set) * bit;
        let bits = bit(self.ends, ENDS)
            | bit(self.skipped, SKIPPED)
            | bit(self.gives_size, GIVES_SIZE)
            | bit(self.positions == Positions::Unique, UNIQUE)
            | bit(self.positions == Positions::Required, REQUIRED);
        match (self.first_index, &self.extras) {
            (0, None) => (bits,).serialize(serializer),
            (index, None) => (bits | HAS_FIRST_INDEX, index).serialize(serializer),
            (index, Some(extras)) => {
                (bits | HAS_FIRST_INDEX | HAS_EXTRAS, index, extras).serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Flags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(FlagsVisitor)
        } else {
            deserializer.deserialize_tuple(3, FlagsVisitor)
        }
    }
}

struct FlagsVisitor;

impl<'de> Visitor<'de> for FlagsVisitor {
    type Value = Flags;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an item's flags")
    }

    fn visit_bool<E>(self, ends: bool) -> Result<Flags, E> {
        Ok(Flags {
            ends,
            ..Flags::default()
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Flags, A::Error> {
        let short = |length| de::Error::invalid_length(length, &Self);
        let bits: u8 = members.next_element()?.ok_or_else(|| short(0))?;
        let first_index = match bits & HAS_FIRST_INDEX {
            0 => 0,
            _ => members.next_element()?.ok_or_else(|| short(1))?,
        };
        let extras = match bits & HAS_EXTRAS {
            0 => None,
            _ => Some(members.next_element()?.ok_or_else(|| short(2))?),
        };
        Ok(Flags {
            extras,
            positions: match bits & (UNIQUE | REQUIRED) {
                0 => Positions::Ignored,
                UNIQUE => Positions::Unique,
                _ => Positions::Required,
            },
            ends: bits & ENDS != 0,
            skipped: bits & SKIPPED != 0,
            gives_size: bits & GIVES_SIZE != 0,
            first_index,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Codec;

    #[derive(Default, Serialize)]
    struct FirstFormat {
        distinct: BTreeSet<String>,
        expected: BTreeMap<String, usize>,
        indexes: Vec<u64>,
        bytes: u64,
        sum: i128,
        ended: bool,
    }

    #[test]
    fn a_tally_of_the_first_format_still_loads() {
        for codec in [Codec::Bincode, Codec::SelfDescribing] {
            for ended in [false, true] {
                let old = FirstFormat {
                    indexes: vec![3, 0, 3],
                    ended,
                    ..FirstFormat::default()
                };
                let bytes = codec.to_bytes(&(old, 7u8)).unwrap();
                let (tally, next): (Tally, u8) = Codec::from_bytes(&bytes).unwrap();
                assert_eq!((tally.flags.ends, next), (ended, 7));
                assert_eq!(tally.missing(0, None), [1, 2].map(Missing::Index));
            }
        }
    }
}
