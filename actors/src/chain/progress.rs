//! How far a source has been read, so that deadlines can wait for input that is waiting for us.

use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};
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
    /// How many partitions the source has found, if it has any.
    partitions: Option<AtomicU32>,
    connected_since: AtomicI64,
    chains: Mutex<Vec<Weak<Wakeup>>>,
}

impl SourceProgress {
    /// The progress of a source of which nothing has been read.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same for a source with partitions, which are each in order but not among themselves. The
    /// watermark of a [`Window`](crate::Window) is then the lowest of those that are not quiet.
    /// Send its items with [`Feed::push_from`](crate::Feed::push_from), and call
    /// [`read_up_to`](Self::read_up_to) with a time that every partition has been read up to.
    pub fn partitioned() -> Self {
        let partitions = Some(AtomicU32::new(0));
        Self(Arc::new(Reporter(Arc::new(Hold {
            partitions,
            ..Hold::default()
        }))))
    }

    /// The source has this many partitions, numbered from 0. The number can only grow. Say so before
    /// pushing from any of them, so that the watermark waits for all.
    pub fn set_partitions(&self, count: u32) {
        if let Some(partitions) = &self.0.0.partitions {
            partitions.fetch_max(count, SeqCst);
        }
    }

    /// The partitions have been within reach since this time, or with [`Time::NEVER`], are not.
    /// Unless a source says so, each leap of its progress is taken for an outage, after which no
    /// partition is quiet. One that only ever leaps would then wait for an idle partition for ever.
    pub fn connected_since(&self, time: Time) {
        self.0.0.connected_since.store(time.as_millis(), SeqCst);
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
            partitions: None,
            connected_since: Time::NEVER.as_millis().into(),
            chains: Mutex::default(),
        }
    }
}

impl Hold {
    pub fn time(&self) -> Time {
        Time::from_millis(self.millis.load(SeqCst))
    }

    pub fn connected_since(&self) -> Time {
        Time::from_millis(self.connected_since.load(SeqCst))
    }

    pub fn partitions(&self) -> Option<u32> {
        Some(self.partitions.as_ref()?.load(SeqCst))
    }

    /// Those that have partitions, in the order that slots go by.
    pub fn partitioned(holds: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let partitioned = holds.iter().filter(|hold| hold.partitions.is_some());
        partitioned.cloned().collect()
    }

    /// A partition's number among those of all the `sources` of a chain.
    pub fn slot(source: usize, sources: usize, partition: u32) -> u32 {
        (partition.saturating_mul(sources as u32)).saturating_add(source as u32)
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
