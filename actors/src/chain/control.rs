//! Steering a running chain, whatever its types.

use std::ops::Range;
use std::sync::Arc;

use actix::Recipient;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::oneshot;

use super::entrance::Order;
use super::request::{Control, Finding};
use crate::Error;
use crate::engine::Core;

/// A chain's state at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The steps that hold state, in the chain's order.
    pub steps: Vec<StepStats>,
    /// Every subscription, and each step's routes.
    pub listeners: Vec<ListenerStats>,
}

/// One step's state.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepStats {
    /// The step's name.
    pub name: String,
    /// Groups that are open. Each has an actor.
    pub open_groups: usize,
    /// Items in those groups.
    pub open_items: u64,
    /// Closed or seen ids that are held. Expired ones are dropped a thousand or so at a time.
    pub remembered_ids: usize,
    /// Group actors that were replaced after a panic, since the step was loaded.
    pub restarts: u64,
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
    pub(super) core: Arc<Core>,
}

impl Controller {
    pub(super) async fn ask(&self, control: Control) -> Result<Finding, Error> {
        let (reply, finding) = oneshot::channel();
        self.entrance.do_send(Order(control, reply));
        finding.await.unwrap_or(Err(Error::Stopped))
    }

    /// Works through the dead letters in `ids`, and counts those that it dealt with.
    pub(super) async fn each_letter(
        &self,
        mut ids: Range<u64>,
        control: fn(Range<u64>) -> Control,
    ) -> Result<u64, Error> {
        let mut total = 0;
        loop {
            let (done, next) = self.ask(control(ids.clone())).await?.letters;
            total += done;
            match next {
                Some(next) => ids.start = next,
                None => return Ok(total),
            }
        }
    }

    pub async fn settle(&self) -> Result<(), Error> {
        for outbox in self.ask(Control::Tick).await?.outboxes {
            outbox.idle().await?;
        }
        Ok(())
    }

    pub async fn stop(&self) -> Result<(), Error> {
        let outboxes = self.ask(Control::Close).await?.outboxes;
        join_all(outboxes.iter().map(|outbox| outbox.stop(self.core.grace)))
            .await
            .into_iter()
            .collect()
    }
}
