//! The actor of one subscription: it delivers, retries, and stores what has been acknowledged.
//!
//! It gets a result only after that result's commit, and forgets it only by a commit of its own.
//! So a crash at any point leads to another delivery, and never to none.

mod deliver;
mod isolation;
mod sink;
mod storage;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message};

use self::isolation::Isolation;
use super::backlog::{Backlog, Committed};
use super::builder::{Listener, OrderKey, Target};
use super::control::{Signal, Waiters};
use super::deliverer::Deliverer;
use super::delivery::RouteReply;
use super::gauge::Gauge;
use super::retry::Retry;
use super::segment::{Place, Undelivered};
use super::sink::Sink;
use super::stream::Reading;
use crate::clock::Clock;
use crate::persistence::{DeadLetters, Persistence};
use crate::runtime::Runtime;
use crate::timer::{Timed, Timer};
use crate::{Codec, Data, Error, Origin, Time};

/// A stop leaves stored results for the next run once their stream has gone unread for this long.
const READER_PATIENCE: Duration = Duration::from_secs(1);

/// Has the actor deliver to this listener from now on.
pub(crate) struct Attach<T>(pub Listener<T>);

/// What does not change about a subscription.
pub(crate) struct Subscription {
    pub origin: Origin,
    pub gauge: Arc<Gauge>,
    pub runtime: Arc<Runtime>,
    pub persistence: Persistence,
    pub dead_letters: DeadLetters,
    pub codec: Codec,
    pub span: tracing::Span,
}

enum Consumer<T> {
    Away,
    Handler(Rc<Deliverer<T>>, Option<OrderKey<T>>),
    Sink(SinkState<T>),
}

struct SinkState<T> {
    /// Absent while it works.
    sink: Option<Box<dyn Sink<T>>>,
    retry: Retry,
    open: bool,
    failures: u32,
    not_before: Option<Time>,
}

pub(crate) struct ListenerActor<T> {
    subscription: Subscription,
    backlog: Backlog<T>,
    consumer: Consumer<T>,
    stream: Option<Arc<Reading>>,
    /// Counts consumers, so that a replaced one's late answer does not touch its successor.
    generation: u64,
    cursor: Option<Vec<u8>>,
    routes: HashMap<Place, RouteReply>,
    delivering: bool,
    under_way: usize,
    /// None while it rests between two turns.
    turn_began: Option<Instant>,
    /// Results that wait for their next attempt. Each holds one of the concurrent places.
    pausing: Vec<Undelivered<T>>,
    isolation: Isolation<T>,
    timer: Timer,
    reading: bool,
    saving: bool,
    /// Set while the actor waits to try the store again.
    store_failure: Option<Error>,
    when_idle: Waiters,
    when_empty: Waiters,
    when_stopped: Waiters,
}

impl<T: Data> ListenerActor<T> {
    pub fn new(subscription: Subscription, backlog: Backlog<T>, cursor: Option<Vec<u8>>) -> Self {
        Self {
            subscription,
            isolation: Isolation::new(backlog.is_marked),
            backlog,
            consumer: Consumer::Away,
            stream: None,
            generation: 0,
            cursor,
            routes: HashMap::new(),
            delivering: false,
            under_way: 0,
            turn_began: Some(Instant::now()),
            pausing: Vec::new(),
            timer: Timer::default(),
            reading: false,
            saving: false,
            store_failure: None,
            when_idle: Waiters::default(),
            when_empty: Waiters::default(),
            when_stopped: Waiters::default(),
        }
    }

    /// Starts whatever can start. Every event ends here.
    fn proceed(&mut self, context: &mut Context<Self>) {
        if self.delivering {
            self.start_attempts(context);
            self.start_sink(context);
            self.read_more(context);
        }
        self.save(context);
        let (gauge, failure) = (&self.subscription.gauge, self.store_failure.as_ref());
        if gauge.backlog() == 0 {
            self.when_empty.answer(None);
        }
        let resting = self.turn_began.is_none();
        if self.saving || (self.delivering && (self.is_handling() || resting || self.reading)) {
            return;
        }
        self.when_idle.answer(failure);
        let awaits_reader = self.delivering && self.under_way > 0;
        if !self.when_stopped.is_empty() && !awaits_reader && !self.retries_hold_up_the_stop() {
            self.delivering = false;
            if self.withdraw_suspicion() {
                return self.proceed(context);
            }
            self.when_stopped.answer(self.store_failure.as_ref());
        }
    }

    /// A result that is unread in a stream does not count, since its reader may be the one who
    /// waits for this actor to be idle.
    fn is_handling(&self) -> bool {
        self.under_way > self.stream.as_ref().map_or(0, |stream| stream.unread())
    }

    /// A reader that has left its loop to shut the engine down must not cost the whole grace.
    fn stop_when_unread(&mut self, context: &mut Context<Self>) {
        let Some(stream) = self
            .stream
            .clone()
            .filter(|_| self.subscription.gauge.stored)
        else {
            return;
        };
        let mut unread_since = Some(stream.taken()).filter(|_| !self.is_handling());
        context.run_interval(READER_PATIENCE, move |actor, context| {
            let now = Some(stream.taken()).filter(|_| !actor.is_handling());
            if std::mem::replace(&mut unread_since, now) == now && now.is_some() {
                actor.delivering = false;
                actor.proceed(context);
            }
        });
    }

    /// What is only in memory has no next run, so its retries get the rest of the grace.
    fn retries_hold_up_the_stop(&self) -> bool {
        let time_passes = matches!(self.subscription.runtime.clock, Clock::System);
        self.delivering
            && !self.subscription.gauge.stored
            && time_passes
            && !self.pausing.is_empty()
    }

    fn proceed_at(&mut self, time: Time, context: &mut Context<Self>) {
        self.arm(time, &self.subscription.runtime.clock.clone(), context);
    }

    fn replace_consumer(&mut self, consumer: Consumer<T>) {
        self.consumer = consumer;
        self.generation += 1;
        // A new consumer need not sit out the pauses that the old one earned.
        let failed = self.backlog.ready.iter_mut();
        (failed.take_while(|result| result.not_before.is_some()))
            .for_each(|result| result.not_before = None);
        (self.pausing).sort_by_key(|result| (result.place.segment, result.place.index));
        for mut result in self.pausing.drain(..).rev() {
            result.not_before = None;
            self.backlog.ready.push_front(result);
        }
    }

    #[inline]
    fn finish(&mut self, result: &Undelivered<T>) {
        let Subscription { gauge, runtime, .. } = &self.subscription;
        self.backlog.finish(result);
        gauge.lower(1, result.weight);
        // A coalescing step may have waited for this.
        if gauge.backlog() == 0 {
            runtime.note_activity();
        }
    }
}

impl<T: Data> Timed for ListenerActor<T> {
    fn timer(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn fire(&mut self, _: Time, context: &mut Context<Self>) {
        self.proceed(context);
    }
}

impl<T: Data> Actor for ListenerActor<T> {
    type Context = Context<Self>;
}

impl<T: Data> Message for Committed<T> {
    type Result = ();
}

impl<T: Data> Handler<Committed<T>> for ListenerActor<T> {
    type Result = ();

    fn handle(&mut self, committed: Committed<T>, context: &mut Context<Self>) {
        self.subscription.runtime.note_activity();
        let (segment, routes) = (committed.segment, committed.routes.into_iter());
        (self.routes).extend(routes.map(|(index, route)| (Place { segment, index }, route)));
        self.backlog.add(segment, committed.results);
        self.proceed(context);
    }
}

impl<T: Data> Message for Attach<T> {
    type Result = ();
}

impl<T: Data> Handler<Attach<T>> for ListenerActor<T> {
    type Result = ();

    fn handle(&mut self, Attach(listener): Attach<T>, context: &mut Context<Self>) {
        let subscription = &self.subscription;
        subscription.gauge.set_away(false);
        subscription.gauge.note_success();
        self.stream = listener.stream;
        // A sink's cursor tells of the results that are next, and this takes them.
        if matches!(listener.target, Target::Handler(_)) && self.cursor.take().is_some() {
            self.backlog.forget_cursor();
        }
        self.replace_consumer(match listener.target {
            Target::Handler(handler) => {
                let deliverer = Deliverer {
                    handler,
                    options: listener.options,
                    clock: subscription.runtime.clock.clone(),
                    gauge: subscription.gauge.clone(),
                    span: subscription.span.clone(),
                };
                Consumer::Handler(Rc::new(deliverer), listener.order_key)
            }
            Target::Sink(sink) => Consumer::Sink(SinkState {
                sink: Some(sink),
                retry: listener.options.retry,
                open: false,
                failures: 0,
                not_before: None,
            }),
        });
        self.proceed(context);
    }
}

impl<T: Data> Handler<Signal> for ListenerActor<T> {
    type Result = ();

    fn handle(&mut self, signal: Signal, context: &mut Context<Self>) {
        match signal {
            Signal::Begin => self.delivering = true,
            Signal::WhenIdle(waiter) => self.when_idle.add(waiter),
            Signal::WhenEmpty(waiter) => self.when_empty.add(waiter),
            Signal::End(waiter) => {
                context.stop();
                return drop(waiter.send(Ok(())));
            }
            Signal::Stop(grace, waiter) => {
                self.when_stopped.add(waiter);
                self.stop_when_unread(context);
                context.run_later(grace, |actor, context| {
                    actor.delivering = false;
                    actor.proceed(context);
                });
            }
        }
        self.proceed(context);
    }
}
