//! The process's heap, as the system sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const SAMPLE_EVERY: Duration = Duration::from_millis(20);

/// Resident memory that no file backs, so the store's map is left out. Only Linux tells it.
pub fn heap() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("RssAnon:")?;
    let kibibytes: u64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

/// Samples the heap until it is dropped.
pub struct Peak(Arc<AtomicU64>);

impl Peak {
    pub fn watch() -> Self {
        let peak = Arc::new(AtomicU64::new(0));
        let watched = Arc::downgrade(&peak);
        std::thread::spawn(move || {
            while let Some((peak, now)) = watched.upgrade().zip(heap()) {
                peak.fetch_max(now, Relaxed);
                std::thread::sleep(SAMPLE_EVERY);
            }
        });
        Self(peak)
    }

    pub fn so_far(&self) -> Option<u64> {
        heap().map(|now| self.0.fetch_max(now, Relaxed).max(now))
    }
}
