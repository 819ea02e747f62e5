//! The cluster's own entries in a partition's store, beside those of the engine.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{EntryKey, Record, Store};
use crate::{Codec, StoreError};

/// Far above the spaces that the engine uses.
const SPACE: u32 = u32::MAX - 1;

/// A kind of entry. Each entry belongs to a stage or an input, and has a number there.
#[derive(Clone, Copy)]
pub(in crate::cluster) enum Table {
    /// A stage's results for later stages, until they are acknowledged.
    Results = 1,
    /// How many results a stage has ever had, and the place of the last in the order.
    ResultCounts = 2,
    /// The batches of an input whose lines are not all acknowledged.
    Batches = 3,
    /// Where an input's next batch begins.
    InputCursors = 4,
}

impl Table {
    fn key(self, owner: u32, number: u64) -> EntryKey {
        let id = (self as u128) << 96 | u128::from(owner) << 64 | u128::from(number);
        EntryKey { space: SPACE, id }
    }

    pub fn put(self, owner: u32, number: u64, value: &impl Serialize, record: &mut Record) {
        let bytes = Codec::Bincode.to_bytes(value);
        let bytes = bytes.expect("the cluster's entries are plain data, below 4 GiB");
        record.put(self.key(owner, number), &bytes);
    }

    pub fn delete(self, owner: u32, number: u64, record: &mut Record) {
        record.delete(self.key(owner, number));
    }

    pub(super) fn load<T: DeserializeOwned>(
        self,
        store: &impl Store,
        owner: Option<u32>,
    ) -> Result<Vec<(u32, u64, T)>, StoreError> {
        let (first, last) = (owner.unwrap_or(0), owner.unwrap_or(u32::MAX));
        let mut found = Vec::new();
        store.scan(self.key(first, 0), &mut |key, bytes| {
            if key > self.key(last, u64::MAX) {
                return ControlFlow::Break(());
            }
            let value = Codec::from_bytes(bytes);
            found.push(value.map(|value| ((key.id >> 64) as u32, key.id as u64, value)));
            ControlFlow::Continue(())
        })?;
        (found.into_iter().collect::<Result<_, _>>())
            .map_err(|cause| StoreError::Damaged(format!("a hand-over is unreadable: {cause}")))
    }
}
