//! Finding the result whose delivery kills the process, at no cost to the others.
//!
//! A run that begins with a backlog stores a mark before it delivers any of it. A run that finds the
//! mark knows that the last one crashed before it had finished. For a stretch it delivers one result
//! at a time, and stores a crash against each beforehand, to be withdrawn if it survives.
//!
//! A subscription has one mark. A queue's is on its oldest event, as 0 `crashes`.

use std::time::{Duration, Instant};

use crate::{Code, Refusal};

const MOST_CRASHES: u32 = 3;
/// A crash leaves in doubt what was under way, and what was acknowledged in its last moment. So a
/// stretch covers as many results as can be under way, and goes on for at least this long.
const STRETCH: Duration = Duration::from_secs(1);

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
    found_mark: bool,
    has_begun: bool,
    /// When the stretch began, and how many results it has isolated.
    stretch: Option<(Instant, usize)>,
}

impl Caution {
    pub fn new(found_mark: bool) -> Self {
        Self {
            found_mark,
            ..Self::default()
        }
    }

    #[inline]
    pub fn care(&mut self, crashes: Option<u32>, concurrency: usize) -> Care {
        (self.stretch).take_if(|(began, done)| *done > concurrency && began.elapsed() > STRETCH);
        match crashes {
            Some(MOST_CRASHES..) => Care::GiveUp,
            Some(_) => Care::Isolate,
            None if self.stretch.is_some() => Care::Isolate,
            None if self.has_begun => Care::None,
            None if self.found_mark => Care::Isolate,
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

pub(crate) fn killed_the_process() -> Refusal {
    let message = format!("the process ended {MOST_CRASHES} times during its delivery");
    Refusal::new(Code::DeliveryFailed, message)
}
