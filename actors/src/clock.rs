//! Where the engine takes the time from.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use tokio::sync::watch;

use crate::Time;

/// Long sleeps are cut into pieces, so that a change of the wall clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A clock that moves only when it is told to, so that tests never sleep. Clones share one time.
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Engine, ManualClock};
/// # #[tokio::main] async fn main() -> Result<(), gatherer_actors::Error> {
/// let clock = ManualClock::default();
/// let engine = Engine::builder().clock(&clock).in_memory();
///
/// clock.advance(Duration::from_secs(30));
/// engine.settle().await?; // everything due by now has been released and delivered
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<watch::Sender<Time>>);

impl ManualClock {
    /// A clock that stands at `start`.
    pub fn new(start: Time) -> Self {
        Self(Arc::new(watch::Sender::new(start)))
    }

    /// The time it shows.
    pub fn now(&self) -> Time {
        *self.0.borrow()
    }

    /// Moves it forward.
    pub fn advance(&self, by: Duration) {
        self.0.send_modify(|now| *now = *now + by);
    }
}

/// Stands at [`Time::EPOCH`].
impl Default for ManualClock {
    fn default() -> Self {
        Self::new(Time::EPOCH)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    Manual(ManualClock),
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Self::System => Utc::now().into(),
            Self::Manual(clock) => clock.now(),
        }
    }

    pub async fn sleep_until(self, time: Time) {
        match &self {
            Self::System => loop {
                let left = time.since(self.now());
                if left.is_zero() {
                    return;
                }
                tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
            },
            // Boxed, so that a group's timer on the system clock does not carry this larger future.
            Self::Manual(clock) => {
                let mut ticks = clock.0.subscribe();
                Box::pin(async move { drop(ticks.wait_for(|now| *now >= time).await) }).await;
            }
        }
    }
}
