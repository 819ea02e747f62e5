//! An epoch: some input, or one request, with all that it causes in a chain. That is one commit.
//!
//! It usually crosses the stages once. A stage that multiplies its input stops at a bound and
//! defers the rest, and the epoch then takes further passes.

use std::rc::Rc;
use std::time::Duration;

use super::admin::Admin;
use super::context::ChainContext;
use super::receipt::Refusals;
use super::step_holds::StepHolds;
use crate::listener::RouteReply;
use crate::persistence::Lane;
use crate::stamp::Stamp;
use crate::store::Record;
use crate::{Aggregation, Counts, Data, DeadLetter, Origin, Refusal, StepStats, Time};

/// Which steps release all that they hold. A step that has more to give clears it for those after
/// it, which are flushed once it is empty.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flush {
    Nothing,
    /// None does, but the input has ended, so watermarks that waited for that move.
    EndOfInput,
    /// Those in memory, at a shutdown.
    Volatile,
    Everything,
}

/// When the chain next has something to do without input.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    /// The earliest deadline that will release something.
    pub deadline: Time,
    /// The same among those that wait for an earlier step's queue, which `deadline` leaves out.
    pub held: Time,
    /// The earliest time that any such queue holds deadlines at.
    pub hold: Time,
    /// The earliest time at which something can be forgotten.
    pub expiry: Time,
    /// For a stage that has no actor, and so no timer.
    pub tick: Time,
}

impl Upcoming {
    pub const NOTHING: Self = Self {
        deadline: Time::NEVER,
        held: Time::NEVER,
        hold: Time::NEVER,
        expiry: Time::NEVER,
        tick: Time::NEVER,
    };
}

/// One crossing of the stages. Those that can defer are numbered in the order of the chain.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    /// No stage has run in this epoch before.
    pub is_first: bool,
    /// Those before this one wait, so that what is deferred downstream is drained first.
    pub(super) resume_from: usize,
    pub(super) visited: usize,
    /// The last one that has deferred something in this pass.
    pub(super) deferring: Option<usize>,
}

/// An input whose sender wants a receipt.
pub(crate) struct Watcher {
    pub input: usize,
    pub aggregation: Option<Aggregation>,
    pub route: Option<RouteReply>,
}

/// What is committed together.
#[derive(Default)]
pub(crate) struct Writes {
    pub record: Record,
    /// Those of the shards and outboxes, which change other entries than `record` does.
    others: Vec<Record>,
    others_bytes: usize,
    /// Runs in order, on any thread, once all that is committed; dropped if it is not.
    pub(super) after_commit: Vec<Box<dyn FnOnce() + Send>>,
}

impl Writes {
    pub fn add(&mut self, record: Record) {
        self.others_bytes += record.len();
        self.others.extend((!record.is_empty()).then_some(record));
    }

    pub fn bytes(&self) -> usize {
        self.record.len() + self.others_bytes
    }

    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.after_commit.push(Box::new(effect));
    }

    pub(super) fn take_records(&mut self) -> Vec<Record> {
        let own = std::mem::take(&mut self.record);
        self.add(own);
        self.others_bytes = 0;
        std::mem::take(&mut self.others)
    }
}

pub(crate) struct Epoch {
    pub context: Rc<ChainContext>,
    /// Tells it from the chain's other epochs.
    pub serial: u64,
    /// The commits that this one builds on.
    pub lane: Lane,
    /// Every deadline up to this time fires, unless it is after `hold`.
    pub now: Time,
    pub hold: Time,
    pub step_holds: StepHolds,
    /// The time that a replay's clock is asked to move to.
    pub until: Option<Time>,
    /// An earlier step has items whose results are yet to come, so silence here means nothing.
    pub has_backlog: bool,
    /// Results of an earlier window are on their way, so its watermark is not to be followed yet.
    pub awaits_windows: bool,
    /// How long items take to come this far when nothing holds them up.
    pub transit: Duration,
    pub flush: Flush,
    /// The flush or the move of the clock takes further epochs.
    pub unfinished: bool,
    pub pass: Pass,
    pub upcoming: Upcoming,
    pub writes: Writes,
    /// The right to use state that other chains share, held until the commit has returned.
    pub turn: Option<tokio::sync::OwnedMutexGuard<()>>,
    /// The [slot](super::Hold::slot) of the partition that each input came from. It may end early.
    pub partitions: Vec<Option<u32>>,
    /// What the senders will be told, by input.
    pub refusals: Refusals,
    /// In order of input.
    pub watchers: Vec<Watcher>,
    pub admin: Admin,
}

impl Epoch {
    pub fn new(context: Rc<ChainContext>, lane: Lane, now: Time, hold: Time) -> Self {
        Self {
            serial: context.next_serial(),
            context,
            lane,
            now,
            hold,
            step_holds: StepHolds::default(),
            until: None,
            has_backlog: false,
            awaits_windows: false,
            transit: Duration::ZERO,
            flush: Flush::Nothing,
            unfinished: false,
            pass: Pass {
                is_first: true,
                resume_from: 0,
                visited: 0,
                deferring: None,
            },
            upcoming: Upcoming::NOTHING,
            writes: Writes::default(),
            turn: None,
            partitions: Vec::new(),
            refusals: Refusals::default(),
            watchers: Vec::new(),
            admin: Admin::default(),
        }
    }

    /// The latest deadline that may fire in the step that the pass has reached.
    pub fn deadline_limit(&self) -> Time {
        self.hold.min(self.step_holds.during())
    }

    /// Notes the next deadline of that step.
    pub fn note_deadline(&mut self, deadline: Time) {
        let (upcoming, hold) = (&mut self.upcoming, self.step_holds.after());
        upcoming.hold = upcoming.hold.min(hold);
        match deadline <= hold {
            true => upcoming.deadline = upcoming.deadline.min(deadline),
            false => upcoming.held = upcoming.held.min(deadline),
        }
    }

    /// Whether a step releases all that it holds, given whether that is stored.
    pub fn flushes(&self, stored: bool) -> bool {
        self.flush == Flush::Everything || (self.flush == Flush::Volatile && !stored)
    }

    /// Whether the stages so far have passed on all that they were given.
    pub fn is_drained(&self) -> bool {
        self.pass.deferring.is_none()
    }

    /// Adds to a step's counts, and gives its state if that is asked for.
    pub fn report(&mut self, step: &str, counts: Counts, state: StepStats) {
        let mut ledger = self.context.ledger.borrow_mut();
        ledger.add(step, counts);
        if let Some(stats) = &mut self.admin.stats {
            stats.steps.retain(|earlier_pass| earlier_pass.name != step);
            stats.steps.push(StepStats {
                name: step.into(),
                counts: ledger.of(step),
                ..state
            });
        }
    }

    /// The slot of the partition whose item caused this, if one did.
    #[inline]
    pub fn partition_of(&self, stamp: Stamp) -> Option<u32> {
        *self.partitions.get(stamp.input()?)?
    }

    pub fn watcher(&mut self, stamp: Stamp) -> Option<&mut Watcher> {
        let at = (self.watchers).binary_search_by_key(&stamp.input()?, |watcher| watcher.input);
        self.watchers.get_mut(at.ok()?)
    }

    /// Tells the sender whose item led to this refusal, if there is one. The item stays accepted.
    pub fn report_refusal(&mut self, stamp: Stamp, refusal: &Refusal) {
        let later = &mut self.refusals.later;
        // The parts of one item come in a row, and only the first refusal is told.
        if let Some(input) = stamp.input()
            && later.last().is_none_or(|(last, _)| *last != input)
        {
            later.push((input, refusal.clone()));
        }
    }

    pub fn dead_letter(&mut self, origin: Origin, refusal: Refusal, at: Time, item: &impl Data) {
        let payload = DeadLetter::payload_of(item, self.context.codec);
        self.add_dead_letter(DeadLetter::new(origin, refusal, at, payload));
    }

    pub fn add_dead_letter(&mut self, letter: DeadLetter) {
        (self.context.dead_letters).add(letter, &mut self.writes.record);
    }

    /// Takes back the dead letters being replayed that `accept` makes something of.
    pub fn take_replays<V>(&mut self, mut accept: impl FnMut(&DeadLetter) -> Option<V>) -> Vec<V> {
        let mut taken = Vec::new();
        self.admin.replays.retain(|letter| {
            let Some(value) = accept(letter) else {
                return true;
            };
            (self.context.dead_letters).remove(letter.id, &mut self.writes.record);
            taken.push(value);
            self.admin.affected += 1;
            false
        });
        taken
    }
}
