//! The merging listener actor: it reads a queue, merges what already waits, and never waits for more.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use super::round::{Desk, Round};
use super::stage::Arrivals;
use super::{Mergeable, Merged};
use crate::chain::Site;
use crate::clock::Clock;
use crate::listener::{Gauge, OutboxControl, Signal};
use crate::{Error, Listener};

const STORE_PAUSE: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Result<(), Error>>;

/// A queue's merging listeners, by name.
pub(super) struct Readers<E: Mergeable>(HashMap<String, Reader<E>>);

struct Reader<E: Mergeable> {
    actor: Addr<MergingListener<E>>,
    subscribed: bool,
}

/// Has the actor read for this listener from now on, or for none.
struct Assign<E>(Option<Desk<E>>);

impl<E> actix::Message for Assign<E> {
    type Result = ();
}

struct MergingListener<E> {
    desk: Rc<Desk<E>>,
    gauge: Arc<Gauge>,
    /// Marked as seen before each read, so an empty read with no change since means an empty queue.
    arrivals: watch::Receiver<()>,
    empty: bool,
    reading: bool,
    /// The queue is in memory and has no next run, so a shutdown empties it.
    drains: bool,
    under_way: usize,
    store_failure: Option<Error>,
    idle_waiters: Vec<Waiter>,
    stop_waiter: Option<Waiter>,
}

impl<E: Mergeable> Readers<E> {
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
        site: &Site,
    ) -> Result<(), Error> {
        let name = listener.name().to_owned();
        let desk = Desk::new(listener, step, site)?;
        if let Some(reader) = self.0.get_mut(&name) {
            reader.subscribed = true;
            reader.actor.do_send(Assign(Some(desk)));
            return Ok(());
        }
        let gauge = Gauge::new(site, step, &name, 0);
        // Events wait on the queue and not for one reader, so none holds the senders back.
        gauge.subscribe(true, usize::MAX);
        gauge.set_away(false);
        let (own_gauge, arrivals) = (gauge.clone(), arrivals.subscribe());
        let start = move || {
            Actor::start(MergingListener {
                desk: Rc::new(desk),
                gauge: own_gauge,
                arrivals,
                empty: false,
                reading: false,
                drains,
                under_way: 0,
                store_failure: None,
                idle_waiters: Vec::new(),
                stop_waiter: None,
            })
        };
        let actor = site.core.listener_threads.run(start).await?;
        let control = OutboxControl::new(actor.clone().recipient(), gauge);
        if site.controller.get().is_some() {
            control.begin();
        }
        site.outboxes.borrow_mut().push(control);
        let subscribed = true;
        self.0.insert(name, Reader { actor, subscribed });
        Ok(())
    }

    /// Ends the listener's reading, and says whether there was one of this name.
    pub fn remove(&mut self, name: &str) -> bool {
        let reader = self.0.get_mut(name).filter(|reader| reader.subscribed);
        reader.is_some_and(|reader| {
            reader.subscribed = false;
            reader.actor.do_send(Assign(None));
            true
        })
    }
}

impl<E: Mergeable> MergingListener<E> {
    /// Starts whatever can start. Every event ends here.
    fn proceed(&mut self, context: &mut Context<Self>) {
        if self.arrivals.has_changed().unwrap_or(false) {
            self.empty = false;
        }
        let paused = self.desk.is_paused();
        let held_up = paused || self.store_failure.is_some();
        while self.reading
            && !self.empty
            && !held_up
            && self.under_way < self.desk.options.concurrency
        {
            self.arrivals.mark_unchanged();
            self.under_way += 1;
            let (desk, since) = (self.desk.clone(), self.arrivals.clone());
            let used = desk.clone();
            let round = async move { desk.round().instrument(desk.span.clone()).await };
            context.spawn(round.into_actor(self).map(move |round, actor, context| {
                actor.under_way -= 1;
                // How a listener that has since been replaced fared says nothing of the new one.
                if Rc::ptr_eq(&used, &actor.desk) {
                    actor.conclude(round, since.has_changed().unwrap_or(false), context);
                }
                actor.proceed(context);
            }));
        }
        if self.under_way == 0 {
            let result = self.store_failure.clone().map_or(Ok(()), Err);
            let retries = self.reading && paused && matches!(self.desk.clock, Clock::System);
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
                self.gauge.set_away(true);
            }
            Ok(Round::PauseUntil(time)) => {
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

impl<E: Mergeable> Actor for MergingListener<E> {
    type Context = Context<Self>;
}

impl<E: Mergeable> actix::Handler<Assign<E>> for MergingListener<E> {
    type Result = ();

    fn handle(&mut self, Assign(desk): Assign<E>, context: &mut Context<Self>) {
        self.reading = desk.is_some();
        self.gauge.subscribe(self.reading, usize::MAX);
        self.gauge.set_away(!self.reading);
        if let Some(desk) = desk {
            self.desk = Rc::new(desk);
        }
        self.proceed(context);
    }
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
