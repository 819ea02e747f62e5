//! A store that can be closed while others still hold it, and how it is doing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use crate::store::{Record, Store};
use crate::sync::lock;
use crate::{Code, Refusal, StoreError, StoreStats};

#[derive(Clone)]
pub(crate) struct SharedStore(Arc<Shared>);

struct Shared {
    store: RwLock<Option<Box<dyn Store>>>,
    /// Set first, so that nothing new starts while the close waits.
    closed: AtomicBool,
    limit: Option<u64>,
    /// Whether it was past its limit when it was last measured.
    full: AtomicBool,
    stats: Mutex<StoreStats>,
}

impl SharedStore {
    pub fn new(store: Box<dyn Store>, limit: Option<u64>) -> Self {
        Self(Arc::new(Shared {
            store: RwLock::new(Some(store)),
            closed: false.into(),
            limit,
            full: false.into(),
            stats: StoreStats::new().into(),
        }))
    }

    pub fn with<V>(
        &self,
        work: impl FnOnce(&dyn Store) -> Result<V, StoreError>,
    ) -> Result<V, StoreError> {
        if self.0.closed.load(Relaxed) {
            return Err(StoreError::Closed);
        }
        let store = self.0.store.read().unwrap_or_else(PoisonError::into_inner);
        work(store.as_deref().ok_or(StoreError::Closed)?)
    }

    /// Waits for the commit that is under way, if any.
    pub fn close(&self) {
        self.0.closed.store(true, Relaxed);
        (self.0.store.write().unwrap_or_else(PoisonError::into_inner)).take();
    }

    pub(super) fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let bytes: usize = records.iter().map(Record::len).sum();
        let _span = tracing::trace_span!("commit", records = records.len(), bytes).entered();
        let start = Instant::now();
        let result = self.with(|store| store.append(records));
        lock(&self.0.stats).note_commit(start.elapsed(), result.is_ok());
        result.inspect_err(|cause| log_failure(cause, "commit failed"))
    }

    /// Says whether more is left to do.
    pub(super) fn checkpoint(&self) -> bool {
        let _span = tracing::debug_span!("checkpoint").entered();
        (self.with(Store::checkpoint))
            .inspect_err(|cause| log_failure(cause, "checkpoint failed; the log holds everything"))
            .unwrap_or(false)
    }

    /// Most of the log is usually superseded, so the store is full only if trimming that is no help.
    pub(super) fn measure(&self) {
        let Some(limit) = self.0.limit else { return };
        let is_past_limit = || self.with(Store::size).is_ok_and(|size| size > limit);
        while is_past_limit() && self.checkpoint() {}
        self.0.full.store(is_past_limit(), Relaxed);
    }

    /// Why no new item can be taken, if the store is past its limit.
    pub fn fullness(&self) -> Option<Refusal> {
        let limit = self.0.limit.filter(|_| self.0.full.load(Relaxed))?;
        let message = format!(
            "the store is past its limit of {limit} bytes; release or discard its groups or dead letters, or raise the limit"
        );
        Some(Refusal::new(Code::LimitExceeded, message))
    }

    pub fn stats(&self) -> StoreStats {
        StoreStats {
            bytes: self.with(Store::size).unwrap_or_default(),
            full: self.0.full.load(Relaxed),
            ..lock(&self.0.stats).clone()
        }
    }
}

fn log_failure(cause: &StoreError, what: &str) {
    if *cause != StoreError::Closed {
        tracing::error!(%cause, "{what}");
    }
}
