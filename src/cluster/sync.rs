//! Locks that outlast a panic, and tasks that end with their owner.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::task::JoinHandle;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It is cancelled when this is dropped.
pub(super) struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(tracing::Instrument::in_current_span(work)))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
