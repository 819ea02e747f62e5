//! The actor that spawns, wakes, replaces and evicts group actors.
//!
//! All of a key's items in an epoch go to its actor as one message, and an actor is evicted only
//! between epochs. So no mail can be waiting for an actor that has stopped.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::iter::Enumerate;
use std::rc::Rc;
use std::sync::Arc;
use std::vec::IntoIter;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use foldhash::fast::RandomState;
use tokio::sync::oneshot;

use super::actor::{Floor, NO_ITEM, Report, Run, Shift, Whereabouts};
use super::errand::{Errand, Errands, Results};
use super::machine::Machine;
use super::seats::Seats;
use super::workbench::{Cause, Event, Items, Workbench};
use super::{Policy, Rules, stored};
use crate::chain::Site;
use crate::marks::Marks;
use crate::store::Record;
use crate::{Code, Error, Refusal, StepStats, Time};

/// One epoch's work.
pub(super) struct Job<P: Policy> {
    pub items: Items<P>,
    /// Each item's key. One that has none has been refused already.
    pub keys: Vec<Option<P::Key>>,
    pub now: Time,
    pub flush: bool,
    pub receipts: bool,
    pub errands: Errands<P::Key>,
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
    pub errands: Results,
}

/// What is left of a job.
struct Rest<P: Policy> {
    keys: Enumerate<IntoIter<Option<P::Key>>>,
    /// An item that waits for the next round.
    put_off: Option<(usize, P::Key)>,
    handed_out: bool,
    now: Time,
    flush: bool,
    reply: oneshot::Sender<Result<Done<P>, Error>>,
}

pub(super) struct Supervisor<P: Policy> {
    floor: Rc<Floor<P>>,
    live: HashMap<P::Key, u32, RandomState>,
    seats: Seats<P>,
    /// Tells which actors to wake when the time moves, so that no epoch scans them all.
    deadlines: BTreeSet<(Time, u32)>,
    restarts: u64,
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
        let seats = Seats::new(floor.clone());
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
            bench.openings.add(group.progress.first_arrival);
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

    /// Starts the actors on their errands, which are a round of their own.
    fn send_errands(
        &mut self,
        Errands {
            by_id,
            list_oldest,
            forget,
        }: Errands<P::Key>,
        shift: &mut Shift<P>,
    ) {
        let bench = &mut shift.bench;
        for (number, key) in forget {
            if bench.closed.get(&key, shift.now).is_some()
                && bench.closed.forget(&key, &mut bench.record)
            {
                bench.errands.forgotten.push(number);
            }
        }
        if by_id.is_empty() && list_oldest == 0 {
            return;
        }
        // Reversed, so that the first of two errands for one group is the one that is run.
        let by_id: HashMap<_, _> = by_id.into_iter().rev().collect();
        let mut seats: Vec<u32> = self.live.values().copied().collect();
        if list_oldest < seats.len() {
            seats.select_nth_unstable_by_key(list_oldest, |seat| self.seats[*seat].group.number);
        }
        for (place, seat) in seats.into_iter().enumerate() {
            let errand = by_id
                .get(&self.seats[seat].group.id)
                .copied()
                .or((place < list_oldest).then_some(Errand::List));
            if errand.is_some() {
                self.seats.call(
                    seat,
                    Run {
                        errand,
                        ..Run::from(NO_ITEM)
                    },
                    shift,
                );
            }
        }
    }

    /// Gives each key's items to its actor, and wakes the actors that have something due.
    ///
    /// That is usually the epoch's one round. At the limit of open groups it stops early, since
    /// the items so far may close some, and so the limit does not depend on the size of epochs.
    fn hand_out(&mut self, rest: &mut Rest<P>, shift: &mut Shift<P>) {
        let limit = self.floor.rules.limits.open_groups.unwrap_or(usize::MAX);
        while let Some((place, key)) = rest
            .put_off
            .take()
            .or_else(|| rest.keys.find_map(|(place, key)| Some((place, key?))))
        {
            let (first, full) = (place as u32, self.live.len() >= limit);
            match self.live.entry(key) {
                Entry::Occupied(live) => match &mut self.seats[*live.get()] {
                    seat if seat.called => {
                        shift.next[std::mem::replace(&mut seat.last, first) as usize] = first
                    }
                    _ => self.seats.call(*live.get(), Run::from(first), shift),
                },
                Entry::Vacant(vacant) => {
                    let time = shift.items[place].0.time;
                    let mut refusal = shift.bench.lateness(vacant.key(), time);
                    if refusal.is_none() && full {
                        if shift.awaited > 0
                            || self.deadlines.first().is_some_and(|(due, _)| *due <= time)
                        {
                            rest.put_off = Some((place, vacant.into_key()));
                            (shift.now, shift.flush) = (time, false);
                            return self.wake_due(shift);
                        }
                        refusal = Some(Refusal::new(
                            Code::LimitExceeded,
                            format!("{limit} groups are open, which is the limit"),
                        ));
                    }
                    if let Some(refusal) = refusal {
                        shift.bench.events.push((
                            time,
                            Cause::Item(place),
                            Event::Refused(refusal),
                        ));
                        continue;
                    }
                    let machine = Some(Machine {
                        key: vacant.key().clone(),
                        group: None,
                    });
                    let seat = *vacant.insert(self.seats.take());
                    self.seats.call(
                        seat,
                        Run {
                            machine,
                            ..Run::from(first)
                        },
                        shift,
                    );
                }
            }
        }
        (shift.now, shift.flush, rest.handed_out) = (rest.now, rest.flush, true);
        self.wake_due(shift);
    }

    fn wake_due(&mut self, shift: &mut Shift<P>) {
        if shift.flush {
            self.live
                .values()
                .for_each(|seat| self.seats.call(*seat, Run::from(NO_ITEM), shift));
        } else {
            let due = self.deadlines.range(..=(shift.now, u32::MAX));
            due.for_each(|(_, seat)| self.seats.call(*seat, Run::from(NO_ITEM), shift));
        }
    }

    /// Reads the reports of a round and starts the next, until the job is done.
    fn collect(&mut self, mut rest: Rest<P>, context: &mut Context<Self>) {
        let floor = self.floor.clone();
        let mut shift = floor.shift.borrow_mut();
        let mut reports = std::mem::take(&mut shift.reports);
        for (seat, report) in reports.drain(..) {
            self.note(seat, report, &mut shift);
        }
        shift.reports = reports;
        if shift.awaited == 0 && !rest.handed_out {
            self.hand_out(&mut rest, &mut shift);
        }
        if shift.awaited == 0 {
            let _ = rest.reply.send(self.end(&mut shift));
            return;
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

    fn note(&mut self, number: u32, report: Report<P>, shift: &mut Shift<P>) {
        self.seats[number].called = false;
        let group = match report {
            Report::Open(group) => group,
            Report::Closed(key) => {
                self.live.remove(&key);
                self.seats.free(number);
                Whereabouts::default()
            }
            Report::Panicked(run) => {
                tracing::error!(
                    aggregator = self.floor.rules.name,
                    "an item caused a panic; its group has a new actor"
                );
                self.restarts += 1;
                self.seats.replace_actor(number);
                return self.seats.call(number, *run, shift);
            }
        };
        let (indexed, deadline) = (
            std::mem::replace(&mut self.seats[number].group, group).deadline,
            group.deadline,
        );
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
            errands: std::mem::take(&mut bench.errands),
            next_deadline: self
                .deadlines
                .first()
                .map_or(Time::NEVER, |(time, _)| *time),
            next_expiry: bench.closed.next_expiry(),
            stats: StepStats {
                open_groups: self.live.len(),
                open_items: bench.open_items,
                oldest_arrival: bench.openings.oldest(),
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
            (shift.items, shift.now, shift.flush) = (job.items, job.now, false);
            shift.bench.receipts = job.receipts;
            self.send_errands(job.errands, shift);
        }
        let keys = job.keys.into_iter().enumerate();
        self.collect(
            Rest {
                keys,
                put_off: None,
                handed_out: false,
                now: job.now,
                flush: job.flush,
                reply: job.reply,
            },
            context,
        );
    }
}
