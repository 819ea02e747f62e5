//! The way in to a running aggregator or chain.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use actix::prelude::Stream;
use actix::{Actor, Addr};
use futures_util::StreamExt;
use futures_util::future::select;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tracing::Instrument;
use uuid::Uuid;

use super::admin::{Admin, GroupQuery, StepRequest};
use super::admission::{Admission, Destination};
use super::control::Controller;
use super::driver::{Driver, Plan};
use super::entrance::{End, Entrance};
use super::feed::{self, Feed, Report, Submitter};
use super::inbox::Control;
use super::receipt::{Receipt, Reply};
use super::sink::FeedSink;
use crate::intervention::range_of;
use crate::persistence::{DeadLetters, Persistence, Space};
use crate::refusal::guarded;
use crate::{
    Codec, Data, DeadLetter, Engine, Error, Intervention, Listener, OpenGroup, Refusal, Refused,
    Stats, Time,
};

/// A stream is sent in batches of whatever is ready, up to this many items.
const STREAM_BATCH: usize = 1024;

/// A running aggregator or chain that takes `In` and gives `Out`. It is cheap to clone.
///
/// Once a sending future has been polled, dropping it may not take its items back. Dropping
/// the handle does not stop the chain, which runs until [`Engine::stop`] or its engine's end.
///
/// ```
/// # use gatherer_actors::{Add, Aggregator, Code, Engine, Handle, Release};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// // The item, and then the release's key and body.
/// type Pairs = Handle<u32, Release<u32, Vec<u32>>>;
///
/// let pairs: Pairs = Aggregator::groups("pairs", |number: &u32| number / 10)
///     .max_size(2)
///     .on_complete(|pair| async move { println!("{:?}", pair.body) })
///     .start(&engine)
///     .await?;
///
/// pairs.send(11).await?;
/// pairs.address().send(Add(21)).await??;
///
/// let report = pairs.send_all([12, 13]).await;
/// assert_eq!(report.accepted, 1);
/// assert_eq!((report.refused[0].item, report.refused[0].code()), (13, Code::GroupCompleted));
/// # Ok(()) }
/// ```
pub struct Handle<In: Data, Out> {
    submitter: Arc<Submitter<In>>,
    shared: Arc<Shared>,
    results: PhantomData<fn() -> Out>,
}

/// The steps that a request is for, where it names none.
pub(super) struct LastSteps {
    pub step: String,
    pub aggregator: String,
}

struct Shared {
    name: String,
    last: LastSteps,
    controller: Controller,
    persistence: Persistence,
    positions: Option<Space>,
    dead_letters: DeadLetters,
}

impl<In: Data, Out: Data> Handle<In, Out> {
    pub(super) async fn start(
        plan: Plan<In>,
        last: LastSteps,
        engine: &Engine,
    ) -> Result<Self, Error> {
        let name = plan.name.clone();
        let mut reservation = engine.reserve(&name)?;
        let (reply, started) = oneshot::channel();
        // Both are entered, since a filter may disable the inner one.
        let outer = engine.runtime().span.clone();
        let span = tracing::info_span!(parent: &outer, "chain", name);

        // All on the chain's thread, so that dropping this future cannot leave the work half done.
        let launch = move || async move {
            let driver = Driver::start(plan, reservation.engine.runtime().clone()).await;
            let (ending, is_ending) = watch::channel(false);
            let handle = driver
                .as_ref()
                .map(|driver| Self::of(driver, last, ending, &reservation.engine))
                .map_err(Error::clone);
            let entrance = handle.as_ref().map(Self::address).ok();
            reservation.chain = handle
                .as_ref()
                .ok()
                .map(|handle| Box::new(handle.shared.controller.clone()) as _);
            drop(reservation);
            drop(reply.send(handle));
            if let (Ok(driver), Some(entrance)) = (driver, entrance) {
                run_until_ended(driver, entrance, is_ending).await;
            }
        };
        engine
            .runtime()
            .chain_threads
            .run(|| drop(spawn_local(launch().instrument(span).instrument(outer))))
            .await?;
        let handle: Self = started.await.unwrap_or(Err(Error::Stopped))?;
        // The first epoch stores the subscriptions. If it fails, the chain recovers as from any other.
        let _ = handle.ask(Control::Tick).await;
        Ok(handle)
    }

    fn of(
        driver: &Driver<In>,
        last: LastSteps,
        ending: watch::Sender<bool>,
        engine: &Engine,
    ) -> Self {
        let (context, runtime) = (&driver.context, engine.runtime());
        let entrance = Entrance::new(driver.inbox.clone(), runtime.clone()).start();
        let shared = Shared {
            name: context.chain.clone(),
            last,
            controller: Controller {
                entrance: entrance.clone().recipient(),
                runtime: runtime.clone(),
                dead_letters: context.dead_letters.clone(),
                relays: Default::default(),
                ending,
            },
            persistence: context.persistence.clone(),
            positions: driver.positions,
            dead_letters: context.dead_letters.clone(),
        };
        context.controller.get_or_init(|| shared.controller.clone());
        let submitter = Arc::new(Submitter::new(
            entrance,
            driver.inbox.clone(),
            Admission {
                destination_of: OnceLock::new(),
                controller: shared.controller.clone(),
                persistence: shared.persistence.clone(),
            },
            &driver.settings,
            engine.clone(),
        ));
        Self {
            submitter,
            shared: Arc::new(shared),
            results: PhantomData,
        }
    }

    /// Sends one item, and waits until it is committed. Concurrent sends share a commit.
    pub async fn send(&self, item: In) -> Result<Receipt<In>, Refused<In>> {
        let (reply, answer) = oneshot::channel();
        self.submitter
            .submit(vec![item.clone()], None, Vec::new(), Reply::One(reply))
            .await;
        match answer.await.unwrap_or_else(|_| Err(Refusal::stopped())) {
            Ok(acceptance) => Ok(Receipt::new(item, acceptance)),
            Err(refusal) => Err(Refused { item, refusal }),
        }
    }

    /// Sends the items in order and in one commit, and waits for it. Each is accepted or refused
    /// on its own.
    pub async fn send_all(&self, items: impl IntoIterator<Item = In>) -> Report<In> {
        let mut feed = self.feed();
        // A failure is in the report, with the items.
        let _ = feed.push(items.into_iter().collect()).await;
        feed.wait().await
    }

    /// Sends a stream in order, as fast as it is taken. If the store fails or the engine stops, the
    /// stream is read no further; pass it as `&mut` to go on later.
    ///
    /// The report keeps every refused item until the stream ends, so give an endless source a
    /// [`feed`](Self::feed).
    pub async fn send_stream(&self, items: impl Stream<Item = In>) -> Report<In> {
        let mut batches = pin!(items.ready_chunks(STREAM_BATCH));
        let mut feed = self.feed();
        while let Some(batch) = batches.next().await
            && feed.push(batch).await.is_ok()
        {}
        feed.wait().await
    }

    /// A sender of batches that does not wait for one commit before it starts the next.
    pub fn feed(&self) -> Feed<In> {
        Feed::new(self.submitter.clone())
    }

    /// A `futures` sink of items, for `forward` and `SinkExt`. A refusal is its error, which ends a
    /// `forward`; to go on past refusals, use [`send_stream`](Self::send_stream).
    pub fn sink(&self) -> FeedSink<In> {
        FeedSink::new(self.feed())
    }

    /// The position last committed for `source` by [`Feed::push_at`]. A chain in memory has none.
    pub async fn position<P: DeserializeOwned>(&self, source: &str) -> Result<Option<P>, Error> {
        let Shared {
            persistence,
            positions: Some(space),
            name,
            ..
        } = &*self.shared
        else {
            return Ok(None);
        };
        persistence.committed().await?;
        let entry = persistence.get(*space, feed::position_id(source))?;
        entry
            .map(|entry| feed::read_position(name, &entry))
            .transpose()
    }

    /// The actix address, for [`Add`](crate::Add) messages. An address does not keep the engine
    /// running; a `Handle` or the [`Engine`] does.
    pub fn address(&self) -> Addr<Entrance<In>> {
        self.submitter.entrance.clone()
    }

    /// Subscribes a listener to the results from now on. One that was away also gets those that
    /// waited for it, and one of the same name is replaced.
    pub async fn listen(&self, listener: Listener<Out>) -> Result<(), Error> {
        listener.check()?;
        self.shared
            .controller
            .request(&self.shared.last.step, listener)
            .await
    }

    /// Ends a subscription for good. Releases that still wait for it become dead letters.
    pub async fn unsubscribe(&self, listener: &str) -> Result<(), Error> {
        let request = Some(StepRequest::Unsubscribe {
            listener: listener.into(),
        });
        let admin = Admin {
            request,
            ..Admin::default()
        };
        self.shared.controller.admin(admin).await.map(drop)
    }

    /// Releases every open group, those of earlier steps first, and waits for the commit. The
    /// steps after a [`Call`](crate::Call) take their turn once it has all its answers.
    pub async fn flush(&self) -> Result<(), Error> {
        self.shared.controller.flush().await
    }

    /// Moves the watermarks that [wait for the end of the input](crate::Window::until_end_of_input)
    /// up to the newest time, and waits for the commit. A flush does that too.
    pub async fn end_input(&self) -> Result<(), Error> {
        let controller = &self.shared.controller;
        controller.ask_past_calls(|| Control::EndInput).await
    }

    /// Waits until each [`Call`](crate::Call) in turn has no item left without an answer.
    pub async fn await_calls(&self) -> Result<(), Error> {
        self.shared.controller.await_calls().await
    }

    /// The time on its engine's clock.
    pub fn now(&self) -> Time {
        self.submitter.engine.now()
    }

    /// Whether a backlog or the store is at its limit, so that a sender would wait or be refused.
    pub fn is_full(&self) -> bool {
        self.submitter.inbox.is_full.load(Ordering::Relaxed)
    }

    /// Whether the store is past its [limit](crate::EngineBuilder::store_limit).
    pub fn is_store_full(&self) -> bool {
        self.submitter.admission.is_store_full()
    }

    /// Lets a store that is past its limit take a send whose items all complete open groups, by
    /// their size or as end markers. `destination` tells which group an item would join at that
    /// time. Only the first call counts.
    pub fn complete_groups_when_full(
        &self,
        destination: impl Fn(&In, Time) -> Option<Destination> + Send + Sync + 'static,
    ) {
        let _ = (self.submitter.admission.destination_of).set(Box::new(destination));
    }

    /// Moves the clock of a chain under [`replay`](crate::Chain::replay) forward to `time`.
    pub async fn advance_to(&self, time: Time) -> Result<(), Error> {
        let controller = &self.shared.controller;
        controller
            .ask_until_done(|| Control::AdvanceTo(time))
            .await
            .map(drop)
    }

    /// Moves the clock of a chain under [`replay`](crate::Chain::replay) until no timer is left.
    pub async fn advance_past_deadlines(&self) -> Result<(), Error> {
        while self
            .shared
            .controller
            .ask(Control::RunOut)
            .await?
            .next_deadline
            .is_some()
        {}
        Ok(())
    }

    /// Releases what is due, then tells when the next timer will release something.
    pub async fn next_deadline(&self) -> Result<Option<Time>, Error> {
        Ok(self
            .shared
            .controller
            .ask(Control::Tick)
            .await?
            .next_deadline)
    }

    /// Counts what the steps hold and what the listeners have yet to take. It scans nothing, so it
    /// can be asked often.
    pub async fn stats(&self) -> Result<Stats, Error> {
        let stats = self.shared.controller.stats().await?;
        Ok(Stats {
            dead_letters: self.shared.dead_letters.count(),
            ..stats
        })
    }

    /// The oldest `most` dead letters with an id in `ids`; `..` is all of them.
    pub async fn dead_letters(
        &self,
        ids: impl RangeBounds<u64>,
        most: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        self.shared.dead_letters.list(range_of(ids), most).await
    }

    /// Short for [`Intervention::replay_dead_letters`].
    pub async fn replay_dead_letters(&self, ids: impl RangeBounds<u64>) -> Result<u64, Error> {
        self.intervene(Intervention::replay_dead_letters(ids)).await
    }

    /// Short for [`Intervention::discard_dead_letters`].
    pub async fn discard_dead_letters(&self, ids: impl RangeBounds<u64>) -> Result<u64, Error> {
        self.intervene(Intervention::discard_dead_letters(ids))
            .await
    }

    /// Carries out an operator's action, and counts the groups, ids or dead letters that it changed.
    pub async fn intervene(&self, Intervention(command): Intervention) -> Result<u64, Error> {
        let command = command.for_existing(self.shared.dead_letters.next_id());
        self.shared.controller.intervene(command).await
    }

    /// The oldest `most` open groups of each aggregator, oldest first. Those that sleep are woken.
    pub async fn open_groups(&self, most: usize) -> Result<Vec<OpenGroup>, Error> {
        self.shared.controller.query(GroupQuery::Oldest(most)).await
    }

    /// The open groups that `wanted` picks by their step, key or attributes, oldest first. It sees
    /// each group once, a few thousand between two commits. Only those that it picks are woken.
    pub async fn find_groups(
        &self,
        wanted: impl Fn(&OpenGroup) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<OpenGroup>, Error> {
        let filter = move |group: &OpenGroup| guarded(|| Ok(wanted(group))).unwrap_or(false);
        self.shared
            .controller
            .query(GroupQuery::Matching(Arc::new(filter)))
            .await
    }

    /// The open group with this id, with what it holds and what it awaits.
    pub async fn group(&self, id: Uuid) -> Result<Option<OpenGroup>, Error> {
        Ok(self
            .shared
            .controller
            .query(GroupQuery::Id(id))
            .await?
            .pop())
    }

    /// Like [`group`](Self::group), for the open group of this key in the aggregator `step`. `key` is
    /// any value that serializes as the key does. It costs the same among any number of groups,
    /// asleep or awake.
    pub async fn group_by_key(
        &self,
        step: &str,
        key: &impl Serialize,
    ) -> Result<Option<OpenGroup>, Error> {
        let (step, key) = (step.into(), Codec::SelfDescribing.to_bytes(key)?);
        Ok(self
            .shared
            .controller
            .query(GroupQuery::Key { step, key })
            .await?
            .pop())
    }

    pub(crate) fn last_aggregator(&self) -> &str {
        &self.shared.last.aggregator
    }

    pub(crate) fn controller(&self) -> &Controller {
        &self.shared.controller
    }

    async fn ask(&self, control: Control) -> Result<(), Error> {
        self.shared.controller.ask(control).await.map(drop)
    }
}

/// The chain's task. Once it returns, nothing of the chain writes to the store any more.
async fn run_until_ended<In: Data>(
    driver: Driver<In>,
    entrance: Addr<Entrance<In>>,
    mut is_ending: watch::Receiver<bool>,
) {
    let context = driver.context.clone();
    // An epoch that this cuts short leaves no trace, as after a crash.
    select(Box::pin(driver.run()), pin!(is_ending.changed())).await;
    let _ = entrance.send(End).await;
    for listener in context.listeners.take() {
        listener.end().await;
    }
    let _ = context.persistence.committed().await;
}

impl<In: Data, Out> Clone for Handle<In, Out> {
    fn clone(&self) -> Self {
        Self {
            submitter: self.submitter.clone(),
            shared: self.shared.clone(),
            results: PhantomData,
        }
    }
}

impl<In: Data, Out> fmt::Debug for Handle<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("name", &self.shared.name)
            .finish_non_exhaustive()
    }
}
