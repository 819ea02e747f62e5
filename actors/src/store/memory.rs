//! The store in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use super::{EntryKey, Operation, Record, Snapshot, Store, StoreError, Visitor};

/// A store in memory. Clones share their entries, so a test can restart an engine without a disk.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<RwLock<BTreeMap<EntryKey, Vec<u8>>>>);

impl Store for MemoryStore {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let changes: Vec<_> = records
            .iter()
            .flat_map(Record::operations)
            .collect::<Result<_, _>>()?;
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for (key, operation) in changes {
            match operation {
                Operation::Put(value) => drop(entries.insert(key, value.to_vec())),
                Operation::Append(value) => {
                    entries.entry(key).or_default().extend_from_slice(value)
                }
                Operation::Delete => drop(entries.remove(&key)),
            }
        }
        Ok(())
    }

    /// Records are applied as they come, so there is never a journal to fold.
    fn compact(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let _ = entries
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
        Ok(entries
            .values()
            .map(|value| (EntryKey::LENGTH + value.len()) as u64)
            .sum())
    }
}

/// A copy that nothing can write to.
struct Frozen(MemoryStore);

impl Snapshot for Frozen {
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.0.scan(from, visit)
    }
}
