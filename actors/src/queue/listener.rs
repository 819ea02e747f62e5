//! The actor of a queue's listener: it takes what already waits, merges that, delivers it, and
//! commits or backs out. It never waits for more.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};
use tokio::sync::watch;
use tracing::Instrument;

use super::event::{Mergeable, Merged};
use super::request::{Arrivals, BackOut, Changes, Offer, QueueRequest, Reader, new_unit};
use crate::chain::{ChainContext, Controller};
use crate::clock::Clock;
use crate::listener::{
    Deliverer, Gauge, ListenerControl, STORE_PAUSE, Signal, Target, Verdict, Waiters,
};
use crate::timer::{Timed, Timer};
use crate::{Delivery, Error, Listener, Refusal, Time};

/// A queue's listeners by name, each with its gauge.
pub(super) struct QueueListeners<E: Mergeable>(
    HashMap<String, (Addr<MergingListener<E>>, Arc<Gauge>)>,
);

/// Has the actor read for this consumer from now on, or for none.
struct Assign<E>(Option<Consumer<E>>);

impl<E> Message for Assign<E> {
    type Result = ();
}

/// One listener of the user's, and its way to the queue.
struct Consumer<E> {
    deliverer: Deliverer<Merged<E>>,
    step: String,
    controller: Arc<OnceLock<Controller>>,
    /// Set before a failed event is put back, so that no other round takes it at once.
    paused_until: Cell<Time>,
    /// Attempts in a row that did not count.
    outages: Cell<u32>,
}

enum Round {
    Empty,
    Done,
    Away { died: bool },
}

struct MergingListener<E> {
    consumer: Rc<Consumer<E>>,
    /// Marked as seen before each read, so an empty read with no change since means an empty queue.
    arrivals: watch::Receiver<()>,
    empty: bool,
    reading: bool,
    /// The queue is in memory and has no next run, so a shutdown empties it.
    drains: bool,
    under_way: usize,
    timer: Timer,
    store_failure: Option<Error>,
    when_idle: Waiters,
    when_stopped: Waiters,
}

impl<E: Mergeable> QueueListeners<E> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Adds the listener, in place of one of the same name. While the chain loads, it waits for
    /// the signal to begin.
    pub async fn add(
        &mut self,
        listener: Listener<Merged<E>>,
        step: &str,
        arrivals: &Arrivals,
        drains: bool,
        context: &ChainContext,
    ) -> Result<(), Error> {
        listener.check()?;
        let (Target::Handler(handler), None, None) =
            (listener.target, listener.order_key, listener.stream)
        else {
            let problem = "a stream, a sink or an ordered listener cannot read a queue; put it after `Chain::coalesce`";
            return Err(Error::config(step, problem));
        };
        let (name, known) = (&listener.name, self.0.get(&listener.name));
        let new_gauge = || Gauge::new(step, name, !drains, &context.wakeup);
        let gauge = known.map_or_else(new_gauge, |(_, gauge)| gauge.clone());
        // Events wait on the queue and not for one listener, so none holds the senders back.
        gauge.subscribe(true, usize::MAX);
        gauge.set_away(false);
        gauge.note_success();
        let consumer = Consumer {
            deliverer: Deliverer {
                handler,
                options: listener.options,
                clock: context.runtime.clock.clone(),
                gauge: gauge.clone(),
                span: tracing::info_span!("listener", name),
            },
            step: step.into(),
            controller: context.controller.clone(),
            paused_until: Cell::new(Time::MIN),
            outages: Cell::new(0),
        };
        if let Some((actor, _)) = known {
            actor.do_send(Assign(Some(consumer)));
            return Ok(());
        }
        let arrivals = arrivals.subscribe();
        let start = move || {
            Actor::start(MergingListener {
                consumer: Rc::new(consumer),
                arrivals,
                empty: false,
                reading: false,
                drains,
                under_way: 0,
                timer: Timer::default(),
                store_failure: None,
                when_idle: Waiters::default(),
                when_stopped: Waiters::default(),
            })
        };
        let (actor, thread) = context.runtime.listener_threads.run(start).await?;
        let control = ListenerControl {
            actor: actor.clone().recipient(),
            _thread: thread,
            gauge: gauge.clone(),
        };
        if context.controller.get().is_some() {
            control.begin();
        }
        context.listeners.borrow_mut().push(control);
        self.0.insert(listener.name, (actor, gauge));
        Ok(())
    }

    /// A dead listener refuses senders only while no other would take what waits.
    pub fn note_depth(&self, depth: u64) {
        let gauges = || self.0.values().map(|(_, gauge)| gauge);
        let reading = gauges().filter(|gauge| !gauge.is_away()).count();
        for gauge in gauges() {
            gauge.set_awaited(depth > 0 && reading <= usize::from(!gauge.is_away()));
        }
    }

    /// Ends the listener's reading, and says whether there was one of this name.
    pub fn remove(&mut self, name: &str) -> bool {
        let subscribed = self.0.get(name).filter(|(_, gauge)| gauge.is_subscribed());
        subscribed.is_some_and(|(actor, gauge)| {
            gauge.subscribe(false, usize::MAX);
            actor.do_send(Assign(None));
            true
        })
    }
}

impl<E: Mergeable> Consumer<E> {
    async fn ask<A: 'static>(&self, request: QueueRequest<E>) -> Result<A, Error> {
        let queue = self.controller.get().ok_or(Error::Stopped)?;
        queue.request(&self.step, request).await
    }

    async fn round(&self) -> Result<Round, Error> {
        let (unit, deliverer) = (new_unit(), &self.deliverer);
        let turns = self
            .controller
            .get()
            .ok_or(Error::Stopped)?
            .runtime
            .turns
            .clone();
        let mut is_suspect = false;
        let (candidates, _turn) = loop {
            let turn = turns.clone().wait(is_suspect).await;
            // Another round may have put a failed event back since this one was started.
            if deliverer.clock.now() < self.paused_until.get() {
                return Ok(Round::Done);
            }
            let reader = Reader {
                unit,
                concurrency: deliverer.options.concurrency,
                has_turn: is_suspect,
            };
            match self.ask(QueueRequest::GetCandidates(reader)).await? {
                Offer::Nothing => return Ok(Round::Empty),
                Offer::Events(candidates) => break (candidates, turn),
                Offer::Suspect => is_suspect = true,
            }
        };
        self.controller
            .get()
            .inspect(|it| it.runtime.note_activity());
        let (members, merged) = candidates.merge::<E>(deliverer.clock.now());
        if members < candidates.events.len() {
            self.ask::<()>(QueueRequest::Keep(unit, members)).await?;
        }
        let seen: Vec<_> = candidates.events[..members]
            .iter()
            .map(|it| it.place)
            .collect();
        let (oldest, outages) = (candidates.events[0].meta, self.outages.take());
        let crashes = candidates.events[0].crashes;
        drop(candidates);
        let reason = merged.as_ref().ok().and_then(|it| it.aggregation.reason);
        let verdict = match merged {
            Ok(merged) => {
                let attempt = deliverer.attempt(Delivery {
                    attempt: (oldest.backouts).saturating_add(crashes.unwrap_or(0) + 1),
                    is_repeat: oldest.alone || outages > 0 || crashes.is_some(),
                    ..Delivery::new(merged)
                });
                deliverer.judge(attempt.await, oldest.backouts, outages)
            }
            Err(unreadable) => Verdict::DeadLetter(unreadable),
        };
        let round = match verdict {
            Verdict::Away { died } => Round::Away { died },
            _ => Round::Done,
        };
        let how = match verdict {
            Verdict::Acknowledged(_) => {
                let changes = Changes {
                    seen,
                    merged: reason,
                    written: Vec::new(),
                };
                self.ask::<Result<(), Refusal>>(QueueRequest::Commit(unit, changes))
                    .await??;
                return Ok(Round::Done);
            }
            Verdict::Away { .. } => BackOut::Untouched,
            Verdict::Retry { counts: true, .. } | Verdict::DeadLetter(_) if members > 1 => {
                tracing::warn!(
                    members,
                    "a merged event failed; its members are tried singly"
                );
                BackOut::Unmerge
            }
            Verdict::Retry { cause, counts, at } => {
                self.paused_until.update(|until| until.max(at));
                self.outages
                    .set(if counts { 0 } else { outages.saturating_add(1) });
                let limit = Some(deliverer.options.retry.attempts);
                if counts {
                    BackOut::Failed { cause, limit }
                } else {
                    BackOut::Untouched
                }
            }
            Verdict::DeadLetter(cause) => BackOut::Failed {
                cause,
                limit: Some(0),
            },
        };
        self.ask::<()>(QueueRequest::BackOut(unit, how)).await?;
        Ok(round)
    }
}

impl<E: Mergeable> MergingListener<E> {
    /// Starts whatever can start. Every event ends here.
    fn proceed(&mut self, context: &mut Context<Self>) {
        self.empty &= !self.arrivals.has_changed().unwrap_or(false);
        let consumer = self.consumer.clone();
        let (clock, until) = (&consumer.deliverer.clock, consumer.paused_until.get());
        let paused = clock.now() < until;
        if paused {
            self.arm(until, clock, context);
        }
        let may_read = self.reading && !self.empty && !paused && self.store_failure.is_none();
        while may_read && self.under_way < consumer.deliverer.options.concurrency {
            self.start_round(context);
        }
        if self.under_way == 0 {
            let (failure, time_passes) =
                (self.store_failure.as_ref(), matches!(clock, Clock::System));
            self.when_idle.answer(failure);
            if !(self.reading && paused && time_passes) && self.when_stopped.answer(failure) {
                self.reading = false;
            }
        }
    }

    fn start_round(&mut self, context: &mut Context<Self>) {
        self.arrivals.mark_unchanged();
        self.under_way += 1;
        let (consumer, since) = (self.consumer.clone(), self.arrivals.clone());
        let round = async move {
            let round = consumer
                .round()
                .instrument(consumer.deliverer.span.clone())
                .await;
            (consumer, round)
        };
        context.spawn(
            round
                .into_actor(self)
                .map(move |(consumer, round), actor, context| {
                    actor.under_way -= 1;
                    match round {
                        // How a listener that has since been replaced fared says nothing of the new one.
                        _ if !Rc::ptr_eq(&consumer, &actor.consumer) => {}
                        Ok(Round::Done) => {}
                        Ok(Round::Empty) => actor.empty = !since.has_changed().unwrap_or(false),
                        Ok(Round::Away { died }) => {
                            actor.reading = false;
                            consumer
                                .deliverer
                                .gauge
                                .note_end(died, &consumer.deliverer.span);
                        }
                        Err(cause) => {
                            actor.store_failure = Some(cause);
                            context.run_later(STORE_PAUSE, |actor, context| {
                                actor.store_failure = None;
                                actor.proceed(context);
                            });
                        }
                    }
                    actor.proceed(context);
                }),
        );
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

impl<E: Mergeable> Timed for MergingListener<E> {
    fn timer(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn fire(&mut self, _: Time, context: &mut Context<Self>) {
        self.proceed(context);
    }
}

impl<E: Mergeable> Actor for MergingListener<E> {
    type Context = Context<Self>;
}

impl<E: Mergeable> Handler<Assign<E>> for MergingListener<E> {
    type Result = ();

    fn handle(&mut self, Assign(consumer): Assign<E>, context: &mut Context<Self>) {
        self.reading = consumer.is_some();
        self.consumer.deliverer.gauge.set_away(!self.reading);
        if let Some(consumer) = consumer {
            self.consumer = Rc::new(consumer);
        }
        self.proceed(context);
    }
}

impl<E: Mergeable> Handler<Signal> for MergingListener<E> {
    type Result = ();

    fn handle(&mut self, signal: Signal, context: &mut Context<Self>) {
        match signal {
            Signal::Begin => {
                self.reading = true;
                self.watch_arrivals(self.arrivals.clone(), context);
            }
            Signal::WhenIdle(waiter) | Signal::WhenEmpty(waiter) => self.when_idle.add(waiter),
            Signal::End(waiter) => {
                context.stop();
                return drop(waiter.send(Ok(())));
            }
            Signal::Stop(grace, waiter) => {
                self.reading &= self.drains;
                self.when_stopped.add(waiter);
                context.run_later(grace, |actor, context| {
                    actor.reading = false;
                    let consumer = actor.consumer.clone();
                    let withdrawn =
                        async move { consumer.ask::<()>(QueueRequest::WithdrawSuspicion).await };
                    context.spawn(withdrawn.into_actor(actor).map(|withdrawn, actor, _| {
                        actor.when_stopped.answer(withdrawn.err().as_ref());
                    }));
                });
            }
        }
        self.proceed(context);
    }
}
