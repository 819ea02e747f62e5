//! Finding the result whose delivery kills the process, at no cost to the others.
//!
//! A run that begins with a backlog marks the first result that it delivers. A run that meets such
//! a mark knows that the last one crashed before getting past it. For a stretch it delivers one
//! result at a time, and stores a crash against each beforehand, to be withdrawn if it survives.
//!
//! A result's `crashes` is therefore none, 0 for the mark, or how many runs ended in its delivery.

use std::time::{Duration, Instant};

use tokio::sync::OwnedMutexGuard;

use crate::runtime::Runtime;
use crate::{Code, Refusal};

const MOST_CRASHES: u32 = 3;
/// A crash leaves in doubt what was under way, and what was acknowledged in its last moment. So a
/// stretch covers as many results as can be under way, and goes on for at least this long.
const STRETCH: Duration = Duration::from_secs(1);
/// A suspect waits no longer for another listener's, which may hang, or be waiting for this one.
const TURN_PATIENCE: Duration = Duration::from_secs(30);

/// What must come before the delivery of a result from an earlier run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Care {
    None,
    /// Store the mark.
    Mark,
    /// Let the other deliveries end, and store a crash.
    Isolate,
    /// Make it a dead letter instead.
    GiveUp,
}

#[derive(Default)]
pub(crate) struct Caution {
    has_begun: bool,
    /// When the stretch began, and how many results it has isolated.
    stretch: Option<(Instant, usize)>,
}

impl Caution {
    #[inline]
    pub fn care(&mut self, crashes: Option<u32>, concurrency: usize) -> Care {
        (self.stretch).take_if(|(began, done)| *done > concurrency && began.elapsed() > STRETCH);
        match crashes {
            Some(MOST_CRASHES..) => Care::GiveUp,
            Some(_) => Care::Isolate,
            None if self.stretch.is_some() => Care::Isolate,
            None if self.has_begun => Care::None,
            None => Care::Mark,
        }
    }

    /// Notes that the delivery goes ahead, and returns the `crashes` to store before it.
    pub fn begin(&mut self, care: Care, crashes: Option<u32>) -> u32 {
        self.has_begun = true;
        if care != Care::Isolate {
            return 0;
        }
        self.stretch.get_or_insert_with(|| (Instant::now(), 0)).1 += 1;
        crashes.unwrap_or(0) + 1
    }
}

/// Held from before a crash is stored against a suspect until its outcome is.
pub(crate) type SuspectsTurn = Option<OwnedMutexGuard<()>>;

/// Results that have a crash against them take turns across the engine, so that one listener's
/// crashes are not counted against another's slow delivery.
pub(crate) fn suspects_turn(runtime: &Runtime) -> impl Future<Output = SuspectsTurn> + use<> {
    let turn = runtime.suspects.clone().lock_owned();
    async { tokio::time::timeout(TURN_PATIENCE, turn).await.ok() }
}

pub(crate) fn killed_the_process() -> Refusal {
    let message = format!("the process ended {MOST_CRASHES} times during its delivery");
    Refusal::new(Code::DeliveryFailed, message)
}
