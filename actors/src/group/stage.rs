//! An aggregator as a stage of a chain.

use std::sync::Arc;

use actix::{Actor, Addr};

use super::correlator::{Aggregate, AggregatorActor};
use super::errand::{Errand, Errands, Results, Survey};
use super::supervisor::{Done, Summary, Supervisor};
use super::workbench::{Cause, Event, Released};
use super::{Policy, Rules, slot};
use crate::chain::{Epoch, Refuser, Site, Stage, Stamp, Stamped, Work};
use crate::intervention::Deed;
use crate::marks::Marks;
use crate::persistence::Role;
use crate::{Codec, Counts, DeadLetter, Error, Origin, Refusal, Time};

/// What an aggregator did, for the next stage to route.
pub(crate) enum Happening<P: Policy> {
    Accepted(P::Item),
    Refused(P::Item, Refusal),
    Release(Box<Released<P>>),
}

pub(crate) struct GroupStage<P: Policy> {
    /// Its space is set by the load.
    rules: Arc<Rules<P>>,
    codec: Option<Codec>,
    in_memory: bool,
    refuser: Refuser,
    actor: Option<Addr<AggregatorActor<P>>>,
}

impl<P: Policy> GroupStage<P> {
    pub fn new(rules: Rules<P>, codec: Option<Codec>, in_memory: bool, refuser: Refuser) -> Self {
        Self {
            rules: Arc::new(rules),
            codec,
            in_memory,
            refuser,
            actor: None,
        }
    }

    async fn start(&mut self, site: &Site) -> Result<(), Error> {
        let (name, codec) = (self.rules.name.clone(), self.codec.unwrap_or(site.codec));
        let (mut space, mut closed) = (None, Marks::in_memory());
        if !self.in_memory {
            space = site.claim(&name, Role::Groups).await?;
            if let Some(space) = site.claim(&name, Role::ClosedIds).await? {
                closed = Marks::load(&name, &site.persistence, space, codec)?;
            }
        }
        self.rules = Arc::new(Rules {
            name,
            policy: self.rules.policy.clone(),
            codec,
            space,
            ..*self.rules
        });
        let supervisor = Supervisor::load(self.rules.clone(), closed, site)?.start();
        self.actor = Some(
            AggregatorActor {
                rules: self.rules.clone(),
                supervisor,
            }
            .start(),
        );
        Ok(())
    }

    async fn aggregate(
        &self,
        mut items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Happening<P>>>, Error> {
        self.refuser.readmit(&mut items, epoch);
        let receipts = self.refuser.to_sender && !epoch.watchers.is_empty();
        let request = Aggregate {
            items,
            now: epoch.now,
            flush: epoch.flushes(self.rules.space.is_some()),
            receipts,
            errands: self.errands(epoch),
        };
        let done = self
            .actor
            .as_ref()
            .ok_or(Error::Stopped)?
            .send(request)
            .await;
        let Done {
            mut items,
            mut events,
            summary,
        } = done.map_err(|_| Error::lost("actor of an aggregator"))??;
        let counts = count(items.len(), &events, &summary);
        self.report(summary, counts, epoch);

        let remerged = epoch.take_replays(|letter| match &letter.origin {
            Origin::Merge(step) if *step == self.rules.name => {
                Some(slot::merge(&self.rules, letter.item().ok()?))
            }
            _ => None,
        });
        events.extend(
            remerged
                .into_iter()
                .map(|event| (epoch.now, Cause::Flush(u64::MAX), event)),
        );

        let mut happenings = Vec::with_capacity(events.len());
        let mut last = Stamp::action(Time::NEVER);
        for (time, cause, event) in events {
            let (stamp, item) = match cause {
                Cause::Item(place) => (items[place].0, &mut items[place].1),
                _ => {
                    last = cause.stamp(time).after(last);
                    (last, &mut None)
                }
            };
            happenings.extend(
                self.happening(stamp, item, event, epoch)
                    .map(|happening| (stamp, happening)),
            );
        }
        Ok(happenings)
    }

    fn happening(
        &self,
        stamp: Stamp,
        item: &mut Option<P::Item>,
        event: Event<P>,
        epoch: &mut Epoch,
    ) -> Option<Happening<P>> {
        match event {
            Event::Accepted(aggregation) => {
                if let (Some(aggregation), Some(watcher)) = (aggregation, epoch.watcher(stamp)) {
                    watcher.aggregation = Some(*aggregation);
                }
                item.take()
                    .filter(|_| self.rules.pass_through)
                    .map(Happening::Accepted)
            }
            Event::Refused(refusal) => match item.take() {
                Some(item) => Some(Happening::Refused(item, refusal)),
                None => {
                    epoch.refusals.push((stamp.input()?, refusal));
                    None
                }
            },
            Event::Release(release) => Some(Happening::Release(release)),
            Event::Unmerged(unmerged) => {
                let (refusal, state) = *unmerged;
                let letter = DeadLetter::new(
                    Origin::Merge(self.rules.name.clone()),
                    refusal,
                    stamp.time,
                    state,
                );
                epoch.site.dead_letters.add(letter, &mut epoch.record);
                None
            }
        }
    }

    fn errands(&self, epoch: &Epoch) -> Errands<P::Key> {
        let deeds = epoch.deeds.iter().filter_map(|deed| match deed {
            Deed::Release(id) => Some((*id, Errand::Release)),
            Deed::Discard(id) => Some((*id, Errand::Discard)),
            _ => None,
        });
        let mut errands = Errands {
            by_id: deeds.collect(),
            list_oldest: 0,
            forget: epoch.keys_to_forget(&self.rules.name),
        };
        match epoch.survey {
            Some(Survey::Oldest(most)) => errands.list_oldest = most,
            Some(Survey::One(id)) => errands.by_id.push((id, Errand::Show)),
            None => {}
        }
        errands
    }

    fn report(&self, summary: Summary, counts: Counts, epoch: &mut Epoch) {
        let Results {
            closed,
            forgotten,
            mut seen,
            ..
        } = summary.errands;
        epoch.complete_deeds(|place, deed| match deed {
            Deed::Release(id) | Deed::Discard(id) => closed.contains(id),
            _ => forgotten.contains(&place),
        });
        seen.sort_by_key(|group| group.number);
        epoch.groups.extend(seen);
        epoch.record.extend(summary.record);
        epoch.next_deadline = epoch.next_deadline.min(summary.next_deadline);
        epoch.next_expiry = epoch.next_expiry.min(summary.next_expiry);
        epoch.report(&self.rules.name, counts, summary.stats);
    }
}

fn count<P: Policy>(items: usize, events: &[(Time, Cause, Event<P>)], summary: &Summary) -> Counts {
    let mut counts = Counts {
        accepted: items as u64,
        discarded: summary.errands.discarded_items,
        ..Counts::default()
    };
    for (_, _, event) in events {
        match event {
            Event::Refused(refusal) => {
                counts.accepted -= 1;
                counts.refuse(refusal.code());
            }
            Event::Release(release) => counts.release(release.aggregation.reason),
            Event::Accepted(_) | Event::Unmerged(_) => {}
        }
    }
    counts
}

impl<P: Policy> Stage<P::Item, Happening<P>> for GroupStage<P> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(self.start(site))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<P::Item>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Happening<P>>>> {
        Box::pin(self.aggregate(items, epoch))
    }
}
