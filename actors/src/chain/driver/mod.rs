//! The loop that cuts epochs from whatever waits, and reloads the chain after a failed commit.

mod clock;
mod deeds;
mod epoch;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use self::clock::ChainClock;
pub(crate) use self::clock::stored_replay_time;
use super::commit::{self, Cut};
use super::request::{Control, ControlReply, Inbox, Reply, Request, Submission};
use super::{Ledger, Settings, Site, Stage, TimeOf};
use crate::clock::Clock;
use crate::engine::Core;
use crate::listener::Room;
use crate::persistence::{Lane, Role, Space};
use crate::{Data, Error, Time, lock};

/// An epoch takes no further submission once it has this many items. Larger ones spread the cost
/// of a group's mail over more items; smaller ones stay in the cache and answer sooner.
const EPOCH_ITEMS: usize = 16_384;
/// How often a quiet chain looks for what can be forgotten or put to sleep.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The pause before a reload, so that a store that stays broken is not hammered.
const RELOAD_PAUSE: Duration = Duration::from_millis(100);

/// A chain that is ready to start.
pub(super) struct Plan<In, Out> {
    pub name: String,
    pub settings: Settings,
    pub stage: Box<dyn Stage<In, Out>>,
    pub time_of: Option<TimeOf<In>>,
}

pub(super) struct Driver<In, Out> {
    stage: Box<dyn Stage<In, Out>>,
    pub settings: Settings,
    pub site: Rc<Site>,
    pub inbox: Arc<Inbox<In>>,
    pub positions: Option<Space>,
    interventions: Option<Space>,
    clock: ChainClock<In>,
    lane: Lane,
    /// When the heartbeat next has a reason to tick.
    next_due: Time,
    /// The size of the last record that had items, as a guess at the next one's.
    record_bytes: usize,
}

/// What the next epoch is made of.
enum Turn<T> {
    First,
    Items {
        submissions: Vec<Submission<T>>,
        room: Room,
    },
    Control(Control, ControlReply),
    Tick,
}

impl<In: Data, Out: Data> Driver<In, Out> {
    /// Loads the chain. Nothing is released or delivered unless all of it loads.
    pub async fn start(plan: Plan<In, Out>, core: Arc<Core>) -> Result<Self, Error> {
        let Plan {
            name,
            settings,
            mut stage,
            time_of,
        } = plan;
        let site = Rc::new(Site::new(&name, core, &settings, time_of.is_some()).await?);
        let clock = ChainClock::load(&site, time_of).await?;
        let positions = site.claim("", Role::Positions).await?;
        let interventions = site.claim("", Role::Interventions).await?;
        Ledger::load(&site).await?;
        stage.load(&site).await?;
        site.account_for_leftovers(&settings.abandoned).await?;

        let inbox = Arc::new(Inbox {
            requests: Default::default(),
            closing: false.into(),
            bell: site.bell.clone(),
        });
        Ok(Self {
            stage,
            settings,
            site,
            inbox,
            positions,
            interventions,
            clock,
            lane: Lane::default(),
            next_due: Time::NEVER,
            record_bytes: 0,
        })
    }

    /// Runs until the engine's threads end.
    pub async fn run(mut self) {
        self.site
            .outboxes
            .borrow()
            .iter()
            .for_each(|outbox| outbox.begin());
        loop {
            let (cuts, waiting) = mpsc::unbounded_channel();
            let committer =
                spawn_local(commit::run(waiting, self.lane.clone(), self.inbox.clone()));
            self.serve(cuts).await;
            let _ = committer.await;
            self.recover().await;
        }
    }

    /// Cuts epochs until one fails.
    async fn serve(&mut self, cuts: mpsc::UnboundedSender<Cut<In>>) {
        let mut starting = true;
        while !self.lane.is_broken() {
            let turn = if starting {
                Some(Turn::First)
            } else if self.is_behind() {
                // Nothing else holds these epochs back, so they would outrun the disk.
                let _ = self.site.persistence.catch_up().await;
                Some(Turn::Tick)
            } else {
                self.next_turn()
            };
            let cut = match turn {
                Some(Turn::First) => {
                    let cut;
                    (cut, starting) = self.cut_first().await;
                    // It may fail after every reload, and then no request would ever get a turn.
                    if let Err(error) = &cut.commit {
                        self.refuse_waiting(error);
                    }
                    cut
                }
                Some(Turn::Items { submissions, room }) => self.cut_items(submissions, &room).await,
                Some(Turn::Control(control, reply)) => self.cut_control(control, Some(reply)).await,
                Some(Turn::Tick) => self.cut_control(Control::Tick, None).await,
                None => {
                    self.wait().await;
                    continue;
                }
            };
            // If so, the stages are ahead of the store, and nothing more may run on them.
            let failed = cut.commit.is_err();
            let _ = cuts.send(cut);
            if failed {
                return;
            }
            // An epoch may never have to wait, and the committer and other chains share this thread.
            tokio::task::yield_now().await;
        }
    }

    /// Whether more sleeping groups are overdue than one epoch should wake.
    fn is_behind(&self) -> bool {
        let horizon = self.site.horizon.get();
        horizon != Time::NEVER
            && (self.site.timers.as_ref())
                .is_some_and(|clock| horizon < clock.now().min(self.inbox.oldest_sending()))
    }

    async fn wait(&self) {
        let quiet = timeout(HEARTBEAT, self.site.bell.rung()).await.is_err();
        let due = |clock: &Clock| self.next_due <= clock.now();
        let crowded = self.site.durable && self.site.core.budget.is_exceeded();
        if quiet && (crowded || self.site.timers.as_ref().is_some_and(due)) {
            self.site.bell.ask_for_tick();
        }
    }

    fn next_turn(&self) -> Option<Turn<In>> {
        let mut requests = lock(&self.inbox.requests);
        let closing = self.inbox.closing.load(Ordering::Relaxed);
        let room = match self.site.persistence.fullness() {
            _ if closing => Room::For(usize::MAX),
            Some(refusal) => Room::Refuse(refusal),
            None => Room::of(&self.site.outboxes.borrow()),
        };
        let is_full = matches!(room, Room::For(0) | Room::Refuse(_));
        (self.site.bell.is_full).store(is_full, Ordering::Relaxed);
        let most = match room {
            Room::For(releases) => releases.min(EPOCH_ITEMS),
            Room::Refuse(_) => EPOCH_ITEMS,
        };
        let (mut submissions, mut items) = (Vec::new(), 0);
        while items < most
            && let Some(Request::Submit(submission)) =
                requests.pop_front_if(|next| matches!(next, Request::Submit(_)))
        {
            items += submission.items.len().max(1);
            submissions.push(submission);
        }
        if !submissions.is_empty() {
            return Some(Turn::Items { submissions, room });
        }
        // While senders are held back, what does not depend on their items goes ahead of them.
        let control = requests
            .iter()
            .enumerate()
            .position(|(place, request)| match request {
                Request::Control(Control::Flush | Control::AdvanceTo(_) | Control::RunOut, _) => {
                    place == 0
                }
                Request::Control(..) => true,
                Request::Submit(_) => false,
            });
        match control.and_then(|place| requests.remove(place)) {
            Some(Request::Control(control, reply)) => Some(Turn::Control(control, reply)),
            _ => self.site.bell.take_tick().then_some(Turn::Tick),
        }
    }

    /// Goes back to what the store holds.
    async fn recover(&mut self) {
        sleep(RELOAD_PAUSE).await;
        while let Err(error) = self.reload().await {
            tracing::error!(%error, "cannot reload the last commit");
            self.refuse_waiting(&error);
            sleep(RELOAD_PAUSE).await;
        }
        tracing::warn!("reloaded the last commit; steps in memory start empty");
        self.lane = Lane::default();
    }

    async fn reload(&mut self) -> Result<(), Error> {
        self.site.persistence.catch_up().await?;
        self.clock.reload(&self.site)?;
        Ledger::load(&self.site).await?;
        self.stage.load(&self.site).await
    }

    fn refuse_waiting(&self, error: &Error) {
        let mut requests = lock(&self.inbox.requests);
        for request in std::mem::take(&mut *requests) {
            match request {
                Request::Submit(submission)
                    if !matches!(submission.ticket.reply, Reply::Nobody(_)) =>
                {
                    submission.ticket.reply.fail(error.clone().into());
                }
                Request::Submit(_) => requests.push_back(request),
                Request::Control(_, reply) => drop(reply.send(Err(error.clone()))),
            }
        }
    }
}

impl<In, Out> Drop for Driver<In, Out> {
    fn drop(&mut self) {
        let requests = std::mem::take(&mut *lock(&self.inbox.requests));
        let unanswerable = |request: &&Request<In>| matches!(request, Request::Submit(submission) if matches!(submission.ticket.reply, Reply::Nobody(_)));
        let dropped = requests.iter().filter(unanswerable).count();
        if dropped > 0 {
            tracing::error!(
                dropped,
                "items sent with do_send were not stored before the engine stopped"
            );
        }
    }
}
