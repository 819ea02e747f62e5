//! How far in event time each partition of the input has got. The step's watermark follows the lowest.
//!
//! A quiet partition is not simply left out, since a burst may be waiting in it unread. It is moved up
//! to the others, and only as far as they were at a time up to which the source has been read.

use std::sync::Arc;
use std::time::Duration;

use super::silence::STALL;
use crate::Time;
use crate::chain::Hold;

pub(super) struct Partitions {
    sources: Vec<Arc<Hold>>,
    quiet: Duration,
    /// A clock for tests is meant to jump.
    is_manual: bool,
    /// The newest event time in each slot. One that is no partition's has [`Time::NEVER`].
    newest: MinTree,
    /// When the last item of each slot arrived, and the last of any.
    heard: Vec<Time>,
    last_heard: Time,
    /// How many partitions of each source have their slot.
    known: Vec<u32>,
    /// No silence counts from before this.
    resumed: Time,
    /// How far the sources had been read at the last look, and whether that was up to date.
    read: Time,
    was_caught_up: bool,
    seen: Newest,
    /// What had been seen by a time that the sources have yet to be read up to.
    pending: Option<(Time, Newest)>,
    /// The same for one that they have been read up to.
    confirmed: Newest,
}

#[derive(Clone, Copy, PartialEq)]
struct Newest {
    of_all: Time,
    /// Among the items that no partition can be named for, such as a call's replies.
    unassigned: Time,
}

impl Partitions {
    /// None if no source has partitions. `newest` is the newest event time of earlier runs.
    pub fn of(
        sources: &[Arc<Hold>],
        quiet: Duration,
        is_manual: bool,
        newest: Time,
    ) -> Option<Self> {
        let seen = |of_all| Newest {
            of_all,
            unassigned: Time::MIN,
        };
        (!sources.is_empty()).then(|| Self {
            sources: sources.to_vec(),
            quiet,
            is_manual,
            newest: MinTree::default(),
            heard: Vec::new(),
            last_heard: Time::MIN,
            known: vec![0; sources.len()],
            resumed: Time::MIN,
            read: Time::MIN,
            was_caught_up: false,
            seen: seen(newest),
            pending: None,
            confirmed: seen(Time::MIN),
        })
    }

    /// Gives a slot to each partition that a source has found. One that has found none yet holds
    /// the watermark as an empty partition does.
    pub fn discover(&mut self, now: Time) {
        let sources = self.sources.len();
        for (source, (hold, known)) in self.sources.iter().zip(&mut self.known).enumerate() {
            let count = hold.partitions().unwrap_or_default().max(1);
            for partition in *known..count {
                let slot = Hold::slot(source, sources, partition) as usize;
                self.heard.resize(self.heard.len().max(slot + 1), Time::MIN);
                self.heard[slot] = now;
                self.newest.set(slot, Time::MIN);
            }
            *known = count.max(*known);
        }
    }

    /// The newest event time that every partition has reached.
    #[inline]
    pub fn lowest(&self) -> Time {
        self.newest.lowest()
    }

    #[inline]
    pub fn note(&mut self, slot: Option<u32>, time: Time, arrival: Time) {
        // When the whole input was silent, no partition was quieter than another.
        if arrival > self.last_heard {
            if arrival.since(self.last_heard) >= self.quiet {
                self.resumed = self.resumed.max(arrival);
            }
            self.last_heard = arrival;
        }
        self.seen.of_all = self.seen.of_all.max(time);
        match slot
            .map(|it| it as usize)
            .filter(|it| *it < self.heard.len())
        {
            Some(slot) => {
                self.heard[slot] = arrival;
                if time > self.newest.get(slot) {
                    self.newest.set(slot, time);
                }
            }
            None => self.seen.unassigned = self.seen.unassigned.max(time),
        }
    }

    /// At `now`, all the input that had come by `read` has been noted.
    pub fn observe(&mut self, now: Time, read: Time) {
        let read = read.min(now).max(self.read);
        // After an outage, the producers of some partitions are back before those of others.
        if read.since(self.read) > STALL && !(self.is_manual && self.was_caught_up) {
            let connected = self.sources.iter().map(|it| it.connected_since()).max();
            self.resumed = self.resumed.max(read.min(connected.unwrap_or(read)));
        }
        (self.read, self.was_caught_up) = (read, read == now);
        if let Some((_, seen)) = self.pending.take_if(|(at, _)| *at <= read) {
            self.confirmed = seen;
        }
        if self.last_heard < read {
            (self.confirmed, self.pending) = (self.seen, None);
        } else if self.seen != self.confirmed {
            // A source's time is in milliseconds, and more may have come in the same one.
            let at = self.last_heard + Duration::from_millis(1);
            self.pending.get_or_insert((at, self.seen));
        }

        let is_quiet = |slot: &usize| read.since(self.heard[*slot].max(self.resumed)) >= self.quiet;
        let slots = 0..self.heard.len();
        let active = slots.clone().filter(|slot| !is_quiet(slot));
        let active = active.map(|slot| self.newest.get(slot));
        let reached = active.fold(self.confirmed.of_all, Time::min);
        for slot in slots {
            let floor = if is_quiet(&slot) { reached } else { Time::MIN };
            let floor = floor.max(self.confirmed.unassigned);
            if floor > self.newest.get(slot) {
                self.newest.set(slot, floor);
            }
        }
    }

    /// Whether it has something to do once the sources have been read further.
    pub fn is_waiting(&self) -> bool {
        self.pending.is_some()
    }
}

/// Times by slot, with their minimum. Node `n` holds the lower of nodes `2n` and `2n + 1`, and the
/// second half of the nodes are the slots.
#[derive(Default)]
struct MinTree(Vec<Time>);

impl MinTree {
    fn lowest(&self) -> Time {
        self.0.get(1).copied().unwrap_or(Time::MIN)
    }

    fn get(&self, slot: usize) -> Time {
        self.0[self.0.len() / 2 + slot]
    }

    fn set(&mut self, slot: usize, time: Time) {
        if slot >= self.0.len() / 2 {
            let nodes = vec![Time::NEVER; 2 * (slot + 1).next_power_of_two()];
            let old = std::mem::replace(&mut self.0, nodes);
            for (slot, time) in old[old.len() / 2..].iter().enumerate() {
                self.set(slot, *time);
            }
        }
        let mut node = self.0.len() / 2 + slot;
        self.0[node] = time;
        while node > 1 {
            node /= 2;
            self.0[node] = self.0[2 * node].min(self.0[2 * node + 1]);
        }
    }
}
