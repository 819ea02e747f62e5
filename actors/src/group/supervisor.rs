//! The actor of one shard. It spawns, wakes, replaces and evicts group actors, and puts idle groups
//! to sleep.
//!
//! All of a key's items in an epoch go to its actor as one message, and an actor is evicted only
//! between epochs. So no mail can be waiting for an actor that has stopped.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture,
};
use tokio::sync::oneshot;

use super::actor::{Floor, NO_ITEM, Shift};
use super::alarm::{Alarm, Timed};
use super::errand::{Errand, Errands};
use super::job::{Done, Job, Load, Reply, Standing, Terms};
use super::loading::Loaded;
use super::seats::Seats;
use super::sleepers::Sleepers;
use super::{Policy, Rules};
use crate::budget::{Account, Generations, Usage};
use crate::chain::Bell;
use crate::clock::Clock;
use crate::fingerprint::Fingerprint;
use crate::{Code, Error, Refusal, StepStats, Time};

/// What is left of a job.
struct Rest<P: Policy> {
    /// Those of the parcels that have not been handed out.
    keys: VecDeque<(P::Key, Fingerprint)>,
    handed_out: bool,
    terms: Terms,
    reply: Reply<P>,
}

/// The aggregator has been dropped or reloaded.
pub(super) struct Dismiss;

impl Message for Dismiss {
    type Result = ();
}

pub(super) struct Supervisor<P: Policy> {
    floor: Rc<Floor<P>>,
    seats: Seats<P>,
    sleepers: Sleepers,
    /// None if its groups are in memory, and so cannot sleep.
    account: Option<Account>,
    generations: Generations,
    /// For the sleeping groups.
    alarm: Alarm,
}

impl<P: Policy> Supervisor<P> {
    /// Brings back the shard's groups, and gives those that are awake their actors.
    pub fn new(
        rules: Arc<Rules<P>>,
        loaded: Loaded<P>,
        generations: Generations,
        (timers, bell): (Option<Clock>, Arc<Bell>),
    ) -> Result<Self, Error> {
        let shift = Shift {
            bench: loaded.bench,
            parcels: Vec::new(),
            next: Vec::new(),
            now: Time::from_millis(i64::MIN),
            flush_below: 0,
            reports: Vec::new(),
            awaited: 0,
        };
        let floor = Rc::new(Floor {
            rules,
            timers,
            bell,
            shift: RefCell::new(shift),
            all_reported: Cell::new(None),
        });
        let mut seats = Seats::new(floor.clone(), generations.clone());
        for machine in loaded.awake {
            if seats.find(&machine.key, machine.print).is_some() {
                let cause = "two of them now have one key";
                return Err(Error::undecodable(&floor.rules.name, "open groups", cause));
            }
            seats.adopt(machine);
        }
        Ok(Self {
            floor,
            seats,
            sleepers: loaded.sleepers,
            account: loaded.account,
            generations,
            alarm: Alarm::default(),
        })
    }

    /// How it stands before its first job.
    pub fn first_standing(&mut self) -> Standing {
        self.standing(&self.floor.clone().shift.borrow())
    }

    fn begin(&mut self, errands: Errands<P::Key>, shift: &mut Shift<P>) -> Result<(), Error> {
        let rules = &*self.floor.rules;
        while let Some(machine) = self.sleepers.wake_due(rules, shift.now)? {
            self.seats.adopt(machine);
        }
        for &(print, number) in &errands.wake {
            if let Some(machine) = self.sleepers.wake_number(rules, print, number)? {
                self.seats.adopt(machine);
            }
        }
        let bench = &mut shift.bench;
        for (number, key) in &errands.forget {
            if bench.closed.forget(key, shift.now, &mut bench.record)? {
                bench.errands.forgotten.push(*number);
            }
        }
        if !errands.by_id.is_empty() || errands.list_oldest > 0 {
            self.send_on_errands(errands);
        }
        Ok(())
    }

    /// Errands are a round of their own.
    fn send_on_errands(&mut self, errands: Errands<P::Key>) {
        // Reversed, so that the first of two errands for one group is the one that is run.
        let by_id: HashMap<_, _> = errands.by_id.into_iter().rev().collect();
        let of_seat = |(seat, group): (u32, &super::machine::Whereabouts)| {
            (group.number, seat, by_id.get(&group.id).copied())
        };
        let mut groups: Vec<_> = self.seats.groups().map(of_seat).collect();
        if errands.list_oldest < groups.len() {
            groups.select_nth_unstable_by_key(errands.list_oldest, |(number, ..)| *number);
        }
        for (place, (_, seat, errand)) in groups.into_iter().enumerate() {
            if let Some(errand) = errand.or((place < errands.list_oldest).then_some(Errand::List)) {
                self.seats.send_on(errand, seat);
            }
        }
    }

    /// Gives each key's items to its actor, and calls the actors that have something due.
    ///
    /// That is usually the epoch's one round. At the limit of open groups it stops early, since
    /// the items so far may close some, and so the limit does not depend on the size of epochs.
    fn hand_out(&mut self, rest: &mut Rest<P>, shift: &mut Shift<P>) -> Result<(), Error> {
        let limit = self.floor.rules.limits.open_groups.unwrap_or(usize::MAX);
        while let Some((key, print)) = rest.keys.pop_front() {
            let parcel = (shift.parcels.len() - rest.keys.len() - 1) as u32;
            let open = self.seats.len() + self.sleepers.len();
            // A store from before the limit was lowered. No key may close and reopen unseen.
            if open > limit && self.ends_round_before(parcel, shift) {
                rest.keys.push_front((key, print));
                return Ok(());
            }
            if let Some(seat) = self.seats.find(&key, print) {
                self.seats.give(seat, parcel, shift);
                continue;
            }
            if let Some(machine) = self.sleepers.wake_key(&self.floor.rules, &key, print)? {
                let seat = self.seats.adopt(machine);
                self.seats.give(seat, parcel, shift);
                continue;
            }
            if open < limit {
                self.seats.begin(key, print, parcel);
                continue;
            }
            let time = shift.parcels[parcel as usize].stamp.time;
            let late = shift.bench.lateness(&key, print, time);
            if late.is_none() && self.ends_round_before(parcel, shift) {
                rest.keys.push_front((key, print));
                return Ok(());
            }
            let refusal = late.unwrap_or_else(|| {
                let message = format!("{limit} groups are open, which is the limit");
                Refusal::new(Code::LimitExceeded, message)
            });
            (shift.bench).refuse(&mut shift.parcels[parcel as usize], refusal);
        }
        (shift.now, shift.flush_below) = (rest.terms.now, rest.terms.flush_below);
        rest.handed_out = true;
        self.seats.call_due(shift);
        Ok(())
    }

    /// Ends the round at the parcel's time, if any group may close by then.
    fn ends_round_before(&mut self, parcel: u32, shift: &mut Shift<P>) -> bool {
        let time = shift.parcels[parcel as usize].stamp.time;
        let ends = self.seats.has_calls() || self.seats.next_deadline() <= time;
        if ends {
            (shift.now, shift.flush_below) = (time, 0);
            self.seats.call_due(shift);
        }
        ends
    }

    /// Reads the reports of a wave and starts the next, round after round, until the job is done.
    fn collect(&mut self, mut rest: Rest<P>, context: &mut Context<Self>) {
        let floor = self.floor.clone();
        let mut shift = floor.shift.borrow_mut();
        for (seat, report) in shift.reports.drain(..) {
            self.seats.note(seat, report);
        }
        if !self.seats.has_calls()
            && !rest.handed_out
            && let Err(error) = self.hand_out(&mut rest, &mut shift)
        {
            return drop(rest.reply.send(Err(error)));
        }
        shift.bench.closed.warm(self.seats.newcomers_of_wave());
        shift.awaited = self.seats.send_wave();
        if shift.awaited == 0 {
            let _ = rest.reply.send(self.end(rest.keys, &mut shift));
            return self.arm(context);
        }
        let (tell, all_reported) = oneshot::channel();
        floor.all_reported.set(Some(tell));
        context.spawn(
            all_reported
                .into_actor(self)
                .map(|reported, supervisor, context| match reported {
                    Ok(()) => supervisor.collect(rest, context),
                    Err(_) => drop(rest.reply.send(Err(Error::lost("actor of a group")))),
                }),
        );
    }

    fn end(
        &mut self,
        keys: VecDeque<(P::Key, Fingerprint)>,
        shift: &mut Shift<P>,
    ) -> Result<Done<P>, Error> {
        let bench = &mut shift.bench;
        bench.closed.expire(shift.now, &mut bench.record)?;
        bench.closed.save(&mut bench.record);
        if let Some(failure) = bench.failure.take() {
            return Err(failure);
        }
        // Stable, since one cause can have several events.
        bench.events.sort_by_key(|(time, cause, _)| (*time, *cause));
        shift.parcels.clear();
        self.keep_to_budget(shift);
        let standing = self.standing(shift);
        let (bench, parcels) = (&mut shift.bench, std::mem::take(&mut shift.parcels));
        Ok(Done {
            load: Load { parcels, keys },
            events: std::mem::take(&mut bench.events),
            record: bench.record.take(),
            errands: std::mem::take(&mut bench.errands),
            standing,
        })
    }

    fn keep_to_budget(&mut self, shift: &mut Shift<P>) {
        let Some(account) = &mut self.account else {
            return;
        };
        let closed = &mut shift.bench.closed;
        let usage = |seats: &Seats<P>, sleepers: &Sleepers| Usage {
            awake: if P::MAY_SLEEP { seats.bytes } else { 0 },
            indexes: sleepers.bytes(),
        };
        account.set(usage(&self.seats, &self.sleepers) + closed.usage());
        // Closed ids go first, since they are seldom asked for again.
        let mut excess = closed.shed(account.excess());
        if P::MAY_SLEEP {
            let mut asleep = Vec::new();
            excess = self.seats.shed(excess, &mut asleep);
            self.sleepers.add(&asleep);
        }
        if excess > 0 {
            self.generations.fall_behind();
        }
        account.set(usage(&self.seats, &self.sleepers) + closed.usage());
    }

    fn standing(&mut self, Shift { bench, now, .. }: &Shift<P>) -> Standing {
        let sleeping = self.sleepers.next_deadline().unwrap_or(Time::NEVER);
        Standing {
            next_deadline: self.seats.next_deadline().min(sleeping),
            next_expiry: bench.closed.next_expiry(),
            horizon: self.sleepers.horizon(*now),
            stats: StepStats {
                open_groups: self.seats.len() + self.sleepers.len(),
                sleeping_groups: self.sleepers.len(),
                open_items: bench.open_items,
                oldest_arrival: bench.openings.oldest(),
                remembered_ids: bench.closed.len(),
                restarts: self.seats.restarts,
                ..StepStats::default()
            },
        }
    }
}

impl<P: Policy> Timed for Supervisor<P> {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn deadline(&self) -> Option<Time> {
        self.sleepers.next_deadline()
    }

    fn clock_and_bell(&self) -> (Option<&Clock>, &Bell) {
        (self.floor.timers.as_ref(), &self.floor.bell)
    }
}

impl<P: Policy> Unpin for Supervisor<P> {}

impl<P: Policy> Actor for Supervisor<P> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.arm(context);
    }
}

impl<P: Policy> Handler<Job<P>> for Supervisor<P> {
    type Result = ();

    fn handle(&mut self, job: Job<P>, context: &mut Context<Self>) {
        let Job {
            load: Load { parcels, keys },
            terms,
            errands,
            reply,
        } = job;
        let floor = self.floor.clone();
        {
            let shift = &mut *floor.shift.borrow_mut();
            shift.next.clear();
            shift.next.resize(parcels.len(), NO_ITEM);
            (shift.parcels, shift.now, shift.flush_below) = (parcels, terms.now, 0);
            (shift.bench.receipts, shift.bench.first_number) = (terms.receipts, terms.first_number);
            if let Err(error) = self.begin(errands, shift) {
                return drop(reply.send(Err(error)));
            }
        }
        let rest = Rest {
            keys,
            handed_out: false,
            terms,
            reply,
        };
        self.collect(rest, context);
    }
}

impl<P: Policy> Handler<Dismiss> for Supervisor<P> {
    type Result = ();

    fn handle(&mut self, _: Dismiss, context: &mut Context<Self>) {
        context.stop();
    }
}
