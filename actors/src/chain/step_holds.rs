//! How far the steps that queue let the deadlines of later steps go, in one epoch.

use std::sync::Arc;

use crate::Time;

struct StepHold {
    step: Arc<str>,
    /// For the whole epoch, since what the step has passed on may be deferred to a later pass.
    during: Time,
    after: Time,
}

/// The holds of an epoch's queueing steps, in the order of the chain.
#[derive(Default)]
pub(crate) struct StepHolds {
    holds: Vec<StepHold>,
    /// How many of those steps this pass has crossed.
    pub(super) crossed: usize,
    /// Those that do not feed the present branch.
    pub(super) unrelated: Option<Arc<[String]>>,
}

impl StepHolds {
    /// `before` and `after` are the step's holds before and after this pass.
    pub fn note(&mut self, step: &Arc<str>, before: Time, after: Time) {
        let during = before.min(after);
        match self.holds.get_mut(self.crossed) {
            Some(hold) => (hold.during, hold.after) = (hold.during.min(during), after),
            None => self.holds.push(StepHold {
                step: step.clone(),
                during,
                after,
            }),
        }
        self.crossed += 1;
    }

    fn earliest(&self, time_of: fn(&StepHold) -> Time) -> Time {
        let unrelated = self.unrelated.as_deref().unwrap_or_default();
        let feeds = |hold: &&StepHold| unrelated.iter().all(|step| **step != *hold.step);
        let feeding = self.holds[..self.crossed].iter().filter(feeds);
        feeding.map(time_of).min().unwrap_or(Time::NEVER)
    }

    /// The latest deadline that may fire in this epoch, in the step that the pass has reached.
    pub(super) fn during(&self) -> Time {
        self.earliest(|hold| hold.during)
    }

    /// The same for the next epoch.
    pub(super) fn after(&self) -> Time {
        self.earliest(|hold| hold.after)
    }
}
