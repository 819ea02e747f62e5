//! Running one epoch: stamping its input, taking it through its passes, and handing it to the store.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Driver, EPOCH_ITEMS};
use crate::chain::admin::StepRequest;
use crate::chain::commit::{PendingCommit, Sender};
use crate::chain::epoch::{Epoch, Flush, Upcoming, Watcher};
use crate::chain::inbox::{Control, ControlReply, ControlResult, Submission};
use crate::chain::receipt::{Acceptance, Refusals, Reply};
use crate::listener::Room;
use crate::stamp::{Stamp, Stamped};
use crate::store::Record;
use crate::{Code, Data, Error, Origin, Refusal, Stats, Time};

/// How many deadlines share one commit when a replay runs them out.
const DEADLINES_AT_ONCE: usize = 4096;
/// An epoch that has written this much runs out no further deadline, and the next takes fewer items.
const HEAVY_BYTES: usize = 32 << 20;

/// An epoch that has not been handed to the store.
pub(super) struct Running<T> {
    epoch: Epoch,
    /// Its input that no pass has taken, and how much there was in all.
    input: VecDeque<Stamped<T>>,
    inputs: usize,
    /// The time and the flush that it ends with. A pass may fall short of them.
    end: Time,
    flush: Flush,
    /// The time of the pass before, where items cross one at a time.
    reached: Time,
    /// How many further deadlines a replay's clock may be moved to.
    deadlines_left: usize,
    /// It runs beside a paused epoch, so it gets one pass, in which nothing deferred moves.
    is_aside: bool,
    senders: Vec<Sender<T>>,
    /// Dead letters of the entrance that are its input.
    readmitted: Vec<T>,
    reply: Option<ControlReply>,
    /// Why the request cannot be carried out. That is no failure of the epoch's.
    rejection: Option<Error>,
}

impl<T> Running<T> {
    fn new(epoch: Epoch) -> Self {
        Self {
            end: epoch.now,
            flush: Flush::Nothing,
            epoch,
            input: VecDeque::new(),
            inputs: 0,
            reached: Time::MIN,
            deadlines_left: 0,
            is_aside: false,
            senders: Vec::new(),
            readmitted: Vec::new(),
            reply: None,
            rejection: None,
        }
    }
}

impl<In: Data> Driver<In> {
    fn new_epoch(&self, hold: Time) -> Epoch {
        Epoch::new(
            self.context.clone(),
            self.committer.lane.clone(),
            self.clock.now(),
            hold,
        )
    }

    pub(super) fn epoch_of_items(
        &mut self,
        submissions: Vec<Submission<In>>,
        room: &Room,
    ) -> Running<In> {
        let mut epoch = self.new_epoch(Time::NEVER);
        epoch.writes.record = Record::with_room(self.record_bytes);
        let mut input = Vec::with_capacity(submissions.iter().map(|it| it.items.len()).sum());
        let (mut senders, mut inputs) = (Vec::with_capacity(submissions.len()), 0);
        for submission in submissions {
            let sent = submission.unread.sent;
            epoch.hold = epoch.hold.min(sent.hold);
            if let Some(refusal) = turned_away(&submission, room) {
                if let Some(item) = submission.reply.fail(refusal.clone()) {
                    epoch.dead_letter(Origin::Entrance, refusal, sent.at, &item);
                }
                continue;
            }
            let first_input = inputs;
            inputs += submission.items.len();
            if !submission.partitions.is_empty() {
                epoch.partitions.resize(first_input, None);
                (epoch.partitions).extend(submission.partitions.into_iter().map(Some));
            }
            let items = (first_input..).zip(submission.items);
            if self.clock.is_replay() {
                for (place, item) in items {
                    match self.clock.time_of(&item) {
                        Ok(time) => input.push((Stamp::of_input(place, time), item)),
                        Err(refusal) => epoch.refusals.returned.push((place, refusal)),
                    }
                }
            } else {
                let time = self.clock.advance_to(sent.at);
                input.extend(items.map(|(place, item)| (Stamp::of_input(place, time), item)));
            }
            if let (Some(space), Some((id, position))) = (self.positions, submission.position) {
                epoch.writes.record.put(space.key(id), &position);
            }
            let acceptance = submission.reply.wants_receipt().then(|| {
                let (reply, route) = oneshot::channel();
                epoch.watchers.push(Watcher {
                    input: first_input,
                    aggregation: None,
                    route: Some(reply),
                });
                Acceptance {
                    aggregation: None,
                    refused_later: None,
                    route,
                }
            });
            senders.push(Sender {
                reply: submission.reply,
                permits: submission.permits,
                first_input,
                refusals: Refusals::default(),
                acceptance,
            });
        }
        epoch.now = self.clock.now();
        Running {
            input: input.into(),
            inputs,
            senders,
            ..Running::new(epoch)
        }
    }

    /// An epoch with no input, at the present time as far as waiting input allows.
    fn present_epoch(&mut self) -> Running<In> {
        if self.paused.is_some() {
            let mut epoch = self.new_epoch(Time::MIN);
            (epoch.pass.is_first, epoch.pass.resume_from) = (false, usize::MAX);
            return Running {
                is_aside: true,
                ..Running::new(epoch)
            };
        }
        if self.clock.is_replay() {
            return Running::new(self.new_epoch(Time::NEVER));
        }
        let limit = self.inbox.unread.limit(self.context.runtime.clock.now());
        let horizon = self.context.horizon.get();
        self.clock.advance_to(limit.at.min(horizon));
        Running::new(self.new_epoch(limit.hold.min(horizon)))
    }

    /// The epochs that carry the queued interventions. They come before any timer.
    pub(super) async fn run_first_epochs(&mut self) -> Result<(), Error> {
        loop {
            let mut running = self.present_epoch();
            running.epoch.admin.paging.whole = true;
            let again = match self.begin_queued_commands(&mut running.epoch).await {
                Ok(again) => again,
                Err(error) => {
                    self.finish(running, Err(error.clone()));
                    return Err(error);
                }
            };
            running.readmit();
            self.drive(running).await?;
            if !again || self.committer.lane.is_broken() {
                return Ok(());
            }
        }
    }

    pub(super) async fn epoch_of_control(
        &mut self,
        control: Control,
        reply: Option<ControlReply>,
    ) -> Running<In> {
        let mut running = self.present_epoch();
        running.reply = reply;
        running.rejection = self.prepare(control, &mut running).await.err();
        running.readmit();
        running
    }

    async fn prepare(&mut self, control: Control, running: &mut Running<In>) -> Result<(), Error> {
        let epoch = &mut running.epoch;
        match control {
            Control::Tick => {}
            Control::Flush => running.flush = Flush::Everything,
            Control::EndInput => running.flush = Flush::EndOfInput,
            Control::Close if self.settings.keep_at_shutdown => {}
            Control::Close => running.flush = Flush::Volatile,
            Control::AdvanceTo(time) if self.clock.is_replay() => {
                running.end = self.clock.advance_to(time.min(self.context.horizon.get()));
                (epoch.now, epoch.unfinished) = (running.end, running.end < time);
                epoch.until = Some(time.min(running.end));
            }
            Control::RunOut if self.clock.is_replay() => running.deadlines_left = DEADLINES_AT_ONCE,
            Control::AdvanceTo(_) | Control::RunOut => {
                let problem = "only a chain under replay has a clock to move";
                return Err(Error::config(&self.context.chain, problem));
            }
            Control::Admin(admin) => {
                epoch.admin = *admin;
                if let Some(stats) = &mut epoch.admin.stats {
                    let store = &self.context.persistence.store;
                    *stats = Stats {
                        now: Some(epoch.now),
                        store: self.context.durable.then(|| store.stats()),
                        ..Stats::default()
                    };
                }
                for command in std::mem::take(&mut epoch.admin.commands) {
                    let rest = self.begin_command(command, epoch).await?;
                    epoch.admin.later.extend(rest);
                }
            }
        }
        Ok(())
    }

    /// Takes the epoch through its passes and hands it to the store, unless it has to pause.
    pub(super) async fn drive(&mut self, mut running: Running<In>) -> Result<(), Error> {
        let span = tracing::debug_span!("epoch", items = running.input.len(), now = %running.end);
        let passes = AssertUnwindSafe(self.run_passes(&mut running)).catch_unwind();
        let result = (passes.instrument(span).await)
            .unwrap_or_else(|panic| Err(Refusal::panic(&*panic).into()));
        match result {
            Ok(false) => self.paused = Some(running),
            _ => self.finish(running, result.clone().map(drop)),
        }
        result.map(drop)
    }

    /// Says whether the epoch is over.
    async fn run_passes(&mut self, running: &mut Running<In>) -> Result<bool, Error> {
        loop {
            let items = running.begin_pass(self.settings.one_at_a_time);
            let (epoch, pass_time) = (&mut running.epoch, running.reached);
            self.context.horizon.set(Time::NEVER);
            self.context.activation_limit.set(usize::MAX);
            self.stage.run(items, epoch).await?;
            (epoch.pass.is_first, epoch.admin.query) = (false, None);
            if running.is_aside {
                return Ok(true);
            }
            let is_drained = epoch.pass.deferring.is_none() && epoch.pass.resume_from == 0;
            epoch.pass.resume_from = epoch.pass.deferring.unwrap_or(0);
            if epoch.pass.deferring.is_none()
                && running.input.is_empty()
                && pass_time == running.end
            {
                let next = epoch.upcoming.deadline;
                if running.deadlines_left == 0
                    || next == Time::NEVER
                    || epoch.writes.bytes() >= HEAVY_BYTES
                {
                    return Ok(true);
                }
                running.deadlines_left -= 1;
                running.end = self.clock.advance_to(next);
            }
            if is_drained {
                continue;
            }
            // In memory there is no commit to keep whole, so the results so far can be delivered.
            if !self.context.durable {
                let pending = self.seal(epoch, Ok(()));
                self.committer.commit(pending, &self.context.persistence);
                if self.must_pause() {
                    return Ok(false);
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// Takes all that the epoch has to store so far.
    fn seal(&mut self, epoch: &mut Epoch, result: Result<(), Error>) -> PendingCommit<In> {
        let writes = &mut epoch.writes;
        self.context.ledger.borrow_mut().save(&mut writes.record);
        self.clock.save(writes.bytes() > 0, &mut writes.record);
        writes
            .after_commit
            .extend(self.context.dead_letters.recount());
        if let Some(turn) = epoch.turn.take() {
            writes.after_commit(|| drop(turn));
        }
        PendingCommit {
            records: result.map(|()| writes.take_records()),
            after_commit: std::mem::take(&mut writes.after_commit),
            senders: Vec::new(),
            control: None,
            now: self.clock.now(),
        }
    }

    pub(super) fn finish(&mut self, mut running: Running<In>, result: Result<(), Error>) {
        if let Err(error) = &result {
            tracing::error!(%error, "an epoch failed, and is discarded");
        }
        running.share_out_refusals();
        let epoch = &mut running.epoch;
        if running.inputs > 0 {
            self.record_bytes = epoch.writes.record.len();
            self.epoch_items = match epoch.writes.bytes() >= HEAVY_BYTES {
                true => (running.inputs / 2).max(1),
                false => (self.epoch_items * 2).min(EPOCH_ITEMS),
            };
        }
        self.upcoming = epoch.upcoming;
        self.has_overdue = !self.clock.is_replay()
            && self.upcoming.deadline != Time::NEVER
            && self.upcoming.deadline <= self.context.runtime.clock.now();
        for command in epoch
            .admin
            .commands
            .iter()
            .filter(|_| epoch.admin.paging.whole)
        {
            tracing::warn!(?command, "a queued intervention found nothing to act on");
        }
        let mut pending = self.seal(epoch, result);
        pending.senders = running.senders;
        pending.control = running.reply.map(|reply| {
            let found = match (running.rejection, running.epoch.admin.request.take()) {
                (Some(error), _) => Err(error),
                (_, Some(StepRequest::Typed { step, .. })) => {
                    Err(Error::NotFound(format!("step `{step}`")))
                }
                (_, Some(StepRequest::Unsubscribe { listener })) => {
                    Err(Error::NotFound(format!("listener `{listener}`")))
                }
                (None, None) => Ok(ControlResult {
                    admin: running.epoch.admin,
                    next_deadline: Some(self.upcoming.deadline.min(self.upcoming.held))
                        .filter(|time| *time != Time::NEVER),
                    unfinished: running.epoch.unfinished,
                    listeners: self.context.listeners.borrow().clone(),
                }),
            };
            (reply, found)
        });
        self.committer.commit(pending, &self.context.persistence);
    }
}

impl<T: Data> Running<T> {
    /// Makes the dead letters of the entrance that are being replayed the epoch's input.
    fn readmit(&mut self) {
        if self.is_aside {
            return;
        }
        self.readmitted = self.epoch.take_replays(|letter| match letter.origin {
            Origin::Entrance => letter.item().ok(),
            _ => None,
        });
        let stamped = |(place, item): (usize, &T)| (Stamp::of_input(place, self.end), item.clone());
        self.input = self.readmitted.iter().enumerate().map(stamped).collect();
    }

    /// Sets the epoch up for its next pass, and returns that pass's input.
    fn begin_pass(&mut self, one_at_a_time: bool) -> Vec<Stamped<T>> {
        let epoch = &mut self.epoch;
        let is_draining = epoch.pass.deferring.take().is_some();
        let (time, items) = match self.input.front().map(|(stamp, _)| stamp.time) {
            _ if is_draining => (self.reached, Vec::new()),
            // What is due by an item's time crosses the whole chain before that item enters it.
            Some(time) if one_at_a_time && time > self.reached => (time, Vec::new()),
            Some(time) if one_at_a_time => (time, Vec::from_iter(self.input.pop_front())),
            _ => (self.end, std::mem::take(&mut self.input).into()),
        };
        let is_last = self.input.is_empty() && time == self.end;
        (self.reached, epoch.now) = (time, time);
        epoch.flush = if is_last { self.flush } else { Flush::Nothing };
        (epoch.pass.visited, epoch.upcoming) = (0, Upcoming::NOTHING);
        (epoch.step_holds.crossed, epoch.step_holds.unrelated) = (0, None);
        items
    }

    /// Gives each sender the refusals and attributes of its own inputs.
    fn share_out_refusals(&mut self) {
        let (epoch, senders) = (&mut self.epoch, &mut self.senders);
        let owner = |senders: &[Sender<T>], input| {
            senders.partition_point(|it| it.first_input <= input) - 1
        };
        for watcher in epoch.watchers.drain(..) {
            let owner = owner(senders, watcher.input);
            if let Some(acceptance) = &mut senders[owner].acceptance {
                acceptance.aggregation = watcher.aggregation;
            }
        }
        let Refusals {
            mut returned,
            mut later,
        } = std::mem::take(&mut epoch.refusals);
        // Replayed dead letters are inputs with no sender.
        if !senders.is_empty() {
            later.sort_by_key(|(input, _)| *input);
            later.dedup_by_key(|(input, _)| *input);
            for (input, refusal) in later {
                let owner = owner(senders, input);
                let sender = &mut senders[owner];
                (sender.refusals.later).push((input - sender.first_input, refusal));
            }
        }
        returned.sort_by_key(|(input, _)| *input);
        for (input, refusal) in returned {
            if let Some(item) = self.readmitted.get(input) {
                epoch.dead_letter(Origin::Entrance, refusal, self.end, item);
                continue;
            }
            let owner = owner(senders, input);
            match &mut senders[owner] {
                Sender {
                    reply: Reply::Nobody(item),
                    ..
                } => {
                    epoch.dead_letter(Origin::Entrance, refusal, self.end, item);
                }
                sender => {
                    let place = input - sender.first_input;
                    if let Reply::Batch {
                        kept: Some(items), ..
                    } = &sender.reply
                        && refusal.code() != Code::DuplicateMessage
                    {
                        let item = &items[place];
                        epoch.dead_letter(Origin::Entrance, refusal.clone(), self.end, item);
                    }
                    sender.refusals.returned.push((place, refusal));
                }
            }
        }
    }
}

/// Why none of the submission can enter, if that is so.
fn turned_away<T>(submission: &Submission<T>, room: &Room) -> Option<Refusal> {
    match (&submission.reply, room) {
        (Reply::Batch { feed, .. }, _) if feed.is_broken() => Some(Refusal::new(
            Code::ObjectStoreAccess,
            "an earlier batch of this feed was not taken",
        )),
        (_, Room::Refuse(refusal)) if !submission.makes_room => Some(refusal.clone()),
        _ => None,
    }
}
