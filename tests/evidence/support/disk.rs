//! A store in memory that behaves like the one on disk, and fails at a chosen operation.

use std::sync::{Arc, Mutex, MutexGuard};

use gatherer::store::{EntryKey, MemoryStore, Record, Store, StoreError, Visitor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The operation fails, and the next ones work.
    Error,
    /// The power goes before the operation is synced, so it is lost.
    PowerCutBeforeSync,
    /// The power goes after it is synced, and before anybody hears of that.
    PowerCutAfterSync,
}

#[derive(Clone, Default)]
pub struct Disk {
    /// A scan sees only this, so a read that does not wait for a compaction misses something.
    pub compacted: MemoryStore,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    journal: Vec<Record>,
    operations: usize,
    fault: Option<(usize, Fault)>,
    is_off: bool,
}

impl Disk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Appends, compactions and scans so far.
    pub fn operations(&self) -> usize {
        self.state().operations
    }

    pub fn fail_at(&self, operation: usize, fault: Fault) {
        self.state().fault = Some((operation, fault));
    }

    pub fn is_off(&self) -> bool {
        self.state().is_off
    }

    pub fn switch_on(&self) {
        self.state().is_off = false;
    }

    fn operate(&self, work: impl FnOnce(&mut State)) -> Result<(), StoreError> {
        let mut state = self.state();
        if state.is_off {
            return Err(StoreError::Access("the power is off".into()));
        }
        let number = state.operations;
        state.operations += 1;
        let Some((_, fault)) = state.fault.take_if(|(at, _)| *at == number) else {
            work(&mut state);
            return Ok(());
        };
        if fault == Fault::PowerCutAfterSync {
            work(&mut state);
        }
        state.is_off = fault != Fault::Error;
        Err(StoreError::Access(format!("{fault:?}")))
    }
}

impl Store for Disk {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        self.operate(|state| state.journal.extend_from_slice(records))
    }

    fn compact(&self) -> Result<(), StoreError> {
        self.operate(|state| {
            let journal = std::mem::take(&mut state.journal);
            self.compacted.append(&journal).unwrap();
        })
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.operate(|_| ())?;
        self.compacted.scan(from, visit)
    }
}
