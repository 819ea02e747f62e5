//! A store that counts what is written, and fails or stalls on demand.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use gatherer_actors::store::{EntryKey, Record, Snapshot, Store, StoreError, Visitor};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct Disk(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
    waiting: Notify,
}

#[derive(Default)]
struct State {
    commits: usize,
    bytes: usize,
    entries_read: usize,
    failing: Range<usize>,
    unreadable: bool,
    stalled: bool,
}

/// Commits wait until this is dropped.
pub struct Stall(Disk);

struct Wrapped<S>(Disk, S);

impl Disk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    pub fn around<S: Store>(&self, store: S) -> impl Store + use<S> {
        Wrapped(self.clone(), store)
    }

    /// How many commits have been tried.
    pub fn commits(&self) -> usize {
        self.state().commits
    }

    pub fn bytes(&self) -> usize {
        self.state().bytes
    }

    /// How many entries scans have visited.
    pub fn entries_read(&self) -> usize {
        self.state().entries_read
    }

    /// Fails these commits, counted from the next as 0.
    pub fn fail(&self, commits: Range<usize>) {
        let mut state = self.state();
        state.failing = state.commits + commits.start..state.commits.saturating_add(commits.end);
    }

    pub fn fail_reads(&self) {
        self.state().unreadable = true;
    }

    pub fn mend(&self) {
        let mut state = self.state();
        (state.failing, state.unreadable) = (0..0, false);
    }

    pub fn stall(&self) -> Stall {
        self.state().stalled = true;
        Stall(self.clone())
    }
}

impl Stall {
    /// Returns once a commit is held up.
    pub async fn reached(&self) {
        self.0.0.waiting.notified().await;
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.state().stalled = false;
        self.0.0.resumed.notify_all();
    }
}

impl<S: Store> Store for Wrapped<S> {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let Self(disk, store) = self;
        let mut state = disk.state();
        if state.stalled {
            disk.0.waiting.notify_one();
            state = disk
                .0
                .resumed
                .wait_while(state, |state| state.stalled)
                .unwrap();
        }
        let number = state.commits;
        state.commits += 1;
        if state.failing.contains(&number) {
            return Err(StoreError::Access("the disk is full".into()));
        }
        state.bytes += records
            .iter()
            .map(|record| record.as_bytes().len())
            .sum::<usize>();
        drop(state);
        store.append(records)
    }

    fn checkpoint(&self) -> Result<bool, StoreError> {
        self.1.checkpoint()
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        self.1.snapshot()
    }

    fn size(&self) -> Result<u64, StoreError> {
        self.1.size()
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        if self.0.state().unreadable {
            return Err(StoreError::Access("the disk cannot be read".into()));
        }
        self.1.scan(from, &mut |key, entry| {
            self.0.state().entries_read += 1;
            visit(key, entry)
        })
    }
}
