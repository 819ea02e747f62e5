//! The merging listener actor: it reads a queue, merges what already waits, and never waits for more.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use super::stage::{Arrivals, BackOut, Changes, Lent, Request};
use super::unit::new_unit;
use super::{Mergeable, Merged};
use crate::chain::{Controller, Site};
use crate::clock::Clock;
use crate::listener::{Failure, Gauge, Handler, Options, OutboxControl, Signal, Target, attempt};
use crate::{Delivery, Error, Listener, Refusal, Time};

const STORE_PAUSE: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Result<(), Error>>;

/// What each read needs.
struct Desk<E> {
    handler: Handler<Merged<E>>,
    options: Options,
    step: String,
    controller: Arc<OnceLock<Controller>>,
    clock: Clock,
    span: tracing::Span,
}

/// How one read, delivery and commit went.
enum Round {
    Empty,
    Done,
    PauseUntil(Time),
    Away,
}

pub(super) struct MergingListener<E> {
    desk: Rc<Desk<E>>,
    /// Marked as seen before each read, so an empty read with no change since means an empty queue.
    arrivals: watch::Receiver<()>,
    empty: bool,
    reading: bool,
    /// The queue is in memory and has no next run, so a shutdown empties it.
    drains: bool,
    under_way: usize,
    paused_until: Option<Time>,
    store_failure: Option<Error>,
    idle_waiters: Vec<Waiter>,
    stop_waiter: Option<Waiter>,
}

impl<E: Mergeable> MergingListener<E> {
    pub async fn start(
        listener: Listener<Merged<E>>,
        step: &str,
        arrivals: &Arrivals,
        drains: bool,
        site: &Site,
    ) -> Result<(), Error> {
        listener.check()?;
        let (gauge, span) = (
            Gauge::new(site, step, listener.name(), 0),
            tracing::info_span!("listener", name = listener.name()),
        );
        let Listener {
            target: Target::Handler(handler),
            options,
            ..
        } = listener
        else {
            return Err(Error::config(
                step,
                "a sink cannot read a queue; put it after `Chain::coalesce`",
            ));
        };
        let (controller, clock) = (site.controller.clone(), site.core.clock.clone());
        let (desk, arrivals) = (
            Desk {
                handler,
                options,
                step: step.into(),
                controller,
                clock,
                span,
            },
            arrivals.subscribe(),
        );
        let start = move || {
            Actor::start(Self {
                desk: Rc::new(desk),
                arrivals,
                empty: false,
                reading: false,
                drains,
                under_way: 0,
                paused_until: None,
                store_failure: None,
                idle_waiters: Vec::new(),
                stop_waiter: None,
            })
        };
        let actor = site.core.listener_threads.run(start).await?;
        site.outboxes
            .borrow_mut()
            .push(OutboxControl::new(actor.recipient(), gauge));
        Ok(())
    }

    /// Starts whatever can start. Every event ends here.
    fn proceed(&mut self, context: &mut Context<Self>) {
        if self.arrivals.has_changed().unwrap_or(false) {
            self.empty = false;
        }
        self.paused_until
            .take_if(|time| *time <= self.desk.clock.now());
        let held_up = self.paused_until.is_some() || self.store_failure.is_some();
        while self.reading
            && !self.empty
            && !held_up
            && self.under_way < self.desk.options.concurrency
        {
            self.arrivals.mark_unchanged();
            self.under_way += 1;
            let (desk, since) = (self.desk.clone(), self.arrivals.clone());
            let round = async move { desk.round().instrument(desk.span.clone()).await };
            context.spawn(round.into_actor(self).map(move |round, actor, context| {
                actor.under_way -= 1;
                actor.conclude(round, since.has_changed().unwrap_or(false), context);
                actor.proceed(context);
            }));
        }
        if self.under_way == 0 {
            let result = self.store_failure.clone().map_or(Ok(()), Err);
            let retries = self.reading
                && self.paused_until.is_some()
                && matches!(self.desk.clock, Clock::System);
            let stop_waiter = self.stop_waiter.take_if(|_| !retries);
            self.reading &= stop_waiter.is_none();
            for waiter in self.idle_waiters.drain(..).chain(stop_waiter) {
                let _ = waiter.send(result.clone());
            }
        }
    }

    fn conclude(
        &mut self,
        round: Result<Round, Error>,
        arrived_since: bool,
        context: &mut Context<Self>,
    ) {
        match round {
            Ok(Round::Done) => {}
            Ok(Round::Empty) => self.empty = !arrived_since,
            Ok(Round::Away) => {
                tracing::warn!(parent: &self.desk.span, "the listener's actor has stopped; its events stay on the queue");
                self.reading = false;
            }
            Ok(Round::PauseUntil(time)) => {
                self.paused_until = self.paused_until.max(Some(time));
                let pause = self.desk.clock.clone().sleep_until(time).into_actor(self);
                context.spawn(pause.map(|(), actor, context| actor.proceed(context)));
            }
            Err(cause) => {
                self.store_failure = Some(cause);
                context.run_later(STORE_PAUSE, |actor, context| {
                    actor.store_failure = None;
                    actor.proceed(context);
                });
            }
        }
    }

    fn watch_arrivals(&mut self, mut arrivals: watch::Receiver<()>, context: &mut Context<Self>) {
        let changed = async move { arrivals.changed().await.map(|()| arrivals) };
        context.spawn(changed.into_actor(self).map(|arrivals, actor, context| {
            if let Ok(arrivals) = arrivals {
                actor.proceed(context);
                actor.watch_arrivals(arrivals, context);
            }
        }));
    }
}

impl<E: Mergeable> Desk<E> {
    async fn round(&self) -> Result<Round, Error> {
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

impl<E: Mergeable> Actor for MergingListener<E> {
    type Context = Context<Self>;
}

impl<E: Mergeable> actix::Handler<Signal> for MergingListener<E> {
    type Result = ();

    fn handle(&mut self, signal: Signal, context: &mut Context<Self>) {
        match signal {
            Signal::Begin => {
                self.reading = true;
                self.watch_arrivals(self.arrivals.clone(), context);
            }
            Signal::WhenIdle(waiter) | Signal::WhenEmpty(waiter) => self.idle_waiters.push(waiter),
            Signal::Stop(grace, waiter) => {
                self.reading &= self.drains;
                self.stop_waiter = Some(waiter);
                context.spawn(
                    tokio::time::sleep(grace)
                        .into_actor(self)
                        .map(|(), actor, _| {
                            actor.reading = false;
                            actor.stop_waiter.take().map(|waiter| waiter.send(Ok(())));
                        }),
                );
            }
        }
        self.proceed(context);
    }
}
