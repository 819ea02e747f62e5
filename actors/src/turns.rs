//! Keeps one listener's crashes from being counted against another's slow delivery.
//!
//! A suspect is a result that has a crash stored against it. It is delivered while no other result
//! of an earlier run is, anywhere in the engine, so a further crash is its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SHARES: u32 = 1 << 24;
/// A delivery may hang, or wait for the very one that it holds up. Once anyone has waited this
/// long, nobody waits again in this run.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Turns(Arc<Semaphore>);

/// Held for as long as the process could die of one delivery.
#[derive(Default)]
pub(crate) struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(SHARES as usize)))
    }

    /// A turn beside others, unless a suspect has or awaits its own.
    pub fn try_shared(&self) -> Option<Turn> {
        let _permit = self.0.clone().try_acquire_owned().ok();
        (_permit.is_some() || self.0.is_closed()).then_some(Turn { _permit })
    }

    pub async fn wait(self, is_suspect: bool) -> Turn {
        let shares = if is_suspect { SHARES } else { 1 };
        let permit = tokio::time::timeout(PATIENCE, self.0.clone().acquire_many_owned(shares));
        let _permit = (permit.await.inspect_err(|_| self.0.close()).ok()).and_then(Result::ok);
        Turn { _permit }
    }
}
