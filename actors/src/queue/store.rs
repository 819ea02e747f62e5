//! A queue's events in the order of reading, and the index that finds them by correlation id.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::event::CorrelationId;
use super::table::Table;
use crate::chain::ChainContext;
use crate::persistence::{Role, Space};
use crate::store::Record;
use crate::{Error, StoreError, Time, codec};

/// An event's place is its priority, highest first, and then its number. In the index, the start of
/// a hash of its correlation id comes before those.
const NUMBER_BITS: u32 = 48;
const PLACE_BITS: u32 = 32 + NUMBER_BITS;
const PLACES: u128 = 1 << PLACE_BITS;

/// The index's entry for `(next number, depth)`. No event gets its number.
pub(crate) const COUNTERS: u128 = u128::MAX;

const META: u8 = 1;
const BODY: u8 = 2;
/// Only an event that is suspected of killing the process has this.
const CRASHES: u8 = 3;

/// Changes are dropped from memory, and read from the store, once they weigh this much.
const MOST_WEIGHT: usize = 8 << 20;

/// What the queue knows of an event, whatever its type.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct EventMeta {
    pub id: Uuid,
    pub correlation: CorrelationId,
    pub count: u64,
    pub threshold: u64,
    pub arrival: Time,
    pub backouts: u32,
    /// It was in a merged event that failed, so it is merged no more.
    pub alone: bool,
}

#[derive(Clone)]
pub(super) struct StoredEvent {
    pub place: u128,
    pub meta: EventMeta,
    pub body: Vec<u8>,
    /// As the listeners' `Caution` counts them.
    pub crashes: Option<u32>,
}

impl StoredEvent {
    fn read(place: u128, entry: &[u8]) -> Result<Self, StoreError> {
        let meta = codec::decode_own(codec::find_frame(entry, META)?)?;
        let crashes = (codec::frames(entry).flatten()).find(|(tag, _)| *tag == CRASHES);
        Ok(Self {
            place,
            meta,
            crashes: crashes
                .map(|(_, count)| codec::decode_own(count))
                .transpose()?,
            body: codec::find_frame(entry, BODY)?.to_vec(),
        })
    }

    fn entry(&self) -> Vec<u8> {
        let mut entry = Vec::with_capacity(self.body.len() + 80);
        codec::own_frame(META, &self.meta, &mut entry);
        codec::raw_frame(BODY, &self.body, &mut entry);
        if let Some(crashes) = self.crashes {
            codec::own_frame(CRASHES, &crashes, &mut entry);
        }
        entry
    }

    /// Events are numbered in the order of their writing.
    pub fn number(&self) -> u64 {
        (self.place % (1 << NUMBER_BITS)) as u64
    }

    /// The places of the later events of the same priority.
    pub fn later_places(&self) -> Range<u128> {
        self.place + 1..((self.place >> NUMBER_BITS) + 1) << NUMBER_BITS
    }

    fn index_id(&self) -> Option<u128> {
        (self.meta.correlation != CorrelationId::NONE)
            .then(|| index_prefix(self.meta.correlation) | self.place)
    }
}

/// Users' own ids may share a prefix or be mostly zeros, so they are hashed.
fn index_prefix(correlation: CorrelationId) -> u128 {
    let hash = CorrelationId::hash(correlation.0).0;
    // The top bit stays clear, so that no range of the index overflows or reaches the counters.
    u128::from_be_bytes(std::array::from_fn(|place| hash[place])) >> (PLACE_BITS + 1) << PLACE_BITS
}

fn read_counters(entry: &[u8]) -> Result<(u64, u64), StoreError> {
    codec::decode_own(codec::find_frame(entry, META)?)
}

/// How many events a stored queue holds, given the [`COUNTERS`] entry of its index.
pub(crate) fn stored_depth(counters: &[u8]) -> Result<u64, StoreError> {
    read_counters(counters).map(|(_, depth)| depth)
}

pub(super) struct QueueStore {
    events: Table,
    index: Table,
    counters_space: Option<Space>,
    next: u64,
    depth: u64,
    saved: (u64, u64),
    /// The weight that was left when memory was last freed.
    floor: usize,
}

impl QueueStore {
    pub const EVERYWHERE: Range<u128> = 0..PLACES;

    pub fn in_memory() -> Self {
        Self {
            events: Table::new(None),
            index: Table::new(None),
            counters_space: None,
            next: 0,
            depth: 0,
            saved: (0, 0),
            floor: 0,
        }
    }

    pub async fn load(context: &ChainContext, step: &str) -> Result<Self, Error> {
        let (Some(events), Some(index)) = (
            context.claim(step, Role::Queue).await?,
            context.claim(step, Role::QueueIndex).await?,
        ) else {
            return Ok(Self::in_memory());
        };
        let counters = context.persistence.get(index, COUNTERS)?;
        let saved = counters
            .map(|entry| read_counters(&entry))
            .transpose()?
            .unwrap_or((0, 0));
        let table = |space| Table::new(Some((context.persistence.clone(), space)));
        Ok(Self {
            events: table(events),
            index: table(index),
            counters_space: Some(index),
            next: saved.0,
            depth: saved.1,
            saved,
            floor: 0,
        })
    }

    pub fn is_stored(&self) -> bool {
        self.counters_space.is_some()
    }

    /// How many events it holds, with those that are taken and not yet removed.
    pub fn depth(&self) -> u64 {
        self.depth
    }

    pub fn next_number(&self) -> u64 {
        self.next
    }

    pub fn is_heavy(&self) -> bool {
        self.weight() > self.floor + MOST_WEIGHT
    }

    fn weight(&self) -> usize {
        self.events.weight() + self.index.weight()
    }

    /// Frees memory once the store has caught up. The events that readers hold stay out of sight.
    pub fn rely_on_store<'a>(&mut self, held: impl Iterator<Item = &'a StoredEvent>) {
        self.events.rely_on_store();
        self.index.rely_on_store();
        held.for_each(|event| self.take(event));
        // What readers hold cannot be dropped, so it must not count as a reason to try again.
        self.floor = self.weight();
    }

    pub fn add(&mut self, priority: i32, meta: EventMeta, body: Vec<u8>, record: &mut Record) {
        let place = u128::from(i32::MAX.abs_diff(priority)) << NUMBER_BITS | u128::from(self.next);
        self.next += 1;
        self.depth += 1;
        self.put_back(
            &StoredEvent {
                place,
                meta,
                body,
                crashes: None,
            },
            record,
        );
    }

    /// Returns a taken event to its place, with its meta as it is now.
    pub fn put_back(&mut self, event: &StoredEvent, record: &mut Record) {
        self.events.put(event.place, event.entry(), record);
        if let Some(id) = event.index_id() {
            self.index.put(id, Vec::new(), record);
        }
    }

    /// Changes what a restart finds of an event that stays taken.
    pub fn rewrite(&mut self, event: &StoredEvent, record: &mut Record) {
        self.events.put(event.place, event.entry(), record);
        self.events.hide(event.place);
    }

    /// Hides the event from other readers. A restart brings it back.
    pub fn take(&mut self, event: &StoredEvent) {
        self.events.hide(event.place);
        event
            .index_id()
            .into_iter()
            .for_each(|id| self.index.hide(id));
    }

    /// Removes a taken event for good.
    pub fn remove(&mut self, event: &StoredEvent, record: &mut Record) {
        self.events.delete(event.place, record);
        event
            .index_id()
            .into_iter()
            .for_each(|id| self.index.delete(id, record));
        self.depth = self.depth.saturating_sub(1);
    }

    /// The first event at one of these places.
    pub fn first(&mut self, places: Range<u128>) -> Result<Option<StoredEvent>, Error> {
        Ok(self
            .events
            .first(places)?
            .map(|(place, entry)| StoredEvent::read(place, &entry))
            .transpose()?)
    }

    /// The first event with this correlation id at one of these places.
    pub fn first_with(
        &mut self,
        correlation: CorrelationId,
        places: Range<u128>,
    ) -> Result<Option<StoredEvent>, Error> {
        let prefix = index_prefix(correlation);
        let mut ids = prefix + places.start..prefix + places.end;
        while let Some((id, _)) = self.index.first(ids.clone())? {
            let place = id % PLACES;
            if let Some(event) = self
                .first(place..place + 1)?
                .filter(|event| event.meta.correlation == correlation)
            {
                return Ok(Some(event));
            }
            ids.start = id + 1;
        }
        Ok(None)
    }

    pub fn save(&mut self, record: &mut Record) {
        if let Some(space) = self
            .counters_space
            .filter(|_| self.saved != (self.next, self.depth))
        {
            self.saved = (self.next, self.depth);
            let mut entry = Vec::new();
            codec::own_frame(META, &self.saved, &mut entry);
            record.put(space.key(COUNTERS), &entry);
        }
    }
}
