//! The actor of one subscription: it delivers, retries, and stores what has been acknowledged.

mod deliver;
mod storage;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Message, SpawnHandle, WrapFuture};
use tokio::sync::oneshot;

use super::Gauge;
use super::backlog::Backlog;
use super::segment::{Place, Undelivered};
use super::{Handler, Options, RouteReply, Sink, Target};
use crate::clock::Clock;
use crate::dead_letter::DeadLetters;
use crate::engine::Core;
use crate::persistence::Persistence;
use crate::{Codec, Data, Error, Origin, Time};

type Waiter = oneshot::Sender<Result<(), Error>>;

/// The results of one segment, after their commit.
#[derive(Debug)]
pub(super) struct Committed<T> {
    pub segment: u64,
    pub items: Vec<Arc<T>>,
    /// Senders who want to know what the route returns for one of the items.
    pub routes: Vec<(u32, RouteReply)>,
}

pub(super) struct Attach<T>(pub Target<T>, pub Options);

pub(crate) enum Signal {
    /// The whole chain has loaded, so deliveries may start.
    Begin,
    WhenIdle(Waiter),
    /// Unlike an idle one, an empty subscription has nothing to retry.
    WhenEmpty(Waiter),
    /// Finishes what it can within the grace, then stores the acknowledgements.
    Stop(Duration, Waiter),
}

/// What does not change about a subscription.
pub(super) struct Post {
    pub name: String,
    pub origin: Origin,
    pub gauge: Arc<Gauge>,
    pub core: Arc<Core>,
    pub persistence: Persistence,
    pub dead_letters: DeadLetters,
    pub codec: Codec,
    pub durable: bool,
    pub span: tracing::Span,
}

enum Taker<T> {
    Away,
    Handler(Handler<T>),
    /// The sink is absent while it works.
    Sink {
        sink: Option<Box<dyn Sink<T>>>,
        open: bool,
        failures: u32,
        not_before: Option<Time>,
    },
}

pub(super) struct ListenerActor<T> {
    post: Post,
    backlog: Backlog<T>,
    taker: Taker<T>,
    /// Counts takers, so that a replaced one's late answer does not touch its successor.
    generation: u64,
    options: Options,
    cursor: Option<Vec<u8>>,
    routes: HashMap<Place, RouteReply>,
    delivering: bool,
    under_way: usize,
    /// None while it rests between two turns.
    turn_began: Option<Instant>,
    /// Results that wait for their next attempt. Each holds one of the concurrent places.
    pausing: Vec<Undelivered<T>>,
    timer: Option<(Time, SpawnHandle)>,
    reading: bool,
    saving: bool,
    /// Set while the actor waits to try the store again.
    store_failure: Option<Error>,
    idle_waiters: Vec<Waiter>,
    empty_waiters: Vec<Waiter>,
    stop_waiter: Option<Waiter>,
}

impl<T> Committed<T> {
    pub fn new(segment: u64) -> Self {
        Self {
            segment,
            items: Vec::new(),
            routes: Vec::new(),
        }
    }
}

impl<T: Data> ListenerActor<T> {
    pub fn new(post: Post, backlog: Backlog<T>, cursor: Option<Vec<u8>>) -> Self {
        Self {
            post,
            backlog,
            taker: Taker::Away,
            generation: 0,
            options: Options::default(),
            cursor,
            routes: HashMap::new(),
            delivering: false,
            under_way: 0,
            turn_began: Some(Instant::now()),
            pausing: Vec::new(),
            timer: None,
            reading: false,
            saving: false,
            store_failure: None,
            idle_waiters: Vec::new(),
            empty_waiters: Vec::new(),
            stop_waiter: None,
        }
    }

    /// Starts whatever can start. Every event ends here.
    fn proceed(&mut self, context: &mut Context<Self>) {
        if self.delivering {
            self.start_deliveries(context);
            self.read_more(context);
        }
        self.save(context);
        if self.post.gauge.backlog() == 0 {
            for waiter in self.empty_waiters.drain(..) {
                let _ = waiter.send(Ok(()));
            }
        }
        let resting = self.turn_began.is_none();
        let working = self.delivering && (self.under_way > 0 || resting || self.reading);
        if working || self.saving {
            return;
        }
        let result = self.store_failure.clone().map_or(Ok(()), Err);
        for waiter in self.idle_waiters.drain(..) {
            let _ = waiter.send(result.clone());
        }
        if !self.retries_hold_up_the_stop()
            && let Some(waiter) = self.stop_waiter.take()
        {
            self.delivering = false;
            let undelivered = self.post.gauge.backlog();
            if undelivered > 0 && !self.post.durable {
                tracing::error!(parent: &self.post.span, undelivered, "releases in memory are lost at shutdown");
            }
            let _ = waiter.send(result);
        }
    }

    /// What is only in memory has no next run, so its retries get the rest of the grace.
    fn retries_hold_up_the_stop(&self) -> bool {
        let time_passes = matches!(self.post.core.clock, Clock::System);
        self.delivering && !self.post.durable && time_passes && !self.pausing.is_empty()
    }

    fn wake_at(&mut self, time: Time, context: &mut Context<Self>) {
        if self.timer.is_some_and(|(armed, _)| armed <= time) {
            return;
        }
        if let Some((_, later)) = self.timer.take() {
            context.cancel_future(later);
        }
        let pause = self
            .post
            .core
            .clock
            .clone()
            .sleep_until(time)
            .into_actor(self);
        let timer = context.spawn(pause.map(|(), actor, context| {
            actor.timer = None;
            actor.proceed(context);
        }));
        self.timer = Some((time, timer));
    }

    fn replace_taker(&mut self, taker: Taker<T>) {
        self.post.gauge.set_away(matches!(taker, Taker::Away));
        self.taker = taker;
        self.generation += 1;
        // A new taker need not sit out the pauses that the old one earned.
        let failed = self.backlog.ready.iter_mut();
        (failed.take_while(|result| result.not_before.is_some()))
            .for_each(|result| result.not_before = None);
        self.pausing
            .sort_by_key(|result| (result.place.segment, result.place.index));
        for result in self.pausing.drain(..).rev() {
            self.backlog.ready.push_front(Undelivered {
                not_before: None,
                ..result
            });
        }
    }
}

impl<T: Data> Actor for ListenerActor<T> {
    type Context = Context<Self>;
}

impl<T: Data> Message for Committed<T> {
    type Result = ();
}

impl<T: Data> actix::Handler<Committed<T>> for ListenerActor<T> {
    type Result = ();

    fn handle(
        &mut self,
        Committed {
            segment,
            items,
            routes,
        }: Committed<T>,
        context: &mut Context<Self>,
    ) {
        self.post.core.stir();
        self.routes.extend(
            routes
                .into_iter()
                .map(|(index, route)| (Place { segment, index }, route)),
        );
        self.backlog
            .add(segment, items, matches!(self.taker, Taker::Away));
        self.proceed(context);
    }
}

impl<T: Data> Message for Attach<T> {
    type Result = ();
}

impl<T: Data> actix::Handler<Attach<T>> for ListenerActor<T> {
    type Result = ();

    fn handle(&mut self, Attach(target, options): Attach<T>, context: &mut Context<Self>) {
        self.options = options;
        self.replace_taker(match target {
            Target::Handler(handler) => Taker::Handler(handler),
            Target::Sink(sink) => Taker::Sink {
                sink: Some(sink),
                open: false,
                failures: 0,
                not_before: None,
            },
        });
        self.proceed(context);
    }
}

impl Message for Signal {
    type Result = ();
}

impl<T: Data> actix::Handler<Signal> for ListenerActor<T> {
    type Result = ();

    fn handle(&mut self, signal: Signal, context: &mut Context<Self>) {
        match signal {
            Signal::Begin => self.delivering = true,
            Signal::WhenIdle(waiter) => self.idle_waiters.push(waiter),
            Signal::WhenEmpty(waiter) => self.empty_waiters.push(waiter),
            Signal::Stop(grace, waiter) => {
                self.stop_waiter = Some(waiter);
                let grace = tokio::time::sleep(grace).into_actor(self);
                context.spawn(grace.map(|(), actor, context| {
                    actor.delivering = false;
                    actor.proceed(context);
                }));
            }
        }
        self.proceed(context);
    }
}
