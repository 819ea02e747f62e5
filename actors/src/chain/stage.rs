//! What a step of a chain is to the engine: something that an epoch passes through.

use std::any::Any;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::LocalBoxFuture;

use super::{Counts, Site};
use crate::group::Survey;
use crate::intervention::Deed;
use crate::listener::RouteReply;
use crate::store::Record;
use crate::{
    Data, DeadLetter, Error, Listener, OpenGroup, Origin, Refusal, Stats, StepStats, Time,
};

/// When and why something happened. Streams are kept in this order, which depends neither on how
/// the input was cut into epochs nor on the order in which actors ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    pub time: Time,
    /// The epoch's input that caused it, from 1; or one of the two constants.
    pub cause: u32,
    /// Tells apart the many results of one cause.
    pub part: u32,
}

impl Stamp {
    /// A deadline fires before any input of the same time.
    pub const DEADLINE: u32 = 0;
    /// A flush or an operator's action follows every input.
    pub const ACTION: u32 = u32::MAX;

    pub fn deadline(time: Time) -> Self {
        Self {
            time,
            cause: Self::DEADLINE,
            part: 0,
        }
    }

    pub fn action(time: Time) -> Self {
        Self {
            time,
            cause: Self::ACTION,
            part: 0,
        }
    }

    /// This stamp as the next result after `last`, if the two have one cause.
    pub fn after(self, last: Self) -> Self {
        let same = (self.time, self.cause) == (last.time, last.cause);
        Self {
            part: if same { last.part.saturating_add(1) } else { 0 },
            ..self
        }
    }

    /// The place among the epoch's inputs of the one that caused it.
    pub fn input(self) -> Option<usize> {
        (self.cause != Self::DEADLINE && self.cause != Self::ACTION)
            .then(|| self.cause as usize - 1)
    }
}

pub(crate) type Stamped<T> = (Stamp, T);
pub(crate) type Work<'a, V> = LocalBoxFuture<'a, Result<V, Error>>;

pub(crate) trait Stage<In, Out>: Send {
    /// Takes its state from the store: at the start, and again after a failed commit.
    fn load<'a>(&'a mut self, _site: &'a Site) -> Work<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Handles the epoch's items, and whatever is due by the epoch's time.
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>>;

    /// Tells the stage that it is the chain's last. One that can deliver its own results takes the
    /// listeners and returns its name.
    fn end(&mut self, _listeners: &mut Vec<Listener<Out>>) -> Option<String> {
        None
    }
}

/// A request that rides through the chain until the stage that it names takes it.
pub(crate) enum Action {
    /// Each step knows the types of its own requests.
    Request {
        step: String,
        request: Box<dyn Any + Send>,
    },
    Unsubscribe {
        listener: String,
    },
}

/// One pass through the chain, and one atomic record.
pub(crate) struct Epoch {
    pub site: Rc<Site>,
    /// Tells it from every other epoch of the process.
    pub serial: u64,
    /// Every deadline up to this time fires.
    pub now: Time,
    pub flush: bool,
    /// What was asked for takes further epochs.
    pub unfinished: bool,
    /// The engine is shutting down, so steps in memory release what they hold.
    pub last: bool,
    /// No stage has run in this epoch before, so all of a stage's changes have gone to the store.
    pub first_pass: bool,
    /// The right to use state that other chains share, held until the commit has returned.
    pub turn: Option<tokio::sync::OwnedMutexGuard<()>>,
    pub action: Option<Action>,
    pub answer: Option<Box<dyn Any + Send>>,
    /// Dead letters that no stage has taken back yet.
    pub replays: Vec<DeadLetter>,
    /// Interventions that no stage has carried out yet, and how many things the others changed.
    pub deeds: Vec<Deed>,
    pub affected: u64,
    pub survey: Option<Survey>,
    pub groups: Vec<OpenGroup>,
    pub record: Record,
    /// Runs, in order, once the record is committed; dropped if it is not.
    pub after_commit: Vec<Box<dyn FnOnce()>>,
    /// Inputs that go back to their senders.
    pub refusals: Vec<(usize, Refusal)>,
    /// Inputs whose senders want a receipt, in order.
    pub watchers: Vec<Watcher>,
    pub stats: Option<Stats>,
    /// The earliest deadline that will release something.
    pub next_deadline: Time,
    /// The earliest time at which something can be forgotten.
    pub next_expiry: Time,
}

pub(crate) struct Watcher {
    pub input: usize,
    pub aggregation: Option<crate::Aggregation>,
    pub route: Option<RouteReply>,
}

impl Epoch {
    pub fn new(site: Rc<Site>, now: Time) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self {
            site,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            now,
            flush: false,
            unfinished: false,
            last: false,
            first_pass: true,
            turn: None,
            action: None,
            answer: None,
            replays: Vec::new(),
            deeds: Vec::new(),
            affected: 0,
            survey: None,
            groups: Vec::new(),
            record: Record::default(),
            after_commit: Vec::new(),
            refusals: Vec::new(),
            watchers: Vec::new(),
            stats: None,
            next_deadline: Time::NEVER,
            next_expiry: Time::NEVER,
        }
    }

    /// Whether a step releases all that it holds, given whether that is stored.
    pub fn flushes(&self, stored: bool) -> bool {
        self.flush || (self.last && !stored)
    }

    /// Takes the request, if it is an `R` for this step.
    pub fn take_request<R: 'static>(&mut self, name: &str) -> Option<R> {
        let for_step = |action: &mut Action| matches!(action, Action::Request { step, request } if step == name && request.is::<R>());
        match self.action.take_if(for_step)? {
            Action::Request { request, .. } => request.downcast().ok().map(|request| *request),
            Action::Unsubscribe { .. } => None,
        }
    }

    /// Adds to a step's counts, and gives its state if that is asked for.
    pub fn report(&mut self, step: &str, counts: Counts, state: StepStats) {
        let mut ledger = self.site.ledger.borrow_mut();
        ledger.add(step, counts);
        if let Some(stats) = &mut self.stats {
            stats.steps.push(StepStats {
                name: step.into(),
                counts: ledger.of(step),
                ..state
            });
        }
    }

    /// The keys that this step is asked to forget, each with its place in `deeds`.
    pub fn keys_to_forget<K: Data>(&self, name: &str) -> Vec<(usize, K)> {
        let key = |(place, deed): (usize, &Deed)| match deed {
            Deed::Forget { step, key } if step == name => {
                Some((place, crate::codec::decode(key).ok()?))
            }
            _ => None,
        };
        self.deeds.iter().enumerate().filter_map(key).collect()
    }

    /// Takes away the deeds for which `done` holds, given their place.
    pub fn complete_deeds(&mut self, done: impl Fn(usize, &Deed) -> bool) {
        let (before, mut places) = (self.deeds.len(), 0..);
        self.deeds
            .retain(|deed| !places.next().is_some_and(|place| done(place, deed)));
        self.affected += (before - self.deeds.len()) as u64;
    }

    pub fn answer(&mut self, answer: impl Any + Send) {
        self.answer = Some(Box::new(answer));
    }

    pub fn watcher(&mut self, stamp: Stamp) -> Option<&mut Watcher> {
        let at = self
            .watchers
            .binary_search_by_key(&stamp.input()?, |watcher| watcher.input);
        self.watchers.get_mut(at.ok()?)
    }

    pub fn dead_letter(&mut self, origin: Origin, refusal: Refusal, at: Time, item: &impl Data) {
        let payload = DeadLetter::payload_of(item, self.site.codec);
        self.site.dead_letters.add(
            DeadLetter::new(origin, refusal, at, payload),
            &mut self.record,
        );
    }

    /// Takes back the dead letters being replayed that `accept` makes something of.
    pub fn take_replays<V>(&mut self, mut accept: impl FnMut(&DeadLetter) -> Option<V>) -> Vec<V> {
        let mut taken = Vec::new();
        self.replays.retain(|letter| {
            let Some(value) = accept(letter) else {
                return true;
            };
            self.site.dead_letters.remove(letter.id, &mut self.record);
            taken.push(value);
            self.affected += 1;
            false
        });
        taken
    }
}

/// A step's way of turning items away.
#[derive(Clone)]
pub(crate) struct Refuser {
    pub step: String,
    /// No earlier step has kept or multiplied the item, so its sender can have it back.
    pub to_sender: bool,
}

impl Refuser {
    pub fn refuse(&self, stamp: Stamp, item: &impl Data, refusal: Refusal, epoch: &mut Epoch) {
        match stamp.input().filter(|_| self.to_sender) {
            Some(input) => epoch.refusals.push((input, refusal)),
            None => epoch.dead_letter(Origin::Step(self.step.clone()), refusal, stamp.time, item),
        }
    }

    /// Adds the items that this step refused earlier and that are now replayed.
    pub fn readmit<T: Data>(&self, items: &mut Vec<Stamped<T>>, epoch: &mut Epoch) {
        let stamp = Stamp::action(epoch.now);
        items.extend(epoch.take_replays(|letter| match &letter.origin {
            Origin::Step(step) if *step == self.step => Some((stamp, letter.item().ok()?)),
            _ => None,
        }));
    }
}

/// Numbers the results of each cause, so that they keep their order across branches.
pub(crate) fn number_parts<T>(items: &mut [Stamped<T>]) {
    for results in items.chunk_by_mut(|(a, _), (b, _)| (a.time, a.cause) == (b.time, b.cause)) {
        for (part, (stamp, _)) in (0..).zip(results) {
            stamp.part = part;
        }
    }
}
