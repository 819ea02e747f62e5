//! The loop that makes epochs of whatever waits, and reloads the chain after a failed commit.
//!
//! It runs one epoch at a time, and starts the next without waiting for the commit. So the stages
//! are always ahead of the store, and after a failure nothing may run on them until they have been
//! loaded again.

mod commands;
mod epoch;

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select;
use tokio::time::{sleep, timeout};

use self::epoch::Running;
use super::clock::{ChainClock, TimeOf};
use super::commit::Committer;
use super::context::ChainContext;
use super::epoch::Upcoming;
use super::inbox::{Control, ControlReply, Inbox, Request, Submission};
use super::receipt::Reply;
use super::settings::Settings;
use super::stage::Stage;
use crate::listener::{ListenerControl, Room};
use crate::persistence::{Role, Space};
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::{Data, Error, StoreError, Time};

/// An epoch takes no further submission once it has this many items or bytes. Larger ones spread
/// the cost of a group's mail over more items; smaller ones stay in the cache and answer sooner.
const EPOCH_ITEMS: usize = 16_384;
const EPOCH_BYTES: usize = 8 << 20;
/// How often a quiet chain looks for what can be forgotten or put to sleep.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The pause before a reload, so that a store that stays broken is not hammered.
const RELOAD_PAUSE: Duration = Duration::from_millis(100);

/// A chain that is ready to start. Its last stage passes nothing on.
pub(super) struct Plan<In> {
    pub name: String,
    pub settings: Settings,
    pub stage: Box<dyn Stage<In, ()>>,
    pub time_of: Option<TimeOf<In>>,
}

pub(super) struct Driver<In> {
    stage: Box<dyn Stage<In, ()>>,
    pub settings: Settings,
    pub context: Rc<ChainContext>,
    pub inbox: Arc<Inbox<In>>,
    pub positions: Option<Space>,
    interventions: Option<Space>,
    clock: ChainClock<In>,
    committer: Arc<Committer<In>>,
    /// An epoch of a chain in memory that waits for its listeners to make room.
    paused: Option<Running<In>>,
    upcoming: Upcoming,
    /// A deadline had passed and could not fire yet. Its timer is spent, so the driver must retry.
    has_overdue: bool,
    /// Lower than [`EPOCH_ITEMS`] while items cause much more than themselves.
    epoch_items: usize,
    /// The size of the last record that had items, as a guess at the next one's.
    record_bytes: usize,
}

/// What the next epoch is made of.
enum Turn<T> {
    Items(Vec<Submission<T>>, Room),
    Control(Control, Option<ControlReply>),
    Resume,
}

impl<In: Data> Driver<In> {
    /// Loads the chain. Nothing is released or delivered unless all of it loads.
    pub async fn start(plan: Plan<In>, runtime: Arc<Runtime>) -> Result<Self, Error> {
        let Plan {
            name,
            mut settings,
            mut stage,
            time_of,
        } = plan;
        if time_of.is_some() {
            settings.holds.clear();
        }
        let context =
            Rc::new(ChainContext::new(&name, runtime, &settings, time_of.is_some()).await?);
        let clock = ChainClock::load(&context, time_of).await?;
        let positions = context.claim("", Role::Positions).await?;
        let interventions = context.claim("", Role::Interventions).await?;
        context.load_ledger().await?;
        stage.load(&context).await?;
        context.account_for_leftovers(&settings.abandoned).await?;
        Ok(Self {
            stage,
            inbox: Arc::new(Inbox::new(settings.holds.clone(), context.wakeup.clone())),
            committer: Committer::new(context.wakeup.clone()),
            settings,
            context,
            positions,
            interventions,
            clock,
            paused: None,
            upcoming: Upcoming::NOTHING,
            has_overdue: false,
            epoch_items: EPOCH_ITEMS,
            record_bytes: 0,
        })
    }

    /// Runs until the engine's threads end.
    pub async fn run(mut self) {
        (self.context.listeners.borrow().iter()).for_each(ListenerControl::begin);
        loop {
            // It may fail after every reload, and then no request would ever get a turn.
            match self.run_first_epochs().await {
                Ok(()) => self.serve().await,
                Err(error) => self.refuse_waiting(&error),
            }
            self.recover().await;
        }
    }

    /// Runs epochs until one fails.
    async fn serve(&mut self) {
        while !self.committer.lane.is_broken() {
            let running = match self.next_turn() {
                Some(Turn::Items(submissions, room)) => {
                    Some(self.epoch_of_items(submissions, &room))
                }
                Some(Turn::Control(control, reply)) => {
                    Some(self.epoch_of_control(control, reply).await)
                }
                Some(Turn::Resume) => self.paused.take(),
                None => None,
            };
            let Some(running) = running else {
                self.wait().await;
                continue;
            };
            if self.drive(running).await.is_err() {
                return;
            }
            // An epoch may never have to wait, and the entrance and other chains share this thread.
            if !lock(&self.inbox.requests).is_empty() || self.has_overdue {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn wait(&self) {
        let (context, woken) = (&self.context, self.context.wakeup.woken());
        let clock = &context.runtime.clock;
        let tick = async {
            match self.upcoming.tick {
                Time::NEVER => std::future::pending().await,
                time => clock.clone().sleep_until(time).await,
            }
            context.wakeup.ask_for_tick();
        };
        if self.committer.is_behind() {
            return woken.await;
        }
        let quiet = timeout(HEARTBEAT, select(pin!(woken), pin!(tick)))
            .await
            .is_err();
        let crowded = || context.durable && context.runtime.budget.is_exceeded();
        let expired = || !self.clock.is_replay() && self.upcoming.expiry <= clock.now();
        if quiet && (crowded() || expired()) {
            context.wakeup.ask_for_tick();
        }
    }

    /// The latest deadline that may fire now, on a chain that is not under replay.
    fn latest_due(&self) -> Time {
        let limit = self.inbox.unread.limit(self.context.runtime.clock.now());
        limit.at.min(limit.hold)
    }

    /// Whether a listener that is only in memory must take some results before more are made.
    fn must_pause(&self) -> bool {
        let listeners = self.context.listeners.borrow();
        let mut gauges = ListenerControl::gauges(&listeners);
        !self.inbox.is_closing()
            && gauges.any(|it| !it.stored && it.is_memory_full() && !it.is_away())
    }

    fn next_turn(&self) -> Option<Turn<In>> {
        if self.committer.is_behind() {
            return None;
        }
        let is_paused = self.paused.is_some();
        if is_paused && !self.must_pause() {
            return Some(Turn::Resume);
        }
        let tick = Turn::Control(Control::Tick, None);
        // More passivated groups are overdue than one epoch should activate.
        let horizon = self.context.horizon.get();
        if horizon != Time::NEVER
            && !self.clock.is_replay()
            && horizon < self.latest_due().min(self.upcoming.hold)
        {
            return Some(tick);
        }
        let room = match self.context.persistence.store.fullness() {
            _ if is_paused => Room::For(0),
            _ if self.inbox.is_closing() => Room::For(usize::MAX),
            Some(refusal) => Room::Refuse(refusal),
            None => Room::of(&self.context.listeners.borrow()),
        };
        let is_full = matches!(room, Room::For(0) | Room::Refuse(_));
        self.inbox.is_full.store(is_full, Ordering::Relaxed);
        let most = match room {
            Room::For(results) => results
                .min(self.epoch_items)
                .min(self.context.activation_limit.get()),
            Room::Refuse(_) => EPOCH_ITEMS,
        };
        let mut requests = lock(&self.inbox.requests);
        let (mut submissions, mut items, mut bytes) = (Vec::new(), 0, 0);
        while items < most
            && bytes < EPOCH_BYTES
            && let Some(Request::Submit(next)) =
                requests.pop_front_if(|next| matches!(next, Request::Submit(_)))
        {
            (items, bytes) = (items + next.items.len().max(1), bytes + next.bytes);
            submissions.push(next);
        }
        if !submissions.is_empty() {
            return Some(Turn::Items(submissions, room));
        }
        // While senders are held back, what does not depend on their items goes ahead of them.
        let is_next = |(place, request): (usize, &Request<In>)| match request {
            Request::Control(control, _) => control.may_overtake() || (place == 0 && !is_paused),
            Request::Submit(_) => false,
        };
        let place = requests.iter().enumerate().position(is_next);
        if let Some(Request::Control(control, reply)) =
            place.and_then(|place| requests.remove(place))
        {
            return Some(Turn::Control(control, Some(reply)));
        }
        drop(requests);
        let is_due = self.has_overdue && !is_paused && self.upcoming.deadline <= self.latest_due();
        (self.context.wakeup.take_tick() || is_due).then_some(tick)
    }

    /// Goes back to what the store holds.
    async fn recover(&mut self) {
        if let Some(paused) = self.paused.take() {
            let cause = StoreError::Access("an earlier commit failed".into());
            self.finish(paused, Err(cause.into()));
        }
        let _ = self.context.persistence.committed().await;
        let failed = std::mem::replace(
            &mut self.committer,
            Committer::new(self.context.wakeup.clone()),
        );
        // They go first after the reload, in the order in which they were sent.
        for (item, at) in lock(&failed.unanswerable).drain(..).rev() {
            let submission = Submission::mail(item, None, self.inbox.unread.add(at));
            lock(&self.inbox.requests).push_front(Request::Submit(submission));
        }
        sleep(RELOAD_PAUSE).await;
        while let Err(error) = self.reload().await {
            tracing::error!(%error, "cannot reload the last commit");
            self.refuse_waiting(&error);
            sleep(RELOAD_PAUSE).await;
        }
        tracing::warn!("reloaded the last commit; steps in memory start empty");
    }

    async fn reload(&mut self) -> Result<(), Error> {
        self.clock.reload(&self.context)?;
        self.context.load_ledger().await?;
        self.stage.load(&self.context).await
    }

    fn refuse_waiting(&self, error: &Error) {
        let mut requests = lock(&self.inbox.requests);
        for request in std::mem::take(&mut *requests) {
            match request {
                Request::Submit(submission) if !matches!(submission.reply, Reply::Nobody(_)) => {
                    submission.reply.fail(error.clone().into());
                }
                Request::Submit(_) => requests.push_back(request),
                Request::Control(_, reply) => drop(reply.send(Err(error.clone()))),
            }
        }
    }
}

impl<In> Drop for Driver<In> {
    fn drop(&mut self) {
        let requests = std::mem::take(&mut *lock(&self.inbox.requests));
        let unanswerable = |request: &&Request<In>| matches!(request, Request::Submit(submission) if matches!(submission.reply, Reply::Nobody(_)));
        let dropped =
            requests.iter().filter(unanswerable).count() + lock(&self.committer.unanswerable).len();
        if dropped > 0 {
            tracing::error!(
                dropped,
                "items sent with do_send were not stored before the engine stopped"
            );
        }
    }
}
