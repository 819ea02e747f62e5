//! What a step of a chain is to the engine: something that an epoch passes through.

use futures_util::future::LocalBoxFuture;

use super::context::ChainContext;
use super::epoch::Epoch;
use crate::stamp::{Stamp, Stamped};
use crate::{Data, Error, Listener, Origin, Refusal};

pub(crate) type Work<'a, V> = LocalBoxFuture<'a, Result<V, Error>>;

/// A stage runs in every pass, with or without items. It gets them in order of stamp, and gives its
/// results in that order. It changes its state ahead of the commit, so after an error or a failed
/// commit it is loaded again before it runs.
pub(crate) trait Stage<In, Out>: Send {
    /// Takes its state from the store, and forgets whatever else it holds.
    fn load<'a>(&'a mut self, _context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Handles the items, and whatever is due by the epoch's time.
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>>;

    /// Tells the stage that it is the chain's last. One that can deliver its own results takes the
    /// listeners and returns its name.
    fn end(&mut self, _listeners: &mut Vec<Listener<Out>>) -> Option<String> {
        None
    }
}

/// A step's way of turning items away.
#[derive(Clone)]
pub(crate) struct Refuser {
    pub step: String,
    /// No earlier step has kept or multiplied the item, so its sender can have it back.
    pub to_sender: bool,
}

impl Refuser {
    pub fn refuse(&self, stamp: Stamp, item: &impl Data, refusal: Refusal, epoch: &mut Epoch) {
        match stamp.input().filter(|_| self.to_sender) {
            Some(input) => epoch.refusals.returned.push((input, refusal)),
            None => {
                epoch.report_refusal(stamp, &refusal);
                epoch.dead_letter(Origin::Step(self.step.clone()), refusal, stamp.time, item);
            }
        }
    }

    /// Adds the items that this step refused earlier and that are now replayed.
    pub fn readmit<T: Data>(&self, items: &mut Vec<Stamped<T>>, epoch: &mut Epoch) {
        let stamp = Stamp::action(epoch.now);
        items.extend(epoch.take_replays(|letter| match &letter.origin {
            Origin::Step(step) if *step == self.step => Some((stamp, letter.item().ok()?)),
            _ => None,
        }));
    }
}
