//! An aggregator as a stage of a chain.

use std::sync::Arc;

use actix::{Actor, Addr};

use super::correlator::{Aggregate, Aggregated, AggregatorActor, Shard};
use super::errand::{Errand, Errands, Results, Survey};
use super::job::Standing;
use super::supervisor::Supervisor;
use super::workbench::{Cause, Event, Events, Released};
use super::{Policy, Rules, loading, slot, summons};
use crate::budget::Generations;
use crate::chain::{Epoch, Refuser, Site, Stage, Stamp, Stamped, Work};
use crate::intervention::Deed;
use crate::marks::{Marks, Shelf};
use crate::persistence::Role;
use crate::{Codec, Counts, DeadLetter, Error, Origin, Refusal, Time};

/// What an aggregator did, for the next stage to route.
pub(crate) enum Happening<P: Policy> {
    Accepted(P::Item),
    Refused(P::Item, Refusal),
    Release(Box<Released<P>>),
}

/// Where and how an aggregator runs. What is left out is the chain's or the engine's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    pub codec: Option<Codec>,
    pub in_memory: bool,
    pub shards: Option<usize>,
}

pub(crate) struct GroupStage<P: Policy> {
    /// Its space is set by the load.
    rules: Arc<Rules<P>>,
    placement: Placement,
    refuser: Refuser,
    actor: Option<Addr<AggregatorActor<P>>>,
    generations: Generations,
    has_sleepers: bool,
}

impl<P: Policy> GroupStage<P> {
    pub fn new(rules: Rules<P>, placement: Placement, refuser: Refuser) -> Self {
        Self {
            rules: Arc::new(rules),
            placement,
            refuser,
            actor: None,
            generations: Generations::default(),
            has_sleepers: false,
        }
    }

    fn shards(&self, site: &Site) -> usize {
        // A limit on open groups spans the keys, and a key with no bytes has one value.
        if self.rules.limits.open_groups.is_some() || size_of::<P::Key>() == 0 {
            return 1;
        }
        self.placement.shards.unwrap_or(site.core.shards)
    }

    async fn start(&mut self, site: &Site) -> Result<(), Error> {
        (self.actor, self.generations) = (None, Generations::default());
        let (name, shards) = (self.rules.name.clone(), self.shards(site));
        let codec = self.placement.codec.unwrap_or(site.codec);
        let (mut space, mut closed_ids) = (None, None);
        if !self.placement.in_memory {
            space = site.claim(&name, Role::Groups).await?;
            closed_ids = site.claim(&name, Role::ClosedIds).await?;
        }
        let closed = match closed_ids {
            Some(space) => Shelf::new(&name, site, space, codec, &self.generations).load(shards)?,
            None => (0..shards).map(|_| Marks::in_memory()).collect(),
        };
        self.rules = Arc::new(Rules {
            name,
            policy: self.rules.policy.clone(),
            codec,
            space,
            ..*self.rules
        });
        let (loaded, next_number) = loading::load(&self.rules, closed, site)?;
        let mut shards = Vec::new();
        for loaded in loaded {
            let (rules, generations) = (self.rules.clone(), self.generations.clone());
            let timing = (site.timers.clone(), site.bell.clone());
            let span = tracing::Span::current();
            let start =
                move || Supervisor::new(rules, loaded, generations, timing).map(Shard::start);
            // The first works on the chain's thread, which would otherwise only wait.
            shards.push(match shards.len() {
                0 => start()?,
                _ => {
                    site.core
                        .shard_threads
                        .run(move || span.in_scope(start))
                        .await??
                }
            });
        }
        self.note(
            &Standing::of_all(shards.iter().map(|shard| &shard.standing)),
            site,
        );
        let rules = self.rules.clone();
        self.actor = Some(
            AggregatorActor {
                rules,
                shards,
                next_number,
            }
            .start(),
        );
        Ok(())
    }

    fn note(&mut self, standing: &Standing, site: &Site) {
        self.has_sleepers = standing.stats.sleeping_groups > 0;
        site.horizon.update(|horizon| horizon.min(standing.horizon));
    }

    async fn request(
        &self,
        items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Result<Aggregate<P>, Error> {
        let stored = self.rules.space.is_some();
        let (mut errands, flush) = (self.errands(epoch), epoch.flushes(stored));
        let mut flush_below = if flush { u64::MAX } else { 0 };
        self.generations.begin(epoch).await;
        if self.has_sleepers
            && let Some(first_left) =
                summons::summon(&self.rules, &epoch.site.persistence, &mut errands, flush).await?
        {
            // Later steps are flushed once this one is empty.
            (flush_below, epoch.flush, epoch.unfinished) = (first_left, false, true);
        }
        Ok(Aggregate {
            items,
            now: epoch.now,
            flush_below,
            receipts: self.refuser.to_sender && !epoch.watchers.is_empty(),
            errands,
            all_shards: stored && epoch.site.core.budget.is_exceeded(),
        })
    }

    async fn aggregate(
        &mut self,
        mut items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Happening<P>>>, Error> {
        self.refuser.readmit(&mut items, epoch);
        let taken = items.len();
        let request = self.request(items, epoch).await?;
        let most_listed = request.errands.list_oldest.max(1);
        let answer = self.actor.as_ref().ok_or(Error::Stopped)?.send(request);
        let Aggregated {
            mut events,
            records,
            errands,
            standing,
        } = answer
            .await
            .map_err(|_| Error::lost("actor of an aggregator"))??;
        records
            .into_iter()
            .for_each(|record| epoch.record.extend(record));
        self.note(&standing, &epoch.site);
        epoch.next_deadline = epoch.next_deadline.min(standing.next_deadline);
        epoch.next_expiry = epoch.next_expiry.min(standing.next_expiry);
        epoch.report(
            &self.rules.name,
            count(taken, &events, &errands),
            standing.stats,
        );
        conclude_errands(errands, most_listed, epoch);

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
            let mut stamp = cause.stamp(time);
            if !matches!(cause, Cause::Item(..)) {
                stamp = stamp.after(last);
                last = stamp;
            }
            let happening = self.happening(stamp, event, epoch);
            happenings.extend(happening.map(|happening| (stamp, happening)));
        }
        Ok(happenings)
    }

    fn happening(&self, stamp: Stamp, event: Event<P>, epoch: &mut Epoch) -> Option<Happening<P>> {
        match event {
            Event::Accepted(item, aggregation) => {
                if let (Some(aggregation), Some(watcher)) = (aggregation, epoch.watcher(stamp)) {
                    watcher.aggregation = Some(*aggregation);
                }
                item.map(|item| Happening::Accepted(*item))
            }
            Event::Refused(refused) => match *refused {
                (Some(item), refusal) => Some(Happening::Refused(item, refusal)),
                (None, refusal) => {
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
            sieve: None,
            forget: epoch.keys_to_forget(&self.rules.name),
            wake: Vec::new(),
        };
        match &epoch.survey {
            Some(Survey::Oldest(most)) => errands.list_oldest = *most,
            Some(Survey::Matching(sieve)) => {
                (errands.list_oldest, errands.sieve) = (usize::MAX, Some(sieve.clone()))
            }
            Some(Survey::One(id)) => errands.by_id.push((*id, Errand::Show)),
            None => {}
        }
        errands
    }
}

fn conclude_errands(mut results: Results, most_listed: usize, epoch: &mut Epoch) {
    epoch.complete_deeds(|place, deed| match deed {
        Deed::Release(id) | Deed::Discard(id) => results.closed.contains(id),
        _ => results.forgotten.contains(&place),
    });
    if let Some(Survey::Matching(sieve)) = &epoch.survey {
        results.seen.retain(|group| sieve(group));
    }
    results.seen.sort_by_key(|group| group.number);
    epoch
        .groups
        .extend(results.seen.into_iter().take(most_listed));
}

fn count<P: Policy>(items: usize, events: &Events<P>, errands: &Results) -> Counts {
    let mut counts = Counts {
        accepted: items as u64,
        discarded: errands.discarded_items,
        ..Counts::default()
    };
    for (_, _, event) in events {
        match event {
            Event::Refused(refused) => {
                counts.accepted -= 1;
                counts.refuse(refused.1.code());
            }
            Event::Release(release) => counts.release(release.aggregation.reason),
            Event::Accepted(..) | Event::Unmerged(_) => {}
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
