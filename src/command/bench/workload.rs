//! The messages of a benchmark, and the check of what becomes of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gatherer::Release;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::arguments::{Bench, Keys};

/// A group's number, or 128 bits that stand for a UUID. It is one type for both, since the engine
/// takes a minute to compile for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupKey(u64, u64);

impl GroupKey {
    #[inline]
    pub fn of(group: u64, keys: Keys) -> Self {
        match keys {
            Keys::Counter | Keys::Hot => Self(0, group),
            Keys::Uuid => {
                let bits = xxh3_128(&group.to_le_bytes());
                Self((bits >> 64) as u64, bits as u64)
            }
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub group: u64,
    /// Counted up by its sender.
    pub number: u64,
    pub payload: String,
}

/// One sender's part of the work.
pub struct Share {
    pub messages: u64,
    sender: u64,
    senders: u64,
    /// None if all messages have one key.
    open: Option<u64>,
    size: u64,
    payload: String,
}

impl Share {
    pub fn of(bench: &Bench, sender: u64) -> Self {
        let share = |all: u64| all / bench.senders + u64::from(sender < all % bench.senders);
        Self {
            messages: share(bench.messages.get()),
            sender,
            senders: bench.senders,
            open: (bench.keys != Keys::Hot).then(|| share(bench.open_groups.get()).max(1)),
            size: bench.group_size.get(),
            payload: "x".repeat(bench.payload as usize),
        }
    }

    pub fn item(&self, number: u64) -> Item {
        let group = self.open.map_or(0, |open| {
            let (turn, place) = (number / open, number % open);
            (turn / self.size * open + place) * self.senders + self.sender
        });
        Item {
            group,
            number,
            payload: self.payload.clone(),
        }
    }
}

/// What the releases held.
pub struct Check {
    keys: Keys,
    size: u64,
    payload: usize,
    /// Senders that share a key are in no order among themselves.
    ordered: bool,
    pub groups: AtomicU64,
    pub items: AtomicU64,
    pub wrong: AtomicU64,
}

impl Check {
    pub fn new(bench: &Bench) -> Self {
        Self {
            keys: bench.keys,
            size: bench.group_size.get(),
            payload: bench.payload as usize,
            ordered: bench.keys != Keys::Hot || bench.senders == 1,
            groups: 0.into(),
            items: 0.into(),
            wrong: 0.into(),
        }
    }

    pub fn note(&self, release: &Release<GroupKey, Vec<Item>>) {
        let items = &release.body;
        let belongs = |item: &Item| {
            GroupKey::of(item.group, self.keys) == release.key && item.payload.len() == self.payload
        };
        let right = (items.len() as u64 == self.size) != release.partial
            && items.iter().all(belongs)
            && (!self.ordered || items.is_sorted_by(|a, b| a.number < b.number));
        self.groups.fetch_add(1, Relaxed);
        self.items.fetch_add(items.len() as u64, Relaxed);
        if !right {
            self.wrong.fetch_add(1, Relaxed);
        }
    }
}
