//! The actor of one live group: a mailbox and a timer around its state machine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorContext, Context, Handler, Message};
use tokio::sync::oneshot;

use super::alarm::{Alarm, Timed};
use super::errand::Errand;
use super::machine::{Machine, Whereabouts};
use super::workbench::{Parcel, Workbench};
use super::{Policy, Rules};
use crate::Time;
use crate::chain::Bell;
use crate::clock::Clock;
use crate::fingerprint::Fingerprint;

/// Ends a list of items.
pub(super) const NO_ITEM: u32 = u32::MAX;

/// What a supervisor and its group actors share. They live on one thread, so an epoch's items stay
/// where they are, and a group's mail only says where its own begin.
pub(super) struct Floor<P: Policy> {
    pub rules: Arc<Rules<P>>,
    pub timers: Option<Clock>,
    pub bell: Arc<Bell>,
    pub shift: RefCell<Shift<P>>,
    /// Told when the last actor has reported, and dropped if an actor dies.
    pub all_reported: Cell<Option<oneshot::Sender<()>>>,
}

/// The epoch that is being worked on.
pub(super) struct Shift<P: Policy> {
    pub bench: Workbench<P>,
    pub parcels: Vec<Parcel<P::Item>>,
    /// For each parcel, the index of the next one with the same key.
    pub next: Vec<u32>,
    pub now: Time,
    pub flush_below: u64,
    pub reports: Vec<(u32, Report<P>)>,
    pub awaited: usize,
}

/// An epoch's work for one group: its items from `first` on, and then the epoch's end.
pub(super) struct Run<K> {
    /// The key to serve from now on, for an actor that has none.
    pub key: Option<(K, Fingerprint)>,
    pub first: u32,
    /// Done in place of all that, so that even an overdue group can be discarded.
    pub errand: Option<Errand>,
}

impl<K> Run<K> {
    pub fn from(first: u32) -> Self {
        Self {
            key: None,
            first,
            errand: None,
        }
    }
}

impl<K> Message for Run<K> {
    type Result = ();
}

/// What the supervisor tells an actor between runs.
pub(super) enum Order<P: Policy> {
    /// Take over this group, which was asleep or had another actor.
    Adopt(Box<Machine<P>>),
    /// Let go of the group, which is in the store.
    Sleep,
    /// The supervisor has no further use for the actor.
    Evict,
}

impl<P: Policy> Message for Order<P> {
    type Result = ();
}

pub(super) enum Report<P: Policy> {
    Open(Whereabouts),
    /// No group is open, and the actor is free for another key.
    Closed,
    /// The user's code panicked and the actor has stopped. This is its machine, and its next item.
    Panicked(Box<Machine<P>>, u32),
}

pub(super) struct GroupActor<P: Policy> {
    floor: Rc<Floor<P>>,
    seat: u32,
    machine: Option<Machine<P>>,
    alarm: Alarm,
    working: bool,
}

impl<P: Policy> GroupActor<P> {
    pub fn new(floor: Rc<Floor<P>>, seat: u32) -> Self {
        Self {
            floor,
            seat,
            machine: None,
            alarm: Alarm::default(),
            working: false,
        }
    }

    fn work(
        &mut self,
        mut next: u32,
        errand: Option<Errand>,
        shift: &mut Shift<P>,
    ) -> Option<Report<P>> {
        let (machine, rules) = (self.machine.as_mut()?, &*self.floor.rules);
        let bench = &mut shift.bench;
        if let Some(errand) = errand {
            machine.run_errand(errand, rules, bench, shift.now);
        } else {
            while let Some(parcel) = shift.parcels.get_mut(next as usize) {
                next = shift.next[next as usize];
                if machine.receive(rules, bench, parcel).is_err() {
                    machine.save(rules, bench);
                    return Some(Report::Panicked(Box::new(self.machine.take()?), next));
                }
            }
            machine.advance(rules, bench, shift.now);
            machine.flush_if_below(shift.flush_below, rules, bench, shift.now);
            machine.save(rules, bench);
        }
        let whereabouts = machine.whereabouts();
        if whereabouts.is_none() {
            self.machine = None;
        }
        Some(whereabouts.map_or(Report::Closed, Report::Open))
    }
}

impl<P: Policy> Timed for GroupActor<P> {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn deadline(&self) -> Option<Time> {
        self.machine.as_ref()?.deadline()
    }

    fn clock_and_bell(&self) -> (Option<&Clock>, &Bell) {
        (self.floor.timers.as_ref(), &self.floor.bell)
    }
}

// Nothing here is ever pinned, so users' types need not be `Unpin` as actix would have them.
impl<P: Policy> Unpin for GroupActor<P> {}

impl<P: Policy> Actor for GroupActor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> Handler<Run<P::Key>> for GroupActor<P> {
    type Result = ();

    fn handle(&mut self, run: Run<P::Key>, context: &mut Context<Self>) {
        if let Some((key, print)) = run.key {
            let group = None;
            self.machine = Some(Machine { key, print, group });
        }
        let floor = self.floor.clone();
        let mut shift = floor.shift.borrow_mut();
        self.working = true;
        let report = self.work(run.first, run.errand, &mut shift);
        self.working = false;
        match report {
            Some(Report::Panicked(..)) => context.stop(),
            _ => self.arm(context),
        }
        shift
            .reports
            .extend(report.map(|report| (self.seat, report)));
        shift.awaited -= 1;
        if shift.awaited == 0
            && let Some(supervisor) = floor.all_reported.take()
        {
            let _ = supervisor.send(());
        }
    }
}

impl<P: Policy> Handler<Order<P>> for GroupActor<P> {
    type Result = ();

    fn handle(&mut self, order: Order<P>, context: &mut Context<Self>) {
        match order {
            Order::Adopt(machine) => {
                self.machine = Some(*machine);
                self.arm(context);
            }
            Order::Sleep => self.machine = None,
            Order::Evict => context.stop(),
        }
    }
}

impl<P: Policy> Drop for GroupActor<P> {
    fn drop(&mut self) {
        // A panic that nothing caught. The supervisor must not wait for a report.
        if self.working {
            self.floor.all_reported.take();
        }
    }
}
