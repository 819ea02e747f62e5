//! A queue in the middle of a chain, whose reader passes merged events to the next step.

use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

use super::stock::Stock;
use super::{Mergeable, Merged};
use crate::chain::{Epoch, Site, Stage, Stamp, Stamped, Work, number_parts};
use crate::listener::OutboxControl;
use crate::persistence::{Role, Space};
use crate::{Error, Time, codec};

/// With no pace, the reader stops while a listener of the chain is this many results behind.
const WINDOW: usize = 256;
const LAST_READ: u8 = 1;

pub(super) struct Coalesce<E> {
    stock: Stock<E>,
    pace: Option<Duration>,
    last_read: Option<Time>,
    space: Option<Space>,
    timer: Option<(Time, JoinHandle<()>)>,
}

/// The reads of one epoch.
struct Reads<E> {
    results: Vec<Stamped<Merged<E>>>,
    most: usize,
}

impl<E> Reads<E> {
    fn has_room(&self) -> bool {
        self.results.len() < self.most
    }
}

impl<E: Mergeable> Coalesce<E> {
    pub fn new(stock: Stock<E>, pace: Option<Duration>) -> Self {
        Self {
            stock,
            pace,
            last_read: None,
            space: None,
            timer: None,
        }
    }

    async fn start(&mut self, site: &Site) -> Result<(), Error> {
        self.stock.load(site).await?;
        self.space = if self.stock.in_memory {
            None
        } else {
            site.claim(&self.stock.refuser.step, Role::Clock).await?
        };
        let entry = self
            .space
            .map(|space| site.persistence.get(space, 0))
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
        let Some((merged, members)) = self.stock.take_merged(stamp.time, epoch)? else {
            return Ok(false);
        };
        members
            .iter()
            .for_each(|member| self.stock.shelf.remove(member, &mut epoch.record));
        self.stock.counts.release(merged.aggregation.reason);
        reads.results.push((stamp, merged));
        self.last_read = Some(stamp.time);
        Ok(true)
    }

    /// Makes every read of the waiting events that can be made by `now`.
    fn catch_up(
        &mut self,
        now: Time,
        reads: &mut Reads<E>,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        while self.stock.shelf.depth() > 0 && reads.has_room() {
            let at = match self.free_at() {
                Some(free) if free > now => break,
                // Real time that has passed cannot be used again, so only a replay goes back.
                Some(free) if epoch.site.timers.is_none() => free,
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
        self.stock.lighten(std::iter::empty(), epoch).await?;
        self.stock.refuser.readmit(&mut events, epoch);
        let follows_route = self.pace.is_none() && epoch.site.timers.is_some();
        let most = if follows_route {
            WINDOW.saturating_sub(backlog(&epoch.site))
        } else {
            usize::MAX
        };
        let mut reads = Reads {
            results: Vec::new(),
            most,
        };
        let earlier_read = self.last_read;
        for (stamp, event) in events {
            self.catch_up(stamp.time, &mut reads, epoch)?;
            self.stock.admit(stamp, &event, epoch);
            if reads.has_room() && self.free_at().is_none_or(|free| free <= stamp.time) {
                self.read(stamp, &mut reads, epoch)?;
            }
        }
        self.catch_up(epoch.now, &mut reads, epoch)?;
        if epoch.flushes(self.stock.shelf.is_stored()) {
            while self.read(Stamp::action(epoch.now), &mut reads, epoch)? {}
        }
        if let Some((space, time)) = self
            .space
            .zip(self.last_read)
            .filter(|_| self.last_read != earlier_read)
        {
            let mut entry = Vec::new();
            codec::own_frame(LAST_READ, &time, &mut entry);
            epoch.record.put(space.key(0u8), &entry);
        }
        if self.stock.shelf.depth() > 0 {
            self.await_next_read(epoch);
        }
        self.stock.finish(epoch);
        number_parts(&mut reads.results);
        Ok(reads.results)
    }

    fn await_next_read(&mut self, epoch: &mut Epoch) {
        let (site, next) = (epoch.site.clone(), self.free_at());
        epoch.next_deadline = epoch.next_deadline.min(next.unwrap_or(epoch.now));
        match (next, &site.timers) {
            (_, None) => {}
            (Some(next), Some(_))
                if self.timer.as_ref().is_some_and(|(armed, _)| *armed == next) => {}
            (Some(next), Some(clock)) => {
                let (sleep, bell) = (clock.clone().sleep_until(next), site.bell.clone());
                let timer = spawn_local(async move {
                    sleep.await;
                    bell.ask_for_tick();
                });
                self.timer
                    .replace((next, timer))
                    .into_iter()
                    .for_each(|(_, earlier)| earlier.abort());
            }
            // Asked before the backlog is looked at, so that its emptying cannot be missed.
            (None, Some(_)) => epoch.after_commit.push(Box::new(move || {
                site.bell.ask_for_tick_when_drained();
                if backlog(&site) == 0 {
                    site.core.stir();
                    site.bell.ask_for_tick();
                }
            })),
        }
    }
}

fn backlog(site: &Site) -> usize {
    OutboxControl::longest_backlog(&site.outboxes.borrow())
}

impl<E: Mergeable> Stage<E, Merged<E>> for Coalesce<E> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(self.start(site))
    }

    fn run<'a>(
        &'a mut self,
        events: Vec<Stamped<E>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Merged<E>>>> {
        Box::pin(self.coalesce(events, epoch))
    }
}
