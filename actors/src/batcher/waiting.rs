//! The batches that no handler has yet. No clock and no tasks.
//!
//! A batch is open to further requests until it is full or taken. It is due once it is full or has
//! lingered, and due batches are taken in the order in which they became due.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashTable;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

type Hasher<Q> = Box<dyn Fn(&Q) -> u64 + Send + Sync>;
type Relation<Q> = Box<dyn Fn(&Q, &Q) -> bool + Send + Sync>;

/// `Eq` and `Hash` for some aspect of a request, without that aspect's type.
pub(super) struct Equivalence<Q> {
    pub hash: Hasher<Q>,
    pub holds: Relation<Q>,
}

/// An equivalence, with the hash of the request at hand.
pub(super) type Probe<'a, Q> = Option<(&'a Equivalence<Q>, u64)>;

pub(super) struct Batch<Q, C> {
    pub requests: Vec<Q>,
    /// Who awaits each request.
    pub callers: Vec<SmallVec<[C; 1]>>,
    /// The hash and the place of each request, if equal ones are merged.
    distinct: HashTable<(u64, usize)>,
    key_hash: u64,
}

/// When a batch that is opened now becomes due without being full.
pub(super) enum Due {
    Now,
    At(Instant),
    Never,
}

pub(super) struct Waiting<Q, C> {
    max_size: usize,
    /// By number, which counts up.
    batches: BTreeMap<u64, Batch<Q, C>>,
    next_number: u64,
    /// The key's hash and the number of each batch that is open.
    open: HashTable<(u64, u64)>,
    /// Every batch lingers equally long, so the lowest number has the earliest time.
    lingering: BTreeMap<u64, Option<Instant>>,
    due: VecDeque<u64>,
}

impl<Q, C> Waiting<Q, C> {
    pub fn new(max_size: usize) -> Self {
        Self {
            max_size,
            batches: BTreeMap::new(),
            next_number: 0,
            open: HashTable::new(),
            lingering: BTreeMap::new(),
            due: VecDeque::new(),
        }
    }

    /// The user's comparisons run before anything changes, so their panic fails only this call.
    #[inline]
    pub fn add(
        &mut self,
        (request, caller): (Q, C),
        key: Probe<'_, Q>,
        equal: Probe<'_, Q>,
        due: impl FnOnce() -> Due,
    ) {
        let key_hash = key.map_or(0, |(_, hash)| hash);
        let has_key = |(_, number): &(u64, u64)| {
            key.is_none_or(|(same, _)| (same.holds)(&self.batches[number].requests[0], &request))
        };
        let number = match self.open.find(key_hash, has_key) {
            Some((_, number)) => *number,
            None => self.open_batch(key_hash, due()),
        };
        let Some(batch) = self.batches.get_mut(&number) else {
            return;
        };
        if let Some((same, hash)) = equal {
            let is_equal = |(_, at): &(u64, usize)| (same.holds)(&batch.requests[*at], &request);
            if let Some((_, at)) = batch.distinct.find(hash, is_equal) {
                return batch.callers[*at].push(caller);
            }
            let entry = (hash, batch.requests.len());
            batch.distinct.insert_unique(hash, entry, |(hash, _)| *hash);
        }
        batch.requests.push(request);
        batch.callers.push(smallvec![caller]);
        if batch.requests.len() >= self.max_size {
            self.close(key_hash, number);
            self.due
                .extend(self.lingering.remove(&number).map(|_| number));
        }
    }

    fn open_batch(&mut self, key_hash: u64, due: Due) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        let batch = Batch {
            requests: Vec::new(),
            callers: Vec::new(),
            distinct: HashTable::new(),
            key_hash,
        };
        self.batches.insert(number, batch);
        (self.open).insert_unique(key_hash, (key_hash, number), |(hash, _)| *hash);
        match due {
            Due::Now => self.due.push_back(number),
            Due::At(time) => drop(self.lingering.insert(number, Some(time))),
            Due::Never => drop(self.lingering.insert(number, None)),
        }
        number
    }

    fn close(&mut self, key_hash: u64, number: u64) {
        if let Ok(entry) = self.open.find_entry(key_hash, |(_, open)| *open == number) {
            entry.remove();
        }
    }

    /// Makes the batches due whose time has come by `now`, or with no time, all of them.
    pub fn end_lingering(&mut self, now: Option<Instant>) {
        while let Some(oldest) = self.lingering.first_entry()
            && now.is_none_or(|now| oldest.get().is_some_and(|time| time <= now))
        {
            self.due.push_back(oldest.remove_entry().0);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        *self.lingering.first_key_value()?.1
    }

    #[inline]
    pub fn due(&self) -> usize {
        self.due.len()
    }

    pub fn take_due(&mut self) -> Option<Batch<Q, C>> {
        let number = self.due.pop_front()?;
        let batch = self.batches.remove(&number)?;
        self.close(batch.key_hash, number);
        Some(batch)
    }
}
