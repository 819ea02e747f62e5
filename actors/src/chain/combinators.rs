//! Stages with no stored state, and the ways of putting stages together.

use std::collections::VecDeque;

use super::context::ChainContext;
use super::deferred::Deferred;
use super::epoch::Epoch;
use super::stage::{Refuser, Stage, Work};
use crate::refusal::guarded;
use crate::stamp::Stamped;
use crate::weight::weigh;
use crate::{Data, Listener, Refusal, Refused, Time};

/// The least memory that a result is taken to have, since it cannot be weighed.
const RESULT_BYTES: usize = 128;

pub(super) struct Identity;

impl<T: 'static> Stage<T, T> for Identity {
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        _: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        Box::pin(async { Ok(items) })
    }
}

/// Ends a chain, whose last step has delivered its own results.
pub(super) struct Discard;

impl<T> Stage<T, ()> for Discard {
    fn run<'a>(&'a mut self, _: Vec<Stamped<T>>, _: &'a mut Epoch) -> Work<'a, Vec<Stamped<()>>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

pub(super) struct Then<In, Mid, Out>(pub Box<dyn Stage<In, Mid>>, pub Box<dyn Stage<Mid, Out>>);

impl<In: 'static, Mid: 'static, Out: 'static> Stage<In, Out> for Then<In, Mid, Out> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(async {
            self.0.load(context).await?;
            self.1.load(context).await
        })
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        Box::pin(async {
            let items = self.0.run(items, epoch).await?;
            self.1.run(items, epoch).await
        })
    }

    fn end(&mut self, listeners: &mut Vec<Listener<Out>>) -> Option<String> {
        self.1.end(listeners)
    }
}

/// Adds an item's results, each with its stamp. It is boxed so that a stage is compiled once for
/// each pair of types, and not for each closure.
pub(super) type Expansion<In, Out> =
    Box<dyn Fn(&Stamped<In>, &mut Vec<Stamped<Out>>) -> Result<(), Refusal> + Send>;

/// Turns each item into any number of others. An item that fails gives none.
pub(super) struct Expand<In, Out> {
    pub expand: Expansion<In, Out>,
    pub refuser: Refuser,
    /// Whether one item can give several.
    pub multiplies: bool,
    pub deferred: Deferred<In>,
}

impl<In: Data, Out: 'static> Stage<In, Out> for Expand<In, Out> {
    fn load<'a>(&'a mut self, _: &'a ChainContext) -> Work<'a, ()> {
        self.deferred = Deferred::default();
        Box::pin(async { Ok(()) })
    }

    fn run<'a>(
        &'a mut self,
        mut items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        self.refuser.readmit(&mut items, epoch);
        let (mut results, mut made) = (Vec::with_capacity(self.deferred.begin(items, epoch)), 0);
        while let Some(input) = self.deferred.next(made) {
            let before = results.len();
            if let Err(refusal) = guarded(|| (self.expand)(&input, &mut results)) {
                results.truncate(before);
                self.refuser.refuse(input.0, &input.1, refusal, epoch);
            } else if results.len() > before + 1 {
                // Each further result may be as large as the item, as when a split copies a document.
                made += (results.len() - before - 1) * weigh(&input.1).max(RESULT_BYTES);
            }
        }
        self.deferred.end(epoch);
        if self.multiplies {
            self.deferred.parts.number(&mut results);
        }
        Box::pin(async { Ok(results) })
    }
}

/// Turns away what the stage before it refused, and passes on the rest.
pub(crate) struct Refuse(pub Refuser);

impl<T: Data> Stage<Result<T, Refused<T>>, T> for Refuse {
    fn run<'a>(
        &'a mut self,
        verdicts: Vec<Stamped<Result<T, Refused<T>>>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        let mut passed = Vec::with_capacity(verdicts.len());
        for (stamp, verdict) in verdicts {
            match verdict {
                Ok(item) => passed.push((stamp, item)),
                Err(Refused { item, refusal }) => self.0.refuse(stamp, &item, refusal, epoch),
            }
        }
        Box::pin(async { Ok(passed) })
    }
}

/// Tells senders of the refusals that it finds in the items, and passes every item on.
pub(super) struct ReportRefusals<T>(pub Selection<T, Refusal>);

impl<T: 'static> Stage<T, T> for ReportRefusals<T> {
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        for (stamp, item) in items.iter().filter(|(stamp, _)| stamp.input().is_some()) {
            if let Some(refusal) = guarded(|| Ok((self.0)(item))).unwrap_or_else(Some) {
                epoch.report_refusal(*stamp, &refusal);
            }
        }
        Box::pin(async { Ok(items) })
    }
}

pub(super) type Selection<T, Side> = Box<dyn Fn(&T) -> Option<Side> + Send>;

/// Sends some items through a side chain, and merges its results with the rest by their stamps.
/// Each stream keeps its own order, and the rest win ties.
pub(super) struct Branch<T, Side> {
    pub select: Selection<T, Side>,
    pub side: Box<dyn Stage<Side, T>>,
    pub refuser: Refuser,
    /// Items that go around the side chain. Some stay here while that has deferred its input, since
    /// its next results may have to come first.
    pub bypassing: VecDeque<Stamped<T>>,
}

impl<T: Data, Side: 'static> Stage<T, T> for Branch<T, Side> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        self.bypassing.clear();
        self.side.load(context)
    }

    fn run<'a>(
        &'a mut self,
        mut items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        Box::pin(async move {
            self.refuser.readmit(&mut items, epoch);
            let mut selected = Vec::with_capacity(items.len());
            for (stamp, item) in items {
                match guarded(|| Ok((self.select)(&item))) {
                    Ok(None) => self.bypassing.push_back((stamp, item)),
                    Ok(Some(side)) => selected.push((stamp, side)),
                    Err(refusal) => self.refuser.refuse(stamp, &item, refusal, epoch),
                }
            }
            let upstream = epoch.pass.deferring;
            let unrelated = epoch.step_holds.unrelated.clone();
            let results = self.side.run(selected, epoch).await?;
            epoch.step_holds.unrelated = unrelated;
            if self.bypassing.is_empty() {
                return Ok(results);
            }
            let mut merged = Vec::with_capacity(results.len() + self.bypassing.len());
            for result in results {
                let earlier = || self.bypassing.pop_front_if(|(stamp, _)| *stamp <= result.0);
                merged.extend(std::iter::from_fn(earlier));
                merged.push(result);
            }
            if epoch.pass.deferring == upstream {
                merged.extend(std::mem::take(&mut self.bypassing));
            }
            let kept_from = self
                .bypassing
                .front()
                .map_or(Time::NEVER, |(stamp, _)| stamp.time);
            epoch.now = epoch.now.min(kept_from);
            Ok(merged)
        })
    }
}
