//! An aggregator's own actor: it finds each item's key and shard, numbers the items, and puts what
//! the shards did in order.

use std::collections::VecDeque;
use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, Addr, Context, Handler, Message, ResponseActFuture, WrapFuture,
};
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::actor::Timers;
use super::batch::{Address, Batch, BatchResult, Keyed, ShardStatus};
use super::batch_time::BatchTime;
use super::command::{CommandResults, GroupCommands};
use super::config::GroupConfig;
use super::loading;
use super::policy::{EventOf, Policy};
use super::restored::Restored;
use super::shard_state::{Cause, Envelope, sort_events};
use super::supervisor::{StopShard, Supervisor};
use super::unreadable::Unreadable;
use crate::budget::Generations;
use crate::expiring::ExpiringSet;
use crate::fingerprint::Fingerprint;
use crate::persistence::Persistence;
use crate::refusal::guarded;
use crate::runtime::Runtime;
use crate::stamp::Stamped;
use crate::store::Record;
use crate::{Error, Time};

struct Shard<P: Policy> {
    supervisor: Addr<Supervisor<P>>,
    status: ShardStatus,
    items: Keyed<P>,
    restored: Vec<Restored<P>>,
}

impl<P: Policy> Shard<P> {
    fn start(mut supervisor: Supervisor<P>) -> Self {
        Self {
            status: supervisor.first_status(),
            supervisor: supervisor.start(),
            items: Keyed::default(),
            restored: Vec::new(),
        }
    }

    fn has_work(&self, time: BatchTime) -> bool {
        let status = &self.status;
        !self.items.is_empty()
            || !self.restored.is_empty()
            || status.next_deadline.min(status.horizon) <= time.due()
            || status.next_expiry <= time.now
    }
}

impl<P: Policy> Drop for Shard<P> {
    /// A pending timer would keep the supervisor alive after its address is gone.
    fn drop(&mut self) {
        self.supervisor.do_send(StopShard);
    }
}

pub(crate) struct AggregatorActor<P: Policy> {
    config: Arc<GroupConfig<P>>,
    shards: Vec<Shard<P>>,
    next_number: u64,
}

pub(crate) struct Aggregate<P: Policy> {
    pub items: Vec<Stamped<P::Item>>,
    pub time: BatchTime,
    /// Groups with a number below this are flushed.
    pub flush_below: u64,
    pub receipts: bool,
    pub commands: Option<GroupCommands<P::Key>>,
    pub restored: Vec<Restored<P>>,
    /// Whether even shards with nothing to do are asked, since they may have to free memory.
    pub all_shards: bool,
}

pub(crate) struct Aggregated<P: Policy> {
    /// In order of time and cause.
    pub events: Vec<(Time, Cause, EventOf<P>)>,
    pub records: Vec<Record>,
    pub results: CommandResults,
    pub status: ShardStatus,
}

impl<P: Policy> Message for Aggregate<P> {
    type Result = Result<Aggregated<P>, Error>;
}

impl<P: Policy> Unpin for AggregatorActor<P> {}

impl<P: Policy> Actor for AggregatorActor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> AggregatorActor<P> {
    /// Loads the groups, and starts a shard for each set of closed keys.
    pub async fn load(
        config: Arc<GroupConfig<P>>,
        closed: Vec<ExpiringSet<P::Key>>,
        (runtime, persistence): (&Runtime, &Persistence),
        generations: &Generations,
        timers: Option<Timers>,
        is_reload: bool,
    ) -> Result<(Self, Vec<Unreadable>), Error> {
        let (loaded, found) =
            loading::load(&config, closed, persistence, &runtime.budget, is_reload)?;
        let mut shards = Vec::new();
        for loaded in loaded {
            let (config, generations, timers) =
                (config.clone(), generations.clone(), timers.clone());
            let start =
                move || Supervisor::new(config, loaded, generations, timers).map(Shard::start);
            let span = tracing::Span::current();
            // The first works on this thread, which would otherwise only wait.
            shards.push(match shards.len() {
                0 => start()?,
                _ => (runtime.shard_threads.run(move || span.in_scope(start))).await??,
            });
        }
        let actor = Self {
            config,
            shards,
            next_number: found.next_number,
        };
        let unreadable = (found.groups.unreadable.into_iter())
            .map(|(number, cause)| Unreadable::new(number, cause));
        Ok((actor, unreadable.collect()))
    }

    pub fn status(&self) -> ShardStatus {
        (self.shards.iter()).fold(ShardStatus::default(), |all, shard| all.and(&shard.status))
    }

    /// Returns the refusals of the items that have no key.
    fn partition(&mut self, items: Vec<Stamped<P::Item>>) -> Vec<(Time, Cause, EventOf<P>)> {
        let (policy, shards) = (&*self.config.policy, &mut self.shards[..]);
        let (mut homes, mut refusals) = (Vec::with_capacity(items.len()), VecDeque::new());
        // A `Hash` that panics does so here, where it fails only this item.
        while let Err(refusal) = guarded(|| {
            for (place, (_, item)) in (homes.len() as u32..).zip(&items[homes.len()..]) {
                let key = policy.key(item)?;
                let (print, shard) = Fingerprint::with_shard(&key, shards.len());
                (shards[shard].items.addresses).push_back(Address { key, print, place });
                homes.push(shard as u32);
            }
            Ok(())
        }) {
            refusals.push_back(refusal);
            homes.push(u32::MAX);
        }
        let mut keyless = Vec::new();
        if let ([only], true) = (&mut *shards, refusals.is_empty()) {
            only.items.items = items.into();
            return keyless;
        }
        for ((place, home), stamped) in (0..).zip(homes).zip(items) {
            match shards.get_mut(home as usize) {
                Some(shard) => shard.items.items.push_back(stamped),
                None => {
                    let envelope = Envelope {
                        stamp: stamped.0,
                        place,
                        item: stamped.1,
                    };
                    keyless.extend(refusals.pop_front().map(|it| envelope.refused(it)));
                }
            }
        }
        keyless
    }

    fn merge(
        &mut self,
        mut events: Vec<(Time, Cause, EventOf<P>)>,
        answers: Vec<(usize, Result<BatchResult<P>, Error>)>,
    ) -> Result<Aggregated<P>, Error> {
        let (mut records, mut results) = (Vec::new(), CommandResults::default());
        for (number, done) in answers {
            let (shard, mut done) = (&mut self.shards[number], done?);
            (shard.items, shard.status) = (done.items, done.status);
            records.push(done.record);
            results.add(done.results);
            match events.is_empty() {
                true => events = done.events,
                false => events.append(&mut done.events),
            }
        }
        // Each shard's are in order already, so this only merges runs.
        sort_events(&mut events);
        Ok(Aggregated {
            events,
            records,
            results,
            status: self.status(),
        })
    }
}

impl<P: Policy> Handler<Aggregate<P>> for AggregatorActor<P> {
    type Result = ResponseActFuture<Self, Result<Aggregated<P>, Error>>;

    fn handle(&mut self, request: Aggregate<P>, _: &mut Context<Self>) -> Self::Result {
        for mut group in request.restored {
            group.renumber(self.next_number);
            self.next_number += 1;
            let (_, shard) = Fingerprint::with_shard(&group.machine.key, self.shards.len());
            self.shards[shard].restored.push(group);
        }
        let first_number = self.next_number;
        self.next_number += request.items.len() as u64;
        let keyless = self.partition(request.items);
        let everyone = request.all_shards || request.flush_below > 0 || request.commands.is_some();
        let mut answers = Vec::new();
        for (number, shard) in self.shards.iter_mut().enumerate() {
            if everyone || shard.has_work(request.time) {
                let (reply, done) = oneshot::channel();
                shard.supervisor.do_send(Batch {
                    items: std::mem::take(&mut shard.items),
                    time: request.time,
                    flush_below: request.flush_below,
                    receipts: request.receipts,
                    first_number,
                    commands: request.commands.clone(),
                    restored: std::mem::take(&mut shard.restored),
                    reply,
                });
                let lost = |_| Err(Error::lost("supervisor of an aggregator"));
                answers.push(async move { (number, done.await.unwrap_or_else(lost)) });
            }
        }
        let answers = join_all(answers).into_actor(self);
        Box::pin(answers.map(|answers, actor, _| actor.merge(keyless, answers)))
    }
}
