//! What the closing options need to know of a group's items, apart from their content.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Missing, Rank};

/// A release lists this many missing parts at most.
const MOST_MISSING: usize = 1000;

/// What one item adds to the tally. Most items add nothing, and have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub rank: Option<Rank>,
    /// Its sequence index.
    pub index: Option<u64>,
    pub distinct: Option<String>,
    pub bytes: u64,
    pub amount: i128,
    /// It is the last of its group.
    pub ends: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub distinct: BTreeSet<String>,
    /// The values that complete the group, each with its place in the list that named them.
    pub expected: BTreeMap<String, usize>,
    pub indexes: Vec<u64>,
    pub bytes: u64,
    pub sum: i128,
    pub ended: bool,
}

impl Facts {
    /// Only a group keeps its indexes, to tell which are missing.
    pub fn add_to(self, tally: &mut Tally, keep_index: bool) {
        tally.distinct.extend(self.distinct);
        tally.indexes.extend(self.index.filter(|_| keep_index));
        tally.bytes = tally.bytes.saturating_add(self.bytes);
        tally.sum = tally.sum.saturating_add(self.amount);
        tally.ended |= self.ends;
    }
}

impl Tally {
    pub fn has_all_expected(&self) -> bool {
        !self.expected.is_empty() && self.distinct.len() >= self.expected.len()
    }

    /// The expected values that are absent; or else the absent indexes, if any item had one.
    pub fn missing(&self, size: Option<u64>) -> Vec<Missing> {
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
        let present: BTreeSet<u64> = self.indexes.iter().copied().collect();
        let Some(&highest) = present.last() else {
            return Vec::new();
        };
        let absent = (0..size.unwrap_or(highest)).filter(|index| !present.contains(index));
        absent.take(MOST_MISSING).map(Missing::Index).collect()
    }
}
