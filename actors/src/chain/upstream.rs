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
    /// How far its watermark stays behind a time that a replay is moved to.
    pub wait: Duration,
    /// None if each key has its own.
    watermark: Option<Arc<AtomicI64>>,
}

impl Upstream {
    /// For a step with this `quiet` and `wait` of its own, on top of those of its feeders.
    pub fn new(
        step: &str,
        [quiet, wait]: [Duration; 2],
        is_by_key: bool,
        feeders: &[Self],
    ) -> Self {
        let most = |of: fn(&Self) -> Duration| feeders.iter().map(of).max().unwrap_or_default();
        Self {
            step: step.into(),
            delay: quiet.saturating_add(most(|it| it.delay)),
            wait: wait.saturating_add(most(|it| it.wait)),
            watermark: (!is_by_key).then(|| Arc::new(Time::NEVER.as_millis().into())),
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
