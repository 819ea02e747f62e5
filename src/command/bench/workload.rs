//! The messages of a benchmark, and the check of what becomes of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gatherer::{Key, Release};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::arguments::{Bench, Keys};

pub trait GroupKey: Key + Copy {
    fn of(group: u64) -> Self;
}

impl GroupKey for u64 {
    fn of(group: u64) -> Self {
        group
    }
}

impl GroupKey for Uuid {
    fn of(group: u64) -> Self {
        Self::from_u128(xxh3_128(&group.to_le_bytes()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item<K> {
    pub group: K,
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

    pub fn item<K: GroupKey>(&self, number: u64) -> Item<K> {
        let group = self.open.map_or(0, |open| {
            let (turn, place) = (number / open, number % open);
            (turn / self.size * open + place) * self.senders + self.sender
        });
        Item {
            group: K::of(group),
            number,
            payload: self.payload.clone(),
        }
    }
}

/// What the releases held.
pub struct Check {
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
            size: bench.group_size.get(),
            payload: bench.payload as usize,
            ordered: bench.keys != Keys::Hot || bench.senders == 1,
            groups: 0.into(),
            items: 0.into(),
            wrong: 0.into(),
        }
    }

    pub fn note<K: GroupKey>(&self, release: &Release<K, Vec<Item<K>>>) {
        let items = &release.body;
        let belongs =
            |item: &Item<K>| item.group == release.key && item.payload.len() == self.payload;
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
