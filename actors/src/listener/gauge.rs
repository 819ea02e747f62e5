//! How far behind a listener is. The chain raises it and the listener's actor lowers it.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::ListenerStats;
use crate::sync::lock;
use crate::wakeup::Wakeup;

/// The most memory that one listener's results take. Past it, stored ones wait only in the store,
/// and those that are only in memory hold the chain back.
const RESIDENT_BYTES: usize = 64 << 20;

const DIED: &str = "the listener's actor died during a delivery";

pub(crate) struct Gauge {
    pub step: String,
    pub listener: String,
    pub stored: bool,
    backlog: AtomicUsize,
    limit: AtomicUsize,
    resident_bytes: AtomicUsize,
    away: AtomicBool,
    /// It is away because its actor died during a delivery.
    dead: AtomicBool,
    /// Events wait on a queue that no other listener reads.
    awaited: AtomicBool,
    /// If not, nothing more is added, so it holds nobody back.
    subscribed: AtomicBool,
    /// Its answers go on down the chain, so the later steps wait for them before they flush.
    call: AtomicBool,
    /// The segment of each item of a call that has become a dead letter, until the chain has looked.
    unanswered: Mutex<Vec<u64>>,
    /// Whether there is a `failure`, which a success can tell without the lock.
    failing: AtomicBool,
    failure: Mutex<Option<String>>,
    refused: AtomicBool,
    wakeup: Arc<Wakeup>,
}

impl Gauge {
    /// A gauge of a listener that is away and not subscribed.
    pub fn new(step: &str, listener: &str, stored: bool, wakeup: &Arc<Wakeup>) -> Arc<Self> {
        Arc::new(Self {
            step: step.into(),
            listener: listener.into(),
            stored,
            backlog: 0.into(),
            limit: usize::MAX.into(),
            resident_bytes: 0.into(),
            away: true.into(),
            dead: false.into(),
            awaited: false.into(),
            subscribed: false.into(),
            call: false.into(),
            unanswered: Mutex::default(),
            failing: false.into(),
            failure: Mutex::default(),
            refused: false.into(),
            wakeup: wakeup.clone(),
        })
    }

    pub fn subscribe(&self, subscribed: bool, limit: usize) {
        self.limit.store(limit, SeqCst);
        self.subscribed.store(subscribed, SeqCst);
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscribed.load(SeqCst)
    }

    pub fn set_call(&self, call: bool) {
        self.call.store(call, SeqCst);
    }

    pub fn is_call(&self) -> bool {
        self.call.load(SeqCst)
    }

    /// A call's item that gets no answer must stop holding the later steps' deadlines.
    pub fn note_dead_letter(&self, segment: u64) {
        if self.is_call() {
            lock(&self.unanswered).push(segment);
            self.wakeup.ask_for_tick();
        }
    }

    pub fn take_unanswered(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.unanswered))
    }

    pub fn set_away(&self, away: bool) {
        self.dead.store(false, SeqCst);
        self.away.store(away, SeqCst);
        self.wakeup.wake();
    }

    /// The listener's actor has ended. Of those that are away, only a dead one has a failure.
    pub fn note_end(&self, died: bool, span: &tracing::Span) {
        if died {
            tracing::error!(parent: span, "{DIED}");
            self.note_failure(DIED);
        } else {
            tracing::warn!(parent: span, "the listener's actor has stopped; its releases wait");
            self.note_success();
        }
        self.dead.store(died, SeqCst);
        self.away.store(true, SeqCst);
        self.wakeup.wake();
    }

    pub fn set_awaited(&self, awaited: bool) {
        self.awaited.store(awaited, SeqCst);
    }

    pub fn is_dead_and_awaited(&self) -> bool {
        self.dead.load(SeqCst) && (self.backlog() > 0 || self.awaited.load(SeqCst))
    }

    pub fn is_away(&self) -> bool {
        self.away.load(SeqCst)
    }

    pub fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    pub fn is_memory_full(&self) -> bool {
        self.resident_bytes.load(SeqCst) >= RESIDENT_BYTES
    }

    pub fn raise(&self, results: usize, bytes: usize) {
        self.backlog.fetch_add(results, SeqCst);
        self.resident_bytes.fetch_add(bytes, SeqCst);
    }

    pub fn lower(&self, results: usize, bytes: usize) {
        let held = self.resident_bytes.fetch_sub(bytes, SeqCst);
        let before = self.backlog.fetch_sub(results, SeqCst);
        let falls_below = |limit, before, by| before >= limit && before - by < limit;
        if falls_below(self.limit(), before, results) || falls_below(RESIDENT_BYTES, held, bytes) {
            self.wakeup.wake();
        }
        if before == results && results > 0 {
            self.wakeup.drained();
        }
    }

    pub fn note_failure(&self, cause: &str) {
        *lock(&self.failure) = Some(cause.into());
        self.failing.store(true, SeqCst);
    }

    pub fn note_sink_failure(&self, cause: &io::Error) {
        let is_refusal = cause.kind() == io::ErrorKind::PermissionDenied;
        self.refused.store(is_refusal, SeqCst);
        self.note_failure(&cause.to_string());
    }

    #[inline]
    pub fn note_success(&self) {
        if self.failing.load(SeqCst) && !self.dead.load(SeqCst) {
            self.failing.store(false, SeqCst);
            self.refused.store(false, SeqCst);
            *lock(&self.failure) = None;
        }
    }

    /// None once it is unsubscribed and empty.
    pub fn stats(&self) -> Option<ListenerStats> {
        let stats = ListenerStats {
            step: self.step.clone(),
            name: self.listener.clone(),
            backlog: self.backlog(),
            away: self.is_away(),
            failure: lock(&self.failure).clone(),
            refused: self.refused.load(SeqCst),
        };
        (self.is_subscribed() || stats.backlog > 0).then_some(stats)
    }
}
