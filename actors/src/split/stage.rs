//! A splitter as a stage of a chain.

use std::sync::Arc;

use super::{Correlation, Knife, Part, Splitter};
use crate::chain::{Epoch, Refuser, Site, Stage, Stamped, Work, number_parts};
use crate::listener::{Kind, Topic};
use crate::refusal::guarded;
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
        for (stamp, message) in messages {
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
                    self.empties
                        .publish(message.clone(), stamp.time, None, epoch);
                }
                results.extend(onward.map(|result| (stamp, result)));
            }
            results.extend(parts.into_iter().map(|part| (stamp, (self.cut.part)(part))));
            if continues {
                self.parents.publish(message, stamp.time, None, epoch);
            }
        }
        number_parts(&mut results);
        epoch.report(&self.refuser.step, counts, StepStats::default());
        self.parents.finish(epoch).await?;
        self.empties.finish(epoch).await.map(|()| results)
    }
}

impl<T: Data, P: Data, Out> Stage<T, Out> for SplitStage<T, P, Out> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(async {
            self.parents.open(site).await?;
            self.empties.open(site).await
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
