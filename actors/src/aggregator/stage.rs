//! An aggregator as a stage of a chain: it hands each pass to the aggregator's actor, and puts what
//! the groups did into the epoch.

use std::sync::Arc;

use actix::{Actor, Addr};

use super::keyed::KeyRequests;
use super::search;
use crate::budget::Generations;
use crate::chain::{ChainContext, Deferred, Epoch, Flush, Refuser, Stage, Work};
use crate::expiring::{ExpiringSet, PageStore};
use crate::group::{
    self, Aggregate, AggregatorActor, BatchTime, Cause, EventOf, GroupConfig, GroupEvent, Restored,
    ShardStatus, Timers, Unreadable,
};
use crate::persistence::Role;
use crate::stamp::{Stamp, Stamped};
use crate::store::Record;
use crate::weight::weigh;
use crate::{Codec, Counts, DeadLetter, Error, Origin, Policy, Refusal, Release, Time};

/// Unreadable groups are set aside in commits of about this size.
const SET_ASIDE_BYTES: usize = 8 << 20;

pub(super) type Released<P> = Release<<P as Policy>::Key, <P as Policy>::Output>;

/// What an aggregator did, for the next stage to route.
pub(super) enum Happening<T, K, B> {
    Accepted(T),
    Refused(T, Refusal),
    Release(Arc<Release<K, B>>),
}

pub(super) type HappeningOf<P> =
    Happening<<P as Policy>::Item, <P as Policy>::Key, <P as Policy>::Output>;

/// Where and how an aggregator runs. What is left out is the chain's or the engine's.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    pub codec: Option<Codec>,
    pub in_memory: bool,
    pub shards: Option<usize>,
}

pub(super) struct GroupStage<P: Policy> {
    /// Its space is set by the load.
    config: Arc<GroupConfig<P>>,
    placement: Placement,
    refuser: Refuser,
    actor: Option<Addr<AggregatorActor<P>>>,
    generations: Generations,
    pub status: ShardStatus,
    /// What its deadlines go by, if that is not the chain's clock. Its owner moves it.
    pub own_time: Option<Time>,
    /// The time at the end of its last pass.
    reached: Time,
    deferred: Deferred<P::Item>,
    by_key: KeyRequests<P::Key, P::Output>,
    has_loaded: bool,
    /// What the load could not read. It is left as it is until the whole chain has loaded.
    unreadable: Vec<Unreadable>,
}

impl<P: Policy> GroupStage<P> {
    pub fn new(config: GroupConfig<P>, placement: Placement, refuser: Refuser) -> Self {
        Self {
            config: Arc::new(config),
            placement,
            refuser,
            actor: None,
            generations: Generations::default(),
            status: ShardStatus::default(),
            own_time: None,
            reached: Time::MIN,
            deferred: Deferred::default(),
            by_key: KeyRequests::default(),
            has_loaded: false,
            unreadable: Vec::new(),
        }
    }

    pub fn policy(&self) -> Arc<P> {
        self.config.policy.clone()
    }

    fn shards(&self, context: &ChainContext) -> usize {
        // A limit on open groups spans the keys, and a key with no bytes has one value.
        if self.config.limits.open_groups.is_some() || size_of::<P::Key>() == 0 {
            return 1;
        }
        self.placement.shards.unwrap_or(context.runtime.shards)
    }

    async fn start(&mut self, context: &ChainContext) -> Result<(), Error> {
        (self.actor, self.generations, self.deferred) = Default::default();
        self.reached = Time::MIN;
        let (name, shards) = (self.config.name.clone(), self.shards(context));
        let codec = self.placement.codec.unwrap_or(context.codec);
        let (mut space, mut closed_keys) = (None, None);
        if !self.placement.in_memory {
            space = context.claim(&name, Role::Groups).await?;
            closed_keys = context.claim(&name, Role::ClosedIds).await?;
        }
        let closed = match closed_keys {
            Some(space) => {
                let pages =
                    PageStore::new(&name, &context.persistence, space, codec, &self.generations);
                ExpiringSet::load(&pages, shards)?
            }
            None => (0..shards).map(|_| ExpiringSet::in_memory()).collect(),
        };
        self.config = Arc::new(GroupConfig {
            name,
            policy: self.config.policy.clone(),
            codec,
            space,
            ..*self.config
        });
        let clock = context.timers.clone().filter(|_| self.own_time.is_none());
        let timers = clock.map(|clock| Timers {
            clock,
            wakeup: context.wakeup.clone(),
        });
        let home = (&*context.runtime, &context.persistence);
        let (config, generations) = (self.config.clone(), &self.generations);
        let (actor, unreadable) =
            AggregatorActor::load(config, closed, home, generations, timers, self.has_loaded)
                .await?;
        (self.unreadable, self.has_loaded) = (unreadable, true);
        self.note(actor.status(), context);
        self.actor = Some(actor.start());
        Ok(())
    }

    /// Commits ahead of the epoch, whose searches must not meet these groups in the store.
    async fn set_aside_unreadable(&mut self, epoch: &Epoch) -> Result<(), Error> {
        let context = &epoch.context;
        let (home, mut record) = (
            (&context.persistence, &context.dead_letters),
            Record::default(),
        );
        let mut groups = std::mem::take(&mut self.unreadable).into_iter().peekable();
        while let Some(group) = groups.next() {
            group.set_aside(&self.config, home, epoch.now, &mut record)?;
            if record.len() >= SET_ASIDE_BYTES || groups.peek().is_none() {
                context
                    .persistence
                    .write(std::mem::take(&mut record))
                    .await?;
            }
        }
        Ok(())
    }

    fn note(&mut self, status: ShardStatus, context: &ChainContext) {
        if self.own_time.is_none() {
            (context.horizon).update(|horizon| horizon.min(status.horizon));
        }
        if status.passivated > 0 {
            (context.activation_limit).update(|limit| limit.min(status.activation_limit));
        }
        self.status = status;
    }

    /// Each item of an incremental aggregator gives a copy of its group. This takes as many as fit
    /// in a pass even if they all join the largest group.
    fn take_incremental(
        &mut self,
        items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Vec<Stamped<P::Item>> {
        let (mut taken, mut group, mut copies) = (Vec::new(), self.status.largest_group, 0);
        self.deferred.begin(items, epoch);
        while let Some(next) = self.deferred.next(copies) {
            group += weigh(&next.1);
            copies += group;
            taken.push(next);
        }
        self.deferred.end(epoch);
        taken
    }

    fn request(
        &mut self,
        items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Result<Aggregate<P>, Error> {
        let is_stored = self.config.space.is_some();
        let mut commands = search::commands(&self.config, &self.status, epoch)?;
        self.by_key.begin(&self.config.name, &mut commands, epoch);
        let mut flush_below = if epoch.flushes(is_stored) {
            u64::MAX
        } else {
            0
        };
        if flush_below > 0
            && self.status.stats.sleeping_groups > 0
            && let Some(first_left) =
                search::activate_for_flush(&self.config, &mut commands, epoch)?
        {
            (flush_below, epoch.flush, epoch.unfinished) = (first_left, Flush::Nothing, true);
        }
        if is_stored {
            epoch.writes.after_commit(self.generations.begin());
        }
        Ok(Aggregate {
            items,
            time: BatchTime {
                now: epoch.now,
                hold: epoch.deadline_limit(),
                reached: std::mem::replace(&mut self.reached, epoch.now),
                own: self.own_time,
            },
            flush_below,
            receipts: self.refuser.to_sender && !epoch.watchers.is_empty(),
            commands: Some(commands).filter(|commands| !commands.is_empty()),
            restored: epoch.take_replays(|letter| Restored::from_letter(&self.config, letter)),
            all_shards: is_stored && epoch.context.runtime.budget.is_exceeded(),
        })
    }

    async fn aggregate(
        &mut self,
        mut items: Vec<Stamped<P::Item>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<HappeningOf<P>>>, Error> {
        self.set_aside_unreadable(epoch).await?;
        self.refuser.readmit(&mut items, epoch);
        if self.config.incremental {
            items = self.take_incremental(items, epoch);
        }
        let mut counts = Counts {
            accepted: items.len() as u64,
            ..Counts::default()
        };
        let request = self.request(items, epoch)?;
        let answer = self.actor.as_ref().ok_or(Error::Stopped)?.send(request);
        let mut done = (answer.await).map_err(|_| Error::lost("actor of an aggregator"))??;

        (done.records.into_iter()).for_each(|record| epoch.writes.add(record));
        for group in done.results.unreadable.drain(..) {
            let home = (&epoch.context.persistence, &epoch.context.dead_letters);
            group.set_aside(&self.config, home, epoch.now, &mut epoch.writes.record)?;
        }
        match done.status.stats.open_groups {
            _ if self.own_time.is_some() => {}
            // The deadline of a group that rests releases nothing.
            0 => epoch.upcoming.expiry = epoch.upcoming.expiry.min(done.status.next_deadline),
            _ => epoch.note_deadline(done.status.next_deadline),
        }
        epoch.upcoming.expiry = epoch.upcoming.expiry.min(done.status.next_expiry);
        self.note(done.status, &epoch.context);
        counts.discarded = done.results.discarded_items;
        (done.events.iter()).for_each(|(_, _, event)| count::<P>(event, &mut counts));
        epoch.report(&self.config.name, counts, self.status.stats.clone());
        self.by_key.conclude(&mut done.results, epoch);
        search::conclude(
            &self.config.name,
            self.config.space.is_some(),
            done.results,
            epoch,
        );

        if self.by_key.is_awaited() {
            (done.events.iter()).for_each(|(_, _, event)| self.tell_waiters(event, epoch));
        }

        let merged_again = epoch.take_replays(|letter| match &letter.origin {
            Origin::Merge(step) if *step == self.config.name => {
                Some(group::merge(&self.config, letter.item().ok()?))
            }
            _ => None,
        });
        let last = |event| (epoch.now, Cause::Flush(u64::MAX), event);
        done.events.extend(merged_again.into_iter().map(last));
        if epoch.pass.is_first {
            self.deferred.parts = Default::default();
        }
        let mut happenings = Vec::with_capacity(done.events.len());
        for (time, cause, event) in done.events {
            let stamp = match cause {
                Cause::Item(..) => cause.stamp(time),
                _ => self.deferred.parts.next(cause.stamp(time)),
            };
            happenings.extend(self.happening(stamp, event, epoch).map(|it| (stamp, it)));
        }
        Ok(happenings)
    }

    fn tell_waiters(&mut self, event: &EventOf<P>, epoch: &mut Epoch) {
        match event {
            GroupEvent::Release(release) => self.by_key.released(release, epoch),
            GroupEvent::Unmerged(unmerged) => {
                if let Ok(group) = Codec::from_bytes::<Release<P::Key, P::State>>(&unmerged.1) {
                    self.by_key.dropped(&group.key, epoch);
                }
            }
            GroupEvent::Accepted(..) | GroupEvent::Refused(_) => {}
        }
    }

    #[inline]
    fn happening(
        &self,
        stamp: Stamp,
        event: EventOf<P>,
        epoch: &mut Epoch,
    ) -> Option<HappeningOf<P>> {
        match event {
            GroupEvent::Release(release) => Some(Happening::Release(release)),
            GroupEvent::Accepted(item, aggregation) => {
                if let (Some(aggregation), Some(watcher)) = (aggregation, epoch.watcher(stamp)) {
                    watcher.aggregation = Some(*aggregation);
                }
                item.map(|item| Happening::Accepted(*item))
            }
            GroupEvent::Refused(refused) => match *refused {
                (Some(item), refusal) => Some(Happening::Refused(item, refusal)),
                (None, refusal) => {
                    epoch.refusals.returned.push((stamp.input()?, refusal));
                    None
                }
            },
            GroupEvent::Unmerged(unmerged) => {
                let ((refusal, state), origin) =
                    (*unmerged, Origin::Merge(self.config.name.clone()));
                epoch.report_refusal(stamp, &refusal);
                epoch.add_dead_letter(DeadLetter::new(origin, refusal, stamp.time, state));
                None
            }
        }
    }
}

fn count<P: Policy>(event: &EventOf<P>, counts: &mut Counts) {
    match event {
        GroupEvent::Refused(refused) => {
            counts.accepted -= 1;
            counts.refuse(refused.1.code());
        }
        GroupEvent::Release(release) => counts.release(release.aggregation.reason),
        GroupEvent::Accepted(..) | GroupEvent::Unmerged(_) => {}
    }
}

impl<P: Policy> Stage<P::Item, HappeningOf<P>> for GroupStage<P> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.start(context))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<P::Item>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<HappeningOf<P>>>> {
        Box::pin(self.aggregate(items, epoch))
    }
}
