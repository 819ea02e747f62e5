//! Which space of the store holds what.

use serde::{Deserialize, Serialize};

use crate::store::EntryKey;
use crate::{Error, codec};

/// The catalog's own space. An entry's id is the number of the space that it names.
pub(crate) const CATALOG: Space = Space(0);
const NAME: u8 = 1;

/// One collection of entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Space(pub(super) u32);

impl Space {
    pub fn key(self, id: impl Into<u128>) -> EntryKey {
        EntryKey {
            space: self.0,
            id: id.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SpaceName {
    /// Empty for what several chains share.
    pub chain: String,
    /// Empty for what belongs to the whole chain.
    pub step: String,
    pub role: Role,
}

impl SpaceName {
    pub fn new(chain: &str, step: &str, role: Role) -> Self {
        let (chain, step) = (chain.into(), step.into());
        Self { chain, step, role }
    }

    pub(super) fn entry(&self) -> Vec<u8> {
        codec::own_entry(NAME, self)
    }

    /// Reads an entry of the catalog.
    pub fn read(id: u128, entry: &[u8]) -> Result<(Self, Space), Error> {
        Ok((
            codec::decode_own(codec::find_frame(entry, NAME)?)?,
            Space(id as u32),
        ))
    }
}

// Stored by position: new roles go at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    Clock,
    Positions,
    DeadLetters,
    Groups,
    ClosedIds,
    Subscriptions,
    Outbox { listener: String },
    SeenIds,
    Queue,
    QueueIndex,
    Counts,
    Interventions,
    Watermark,
}
