//! What an operator can do to a chain, at once or at its next start.

use std::ops::{Bound, Range, RangeBounds};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::dead_letter::DeadLetters;
use crate::persistence::{Lane, Role, SpaceName};
use crate::store::Record;
use crate::{Codec, Engine, Error, StoreError, codec};

const DEED: u8 = 1;

/// An operator's action. [`Handle::intervene`](crate::Handle::intervene) carries it out on a
/// running chain, and [`Engine::queue_intervention`] stores it for one that is not running.
///
/// ```
/// # use gatherer_actors::{Aggregator, Engine, Intervention};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let orders = Aggregator::groups("orders", |order: &u32| *order).max_size(2).start(&engine).await?;
/// orders.send(7).await?;
///
/// let oldest = orders.open_groups(1).await?.remove(0);
/// assert_eq!(orders.intervene(Intervention::discard(oldest.aggregation.id)).await?, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Intervention(pub(crate) Deed);

// Stored by position: new deeds go at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Deed {
    Release(Uuid),
    Discard(Uuid),
    Forget { step: String, key: Vec<u8> },
    ReplayLetters(Range<u64>),
    DiscardLetters(Range<u64>),
}

impl Intervention {
    /// Releases the open group with this [`Aggregation::id`](crate::Aggregation::id), as a flush would.
    pub fn release(group: Uuid) -> Self {
        Self(Deed::Release(group))
    }

    /// Deletes the open group with this id, and its items. Its key is free to open again.
    pub fn discard(group: Uuid) -> Self {
        Self(Deed::Discard(group))
    }

    /// Forgets a closed key of the aggregator `step`, or an id that the validator `step` has seen.
    /// `key` is any value that serializes as the key does; a validator's ids are strings.
    pub fn forget(step: impl Into<String>, key: &impl Serialize) -> Result<Self, Error> {
        Ok(Self(Deed::Forget {
            step: step.into(),
            key: Codec::SelfDescribing.to_bytes(key)?,
        }))
    }

    /// Puts the dead letters with an id in `ids` back where they stopped. One that fails again gets
    /// a new id. One whose step or listener is gone stays as it is.
    pub fn replay_dead_letters(ids: impl RangeBounds<u64>) -> Self {
        Self(Deed::ReplayLetters(range_of(ids)))
    }

    /// Deletes the dead letters with an id in `ids`.
    pub fn discard_dead_letters(ids: impl RangeBounds<u64>) -> Self {
        Self(Deed::DiscardLetters(range_of(ids)))
    }
}

pub(crate) fn range_of(ids: impl RangeBounds<u64>) -> Range<u64> {
    let start = match ids.start_bound() {
        Bound::Included(id) => *id,
        Bound::Excluded(id) => id.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match ids.end_bound() {
        Bound::Included(id) => id.saturating_add(1),
        Bound::Excluded(id) => *id,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl Deed {
    /// Leaves out the letters made from now on, so that a replay does not chase its own failures.
    pub fn for_existing(mut self, letters: &DeadLetters) -> Self {
        if let Self::ReplayLetters(ids) | Self::DiscardLetters(ids) = &mut self {
            ids.end = ids.end.min(letters.next_id());
        }
        self
    }

    pub fn read(entry: &[u8]) -> Result<Self, StoreError> {
        codec::decode_own(codec::find_frame(entry, DEED)?)
    }

    pub fn entry(&self) -> Vec<u8> {
        let mut entry = Vec::new();
        codec::own_frame(DEED, self, &mut entry);
        entry
    }
}

impl Engine {
    /// Stores an intervention for a chain that is not running, whose types need not be known. The
    /// chain carries it out when it next starts, before any timer fires. Dead letters are discarded
    /// at once, since that needs no types.
    pub async fn queue_intervention(
        &self,
        chain: &str,
        Intervention(deed): Intervention,
    ) -> Result<(), Error> {
        let not_stored = || Error::NotFound(format!("stored chain `{chain}`"));
        let store = self.core().durable().await?.ok_or_else(not_stored)?;
        if store.spaces_of(chain).await.is_empty() {
            return Err(not_stored());
        }
        let _not_running = self.reserve(chain)?;
        store.catch_up().await?;
        let name = |role| SpaceName {
            chain: chain.into(),
            step: String::new(),
            role,
        };
        let letters =
            DeadLetters::load(store.clone(), store.space(name(Role::DeadLetters)).await?)?;
        let mut record = Record::default();
        match deed.for_existing(&letters) {
            Deed::DiscardLetters(ids) => letters.remove_all(ids, &mut record)?,
            deed => {
                let (space, mut next) = (store.space(name(Role::Interventions)).await?, 0);
                store.scan(space, 0, |id, _| {
                    next = id + 1;
                    Ok(true)
                })?;
                record.put(space.key(next), &deed.entry());
            }
        }
        Ok(store.commit(record, &Lane::default()).done().await?)
    }
}
