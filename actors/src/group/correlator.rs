//! An aggregator's own actor: it finds each item's key, has the supervisor work the groups, and
//! puts what happened in order.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};
use tokio::sync::oneshot;

use super::supervisor::{Done, Job, Supervisor};
use super::workbench::{Cause, Event};
use super::{Policy, Rules};
use crate::chain::Stamped;
use crate::refusal::guarded;
use crate::{Error, Time};

pub(super) struct AggregatorActor<P: Policy> {
    pub rules: Arc<Rules<P>>,
    pub supervisor: Addr<Supervisor<P>>,
}

pub(super) struct Aggregate<P: Policy> {
    pub items: Vec<Stamped<P::Item>>,
    pub now: Time,
    pub flush: bool,
    pub receipts: bool,
    pub errands: super::errand::Errands<P::Key>,
}

impl<P: Policy> Message for Aggregate<P> {
    type Result = Result<Done<P>, Error>;
}

impl<P: Policy> Actor for AggregatorActor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> Handler<Aggregate<P>> for AggregatorActor<P> {
    type Result = ResponseFuture<Result<Done<P>, Error>>;

    fn handle(
        &mut self,
        Aggregate {
            items,
            now,
            flush,
            receipts,
            errands,
        }: Aggregate<P>,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let mut keyless = Vec::new();
        let key_of = |(place, (stamp, item)): (usize, &Stamped<P::Item>)| {
            let key = guarded(|| {
                let key = self.rules.policy.key(item)?;
                // A `Hash` that panics must do so here, where it fails only this item.
                key.hash(&mut Unhashed);
                Ok(key)
            });
            key.map_err(|refusal| {
                keyless.push((stamp.time, Cause::Item(place), Event::Refused(refusal)))
            })
            .ok()
        };
        let keys = items.iter().enumerate().map(key_of).collect();
        let items = items
            .into_iter()
            .map(|(stamp, item)| (stamp, Some(item)))
            .collect();
        let (reply, done) = oneshot::channel();
        self.supervisor.do_send(Job {
            items,
            keys,
            now,
            flush,
            receipts,
            errands,
            reply,
        });
        Box::pin(async move {
            let mut done = done
                .await
                .map_err(|_| Error::lost("supervisor of an aggregator"))??;
            done.events.append(&mut keyless);
            // Stable, since one cause can have several events.
            done.events.sort_by_key(|(time, cause, _)| (*time, *cause));
            Ok(done)
        })
    }
}

struct Unhashed;

impl Hasher for Unhashed {
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        0
    }
}
