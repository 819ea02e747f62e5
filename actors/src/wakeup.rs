//! Waking a chain's driver from any thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Wakeup {
    notify: Notify,
    tick: AtomicBool,
    tick_when_drained: AtomicBool,
}

impl Wakeup {
    /// Has the driver look again for something to do.
    pub fn wake(&self) {
        self.notify.notify_one();
    }

    /// Asks for an epoch even if no input waits, because something is due.
    pub fn ask_for_tick(&self) {
        if !self.tick.swap(true, SeqCst) {
            self.wake();
        }
    }

    /// Asks for an epoch once a listener has emptied its backlog.
    pub fn ask_for_tick_when_drained(&self) {
        self.tick_when_drained.store(true, SeqCst);
    }

    pub fn drained(&self) {
        if self.tick_when_drained.load(SeqCst) && self.tick_when_drained.swap(false, SeqCst) {
            self.ask_for_tick();
        }
    }

    pub fn take_tick(&self) -> bool {
        self.tick.swap(false, SeqCst)
    }

    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}
