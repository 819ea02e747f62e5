//! How far a source has been read, so that deadlines can wait for input that is waiting for us.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use crate::Time;
use crate::sync::lock;
use crate::wakeup::Wakeup;

/// Tells a chain how much of a source's input has been sent to it. A timeout is meant to measure the
/// sender's lateness, so a deadline does not fire while input that came before it waits unread, as
/// it does behind a slow listener or after a restart.
///
/// A new one holds every deadline back. Note the time, ask the source where its end is, and call
/// [`read_up_to`](Self::read_up_to) with that time once everything before that end has been pushed.
/// Dropping the last clone lets the deadlines go. A chain under replay ignores it.
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Aggregator, Engine, SourceProgress};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// # let waiting_in_the_source = || vec![11, 12];
/// let progress = SourceProgress::new();
/// let pairs = Aggregator::groups("pairs", |number: &u32| number / 10)
///     .max_size(2)
///     .timeout(Duration::from_secs(5))
///     .on_complete(|pair| async move { println!("{:?}", pair.body) });
/// let mut feed = pairs.into_chain().wait_for(&progress).start(&engine).await?.feed();
///
/// let asked_at = engine.now();
/// feed.push(waiting_in_the_source()).await?;
/// progress.read_up_to(asked_at);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct SourceProgress(Arc<Reporter>);

#[derive(Debug, Default)]
struct Reporter(Arc<Hold>);

/// The chain's side of a [`SourceProgress`].
#[derive(Debug)]
pub(crate) struct Hold {
    millis: AtomicI64,
    chains: Mutex<Vec<Weak<Wakeup>>>,
}

impl SourceProgress {
    /// The progress of a source of which nothing has been read.
    pub fn new() -> Self {
        Self::default()
    }

    /// Everything that was in the source at `time` has been pushed, so deadlines up to then may fire.
    /// It stores nothing, and so can be called often.
    pub fn read_up_to(&self, time: Time) {
        self.0.0.set(time);
    }

    /// Nothing waits, so deadlines go by the clock. Call [`read_up_to`](Self::read_up_to) again
    /// before pushing more.
    pub fn caught_up(&self) {
        self.read_up_to(Time::NEVER);
    }

    pub(super) fn hold(&self) -> Arc<Hold> {
        self.0.0.clone()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.0.set(Time::NEVER);
    }
}

impl Default for Hold {
    fn default() -> Self {
        Self {
            millis: Time::MIN.as_millis().into(),
            chains: Mutex::default(),
        }
    }
}

impl Hold {
    pub fn time(&self) -> Time {
        Time::from_millis(self.millis.load(SeqCst))
    }

    pub fn watch(&self, wakeup: &Arc<Wakeup>) {
        lock(&self.chains).push(Arc::downgrade(wakeup));
    }

    fn set(&self, time: Time) {
        if self.millis.swap(time.as_millis(), SeqCst) < time.as_millis() {
            lock(&self.chains).retain(|chain| chain.upgrade().inspect(|it| it.wake()).is_some());
        }
    }
}
