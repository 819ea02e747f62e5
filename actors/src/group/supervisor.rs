//! The actor that spawns, wakes, replaces and evicts group actors.
//!
//! All of a key's items in an epoch go to its actor as one message, and an actor is evicted only
//! between epochs. So no mail can be waiting for an actor that has stopped.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use foldhash::fast::RandomState;
use tokio::sync::oneshot;

use super::actor::{Evict, Floor, GroupActor, NO_ITEM, Report, Run, Shift};
use super::machine::Machine;
use super::workbench::{Cause, Event, Items, Workbench};
use super::{Policy, Rules, stored};
use crate::chain::Site;
use crate::marks::Marks;
use crate::store::Record;
use crate::{Error, StepStats, Time};

/// Actors whose group has closed wait for another key, up to this many: starting one costs several
/// times as much as a message to it.
const SPARE_ACTORS: usize = 4096;

/// One epoch's work.
pub(super) struct Job<P: Policy> {
    pub items: Items<P>,
    /// Each item's key. One that has none has been refused already.
    pub keys: Vec<Option<P::Key>>,
    pub now: Time,
    pub flush: bool,
    pub receipts: bool,
    pub reply: oneshot::Sender<Result<Done<P>, Error>>,
}

impl<P: Policy> Message for Job<P> {
    type Result = ();
}

pub(super) struct Done<P: Policy> {
    pub items: Items<P>,
    pub events: Vec<(Time, Cause, Event<P>)>,
    pub summary: Summary,
}

pub(super) struct Summary {
    pub record: Record,
    pub next_deadline: Time,
    pub next_expiry: Time,
    pub stats: StepStats,
}

/// A group actor, and what the supervisor keeps about it.
struct Seat<P: Policy> {
    actor: Addr<GroupActor<P>>,
    /// As it is in the deadline index.
    deadline: Option<Time>,
    /// Whether it has been given work in this epoch, and the last item of that.
    called: bool,
    last: u32,
}

struct Seats<P: Policy> {
    floor: Rc<Floor<P>>,
    seats: Vec<Seat<P>>,
    /// Seats whose actor waits for a key, and seats whose actor has been evicted.
    spare: Vec<u32>,
    vacant: Vec<u32>,
}

pub(super) struct Supervisor<P: Policy> {
    floor: Rc<Floor<P>>,
    live: HashMap<P::Key, u32, RandomState>,
    seats: Seats<P>,
    /// Tells which actors to wake when the time moves, so that no epoch scans them all.
    deadlines: BTreeSet<(Time, u32)>,
    restarts: u64,
}

impl<P: Policy> Seats<P> {
    fn take(&mut self) -> u32 {
        self.spare.pop().unwrap_or_else(|| self.spawn(None))
    }

    fn spawn(&mut self, machine: Option<Machine<P>>) -> u32 {
        let number = self.vacant.pop().unwrap_or(self.seats.len() as u32);
        let deadline = machine.as_ref().and_then(Machine::deadline);
        let actor = GroupActor::new(self.floor.clone(), number, machine).start();
        let seat = Seat {
            actor,
            deadline,
            called: false,
            last: NO_ITEM,
        };
        match self.seats.get_mut(number as usize) {
            Some(vacant) => *vacant = seat,
            None => self.seats.push(seat),
        }
        number
    }

    fn free(&mut self, seat: u32) {
        if self.spare.len() < SPARE_ACTORS {
            self.spare.push(seat);
        } else {
            self.seats[seat as usize].actor.do_send(Evict);
            self.vacant.push(seat);
        }
    }

    /// Sends the actor this epoch's one message, unless it has had it.
    fn call(&mut self, seat: u32, run: Run<P>, shift: &mut Shift<P>) {
        let seat = &mut self.seats[seat as usize];
        if !std::mem::replace(&mut seat.called, true) {
            seat.last = run.first;
            shift.awaited += 1;
            seat.actor.do_send(run);
        }
    }
}

impl<P: Policy> Supervisor<P> {
    /// Brings back each stored group, with its actor.
    pub fn load(rules: Arc<Rules<P>>, closed: Marks<P::Key>, site: &Site) -> Result<Self, Error> {
        let shift = Shift {
            bench: Workbench::new(closed),
            items: Vec::new(),
            next: Vec::new(),
            now: Time::EPOCH,
            flush: false,
            reports: Vec::new(),
            awaited: 0,
        };
        let floor = Rc::new(Floor {
            rules: rules.clone(),
            timers: site.timers.clone(),
            bell: site.bell.clone(),
            shift: RefCell::new(shift),
            all_reported: Cell::new(None),
        });
        let seats = Seats {
            floor: floor.clone(),
            seats: Vec::new(),
            spare: Vec::new(),
            vacant: Vec::new(),
        };
        let mut supervisor = Self {
            floor,
            live: HashMap::default(),
            seats,
            deadlines: BTreeSet::new(),
            restarts: 0,
        };
        if let Some(space) = rules.space {
            site.persistence.scan(space, 0, |number, entry| {
                let (key, group) = stored::read(&rules.name, &*rules.policy, number as u64, entry)?;
                supervisor
                    .adopt(Machine {
                        key,
                        group: Some(group),
                    })
                    .map(|()| true)
            })?;
        }
        Ok(supervisor)
    }

    fn adopt(&mut self, machine: Machine<P>) -> Result<(), Error> {
        if let Some(group) = &machine.group {
            let bench = &mut self.floor.shift.borrow_mut().bench;
            bench.first_number = group.number + 1;
            bench.open_items += group.progress.count;
        }
        let (key, deadline) = (machine.key.clone(), machine.deadline());
        let seat = self.seats.spawn(Some(machine));
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, seat)));
        match self.live.insert(key, seat) {
            None => Ok(()),
            Some(_) => Err(Error::undecodable(
                &self.floor.rules.name,
                "open groups",
                "two of them now have one key",
            )),
        }
    }

    /// Gives each key's items to its actor, and wakes the actors that have something due.
    fn hand_out(&mut self, keys: Vec<Option<P::Key>>, shift: &mut Shift<P>) {
        for (place, key) in keys.into_iter().enumerate() {
            let Some(key) = key else { continue };
            let first = place as u32;
            match self.live.entry(key) {
                Entry::Occupied(live) => match &mut self.seats.seats[*live.get() as usize] {
                    seat if seat.called => {
                        shift.next[std::mem::replace(&mut seat.last, first) as usize] = first
                    }
                    _ => self.seats.call(
                        *live.get(),
                        Run {
                            machine: None,
                            first,
                        },
                        shift,
                    ),
                },
                Entry::Vacant(vacant) => {
                    let time = shift.items[place].0.time;
                    if let Some(late) = shift.bench.lateness(vacant.key(), time) {
                        shift
                            .bench
                            .events
                            .push((time, Cause::Item(place), Event::Refused(late)));
                        continue;
                    }
                    let machine = Some(Machine {
                        key: vacant.key().clone(),
                        group: None,
                    });
                    let seat = *vacant.insert(self.seats.take());
                    self.seats.call(seat, Run { machine, first }, shift);
                }
            }
        }
        let wake = || Run {
            machine: None,
            first: NO_ITEM,
        };
        if shift.flush {
            self.live
                .values()
                .for_each(|seat| self.seats.call(*seat, wake(), shift));
        } else {
            let due = self.deadlines.range(..=(shift.now, u32::MAX));
            due.for_each(|(_, seat)| self.seats.call(*seat, wake(), shift));
        }
    }

    /// Reads the reports as they complete, until no actor is at work.
    fn collect(
        &mut self,
        reply: oneshot::Sender<Result<Done<P>, Error>>,
        context: &mut Context<Self>,
    ) {
        let floor = self.floor.clone();
        let mut shift = floor.shift.borrow_mut();
        let mut reports = std::mem::take(&mut shift.reports);
        for (seat, report) in reports.drain(..) {
            self.note(seat, report, &mut shift);
        }
        shift.reports = reports;
        if shift.awaited == 0 {
            let _ = reply.send(self.end(&mut shift));
            return;
        }
        let (tell, all_reported) = oneshot::channel();
        floor.all_reported.set(Some(tell));
        context.spawn(
            all_reported
                .into_actor(self)
                .map(|reported, supervisor, context| match reported {
                    Ok(()) => supervisor.collect(reply, context),
                    Err(_) => drop(reply.send(Err(Error::lost("actor of a group")))),
                }),
        );
    }

    fn note(&mut self, number: u32, report: Report<P>, shift: &mut Shift<P>) {
        let seat = &mut self.seats.seats[number as usize];
        seat.called = false;
        let deadline = match report {
            Report::Open { deadline } => deadline,
            Report::Closed(key) => {
                self.live.remove(&key);
                self.seats.free(number);
                None
            }
            Report::Panicked(run) => {
                tracing::error!(
                    aggregator = self.floor.rules.name,
                    "an item caused a panic; its group has a new actor"
                );
                self.restarts += 1;
                seat.actor = GroupActor::new(self.floor.clone(), number, None).start();
                return self.seats.call(number, *run, shift);
            }
        };
        let indexed = std::mem::replace(&mut self.seats.seats[number as usize].deadline, deadline);
        if indexed != deadline {
            indexed.map(|indexed| self.deadlines.remove(&(indexed, number)));
            self.deadlines
                .extend(deadline.map(|deadline| (deadline, number)));
        }
    }

    fn end(&mut self, shift: &mut Shift<P>) -> Result<Done<P>, Error> {
        let bench = &mut shift.bench;
        bench.closed.expire(shift.now, &mut bench.record);
        bench.closed.save(&mut bench.record);
        bench.first_number += shift.items.len() as u64;
        if let Some(failure) = bench.failure.take() {
            return Err(failure.into());
        }
        let summary = Summary {
            record: std::mem::take(&mut bench.record),
            next_deadline: self
                .deadlines
                .first()
                .map_or(Time::NEVER, |(time, _)| *time),
            next_expiry: bench.closed.next_expiry(),
            stats: StepStats {
                open_groups: self.live.len(),
                open_items: bench.open_items,
                remembered_ids: bench.closed.len(),
                restarts: self.restarts,
                ..StepStats::default()
            },
        };
        Ok(Done {
            items: std::mem::take(&mut shift.items),
            events: std::mem::take(&mut bench.events),
            summary,
        })
    }
}

impl<P: Policy> Unpin for Supervisor<P> {}

impl<P: Policy> Actor for Supervisor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> Handler<Job<P>> for Supervisor<P> {
    type Result = ();

    fn handle(&mut self, job: Job<P>, context: &mut Context<Self>) {
        let floor = self.floor.clone();
        {
            let shift = &mut *floor.shift.borrow_mut();
            shift.next.clear();
            shift.next.resize(job.items.len(), NO_ITEM);
            (shift.items, shift.now, shift.flush) = (job.items, job.now, job.flush);
            shift.bench.receipts = job.receipts;
            self.hand_out(job.keys, shift);
        }
        self.collect(job.reply, context);
    }
}

impl<P: Policy> Drop for Seats<P> {
    /// A pending timer would keep an actor alive after its address is gone.
    fn drop(&mut self) {
        self.seats.iter().for_each(|seat| seat.actor.do_send(Evict));
    }
}
