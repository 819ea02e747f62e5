//! An aggregator's own actor: it finds each item's key, deals the items out to the shards, and
//! puts what happened in order.

use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, Addr, Context, Handler, Message, ResponseActFuture, WrapFuture,
};
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::errand::{Errands, Results};
use super::job::{Done, Job, Load, Standing, Terms};
use super::supervisor::{Dismiss, Supervisor};
use super::workbench::{Events, Parcel, refusal_event};
use super::{Policy, Rules};
use crate::chain::Stamped;
use crate::fingerprint::Fingerprint;
use crate::refusal::guarded;
use crate::store::Record;
use crate::{Error, Time};

pub(super) struct Shard<P: Policy> {
    supervisor: Addr<Supervisor<P>>,
    pub standing: Standing,
    load: Load<P>,
}

impl<P: Policy> Shard<P> {
    pub fn start(mut supervisor: Supervisor<P>) -> Self {
        Self {
            standing: supervisor.first_standing(),
            supervisor: supervisor.start(),
            load: Load::default(),
        }
    }

    fn has_work(&self, now: Time) -> bool {
        let due = self.standing.next_deadline.min(self.standing.next_expiry);
        !self.load.parcels.is_empty() || due.min(self.standing.horizon) <= now
    }
}

impl<P: Policy> Drop for Shard<P> {
    /// A pending timer would keep the supervisor alive after its address is gone.
    fn drop(&mut self) {
        self.supervisor.do_send(Dismiss);
    }
}

pub(super) struct AggregatorActor<P: Policy> {
    pub rules: Arc<Rules<P>>,
    pub shards: Vec<Shard<P>>,
    pub next_number: u64,
}

pub(super) struct Aggregate<P: Policy> {
    pub items: Vec<Stamped<P::Item>>,
    pub now: Time,
    pub flush_below: u64,
    pub receipts: bool,
    pub errands: Errands<P::Key>,
    /// Whether even shards with nothing to do are asked, since they may have to free memory.
    pub all_shards: bool,
}

pub(super) struct Aggregated<P: Policy> {
    /// In order of time and cause.
    pub events: Events<P>,
    pub records: Vec<Record>,
    pub errands: Results,
    pub standing: Standing,
}

impl<P: Policy> Message for Aggregate<P> {
    type Result = Result<Aggregated<P>, Error>;
}

impl<P: Policy> Unpin for AggregatorActor<P> {}

impl<P: Policy> Actor for AggregatorActor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> AggregatorActor<P> {
    /// Returns the refusals of the items that have no key.
    fn deal(&mut self, items: Vec<Stamped<P::Item>>) -> Events<P> {
        let (mut keyless, shards) = (Vec::new(), self.shards.len());
        for (place, (stamp, item)) in (0..).zip(items) {
            // A `Hash` that panics does so here, where it fails only this item.
            let keyed = guarded(|| {
                let key = self.rules.policy.key(&item)?;
                Ok((Fingerprint::with_shard(&key, shards), key))
            });
            let item = Some(item);
            let mut parcel = Parcel { stamp, place, item };
            match keyed {
                Ok(((print, shard), key)) => {
                    let load = &mut self.shards[shard].load;
                    load.parcels.push(parcel);
                    load.keys.push_back((key, print));
                }
                Err(refusal) => keyless.push(refusal_event(&mut parcel, refusal)),
            }
        }
        keyless
    }

    fn merge(
        &mut self,
        mut events: Events<P>,
        answers: Vec<(usize, Result<Done<P>, Error>)>,
    ) -> Result<Aggregated<P>, Error> {
        let (mut records, mut errands) = (Vec::new(), Results::default());
        for (number, done) in answers {
            let (shard, mut done) = (&mut self.shards[number], done?);
            (shard.load, shard.standing) = (done.load, done.standing);
            records.push(done.record);
            errands.add(done.errands);
            events.append(&mut done.events);
        }
        // Each shard's are in order already, so this only merges runs.
        events.sort_by_key(|(time, cause, _)| (*time, *cause));
        Ok(Aggregated {
            events,
            records,
            errands,
            standing: Standing::of_all(self.shards.iter().map(|shard| &shard.standing)),
        })
    }
}

impl<P: Policy> Handler<Aggregate<P>> for AggregatorActor<P> {
    type Result = ResponseActFuture<Self, Result<Aggregated<P>, Error>>;

    fn handle(&mut self, request: Aggregate<P>, _: &mut Context<Self>) -> Self::Result {
        let terms = Terms {
            now: request.now,
            flush_below: request.flush_below,
            receipts: request.receipts,
            first_number: self.next_number,
        };
        self.next_number += request.items.len() as u64;
        let keyless = self.deal(request.items);
        let everyone = request.all_shards || terms.flush_below > 0 || !request.errands.is_empty();
        let mut answers = Vec::new();
        for (number, shard) in self.shards.iter_mut().enumerate() {
            if everyone || shard.has_work(terms.now) {
                let (reply, done) = oneshot::channel();
                shard.supervisor.do_send(Job {
                    load: std::mem::take(&mut shard.load),
                    terms,
                    errands: request.errands.clone(),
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
