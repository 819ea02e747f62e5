//! What an operator can do to a chain, at once or at its next start.

use std::ops::{Bound, Range, RangeBounds};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Codec, Error, StoreError, codec};

const COMMAND: u8 = 1;

/// An operator's action. [`Handle::intervene`](crate::Handle::intervene) carries it out on a
/// running chain, and [`Engine::queue_intervention`](crate::Engine::queue_intervention) stores it for one that is not running.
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
pub struct Intervention(pub(crate) AdminCommand);

// Stored by position: new commands go at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AdminCommand {
    Release(Uuid),
    Discard(Uuid),
    Forget { step: String, key: Vec<u8> },
    ReplayLetters(Range<u64>),
    DiscardLetters(Range<u64>),
    ReleaseAll(Vec<Uuid>),
    DiscardAll(Vec<Uuid>),
}

impl Intervention {
    /// Releases the open group with this [`Aggregation::id`](crate::Aggregation::id), as a flush would.
    pub fn release(group: Uuid) -> Self {
        Self(AdminCommand::Release(group))
    }

    /// Deletes the open group with this id, and its items. Its key is free to open again.
    pub fn discard(group: Uuid) -> Self {
        Self(AdminCommand::Discard(group))
    }

    /// Like [`release`](Self::release), for many groups with few commits.
    pub fn release_all(groups: impl IntoIterator<Item = Uuid>) -> Self {
        Self(AdminCommand::ReleaseAll(groups.into_iter().collect()))
    }

    /// Like [`discard`](Self::discard), for many groups with few commits.
    pub fn discard_all(groups: impl IntoIterator<Item = Uuid>) -> Self {
        Self(AdminCommand::DiscardAll(groups.into_iter().collect()))
    }

    /// Forgets a closed key of the aggregator `step`, or an id that the validator `step` has seen.
    /// `key` is any value that serializes as the key does; a validator's ids are strings.
    pub fn forget(step: impl Into<String>, key: &impl Serialize) -> Result<Self, Error> {
        Ok(Self(AdminCommand::Forget {
            step: step.into(),
            key: Codec::SelfDescribing.to_bytes(key)?,
        }))
    }

    /// Puts the dead letters with an id in `ids` back where they stopped. One that fails again gets
    /// a new id. One whose step or listener is gone stays as it is.
    pub fn replay_dead_letters(ids: impl RangeBounds<u64>) -> Self {
        Self(AdminCommand::ReplayLetters(range_of(ids)))
    }

    /// Deletes the dead letters with an id in `ids`.
    pub fn discard_dead_letters(ids: impl RangeBounds<u64>) -> Self {
        Self(AdminCommand::DiscardLetters(range_of(ids)))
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

impl AdminCommand {
    /// Leaves out the letters made from now on, so that a replay does not chase its own failures.
    pub fn for_existing(mut self, next_letter: u64) -> Self {
        if let Self::ReplayLetters(ids) | Self::DiscardLetters(ids) = &mut self {
            ids.end = ids.end.min(next_letter);
        }
        self
    }

    /// A command for many groups as one for each.
    pub fn singly(self) -> Vec<Self> {
        match self {
            Self::ReleaseAll(ids) => ids.into_iter().map(Self::Release).collect(),
            Self::DiscardAll(ids) => ids.into_iter().map(Self::Discard).collect(),
            single => vec![single],
        }
    }

    pub fn read(entry: &[u8]) -> Result<Self, StoreError> {
        codec::decode_own(codec::find_frame(entry, COMMAND)?)
    }

    pub fn entry(&self) -> Vec<u8> {
        codec::own_entry(COMMAND, self)
    }
}
