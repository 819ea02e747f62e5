//! Which space of the store holds what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Lane, Persistence};
use crate::store::{EntryKey, Record};
use crate::{Error, codec};

/// The catalog's own space. An entry's id is the number of the space that it names.
pub(crate) const CATALOG: Space = Space(0);
const NAME: u8 = 1;

/// One collection of entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Space(u32);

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
}

pub(super) type Catalog = BTreeMap<SpaceName, Space>;

impl Persistence {
    pub(super) async fn load_catalog(&self) -> Result<(), Error> {
        self.catch_up().await?;
        let mut catalog = self.catalog.lock().await;
        self.scan(CATALOG, 0, |id, entry| {
            catalog.extend([SpaceName::read(id, entry)?]);
            Ok(true)
        })
    }

    /// The space of this name, which is created if it is new.
    pub async fn space(&self, name: SpaceName) -> Result<Space, Error> {
        let mut catalog = self.catalog.lock().await;
        if let Some(space) = catalog.get(&name) {
            return Ok(*space);
        }
        let space = Space(catalog.values().map(|space| space.0).max().unwrap_or(0) + 1);
        let (mut record, mut entry) = (Record::default(), Vec::new());
        codec::own_frame(NAME, &name, &mut entry);
        record.put(CATALOG.key(space.0), &entry);
        self.commit(record, &Lane::default()).done().await?;
        catalog.insert(name, space);
        Ok(space)
    }

    pub async fn spaces(&self) -> Vec<(SpaceName, Space)> {
        self.catalog
            .lock()
            .await
            .iter()
            .map(|(name, space)| (name.clone(), *space))
            .collect()
    }

    pub async fn spaces_of(&self, chain: &str) -> Vec<(SpaceName, Space)> {
        self.spaces()
            .await
            .into_iter()
            .filter(|(name, _)| name.chain == chain)
            .collect()
    }
}
