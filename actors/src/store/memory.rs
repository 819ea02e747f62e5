//! The store in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use super::error::StoreError;
use super::interface::{Snapshot, Store, Visitor};
use super::record::{EntryKey, Operation, Record};

/// A store in memory. Clones share their entries, so a test can restart an engine without a disk.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<RwLock<Entries>>);

#[derive(Clone, Debug, Default)]
struct Entries {
    values: BTreeMap<EntryKey, Vec<u8>>,
    /// Kept up, since a limit asks for it after each commit.
    bytes: usize,
}

impl Entries {
    fn change(&mut self, key: EntryKey, operation: Operation<'_>) {
        let size = |value: &Vec<u8>| EntryKey::LENGTH + value.len();
        let old = self.values.remove(&key);
        self.bytes -= old.as_ref().map_or(0, size);
        let value = match operation {
            Operation::Put(value) => value.to_vec(),
            Operation::Append(more) => {
                let mut value = old.unwrap_or_default();
                value.extend_from_slice(more);
                value
            }
            Operation::Delete => return,
        };
        self.bytes += size(&value);
        self.values.insert(key, value);
    }
}

impl Store for MemoryStore {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let changes: Vec<_> = records
            .iter()
            .flat_map(Record::operations)
            .collect::<Result<_, _>>()?;
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for (key, operation) in changes {
            entries.change(key, operation);
        }
        Ok(())
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let _ = entries
            .values
            .range(from..)
            .try_for_each(|(key, value)| visit(*key, value));
        Ok(())
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Ok(Box::new(Frozen(Self(Arc::new(RwLock::new(
            entries.clone(),
        ))))))
    }

    fn size(&self) -> Result<u64, StoreError> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Ok(entries.bytes as u64)
    }
}

/// A copy that nothing can write to.
struct Frozen(MemoryStore);

impl Snapshot for Frozen {
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.0.scan(from, visit)
    }
}
