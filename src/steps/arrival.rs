//! A message at the door of a step, and the time there.

use gatherer_actors::{Aggregator, Chain, Outcome, Policy, Refusal, Slot, Time};
use serde::{Deserialize, Serialize};

use crate::expression::Scope;
use crate::message::Message;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub message: Message,
    /// Set only by [`Self::timed`], for a step whose expressions read it.
    now: Time,
}

impl Arrival {
    pub fn new(message: Message, now: Time) -> Self {
        Self { message, now }
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::of(&self.message, self.now)
    }

    /// Gives each arrival at `step` the time on the chain's clock.
    pub fn timed<In: 'static>(chain: Chain<In, Self>, step: &str) -> Chain<In, Self> {
        let clock = Aggregator::new(format!("(clock of {step})"), ReadClock);
        (chain.outcomes(clock.in_memory().pass_through())).flat_map(|outcome| match outcome {
            Outcome::Accepted(arrival) => Some(arrival.clone()),
            Outcome::Refused(refused) => Some(refused.item.clone()),
            Outcome::Incremental(_) | Outcome::Released(_) => None,
        })
    }
}

/// Only a policy can see the clock. This one notes it, and never opens a group.
struct ReadClock;

impl Policy for ReadClock {
    type Item = Arrival;
    type Key = ();
    type State = ();
    type Change = ();
    type Output = ();

    fn key(&self, _: &Arrival) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, slot: &mut Slot<'_, Self>, arrival: &mut Arrival) -> Result<(), Refusal> {
        arrival.now = slot.now();
        Ok(())
    }

    fn apply(&self, (): &mut (), (): ()) {}

    fn finish(&self, (): ()) {}
}
