//! Steering a running chain, whatever its types.

use std::any::Any;

use std::sync::Arc;

use actix::Recipient;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::oneshot;

use super::Action;
use super::entrance::Order;
use super::request::{Control, Finding};
use crate::engine::Core;
use crate::{Error, StoreStats, Time};

/// A chain's state at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The aggregators, validators, splitters and queues, in the chain's order.
    pub steps: Vec<StepStats>,
    /// Every subscription, and each step's routes.
    pub listeners: Vec<ListenerStats>,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// Interventions that wait for its next start.
    pub queued_actions: u64,
    /// The time on its clock. A store has one only under replay.
    pub now: Option<Time>,
    /// Its store, if it is running on one.
    pub store: Option<StoreStats>,
}

/// One step's state.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepStats {
    /// The step's name.
    pub name: String,
    /// Groups that are open.
    pub open_groups: usize,
    /// How many of them sleep in the store. Each of the others has an actor.
    pub sleeping_groups: usize,
    /// Items in those groups.
    pub open_items: u64,
    /// When the oldest of those groups opened, to within a second.
    pub oldest_arrival: Option<Time>,
    /// Events on its queue, with those that are being read.
    pub queued: u64,
    /// Closed or seen ids that are held. Expired ones are dropped a few hundred at a time.
    pub remembered_ids: usize,
    /// Group actors that were replaced after a panic, since the step was loaded.
    pub restarts: u64,
    /// What it has done so far.
    pub counts: super::Counts,
}

/// One subscription's state.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ListenerStats {
    /// The step that it listens to.
    pub step: String,
    /// The listener's name.
    pub name: String,
    /// Releases that it has not acknowledged.
    pub backlog: usize,
    /// Whether nothing is taking them.
    pub away: bool,
}

#[derive(Clone)]
pub(crate) struct Controller {
    pub(super) entrance: Recipient<Order>,
    pub core: Arc<Core>,
}

impl Controller {
    pub(super) fn ask(
        &self,
        control: Control,
    ) -> impl Future<Output = Result<Finding, Error>> + use<> {
        let (reply, finding) = oneshot::channel();
        if !self.core.is_stopped() {
            self.entrance.do_send(Order(control, reply));
        }
        async { finding.await.unwrap_or(Err(Error::Stopped)) }
    }

    /// Sleeping groups are woken a few thousand at a time, each lot with a commit of its own.
    pub(super) async fn ask_until_done(
        &self,
        control: impl Fn() -> Control,
    ) -> Result<Finding, Error> {
        loop {
            let finding = self.ask(control()).await?;
            if !finding.again {
                return Ok(finding);
            }
        }
    }

    /// Hands `request` to a step, and returns its answer after the commit.
    /// The request is on its way when this returns, whether or not the answer is awaited.
    pub fn request<A: 'static, R: Any + Send>(
        &self,
        step: &str,
        request: R,
    ) -> impl Future<Output = Result<A, Error>> + use<A, R> {
        let finding = self.ask(Control::Act(Action::Request {
            step: step.into(),
            request: Box::new(request),
        }));
        async {
            let answer = finding
                .await?
                .answer
                .and_then(|answer| answer.downcast().ok());
            answer
                .map(|answer| *answer)
                .ok_or_else(|| Error::lost("step that was asked"))
        }
    }

    pub async fn settle(&self) -> Result<(), Error> {
        for outbox in self.ask(Control::Tick).await?.outboxes {
            outbox.idle().await?;
        }
        Ok(())
    }

    /// A flush goes no further than a call with answers to come, so it is repeated after each.
    pub async fn flush(&self) -> Result<(), Error> {
        let outboxes = self.ask_until_done(|| Control::Flush).await?.outboxes;
        for call in outboxes.iter().filter(|outbox| outbox.is_call()) {
            call.emptied().await?;
            self.ask_until_done(|| Control::Flush).await?;
        }
        Ok(())
    }

    pub async fn await_calls(&self) -> Result<(), Error> {
        let outboxes = self.ask(Control::Tick).await?.outboxes;
        for call in outboxes.iter().filter(|outbox| outbox.is_call()) {
            call.emptied().await?;
        }
        Ok(())
    }

    pub async fn stop(&self) -> Result<(), Error> {
        let outboxes = self.ask(Control::Close).await?.outboxes;
        let (calls, others): (Vec<_>, Vec<_>) = outboxes.iter().partition(|it| it.is_call());
        let mut result = Ok(());
        for call in calls {
            result = result.and(call.stop(self.core.grace).await);
            result = result.and(self.ask(Control::Close).await.map(drop));
        }
        let others = join_all(others.iter().map(|outbox| outbox.stop(self.core.grace))).await;
        others.into_iter().fold(result, Result::and)
    }
}
