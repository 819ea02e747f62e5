//! A store in memory that fails at a chosen operation.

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
    pub entries: MemoryStore,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    operations: usize,
    fault: Option<(usize, Fault)>,
    is_off: bool,
}

impl Disk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Appends and scans so far.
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

    fn operate(&self, work: impl FnOnce()) -> Result<(), StoreError> {
        let mut state = self.state();
        if state.is_off {
            return Err(StoreError::Access("the power is off".into()));
        }
        let number = state.operations;
        state.operations += 1;
        let Some((_, fault)) = state.fault.take_if(|(at, _)| *at == number) else {
            work();
            return Ok(());
        };
        if fault == Fault::PowerCutAfterSync {
            work();
        }
        state.is_off = fault != Fault::Error;
        Err(StoreError::Access(format!("{fault:?}")))
    }
}

impl Store for Disk {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        self.operate(|| self.entries.append(records).unwrap())
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.operate(|| ())?;
        self.entries.scan(from, visit)
    }
}
