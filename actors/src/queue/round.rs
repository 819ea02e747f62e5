//! One round of a merging listener: read, deliver, then commit or back out.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use super::Mergeable;
use super::Merged;
use super::stage::{BackOut, Changes, Lent, Request};
use super::unit::new_unit;
use crate::chain::{Controller, Site};
use crate::clock::Clock;
use crate::listener::{Failure, Handler, Options, Target, attempt};
use crate::{Delivery, Error, Listener, Refusal, Time};

/// What each round needs.
pub(super) struct Desk<E> {
    handler: Handler<Merged<E>>,
    pub options: Options,
    step: String,
    controller: Arc<OnceLock<Controller>>,
    pub clock: Clock,
    pub span: tracing::Span,
    /// Set before a failed event is put back, so that no other round takes it at once.
    paused_until: Cell<Option<Time>>,
}

/// How a round went.
pub(super) enum Round {
    Empty,
    Done,
    PauseUntil(Time),
    Away,
}

impl<E: Mergeable> Desk<E> {
    pub fn new(listener: Listener<Merged<E>>, step: &str, site: &Site) -> Result<Self, Error> {
        listener.check()?;
        let span = tracing::info_span!("listener", name = listener.name());
        let Target::Handler(handler) = listener.target else {
            let problem = "a sink cannot read a queue; put it after `Chain::coalesce`";
            return Err(Error::config(step, problem));
        };
        Ok(Self {
            handler,
            options: listener.options,
            step: step.into(),
            controller: site.controller.clone(),
            clock: site.core.clock.clone(),
            span,
            paused_until: Cell::new(None),
        })
    }

    /// Whether it waits to retry a delivery.
    pub fn is_paused(&self) -> bool {
        (self.paused_until.get()).is_some_and(|time| self.clock.now() < time)
    }

    pub async fn round(&self) -> Result<Round, Error> {
        let (queue, unit) = (self.controller.get().ok_or(Error::Stopped)?, new_unit());
        let lent: Option<Lent<E>> = queue
            .request(&self.step, Request::<E>::GetMerged(unit))
            .await?;
        let Some(Lent {
            merged,
            places,
            backouts,
        }) = lent
        else {
            return Ok(Round::Empty);
        };
        queue.core.stir();
        let reason = merged.aggregation.reason;
        let delivery = Delivery {
            item: Arc::new(merged),
            attempt: backouts.saturating_add(1),
            place: None,
        };
        let retry = self.options.retry;
        let (how, round) = match attempt(
            &self.handler,
            delivery,
            self.options.time_limit,
            &self.clock,
        )
        .await
        {
            Ok(_) => {
                let commit = Request::<E>::Commit(
                    unit,
                    Changes {
                        seen: places,
                        merged: reason,
                        written: Vec::new(),
                    },
                );
                queue
                    .request::<Result<(), Refusal>, _>(&self.step, commit)
                    .await??;
                return Ok(Round::Done);
            }
            Err(Failure::Away) => (BackOut::Untouched, Round::Away),
            Err(Failure::Retry(cause) | Failure::Reject(cause)) if places.len() > 1 => {
                tracing::warn!(%cause, members = places.len(), "a merged event failed; its members are tried singly");
                (BackOut::Unmerge, Round::Done)
            }
            Err(Failure::Retry(cause)) if backouts.saturating_add(1) < retry.attempts => {
                tracing::warn!(%cause, attempt = backouts + 1, "delivery failed");
                let next = self.clock.now() + retry.pause_after(backouts + 1);
                self.paused_until
                    .set(self.paused_until.get().max(Some(next)));
                (
                    BackOut::Failed {
                        cause,
                        limit: Some(retry.attempts),
                    },
                    Round::PauseUntil(next),
                )
            }
            Err(Failure::Retry(cause) | Failure::Reject(cause)) => (
                BackOut::Failed {
                    cause,
                    limit: Some(0),
                },
                Round::Done,
            ),
        };
        queue
            .request::<(), _>(&self.step, Request::<E>::BackOut(unit, how))
            .await
            .map(|()| round)
    }
}
