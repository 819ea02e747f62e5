//! The actor of one live group: a mailbox and a timer around its state machine.
//!
//! Its timer is the only thing that closes it while no input comes. The timer asks the chain for an
//! epoch at that time, since the release must be committed with all that it causes downstream.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorContext, Context, Handler, Message};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::batch_time::BatchTime;
use super::command::GroupCommand;
use super::config::GroupConfig;
use super::machine::{GroupMeta, Machine};
use super::policy::{Policy, StateOf};
use super::shard_state::Envelope;
use crate::Time;
use crate::clock::Clock;
use crate::fingerprint::Fingerprint;
use crate::timer::{Timed, Timer};
use crate::wakeup::Wakeup;

/// What timers wait on, and whom they tell. A chain under replay has none.
#[derive(Clone)]
pub(crate) struct Timers {
    pub clock: Clock,
    pub wakeup: Arc<Wakeup>,
}

/// What a supervisor and its group actors share. They all live on one thread.
pub(super) struct ShardContext<P: Policy> {
    pub config: Arc<GroupConfig<P>>,
    pub timers: Option<Timers>,
    pub round: RefCell<Round<P>>,
    /// Told when the last actor has reported, and dropped if an actor dies.
    pub all_reported: Cell<Option<oneshot::Sender<()>>>,
}

/// The part of a batch in which each actor gets at most one mail. Most batches have one.
pub(super) struct Round<P: Policy> {
    pub shard: StateOf<P>,
    pub time: BatchTime,
    pub flush_below: u64,
    pub reports: Vec<(u32, GroupReport<P>)>,
    pub awaited: usize,
}

pub(super) type Items<T> = SmallVec<[Envelope<T>; 1]>;

/// A round's work for one group: its items, and then whatever is due by the round's end.
pub(super) struct Mail<P: Policy> {
    /// The key to serve from now on, for an actor that has none.
    pub key: Option<(P::Key, Fingerprint)>,
    pub items: Items<P::Item>,
    /// Done in place of all that, so that even an overdue group can be discarded.
    pub command: Option<GroupCommand>,
}

impl<P: Policy> Message for Mail<P> {
    type Result = ();
}

/// What the supervisor tells an actor between rounds.
pub(super) enum Lifecycle<P: Policy> {
    /// Take over this group, which was passivated or had another actor.
    Adopt(Box<Machine<P>>),
    /// Let go of the group, which is in the store.
    Passivate,
    Stop,
}

impl<P: Policy> Message for Lifecycle<P> {
    type Result = ();
}

pub(super) enum GroupReport<P: Policy> {
    Open(GroupMeta),
    /// No group is open, and the actor is free for another key.
    Closed,
    /// The user's code panicked and the actor has stopped. This is its machine, and the rest of its mail.
    Panicked(Box<(Machine<P>, Items<P::Item>)>),
}

pub(super) struct GroupActor<P: Policy> {
    context: Rc<ShardContext<P>>,
    slot: u32,
    machine: Option<Machine<P>>,
    timer: Timer,
    working: bool,
}

impl<P: Policy> GroupActor<P> {
    pub fn new(context: Rc<ShardContext<P>>, slot: u32) -> Self {
        Self {
            context,
            slot,
            machine: None,
            timer: Timer::default(),
            working: false,
        }
    }

    #[inline]
    fn work(&mut self, mail: Mail<P>, round: &mut Round<P>) -> Option<GroupReport<P>> {
        if let Some((key, print)) = mail.key {
            let group = None;
            self.machine = Some(Machine { key, print, group });
        }
        let (machine, config) = (self.machine.as_mut()?, &*self.context.config);
        let (shard, time) = (&mut round.shard, &round.time);
        if let Some(command) = mail.command {
            machine.obey(command, config, shard, time);
        } else {
            (mail.items.iter()).for_each(|envelope| config.policy.prefetch(&envelope.item));
            let mut items = mail.items.into_iter();
            while let Some(envelope) = items.next() {
                if machine.receive(config, shard, time, envelope).is_err() {
                    machine.save(config, shard);
                    let rest = (self.machine.take()?, items.collect());
                    return Some(GroupReport::Panicked(Box::new(rest)));
                }
            }
            machine.expire(config, shard, time, time.due());
            machine.flush_if_below(round.flush_below, config, shard, time);
            machine.save(config, shard);
        }
        let meta = machine.meta();
        if meta.is_none() {
            self.machine = None;
        }
        Some(meta.map_or(GroupReport::Closed, GroupReport::Open))
    }

    fn deadline(&self) -> Time {
        self.machine.as_ref().map_or(Time::NEVER, Machine::deadline)
    }

    #[inline]
    fn set_timer(&mut self, shard: &ShardContext<P>, context: &mut Context<Self>) {
        if let Some(timers) = &shard.timers {
            self.arm(self.deadline(), &timers.clock, context);
        }
    }
}

impl<P: Policy> Timed for GroupActor<P> {
    fn timer(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn fire(&mut self, time: Time, context: &mut Context<Self>) {
        let shard = self.context.clone();
        match &shard.timers {
            Some(timers) if self.deadline() <= time => timers.wakeup.ask_for_tick(),
            _ => self.set_timer(&shard, context),
        }
    }
}

// Nothing here is ever pinned, so users' types need not be `Unpin` as actix would have them.
impl<P: Policy> Unpin for GroupActor<P> {}

impl<P: Policy> Actor for GroupActor<P> {
    type Context = Context<Self>;
}

impl<P: Policy> Handler<Mail<P>> for GroupActor<P> {
    type Result = ();

    fn handle(&mut self, mail: Mail<P>, context: &mut Context<Self>) {
        let shard = self.context.clone();
        let mut round = shard.round.borrow_mut();
        self.working = true;
        let report = self.work(mail, &mut round);
        self.working = false;
        match report {
            Some(GroupReport::Panicked(_)) => context.stop(),
            _ => self.set_timer(&shard, context),
        }
        if let Some(report) = report {
            round.reports.push((self.slot, report));
        }
        round.awaited -= 1;
        if round.awaited == 0
            && let Some(supervisor) = shard.all_reported.take()
        {
            let _ = supervisor.send(());
        }
    }
}

impl<P: Policy> Handler<Lifecycle<P>> for GroupActor<P> {
    type Result = ();

    fn handle(&mut self, message: Lifecycle<P>, context: &mut Context<Self>) {
        match message {
            Lifecycle::Adopt(machine) => {
                self.machine = Some(*machine);
                self.set_timer(&self.context.clone(), context);
            }
            Lifecycle::Passivate => self.machine = None,
            Lifecycle::Stop => context.stop(),
        }
    }
}

impl<P: Policy> Drop for GroupActor<P> {
    fn drop(&mut self) {
        // A panic that nothing caught. The supervisor must not wait for a report.
        if self.working {
            self.context.all_reported.take();
        }
    }
}
