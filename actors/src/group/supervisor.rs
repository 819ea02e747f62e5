//! The actor of one shard. It starts, activates, passivates and replaces group actors, and gives
//! each its items.
//!
//! It works on one batch at a time, in rounds. A round ends when every actor that got mail has
//! reported, so between rounds the table says exactly which groups are open.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture,
};
use tokio::sync::oneshot;

use super::actor::{Round, ShardContext, Timers};
use super::batch::{Address, Batch, BatchResult, Keyed, ShardStatus};
use super::batch_time::BatchTime;
use super::command::{GroupCommand, GroupCommands, Listing};
use super::config::GroupConfig;
use super::loading::LoadedShard;
use super::passivated::PassivatedGroups;
use super::policy::Policy;
use super::shard_state::{Envelope, sort_events};
use super::table::GroupTable;
use crate::budget::{Account, Generations, Usage};
use crate::fingerprint::Fingerprint;
use crate::stamp::Stamped;
use crate::timer::{Timed, Timer};
use crate::{Code, Error, Refusal, StepStats, Time};

/// A group is large if it takes this part of the budget, and at least this much.
const LARGE_PART: usize = 8;
const LEAST_LARGE: usize = 64 << 10;

/// The aggregator has been dropped or reloaded.
pub(super) struct StopShard;

impl Message for StopShard {
    type Result = ();
}

pub(super) struct Supervisor<P: Policy> {
    context: Rc<ShardContext<P>>,
    active: GroupTable<P>,
    passivated: PassivatedGroups,
    account: Option<Account>,
    /// For the passivated groups, which have no timers of their own.
    timer: Timer,
    /// Whether the batch's last round has begun.
    is_routed: bool,
}

impl<P: Policy> Supervisor<P> {
    pub fn new(
        config: Arc<GroupConfig<P>>,
        loaded: LoadedShard<P>,
        generations: Generations,
        timers: Option<Timers>,
    ) -> Result<Self, Error> {
        let round = Round {
            shard: loaded.state,
            time: BatchTime {
                now: Time::MIN,
                hold: Time::MIN,
                reached: Time::MIN,
                own: None,
            },
            flush_below: 0,
            reports: Vec::new(),
            awaited: 0,
        };
        let context = Rc::new(ShardContext {
            config,
            timers,
            round: RefCell::new(round),
            all_reported: Cell::new(None),
        });
        let large_from = (loaded.account.as_ref()).map_or(usize::MAX, |account| {
            (account.budget().limit() / LARGE_PART).max(LEAST_LARGE)
        });
        let mut active = GroupTable::new(context.clone(), generations, large_from);
        for machine in loaded.active {
            if active.find(&machine.key, machine.print).is_some() {
                let (name, cause) = (&context.config.name, "two of them now have one key");
                return Err(Error::undecodable(name, "open groups", cause));
            }
            active.activate(machine);
        }
        Ok(Self {
            context,
            active,
            passivated: loaded.passivated,
            account: loaded.account,
            timer: Timer::default(),
            is_routed: false,
        })
    }

    /// How it stands before its first batch.
    pub fn first_status(&mut self) -> ShardStatus {
        self.status(&self.context.clone().round.borrow())
    }

    /// The slot of the key's group, which is activated if need be.
    #[inline(always)]
    fn locate(&mut self, key: &P::Key, print: Fingerprint) -> Result<Option<u32>, Error> {
        match self.active.find(key, print) {
            None if self.passivated.len() > 0 => self.activate(key, print),
            found => Ok(found),
        }
    }

    fn activate(&mut self, key: &P::Key, print: Fingerprint) -> Result<Option<u32>, Error> {
        let machine = self.passivated.take(&self.context.config, key, print)?;
        Ok(machine.map(|machine| self.active.activate(machine)))
    }

    fn begin(&mut self, batch: &mut Batch<P>, round: &mut Round<P>) -> Result<(), Error> {
        (round.time, round.flush_below, self.is_routed) = (batch.time, 0, false);
        (round.shard.receipts, round.shard.first_number) = (batch.receipts, batch.first_number);
        while let Some(machine) =
            (self.passivated).take_due(&self.context.config, batch.time.due())?
        {
            self.active.activate(machine);
        }
        for group in std::mem::take(&mut batch.restored) {
            let (key, print, now) = (&group.machine.key, group.machine.print, batch.time.now);
            if self.locate(key, print)?.is_some() || round.shard.lateness(key, print, now).is_some()
            {
                group.release(&self.context.config, &mut round.shard, now);
            } else {
                (self.active).activate(group.reopen(&self.context.config, &mut round.shard));
            }
        }
        (batch.commands.take()).map_or(Ok(()), |commands| self.post_commands(commands, round))
    }

    /// Commands are a round of their own. Of two for one group, the first is carried out.
    fn post_commands(
        &mut self,
        commands: GroupCommands<P::Key>,
        round: &mut Round<P>,
    ) -> Result<(), Error> {
        let shard = &mut round.shard;
        for (number, key) in &commands.forget {
            if shard
                .closed
                .forget(key, round.time.now, &mut shard.record)?
            {
                shard.results.forgotten.push(*number);
            } else if shard.resting > 0
                && let Some(slot) = self.locate(key, Fingerprint::of(key))?
                && self.active.is_resting(slot)
            {
                self.active.call(slot, Some(GroupCommand::Forget));
                shard.results.forgotten.push(*number);
            }
        }
        shard.key_action = commands.key_action;
        if let Some(key) = &commands.lateness_of {
            let late = shard.lateness(key, Fingerprint::of(key), round.time.now);
            shard.results.lateness = late.map(|refusal| refusal.code());
        }
        for number in commands.keyless {
            self.passivated.set_aside(&self.context.config, number)?;
        }
        let mut calls = Vec::new();
        for (key, command) in &commands.by_key {
            calls.extend(self.locate(key, Fingerprint::of(key))?.zip(*command));
        }
        if !commands.by_id.is_empty() {
            let by_id: HashMap<_, _> = commands.by_id.into_iter().rev().collect();
            let groups = self.active.groups(0);
            calls.extend(groups.filter_map(|(slot, group)| Some((slot, *by_id.get(&group.id)?))));
        }
        let listed: Vec<_> = match commands.list {
            None => Vec::new(),
            Some(Listing::Oldest(most)) => {
                let groups = self.active.groups(0);
                let mut groups: Vec<_> = groups.map(|(slot, it)| (it.number, slot)).collect();
                if most < groups.len() {
                    groups.select_nth_unstable(most);
                }
                groups
                    .into_iter()
                    .take(most)
                    .map(|(_, slot)| slot)
                    .collect()
            }
            Some(Listing::Slots(slots)) => {
                shard.results.more_slots = self.active.slots() > slots.end;
                let all = self.active.groups(slots.start).map(|(slot, _)| slot);
                all.take_while(|slot| (*slot as usize) < slots.end)
                    .collect()
            }
        };
        calls.extend(listed.into_iter().map(|slot| (slot, GroupCommand::List)));
        (calls.into_iter()).for_each(|(slot, command)| self.active.call(slot, Some(command)));
        Ok(())
    }

    /// Makes a round's mail from the batch's items, and calls the actors that have something due.
    ///
    /// That is usually the batch's one round. At the limit of open groups it stops early, since
    /// the items so far may close some, and the limit must not depend on the size of batches.
    fn route(&mut self, batch: &mut Batch<P>, round: &mut Round<P>) -> Result<(), Error> {
        let limit = self.context.config.limits.open_groups.unwrap_or(usize::MAX);
        let Keyed { addresses, items } = &mut batch.items;
        loop {
            // Each item opens one group at the most, so these cannot reach the limit.
            let room = limit.saturating_sub(self.open_groups()).min(items.len());
            for (address, (stamp, item)) in addresses.drain(..room).zip(items.drain(..room)) {
                let Address { key, print, place } = address;
                let slot = match self.locate(&key, print)? {
                    Some(slot) => slot,
                    None => self.active.assign(key, print),
                };
                self.active.post(slot, Envelope { stamp, place, item });
            }
            let Some((address, next)) = addresses.front().zip(items.front()) else {
                break;
            };
            if room > 0 {
                continue;
            }
            // Only a store from before the limit was lowered has more open. A key that closed and
            // opened again within one mail would pass the limit unchecked, so each item gets a round.
            if self.open_groups() > limit && self.ends_round_at(next, round) {
                return Ok(());
            }
            let (key, print, place, stamp) = (&address.key, address.print, address.place, next.0);
            let destination = if let Some(slot) = self.locate(key, print)? {
                Ok(slot)
            } else if let Some(late) = round.shard.lateness(key, print, stamp.time) {
                Err(late)
            } else if self.ends_round_at(next, round) {
                return Ok(());
            } else {
                let message = format!("{limit} groups are open, which is the limit");
                Err(Refusal::new(Code::LimitExceeded, message))
            };
            if let Some((_, (_, item))) = addresses.pop_front().zip(items.pop_front()) {
                let envelope = Envelope { stamp, place, item };
                match destination {
                    Ok(slot) => self.active.post(slot, envelope),
                    Err(refusal) => round.shard.events.push(envelope.refused(refusal)),
                }
            }
        }
        (round.time, round.flush_below, self.is_routed) = (batch.time, batch.flush_below, true);
        self.active.call_due(round.time.due(), round.flush_below);
        Ok(())
    }

    fn open_groups(&self) -> usize {
        self.active.len() + self.passivated.len()
    }

    /// Ends the round before this item, if any group may close by then.
    fn ends_round_at(&mut self, (stamp, item): &Stamped<P::Item>, round: &mut Round<P>) -> bool {
        round.time.now = stamp.time;
        round.time.own = self.context.config.policy.own_time(item);
        self.active.call_due(round.time.due(), 0);
        self.active.has_mail()
    }

    /// Reads the reports of a wave and sends the next, round after round, until the batch is done.
    fn proceed(&mut self, mut batch: Box<Batch<P>>, context: &mut Context<Self>) {
        let shard = self.context.clone();
        let mut round = shard.round.borrow_mut();
        for (slot, report) in round.reports.drain(..) {
            self.active.take_report(slot, report);
        }
        if !self.active.has_mail()
            && !self.is_routed
            && let Err(error) = self.route(&mut batch, &mut round)
        {
            return drop(batch.reply.send(Err(error)));
        }
        round.shard.closed.warm(self.active.new_keys_of_wave());
        round.awaited = self.active.send_wave();
        if round.awaited == 0 {
            let result = self.end(&mut batch, &mut round);
            drop(batch.reply.send(result));
            return self.set_timer(context);
        }
        let (tell, all_reported) = oneshot::channel();
        shard.all_reported.set(Some(tell));
        let all_reported = all_reported.into_actor(self);
        context.spawn(
            all_reported.map(|reported, supervisor, context| match reported {
                Ok(()) => supervisor.proceed(batch, context),
                Err(_) => drop(batch.reply.send(Err(Error::lost("actor of a group")))),
            }),
        );
    }

    fn end(&mut self, batch: &mut Batch<P>, round: &mut Round<P>) -> Result<BatchResult<P>, Error> {
        let shard = &mut round.shard;
        for (group, progress) in self.passivated.unreadable.drain(..) {
            shard.count_out(&progress);
            shard.results.unreadable.push(group);
        }
        shard.closed.expire(round.time.now, &mut shard.record)?;
        shard.closed.save(&mut shard.record);
        if let Some(failure) = shard.failure.take() {
            return Err(failure);
        }
        sort_events(&mut shard.events);
        self.keep_to_budget(round);
        let status = self.status(round);
        Ok(BatchResult {
            items: std::mem::take(&mut batch.items),
            events: std::mem::take(&mut round.shard.events),
            record: round.shard.record.take(),
            results: std::mem::take(&mut round.shard.results),
            status,
        })
    }

    fn keep_to_budget(&mut self, round: &mut Round<P>) {
        let Some(account) = &mut self.account else {
            return;
        };
        let closed = &mut round.shard.closed;
        let usage = |active: &GroupTable<P>, passivated: &PassivatedGroups| Usage {
            awake: if P::MAY_SLEEP {
                active.passivatable_bytes()
            } else {
                0
            },
            indexes: passivated.index_bytes(),
        };
        account.set(usage(&self.active, &self.passivated) + closed.usage());
        // Closed keys go first, since they are seldom asked for again.
        let excess = closed.shed(account.excess());
        if P::MAY_SLEEP {
            self.passivated.add(&self.active.passivate(excess));
        }
        account.set(usage(&self.active, &self.passivated) + closed.usage());
    }

    fn status(&mut self, Round { shard, time, .. }: &Round<P>) -> ShardStatus {
        ShardStatus {
            next_deadline: (self.active.next_deadline()).min(self.passivated.next_deadline()),
            next_expiry: shard.closed.next_expiry(),
            horizon: self.passivated.horizon(time.due()),
            activation_limit: self.passivated.activation_limit(),
            largest_group: self.active.largest_group().max(self.passivated.largest),
            passivated: self.passivated.len(),
            stats: StepStats {
                open_groups: self.open_groups() - shard.resting,
                sleeping_groups: self.passivated.len() - self.passivated.resting,
                open_items: shard.open_items,
                oldest_arrival: shard.openings.oldest(),
                remembered_ids: shard.closed.len() + shard.resting,
                restarts: self.active.restarts,
                ..StepStats::default()
            },
        }
    }

    fn set_timer(&mut self, context: &mut Context<Self>) {
        if let Some(timers) = &self.context.clone().timers {
            self.arm(self.passivated.next_deadline(), &timers.clock, context);
        }
    }
}

impl<P: Policy> Timed for Supervisor<P> {
    fn timer(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn fire(&mut self, time: Time, context: &mut Context<Self>) {
        match &self.context.timers {
            Some(timers) if self.passivated.next_deadline() <= time => timers.wakeup.ask_for_tick(),
            _ => self.set_timer(context),
        }
    }
}

impl<P: Policy> Unpin for Supervisor<P> {}

impl<P: Policy> Actor for Supervisor<P> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.set_timer(context);
    }
}

impl<P: Policy> Handler<Batch<P>> for Supervisor<P> {
    type Result = ();

    fn handle(&mut self, mut batch: Batch<P>, context: &mut Context<Self>) {
        let shard = self.context.clone();
        let begun = self.begin(&mut batch, &mut shard.round.borrow_mut());
        match begun {
            Ok(()) => self.proceed(Box::new(batch), context),
            Err(error) => drop(batch.reply.send(Err(error))),
        }
    }
}

impl<P: Policy> Handler<StopShard> for Supervisor<P> {
    type Result = ();

    fn handle(&mut self, _: StopShard, context: &mut Context<Self>) {
        context.stop();
    }
}
