//! Telling a user's actor that stopped in order from one that died.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What is known of how an actor ended.
pub(super) struct Fate {
    pub is_connected: Box<dyn Fn() -> bool + Send + Sync>,
    pub stopped_in_order: AtomicBool,
    /// It took a delivery and gave no answer, and has given none since.
    pub left_unanswered: AtomicBool,
}

/// Goes with a delivery. actix reports an orderly stop and a panic alike, but only an orderly stop
/// drops a delivery after the mailbox has closed and with no panic under way.
#[derive(Clone)]
pub(crate) struct Witness(pub(super) Arc<Fate>);

impl Drop for Witness {
    fn drop(&mut self) {
        if !(self.0.is_connected)() && !std::thread::panicking() {
            self.0.stopped_in_order.store(true, SeqCst);
        }
    }
}

impl fmt::Debug for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Witness")
    }
}
