//! Making one epoch: stamping its inputs, running it, and handing its record to the store.

use std::ops::Range;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::Driver;
use crate::chain::commit::{Crossed, Cut};
use crate::chain::request::{Acceptance, Control, ControlReply, Finding, Reply, Submission};
use crate::chain::stage::Watcher;
use crate::chain::{Action, Epoch, Stamp, Stamped, Stats};
use crate::listener::Room;
use crate::store::Record;
use crate::{Code, Data, Error, Origin, Refusal, Time};

/// How many deadlines, and about how many bytes, share one commit when a replay runs them out.
const DEADLINES_AT_ONCE: usize = 4096;
const BYTES_AT_ONCE: usize = 16 << 20;

impl<In: Data, Out: Data> Driver<In, Out> {
    pub(super) async fn cut_items(
        &mut self,
        submissions: Vec<Submission<In>>,
        room: &Room,
    ) -> Cut<In> {
        let mut epoch = Epoch::new(self.site.clone(), self.clock.now());
        epoch.record = Record::with_room(self.record_bytes);
        let mut items = Vec::with_capacity(
            submissions
                .iter()
                .map(|submission| submission.items.len())
                .sum(),
        );
        let (mut crossed, mut inputs) = (Vec::new(), Vec::new());
        for submission in submissions {
            if let Some(refusal) = turned_away(&submission, room) {
                if let Some(item) = submission.ticket.reply.fail(refusal.clone()) {
                    epoch.dead_letter(Origin::Entrance, refusal, submission.at, &item);
                }
                continue;
            }
            let first = inputs
                .last()
                .map_or(0, |earlier: &Range<usize>| earlier.end);
            inputs.push(first..first + submission.items.len());
            for (input, item) in (first..).zip(submission.items) {
                match self.clock.stamp(&item, submission.at) {
                    Ok(time) => items.push((
                        Stamp {
                            time,
                            cause: input as u32 + 1,
                            part: 0,
                        },
                        item,
                    )),
                    Err(refusal) => epoch.refusals.push((input, refusal)),
                }
            }
            if let (Some(space), Some((id, position))) = (self.positions, submission.position) {
                epoch.record.put(space.key(id), &position);
            }
            let acceptance = submission.ticket.reply.wants_receipt().then(|| {
                let (reply, route) = oneshot::channel();
                epoch.watchers.push(Watcher {
                    input: first,
                    aggregation: None,
                    route: Some(reply),
                });
                Acceptance {
                    aggregation: None,
                    route,
                }
            });

            crossed.push(Crossed {
                ticket: submission.ticket,
                refusals: Vec::new(),
                acceptance,
            });
        }
        epoch.now = self.clock.now();
        let result = self.cross(items, &mut epoch).await;
        self.record_bytes = epoch.record.as_bytes().len();
        share_out(&mut epoch, &mut crossed, &inputs);
        if self
            .site
            .timers
            .as_ref()
            .is_some_and(|clock| epoch.next_deadline <= clock.now())
        {
            self.site.bell.ask_for_tick();
        }
        Cut {
            submissions: crossed,
            ..self.seal(epoch, result)
        }
    }

    /// The first epoch, which carries the queued interventions. Returns whether it must be repeated.
    pub(super) async fn cut_first(&mut self) -> (Cut<In>, bool) {
        let mut epoch = self.present_epoch();
        let (again, crossed) = match self.begin_queued_deeds(&mut epoch).await {
            Ok(again) => (again, self.cross_without_input(&mut epoch).await),
            Err(error) => (false, Err(error)),
        };
        for deed in &epoch.deeds {
            tracing::warn!(?deed, "a queued intervention found nothing to act on");
        }
        (self.seal(epoch, crossed), again)
    }

    fn present_epoch(&mut self) -> Epoch {
        if let Some(clock) = &self.site.timers {
            // An item that waits its turn came when it was sent, so no deadline may pass it.
            let present = clock.now().min(self.inbox.oldest_sending());
            self.clock.advance_to(present.min(self.site.horizon.get()));
        }
        Epoch::new(self.site.clone(), self.clock.now())
    }

    /// The only items are the dead letters of the entrance that are being replayed.
    async fn cross_without_input(&mut self, epoch: &mut Epoch) -> Result<(), Error> {
        let readmitted = epoch.take_replays(|letter| match letter.origin {
            Origin::Entrance => letter.item::<In>().ok(),
            _ => None,
        });
        let now = epoch.now;
        let stamps = (1..).map(|cause| Stamp {
            time: now,
            cause,
            part: 0,
        });
        let result = self
            .cross(stamps.zip(readmitted.iter().cloned()).collect(), epoch)
            .await;
        for (input, refusal) in std::mem::take(&mut epoch.refusals) {
            epoch.dead_letter(Origin::Entrance, refusal, now, &readmitted[input]);
        }
        result
    }

    pub(super) async fn cut_control(
        &mut self,
        control: Control,
        reply: Option<ControlReply>,
    ) -> Cut<In> {
        let mut epoch = self.present_epoch();
        let runs_out = matches!(control, Control::RunOut) && self.clock.is_replay();
        let mut finding = self.prepare(control, &mut epoch).await;
        let mut result = self.cross_without_input(&mut epoch).await;
        for _ in 0..DEADLINES_AT_ONCE {
            let heavy = epoch.record.as_bytes().len() >= BYTES_AT_ONCE;
            if !runs_out || heavy || result.is_err() || epoch.next_deadline == Time::NEVER {
                break;
            }
            self.clock
                .advance_to(std::mem::replace(&mut epoch.next_deadline, Time::NEVER));
            (epoch.now, epoch.first_pass) = (self.clock.now(), false);
            result = self.cross(Vec::new(), &mut epoch).await;
        }

        match (epoch.action.take(), &mut finding) {
            (Some(Action::Request { step, .. }), _) => {
                finding = Err(Error::NotFound(format!("step `{step}`")))
            }
            (Some(Action::Unsubscribe { listener }), _) => {
                finding = Err(Error::NotFound(format!("listener `{listener}`")));
            }
            (None, Ok(finding)) => {
                finding.affected = epoch.affected;
                finding.again = epoch.unfinished;
                finding.groups = std::mem::take(&mut epoch.groups);
                finding.next_deadline =
                    Some(epoch.next_deadline).filter(|time| *time != Time::NEVER);
                finding.stats = epoch.stats.take();
                finding.answer = epoch.answer.take();
                finding.outboxes = self.site.outboxes.borrow().clone();
            }
            (None, Err(_)) => {}
        }
        Cut {
            control: reply.map(|reply| (reply, finding)),
            ..self.seal(epoch, result)
        }
    }

    /// Puts what the control asks for into the epoch.
    async fn prepare(&mut self, control: Control, epoch: &mut Epoch) -> Result<Finding, Error> {
        let mut finding = Finding::default();
        match control {
            Control::Tick => {}
            Control::Flush => epoch.flush = true,
            Control::Close => epoch.last = !self.settings.keep_at_shutdown,
            Control::AdvanceTo(time) if self.clock.is_replay() => {
                self.clock.advance_to(time.min(self.site.horizon.get()));
                epoch.now = self.clock.now();
                epoch.unfinished = epoch.now < time;
            }
            Control::RunOut if self.clock.is_replay() => {}
            Control::AdvanceTo(_) | Control::RunOut => {
                return Err(Error::config(
                    &self.site.chain,
                    "only a chain under replay has a clock to move",
                ));
            }
            Control::Act(action) => epoch.action = Some(action),
            Control::Stats => {
                epoch.stats = Some(Stats {
                    now: Some(epoch.now),
                    store: self.site.durable.then(|| self.site.persistence.stats()),
                    ..Stats::default()
                });
            }
            Control::Survey(survey) => epoch.survey = Some(survey),
            Control::Intervene(deed) => finding.unfinished = self.begin_deed(deed, epoch).await?,
        }
        Ok(finding)
    }

    async fn cross(&mut self, items: Vec<Stamped<In>>, epoch: &mut Epoch) -> Result<(), Error> {
        self.site.horizon.set(Time::NEVER);
        let span = tracing::debug_span!("epoch", items = items.len(), now = %epoch.now);
        let crossing = AssertUnwindSafe(self.run_stages(items, epoch)).catch_unwind();
        match crossing.instrument(span).await {
            Ok(result) => result,
            Err(panic) => Err(Refusal::panic(&*panic).into()),
        }
    }

    async fn run_stages(
        &mut self,
        mut items: Vec<Stamped<In>>,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        if self.settings.one_at_a_time && !items.is_empty() {
            let (end, mut reached) = (epoch.now, None);
            for item in items.drain(..) {
                epoch.now = item.0.time;
                if reached.replace(epoch.now) != Some(epoch.now) {
                    self.stage.run(Vec::new(), epoch).await?;
                    epoch.first_pass = false;
                }
                self.stage.run(vec![item], epoch).await?;
            }
            (epoch.now, epoch.next_deadline) = (end, Time::NEVER);
        }
        self.stage.run(items, epoch).await.map(drop)
    }

    fn seal(&mut self, mut epoch: Epoch, crossed: Result<(), Error>) -> Cut<In> {
        self.next_due = epoch.next_deadline.min(epoch.next_expiry);
        self.site.ledger.borrow_mut().save(&mut epoch.record);
        self.clock.save(&mut epoch.record);
        epoch.after_commit.extend(self.site.dead_letters.recount());
        if let Some(turn) = epoch.turn.take() {
            epoch.after_commit.push(Box::new(|| drop(turn)));
        }
        let record = Some(epoch.record).filter(|record| !record.is_empty());
        let commit = crossed
            .inspect_err(|error| tracing::error!(%error, "an epoch failed, and is discarded"));
        let commit =
            commit.map(|()| record.map(|record| self.site.persistence.commit(record, &self.lane)));
        Cut {
            commit,
            after_commit: epoch.after_commit,
            submissions: Vec::new(),
            control: None,
            now: epoch.now,
        }
    }
}

/// Why none of the submission can enter, if that is so.
fn turned_away<T>(submission: &Submission<T>, room: &Room) -> Option<Refusal> {
    match (&submission.ticket.reply, room) {
        (Reply::Batch { feed, .. }, _) if feed.is_broken() => Some(Refusal::new(
            Code::ObjectStoreAccess,
            "an earlier batch of this feed was not taken",
        )),
        (_, Room::Refuse(refusal)) => Some(refusal.clone()),
        (_, Room::For(_)) => None,
    }
}

/// Gives each submission the refusals and attributes of its own inputs.
fn share_out<T: Data>(epoch: &mut Epoch, crossed: &mut [Crossed<T>], inputs: &[Range<usize>]) {
    let owner = |input: usize| inputs.partition_point(|range| range.end <= input);
    for watcher in epoch.watchers.drain(..) {
        if let Some(acceptance) = &mut crossed[owner(watcher.input)].acceptance {
            acceptance.aggregation = watcher.aggregation;
        }
    }
    let mut refusals = std::mem::take(&mut epoch.refusals);
    refusals.sort_by_key(|(input, _)| *input);
    for (input, refusal) in refusals {
        let owner = owner(input);
        match &crossed[owner].ticket.reply {
            Reply::Nobody(item) => epoch.dead_letter(Origin::Entrance, refusal, epoch.now, item),
            _ => crossed[owner]
                .refusals
                .push((input - inputs[owner].start, refusal)),
        }
    }
}
