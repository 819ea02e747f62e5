//! A key's hash, taken once, and an index that finds things by it without holding their keys.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use hashbrown::HashTable;

/// Seeded anew in each process, so nothing stored may depend on it.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Equal keys have equal fingerprints. So do a few unequal ones, so a match must be checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint(u32);

impl Fingerprint {
    #[inline]
    pub fn of(key: &impl Hash) -> Self {
        Self::with_shard(key, 1).0
    }

    /// Also which of `shards` the key belongs to, from other bits of the same hash.
    #[inline]
    pub fn with_shard(key: &impl Hash, shards: usize) -> (Self, usize) {
        let hash = HASHER.hash_one(key);
        let shard = ((hash >> 32) * shards as u64) >> 32;
        (Self(hash as u32), shard as usize)
    }

    /// Spread over 64 bits, since a hash table looks at both ends.
    #[inline]
    pub fn for_table(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// The number is in halves, so that an entry takes 12 bytes and not 16.
#[derive(Clone, Copy, PartialEq)]
struct Entry(Fingerprint, u32, u32);

impl Entry {
    fn new(print: Fingerprint, number: u64) -> Self {
        Self(print, (number >> 32) as u32, number as u32)
    }
}

/// From fingerprints to the numbers of whatever has them.
#[derive(Default)]
pub(crate) struct Index(HashTable<Entry>);

impl Index {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.allocation_size()
    }

    #[inline]
    pub fn insert(&mut self, print: Fingerprint, number: u64) {
        let entry = Entry::new(print, number);
        self.0
            .insert_unique(print.for_table(), entry, |entry| entry.0.for_table());
    }

    /// Says whether it was there.
    #[inline]
    pub fn remove(&mut self, print: Fingerprint, number: u64) -> bool {
        let wanted = Entry::new(print, number);
        let found = self
            .0
            .find_entry(print.for_table(), |entry| *entry == wanted);
        found.map(|entry| entry.remove()).is_ok()
    }

    /// For one whose fingerprint is not known. It looks at every entry.
    pub fn print_of(&self, number: u64) -> Option<Fingerprint> {
        let has_number = |entry: &&Entry| **entry == Entry::new(entry.0, number);
        self.0.iter().find(has_number).map(|entry| entry.0)
    }

    #[inline]
    pub fn numbers(&self, print: Fingerprint) -> impl Iterator<Item = u64> {
        self.0
            .iter_hash(print.for_table())
            .filter(move |entry| entry.0 == print)
            .map(|entry| u64::from(entry.1) << 32 | u64::from(entry.2))
    }

    /// Gives back the memory of a peak that has passed.
    pub fn trim(&mut self) {
        if self.0.capacity() > 8 * self.len().max(1024) {
            self.0
                .shrink_to(2 * self.len(), |entry| entry.0.for_table());
        }
    }
}
