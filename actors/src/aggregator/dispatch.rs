//! Where what an aggregator did goes next.

use std::sync::Arc;

use super::routes::kind_of;
use super::stage::Happening;
use crate::chain::{ChainContext, Epoch, Refuser, Stage, Topic, Work};
use crate::listener::Kind;
use crate::refusal::guarded;
use crate::stamp::Stamped;
use crate::{Codec, Data, Error, Listener, Origin, Outcome, Refused, Release};

/// Sends refusals back, releases to their subscribers, and complete ones on down the chain.
pub(super) struct Dispatch<K: Data, B: Data> {
    refuser: Refuser,
    topic: Topic<Release<K, B>>,
    discard_timed_out: bool,
    last: bool,
}

impl<K: Data, B: Data> Dispatch<K, B> {
    pub fn new(
        refuser: Refuser,
        listeners: Vec<Listener<Release<K, B>>>,
        codec: Option<Codec>,
        discard_timed_out: bool,
    ) -> Self {
        let mut topic = Topic::new(&refuser.step, kind_of);
        topic.codec = codec;
        listeners
            .into_iter()
            .for_each(|listener| topic.declare(listener));
        Self {
            refuser,
            topic,
            discard_timed_out,
            last: false,
        }
    }

    async fn dispatch<T: Data>(
        &mut self,
        happenings: Vec<Stamped<Happening<T, K, B>>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Release<K, B>>>, Error> {
        let mut onward = Vec::new();
        for (stamp, happening) in happenings {
            let release = match happening {
                Happening::Accepted(_) => continue,
                Happening::Refused(item, refusal) => {
                    self.refuser.refuse(stamp, &item, refusal, epoch);
                    continue;
                }
                Happening::Release(release) => release,
            };
            let kind = kind_of(&release);
            let wanted = self.topic.wants(kind);
            match kind {
                Kind::Complete if !self.last && !wanted => {
                    onward.push((stamp, Arc::unwrap_or_clone(release)));
                    continue;
                }
                Kind::Complete if !self.last => match guarded(|| Ok(Release::clone(&release))) {
                    Ok(copy) => onward.push((stamp, copy)),
                    Err(refusal) => epoch.dead_letter(
                        Origin::Unclaimed(self.refuser.step.clone()),
                        refusal,
                        stamp.time,
                        &release,
                    ),
                },
                Kind::Partial if !wanted && self.discard_timed_out => continue,
                Kind::Incremental if !wanted => continue,
                _ => {}
            }
            let watcher = epoch
                .watcher(stamp)
                .filter(|_| self.refuser.to_sender && self.topic.has_route(kind));
            let route = watcher.and_then(|watcher| watcher.route.take());
            self.topic.publish(release, stamp.time, route, epoch);
            if self.topic.must_write_ahead() {
                self.topic.write_ahead(epoch).await?;
            }
        }
        self.topic.finish(epoch).await.map(|()| onward)
    }
}

impl<T: Data, K: Data, B: Data> Stage<Happening<T, K, B>, Release<K, B>> for Dispatch<K, B> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.topic.open(context))
    }

    fn run<'a>(
        &'a mut self,
        happenings: Vec<Stamped<Happening<T, K, B>>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Release<K, B>>>> {
        Box::pin(self.dispatch(happenings, epoch))
    }

    fn end(&mut self, listeners: &mut Vec<Listener<Release<K, B>>>) -> Option<String> {
        self.last = true;
        listeners
            .drain(..)
            .for_each(|listener| self.topic.declare(listener));
        Some(self.refuser.step.clone())
    }
}

/// Passes everything on.
pub(super) struct AsOutcomes;

impl<T: Data, K: Data, B: Data> Stage<Happening<T, K, B>, Outcome<T, K, B>> for AsOutcomes {
    fn run<'a>(
        &'a mut self,
        happenings: Vec<Stamped<Happening<T, K, B>>>,
        _: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Outcome<T, K, B>>>> {
        let outcome = |happening| match happening {
            Happening::Accepted(item) => Outcome::Accepted(item),
            Happening::Refused(item, refusal) => Outcome::Refused(Refused { item, refusal }),
            Happening::Release(release) if kind_of(&release) == Kind::Incremental => {
                Outcome::Incremental(release)
            }
            Happening::Release(release) => Outcome::Released(release),
        };
        let outcomes = happenings
            .into_iter()
            .map(|(stamp, happening)| (stamp, outcome(happening)))
            .collect();
        Box::pin(async { Ok(outcomes) })
    }
}
