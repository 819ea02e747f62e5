//! An ordered map that lives in the store, and is read as if its own changes were already there.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Error;
use crate::persistence::{Persistence, Space};
use crate::store::Record;

/// Without a space in the store, everything stays in `fresh`.
pub(super) struct Table {
    stored: Option<(Persistence, Space)>,
    /// Entries that a scan of the store may not show yet.
    fresh: BTreeMap<u128, Vec<u8>>,
    /// Start → end of ranges in which whatever a scan shows is gone. Neighbours are joined as they
    /// are met, so reading the front of a queue does not step over each earlier removal again.
    hidden: BTreeMap<u128, u128>,
    /// Roughly the memory that the two have taken since they were last cleared.
    weight: usize,
}

const ENTRY_WEIGHT: usize = 64;

impl Table {
    pub fn new(stored: Option<(Persistence, Space)>) -> Self {
        Self {
            stored,
            fresh: BTreeMap::new(),
            hidden: BTreeMap::new(),
            weight: 0,
        }
    }

    pub fn weight(&self) -> usize {
        if self.stored.is_some() {
            self.weight
        } else {
            0
        }
    }

    /// Forgets its changes, once the store has caught up with them.
    pub fn rely_on_store(&mut self) {
        if self.stored.is_some() {
            *self = Self::new(self.stored.take());
        }
    }

    pub fn put(&mut self, id: u128, value: Vec<u8>, record: &mut Record) {
        if let Some((_, space)) = &self.stored {
            record.put(space.key(id), &value);
        }
        self.weight += ENTRY_WEIGHT + value.len();
        self.fresh.insert(id, value);
    }

    /// Takes the entry out of sight, and leaves it in the store.
    pub fn hide(&mut self, id: u128) {
        self.fresh.remove(&id);
        if self.stored.is_some() && self.past_hidden(id) == id {
            self.hidden.insert(id, id + 1);
            self.weight += ENTRY_WEIGHT;
        }
    }

    /// Removes an entry that has been hidden.
    pub fn delete(&self, id: u128, record: &mut Record) {
        if let Some((_, space)) = &self.stored {
            record.delete(space.key(id));
        }
    }

    pub fn first(&mut self, ids: Range<u128>) -> Result<Option<(u128, Vec<u8>)>, Error> {
        let fresh = self.fresh.range(ids.clone()).next().map(|(id, _)| *id);
        let stored = self.first_stored(ids.start..fresh.unwrap_or(ids.end))?;
        Ok(stored.or_else(|| fresh.map(|id| (id, self.fresh[&id].clone()))))
    }

    fn first_stored(&mut self, ids: Range<u128>) -> Result<Option<(u128, Vec<u8>)>, Error> {
        let Some((store, space)) = &self.stored else {
            return Ok(None);
        };
        let mut from = self.past_hidden(ids.start);
        let mut found = None;
        while found.is_none() && from < ids.end {
            let mut next = ids.end;
            store.scan(*space, from, |id, value| {
                if id < ids.end {
                    next = self.past_hidden(id);
                    found = (next == id).then(|| (id, value.to_vec()));
                }
                Ok(false)
            })?;
            from = next;
        }
        self.hide_range(ids.start..from);
        Ok(found)
    }

    /// The end of the hidden range that holds `id`, or `id` if none does.
    fn past_hidden(&self, id: u128) -> u128 {
        self.hidden
            .range(..=id)
            .next_back()
            .map_or(id, |(_, end)| id.max(*end))
    }

    fn hide_range(&mut self, Range { mut start, mut end }: Range<u128>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.hidden.range(..=end).next_back()
            && other_end >= start
        {
            self.hidden.remove(&other_start);
            self.weight = self.weight.saturating_sub(ENTRY_WEIGHT / 2);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.hidden.insert(start, end);
        self.weight += ENTRY_WEIGHT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Engine;
    use crate::persistence::{Role, SpaceName};

    /// The store is checkpointed at moments that the table is not told about.
    #[tokio::test]
    async fn agrees_with_a_map() {
        let directory = tempfile::tempdir().unwrap();
        let engine = Engine::open(&directory).unwrap();
        let store = engine.runtime().durable().await.unwrap().unwrap();
        let space = store
            .space(SpaceName {
                chain: "c".into(),
                step: "s".into(),
                role: Role::Queue,
            })
            .await
            .unwrap();
        let (mut table, mut model) = (Table::new(Some((store.clone(), space))), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..60 {
            let mut record = Record::default();
            for _ in 0..200 {
                let id = random.u128(0..150);
                match random.u8(0..3) {
                    0 => {
                        let value = vec![random.u8(..)];
                        table.put(id, value.clone(), &mut record);
                        model.insert(id, value);
                    }
                    1 if model.remove(&id).is_some() => {
                        table.hide(id);
                        table.delete(id, &mut record);
                    }
                    _ => {
                        let ids = id..id + random.u128(0..40);
                        let expected = model
                            .range(ids.clone())
                            .next()
                            .map(|(id, value)| (*id, value.clone()));
                        assert_eq!(table.first(ids).unwrap(), expected);
                    }
                }
            }
            store.write(record).await.unwrap();
            if random.bool() {
                store.store.with(crate::store::Store::checkpoint).unwrap();
                if random.bool() {
                    table.rely_on_store();
                }
            }
        }
    }
}
