//! What a window step tells the window steps after it. It is silent between two of its windows,
//! and they must not take that for silence of the input.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use crate::Time;

#[derive(Clone)]
pub(crate) struct Upstream {
    pub step: String,
    /// How much later than on time its last window comes out, once the input is silent.
    pub delay: Duration,
    /// None if each key has its own.
    watermark: Option<Arc<AtomicI64>>,
}

impl Upstream {
    pub fn new(step: &str, delay: Duration, has_watermark: bool) -> Self {
        Self {
            step: step.into(),
            delay,
            watermark: has_watermark.then(|| Arc::new(Time::NEVER.as_millis().into())),
        }
    }

    /// No window that it has yet to release ends before this.
    pub fn watermark(&self) -> Option<Time> {
        Some(Time::from_millis(self.watermark.as_ref()?.load(Relaxed)))
    }

    pub fn set_watermark(&self, time: Time) {
        (self.watermark.iter()).for_each(|it| it.store(time.as_millis(), Relaxed));
    }
}
