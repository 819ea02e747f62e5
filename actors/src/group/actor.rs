//! The actor of one live group: a mailbox and a timer around its state machine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle,
    WrapFuture,
};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::errand::Errand;
use super::machine::Machine;
use super::workbench::{Items, Workbench};
use super::{Policy, Rules};
use crate::Time;
use crate::chain::Bell;
use crate::clock::Clock;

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
    pub items: Items<P>,
    /// For each item, the place of the next one with the same key.
    pub next: Vec<u32>,
    pub now: Time,
    pub flush: bool,
    pub reports: Vec<(u32, Report<P>)>,
    pub awaited: usize,
}

/// An epoch's work for one group: its items from `first` on, and then the epoch's end.
pub(super) struct Run<P: Policy> {
    /// The machine to drive from now on, for an actor that has none.
    pub machine: Option<Machine<P>>,
    pub first: u32,
    /// Done in place of all that, so that even an overdue group can be discarded.
    pub errand: Option<Errand>,
}

impl<P: Policy> Run<P> {
    pub fn from(first: u32) -> Self {
        Self {
            machine: None,
            first,
            errand: None,
        }
    }
}

impl<P: Policy> Message for Run<P> {
    type Result = ();
}

/// The supervisor has no further use for the actor.
pub(super) struct Evict;

impl Message for Evict {
    type Result = ();
}

/// What the supervisor needs to know to find an open group.
#[derive(Clone, Copy, Default)]
pub(super) struct Whereabouts {
    pub id: Uuid,
    pub number: u64,
    pub deadline: Option<Time>,
}

impl Whereabouts {
    pub fn of<P: Policy>(machine: &Machine<P>) -> Option<Self> {
        machine.group.as_ref().map(|group| Self {
            id: group.progress.id,
            number: group.number,
            deadline: machine.deadline(),
        })
    }
}

pub(super) enum Report<P: Policy> {
    Open(Whereabouts),
    /// No group is open, and the actor is free for another key.
    Closed(P::Key),
    /// The user's code panicked and the actor has stopped. This is its unfinished work.
    Panicked(Box<Run<P>>),
}

pub(super) struct GroupActor<P: Policy> {
    floor: Rc<Floor<P>>,
    seat: u32,
    machine: Option<Machine<P>>,
    timer: Option<(Time, SpawnHandle)>,
    working: bool,
}

impl<P: Policy> GroupActor<P> {
    pub fn new(floor: Rc<Floor<P>>, seat: u32, machine: Option<Machine<P>>) -> Self {
        Self {
            floor,
            seat,
            machine,
            timer: None,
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
        if let Some(errand) = errand {
            machine.run_errand(errand, rules, &mut shift.bench, shift.now);
            return self.report();
        }
        while next != NO_ITEM {
            let place = next as usize;
            next = shift.next[place];

            if machine
                .receive(rules, &mut shift.bench, place, &mut shift.items[place])
                .is_err()
            {
                machine.save(rules, &mut shift.bench);
                return Some(Report::Panicked(Box::new(Run {
                    machine: self.machine.take(),
                    ..Run::from(next)
                })));
            }
        }
        machine.advance(rules, &mut shift.bench, shift.now);
        if shift.flush {
            machine.flush(rules, &mut shift.bench, shift.now);
        }
        machine.save(rules, &mut shift.bench);
        self.report()
    }

    fn report(&mut self) -> Option<Report<P>> {
        let machine = self.machine.as_ref()?;
        if let Some(whereabouts) = Whereabouts::of(machine) {
            return Some(Report::Open(whereabouts));
        }
        self.machine
            .take()
            .map(|machine| Report::Closed(machine.key))
    }

    /// Keeps one timer, at or before the deadline. One that fires early is simply set again, so a
    /// deadline that moves later, or the next group's, costs nothing.
    fn arm(&mut self, context: &mut Context<Self>) {
        let (Some(clock), Some(deadline)) = (
            &self.floor.timers,
            self.machine.as_ref().and_then(Machine::deadline),
        ) else {
            return;
        };
        if self.timer.is_some_and(|(armed, _)| armed <= deadline) {
            return;
        }
        if let Some((_, later)) = self.timer.take() {
            context.cancel_future(later);
        }
        let sleep = clock.clone().sleep_until(deadline).into_actor(self);
        let timer = context.spawn(sleep.map(move |(), actor, context| {
            actor.timer = None;
            if actor.machine.as_ref().and_then(Machine::deadline) == Some(deadline) {
                actor.floor.bell.ask_for_tick();
            } else {
                actor.arm(context);
            }
        }));
        self.timer = Some((deadline, timer));
    }
}

// Nothing here is ever pinned, so users' types need not be `Unpin` as actix would have them.
impl<P: Policy> Unpin for GroupActor<P> {}

impl<P: Policy> Actor for GroupActor<P> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.arm(context);
    }
}

impl<P: Policy> Handler<Run<P>> for GroupActor<P> {
    type Result = ();

    fn handle(
        &mut self,
        Run {
            machine,
            first,
            errand,
        }: Run<P>,
        context: &mut Context<Self>,
    ) {
        if machine.is_some() {
            self.machine = machine;
        }
        let floor = self.floor.clone();
        let mut shift = floor.shift.borrow_mut();
        self.working = true;
        let report = self.work(first, errand, &mut shift);
        self.working = false;
        match report {
            Some(Report::Panicked(_)) => context.stop(),
            _ => self.arm(context),
        }
        shift
            .reports
            .extend(report.map(|report| (self.seat, report)));
        shift.awaited -= 1;
        if let Some(supervisor) = (shift.awaited == 0)
            .then(|| floor.all_reported.take())
            .flatten()
        {
            let _ = supervisor.send(());
        }
    }
}

impl<P: Policy> Handler<Evict> for GroupActor<P> {
    type Result = ();

    fn handle(&mut self, _: Evict, context: &mut Context<Self>) {
        context.stop();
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
