//! How many aggregates each rule holds open, and the heartbeat that logs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use super::LOG;
use super::ruleset::Ruleset;

/// One rule's count.
#[derive(Clone, Default)]
pub(super) struct Pending(Arc<AtomicUsize>);

impl Pending {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// A group's share of its rule's count. It is given back on drop, so the count stays true however
/// the group ends: closed, or discarded after a failed commit.
#[derive(Default)]
pub(super) struct Share {
    of: Option<Pending>,
    size: usize,
}

impl Share {
    pub fn grow_to<'a>(&mut self, size: usize, of: impl FnOnce() -> Option<&'a Pending>) {
        if size <= self.size {
            return;
        }
        if self.of.is_none() {
            self.of = of().cloned();
        }
        if let Some(pending) = &self.of {
            pending.0.fetch_add(size - self.size, Ordering::Relaxed);
            self.size = size;
        }
    }
}

/// A copy of a group is not a further open one.
impl Clone for Share {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(pending) = &self.of {
            pending.0.fetch_sub(self.size, Ordering::Relaxed);
        }
    }
}

/// Logs the pending counts every `Heartbeat` seconds of real time, until it is dropped.
pub(super) struct Heartbeat {
    _stop: mpsc::Sender<()>,
}

impl Heartbeat {
    pub fn start(ruleset: Arc<Ruleset>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            while stopped.recv_timeout(ruleset.heartbeat) == Err(RecvTimeoutError::Timeout) {
                log(&ruleset);
            }
        };
        if let Err(cause) = thread::Builder::new()
            .name("gatherer-heartbeat".into())
            .spawn(beat)
        {
            tracing::warn!(target: LOG, %cause, "pending counts will not be logged");
        }
        Self { _stop: stop }
    }
}

pub(super) fn log(ruleset: &Ruleset) {
    for (rule, pending) in ruleset.pending() {
        tracing::info!(target: LOG, node = ruleset.name, rule, pending, "heartbeat");
    }
}
