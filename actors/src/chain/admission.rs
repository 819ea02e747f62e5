//! What a store that is past its limit still takes: items that complete open groups, since those
//! make room. It is decided before the chain runs, so a refused item leaves no trace in any step.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde::Serialize;

use super::admin::GroupQuery;
use super::control::Controller;
use crate::persistence::Persistence;
use crate::refusal::guarded;
use crate::{Codec, Refusal, Time};

/// The group that an item would join, for
/// [`Handle::complete_groups_when_full`](crate::Handle::complete_groups_when_full).
#[derive(Clone, Debug)]
pub struct Destination {
    step: String,
    key: Vec<u8>,
    ends: bool,
}

impl Destination {
    /// The group with this key in the aggregator `step`.
    pub fn new(step: impl Into<String>, key: &impl Serialize) -> Result<Self, Refusal> {
        Ok(Self {
            step: step.into(),
            key: Codec::SelfDescribing.to_bytes(key)?,
            ends: false,
        })
    }

    /// Says whether the item closes the group whatever its size, as an end marker does.
    #[must_use]
    pub fn ending(self, ends: bool) -> Self {
        Self { ends, ..self }
    }
}

type DestinationOf<T> = Box<dyn Fn(&T, Time) -> Option<Destination> + Send + Sync>;

pub(super) struct Admission<T> {
    pub destination_of: OnceLock<DestinationOf<T>>,
    pub controller: Controller,
    pub persistence: Persistence,
}

/// How many items of a submission join each group, and whether one of them ends it.
pub(super) type Joining = HashMap<(String, Vec<u8>), (u64, bool)>;

impl<T> Admission<T> {
    pub fn is_store_full(&self) -> bool {
        self.persistence.store.fullness().is_some()
    }

    /// None unless the store is full and every item would join a group.
    pub fn joining(&self, items: &[T], now: Time) -> Option<Joining> {
        let destination_of = self.destination_of.get().filter(|_| self.is_store_full())?;
        let mut joining = Joining::new();
        for item in items {
            let Destination { step, key, ends } =
                guarded(|| Ok(destination_of(item, now))).ok()??;
            let group = joining.entry((step, key)).or_default();
            *group = (group.0 + 1, group.1 || ends);
        }
        Some(joining)
    }

    /// Whether each of these groups is open, and would be complete.
    pub async fn completes(&self, joining: Joining) -> bool {
        for ((step, key), (items, ends)) in joining {
            let found = self.controller.query(GroupQuery::Key { step, key }).await;
            let completes = found.unwrap_or_default().pop().is_some_and(|group| {
                let (count, size) = (group.aggregation.count, group.aggregation.size);
                ends || size.is_some_and(|size| count + items >= size)
            });
            if !completes {
                return false;
            }
        }
        true
    }
}
