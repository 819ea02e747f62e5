//! A queue in the middle of a chain, whose reader passes merged events to the next step.

use std::sync::Arc;
use std::time::Duration;

use super::core::QueueCore;
use super::event::{Mergeable, Merged};
use crate::chain::{ChainContext, Epoch, Flush, PASS_BYTES, Queued, Stage, Work};
use crate::listener::{Gauge, ListenerControl};
use crate::persistence::{Role, Space};
use crate::stamp::{PartNumbers, Stamp, Stamped};
use crate::{Error, Time, codec};

/// With no pace, the reader stops while a listener of the chain is this many results behind.
const WINDOW: usize = 256;
const EVENT_OVERHEAD: usize = 256;
const LAST_READ: u8 = 1;

pub(super) struct Coalesce<E> {
    core: QueueCore<E>,
    pace: Option<Duration>,
    last_read: Option<Time>,
    space: Option<Space>,
    name: Arc<str>,
    /// By the events' numbers. Its patience is in reads: as many as the queue is deep, which is
    /// enough unless events of a higher priority keep overtaking.
    queued: Queued<u64>,
    reads: u64,
}

/// The reads of one epoch.
struct Reads<E> {
    results: Vec<Stamped<Merged<E>>>,
    most: usize,
    /// The memory that they take, at a guess.
    bytes: usize,
    /// The numbers of their events.
    members: Vec<u64>,
}

impl<E> Reads<E> {
    fn has_room(&self) -> bool {
        self.results.len() < self.most
    }
}

impl<E: Mergeable> Coalesce<E> {
    pub fn new(core: QueueCore<E>, pace: Option<Duration>) -> Self {
        Self {
            name: core.refuser.step.as_str().into(),
            queued: Queued::default(),
            reads: 0,
            core,
            pace,
            last_read: None,
            space: None,
        }
    }

    async fn start(&mut self, context: &ChainContext) -> Result<(), Error> {
        self.core.load(context).await?;
        let depth = self.core.store.depth();
        self.queued = Queued::recovered(depth, self.reads + depth);
        self.space = if self.core.in_memory {
            None
        } else {
            context.claim(&self.core.refuser.step, Role::Clock).await?
        };
        let entry = self
            .space
            .map(|space| context.persistence.get(space, 0))
            .transpose()?
            .flatten();
        self.last_read = entry
            .map(|entry| codec::decode_own(codec::find_frame(&entry, LAST_READ)?))
            .transpose()?;
        Ok(())
    }

    /// When the pace next allows a read, if it forbids one at all.
    fn free_at(&self) -> Option<Time> {
        Some(self.last_read? + self.pace?)
    }

    /// Reads once, and says whether there was anything to read.
    fn read(
        &mut self,
        stamp: Stamp,
        reads: &mut Reads<E>,
        epoch: &mut Epoch,
    ) -> Result<bool, Error> {
        let Some((merged, members)) = self.core.take_merged(stamp.time, epoch)? else {
            return Ok(false);
        };
        members
            .iter()
            .for_each(|member| self.core.store.remove(member, &mut epoch.writes.record));
        self.core.counts.release(merged.aggregation.reason);
        reads.bytes += (members
            .iter()
            .map(|member| EVENT_OVERHEAD + member.body.len()))
        .sum::<usize>();
        reads.members.extend(members.iter().map(|it| it.number()));
        reads.results.push((stamp, merged));
        self.last_read = Some(stamp.time);
        Ok(true)
    }

    /// Makes every read of the waiting events that can be made by `now`.
    fn read_due(
        &mut self,
        now: Time,
        reads: &mut Reads<E>,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        while self.core.store.depth() > 0 && reads.has_room() {
            let at = match self.free_at() {
                Some(free) if free > now => break,
                // Real time that has passed cannot be used again, so only a replay goes back.
                Some(free) if epoch.context.timers.is_none() => free,
                _ => now,
            };
            if !self.read(Stamp::deadline(at), reads, epoch)? {
                break;
            }
        }
        Ok(())
    }

    async fn coalesce(
        &mut self,
        mut events: Vec<Stamped<E>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Merged<E>>>, Error> {
        self.core.free_memory(std::iter::empty(), epoch).await?;
        self.core.refuser.readmit(&mut events, epoch);
        let follows_route = self.pace.is_none() && epoch.context.timers.is_some();
        let most = if follows_route {
            WINDOW.saturating_sub(backlog(&epoch.context.listeners.borrow()))
        } else {
            usize::MAX
        };
        let mut reads = Reads {
            results: Vec::new(),
            most,
            bytes: 0,
            members: Vec::new(),
        };
        let first = self.core.store.next_number();
        let due = self.queued.due_before(&events, epoch);
        let earlier_read = self.last_read;
        for (stamp, event) in events {
            self.read_due(stamp.time, &mut reads, epoch)?;
            self.core.admit(stamp, &event, epoch);
            if reads.has_room() && self.free_at().is_none_or(|free| free <= stamp.time) {
                self.read(stamp, &mut reads, epoch)?;
            }
        }
        self.read_due(epoch.now, &mut reads, epoch)?;
        let is_stored = self.core.store.is_stored();
        if epoch.flushes(is_stored) {
            // A stored backlog leaves a part at a time, each with a commit of its own.
            let may_read = |reads: &Reads<E>, epoch: &Epoch| {
                !is_stored || (epoch.pass.is_first && reads.bytes < PASS_BYTES)
            };
            while may_read(&reads, epoch)
                && self.read(Stamp::action(epoch.now), &mut reads, epoch)?
            {}
            if self.core.store.depth() > 0 {
                (epoch.flush, epoch.unfinished) = (Flush::Nothing, true);
            }
        }
        if let Some((space, time)) = self
            .space
            .zip(self.last_read)
            .filter(|_| self.last_read != earlier_read)
        {
            let mut entry = Vec::new();
            codec::own_frame(LAST_READ, &time, &mut entry);
            epoch.writes.record.put(space.key(0u8), &entry);
        }
        if self.core.store.depth() > 0 {
            self.await_next_read(epoch);
        }
        self.hold_deadlines(first, due, &reads, epoch);
        self.core.finish(epoch);
        PartNumbers::default().number(&mut reads.results);
        Ok(reads.results)
    }

    /// `first` is the number of the pass's first event, and deadlines up to `due` came before it.
    fn hold_deadlines(&mut self, first: u64, due: Time, reads: &Reads<E>, epoch: &mut Epoch) {
        let (queued, store) = (&mut self.queued, &self.core.store);
        self.reads += reads.results.len() as u64;
        let (held_at, lapses_at) = (queued.hold(), self.reads + store.depth());
        if store.depth() == 0 {
            queued.clear();
        } else {
            queued.add(first, store.next_number() - first, due, lapses_at);
            (reads.members.iter()).for_each(|number| queued.remove(*number, lapses_at));
            queued.trim(self.reads);
        }
        if epoch.context.timers.is_some() {
            epoch.step_holds.note(&self.name, held_at, queued.hold());
            if queued.hold() > held_at {
                epoch.context.runtime.note_activity();
            }
        }
    }

    fn await_next_read(&mut self, epoch: &mut Epoch) {
        let (context, next) = (&epoch.context, self.free_at());
        // Without a pace, it is the listeners that say when the next read is due.
        if next.is_some() || context.timers.is_none() {
            epoch.upcoming.deadline = epoch.upcoming.deadline.min(next.unwrap_or(epoch.now));
        }
        match next {
            _ if context.timers.is_none() => {}
            Some(next) => epoch.upcoming.tick = epoch.upcoming.tick.min(next),
            None => {
                let (runtime, wakeup) = (context.runtime.clone(), context.wakeup.clone());
                let listeners = context.listeners.borrow().clone();
                // Asked before the backlog is looked at, so that its emptying cannot be missed.
                epoch.writes.after_commit(move || {
                    wakeup.ask_for_tick_when_drained();
                    if backlog(&listeners) == 0 {
                        runtime.note_activity();
                        wakeup.ask_for_tick();
                    }
                });
            }
        }
    }
}

/// The most results that any listener has yet to take.
fn backlog(listeners: &[ListenerControl]) -> usize {
    (ListenerControl::gauges(listeners).map(Gauge::backlog).max()).unwrap_or(0)
}

impl<E: Mergeable> Stage<E, Merged<E>> for Coalesce<E> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.start(context))
    }

    fn run<'a>(
        &'a mut self,
        events: Vec<Stamped<E>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Merged<E>>>> {
        Box::pin(self.coalesce(events, epoch))
    }
}
