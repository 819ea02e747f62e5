//! A splitter as a stage of a chain.

use std::sync::Arc;

use super::{Correlation, Knife, Part, Splitter};
use crate::chain::{ChainContext, Deferred, Epoch, Refuser, Stage, Topic, Work};
use crate::listener::Kind;
use crate::refusal::guarded;
use crate::stamp::Stamped;
use crate::weight::weigh;
use crate::{Counts, Data, Error, Listener, StepStats};

/// What the stage passes on for a part, and for a split that has none.
pub(super) struct Cut<P, Out> {
    pub part: fn(Part<P>) -> Out,
    pub empty: fn(Arc<Correlation>) -> Option<Out>,
}

pub(super) struct SplitStage<T: Data, P, Out> {
    knife: Knife<T, P>,
    cut: Cut<P, Out>,
    refuser: Refuser,
    parents: Topic<T>,
    empties: Topic<T>,
    discard_empty: bool,
    deferred: Deferred<T>,
}

impl<T: Data, P: Data, Out> SplitStage<T, P, Out> {
    pub fn new(splitter: Splitter<T, P>, refuser: Refuser, cut: Cut<P, Out>) -> Self {
        let Splitter {
            name,
            knife,
            parent,
            empty,
            discard_empty,
        } = splitter;
        let topic = |outlet: &str, listeners: Vec<Listener<T>>| {
            let mut topic = Topic::new(&format!("{name}.{outlet}"), |_| Kind::Complete);
            listeners
                .into_iter()
                .for_each(|listener| topic.declare(listener));
            topic
        };
        Self {
            parents: topic("parent", parent),
            empties: topic("empty", empty),
            knife,
            cut,
            refuser,
            discard_empty,
            deferred: Deferred::default(),
        }
    }

    async fn split(
        &mut self,
        mut messages: Vec<Stamped<T>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Out>>, Error> {
        self.refuser.readmit(&mut messages, epoch);
        let continues = self.parents.wants(Kind::Complete);
        let (mut results, mut counts) = (Vec::new(), Counts::default());
        let (mut parents, mut empties, mut made) = (Vec::new(), Vec::new(), 0);
        self.deferred.begin(messages, epoch);
        while let Some((stamp, message)) = self.deferred.next(made) {
            let split = guarded(|| self.knife.cut(&message));
            counts.judge(&split);
            let (correlation, parts) = match split {
                Ok(split) => split,
                Err(refusal) => {
                    self.refuser.refuse(stamp, &message, refusal, epoch);
                    continue;
                }
            };
            if parts.is_empty() {
                let onward = (self.cut.empty)(correlation);
                let accounted_for = onward.is_some() || continues || self.discard_empty;
                if self.empties.wants(Kind::Complete) || !accounted_for {
                    empties.push((stamp, message.clone()));
                }
                results.extend(onward.map(|result| (stamp, result)));
            }
            made += (parts
                .iter()
                .map(|part| size_of::<Stamped<Out>>() + weigh(&part.body)))
            .sum::<usize>();
            results.extend(parts.into_iter().map(|part| (stamp, (self.cut.part)(part))));
            if continues {
                parents.push((stamp, message));
            }
        }
        self.deferred.end(epoch);
        self.deferred.parts.number(&mut results);
        self.parents.publish_all(parents, epoch).await?;
        self.empties.publish_all(empties, epoch).await?;
        epoch.report(&self.refuser.step, counts, StepStats::default());
        self.parents.finish(epoch).await?;
        self.empties.finish(epoch).await.map(|()| results)
    }
}

impl<T: Data, P: Data, Out> Stage<T, Out> for SplitStage<T, P, Out> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        self.deferred = Deferred::default();
        Box::pin(async {
            self.parents.open(context).await?;
            self.empties.open(context).await
        })
    }

    fn run<'a>(
        &'a mut self,
        messages: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        Box::pin(self.split(messages, epoch))
    }
}
