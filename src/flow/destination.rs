//! Which group a message would join, worked out without running the flow.

use std::sync::Arc;

use gatherer_actors::{Destination, Time};

use super::routes::Target;
use super::{Flow, Intake};
use crate::steps::{Arrival, Forecast, Outlet};

impl Flow {
    /// For [`Handle::complete_groups_when_full`](crate::Handle::complete_groups_when_full). It
    /// follows a message through `set`, `filter` and `dedupe` steps to its first `group` or `batch`.
    pub fn destinations(&self) -> impl Fn(&Intake, Time) -> Option<Destination> + use<> {
        let steps = Vec::from_iter(self.nodes.iter().map(|node| {
            let done = node
                .routes
                .iter()
                .find(|(by, _)| by.name == Outlet::DONE.name);
            // A copy that goes to a second step could open a group there.
            let mut steps = done
                .into_iter()
                .flat_map(|(_, to)| to)
                .filter_map(|to| match to {
                    Target::Step(number) => Some(*number),
                    Target::Output(_) => None,
                });
            let next = steps.next().filter(|_| steps.next().is_none());
            (node.number, node.name.clone(), node.step.forecaster(), next)
        }));
        move |intake, now| {
            let Intake::Message(message) = intake.unmarked() else {
                return None;
            };
            let (mut message, mut at) = (Arc::clone(message), 0);
            // Every route leads forward, so this ends.
            loop {
                let (_, name, forecaster, next) =
                    steps.iter().find(|(number, ..)| *number == at)?;
                match forecaster.as_ref()?(&Arrival::new(message, now))? {
                    Forecast::Passes(passed) => (message, at) = (passed, (*next)?),
                    Forecast::Joins { key, ends } => {
                        return Some(Destination::new(&**name, &key).ok()?.ending(ends));
                    }
                }
            }
        }
    }
}
