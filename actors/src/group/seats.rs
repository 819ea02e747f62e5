//! A supervisor's group actors: by number, by key and by deadline.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use actix::{Actor, Addr};
use hashbrown::HashTable;

use super::Policy;
use super::actor::{Floor, GroupActor, NO_ITEM, Order, Report, Run, Shift};
use super::errand::Errand;
use super::machine::{Machine, Whereabouts};
use super::sleepers::Sleeper;
use crate::Time;
use crate::budget::Generations;
use crate::fingerprint::Fingerprint;

/// Actors whose group has closed wait for another key, up to this many: starting one costs several
/// times as much as a message to it.
const SPARE_ACTORS: usize = 4096;

/// Actors get their mail this many at a time, so that each runs while it is still in the cache.
const WAVE: usize = 256;

/// What is needed of a seat for each item. It is apart from the rest, to stay in the cache.
struct Plate<K> {
    key: Option<K>,
    print: Fingerprint,
    /// Whether the actor has been given work in this round, and the last item of that.
    called: bool,
    last: u32,
}

struct Seat<P: Policy> {
    /// None until its first mail, and once it has been evicted.
    actor: Option<Addr<GroupActor<P>>>,
    /// As of its last report, and so as it is in the deadline index.
    group: Option<Whereabouts>,
    /// Of that report.
    generation: u64,
}

impl<P: Policy> Seat<P> {
    fn actor(&mut self, floor: &Rc<Floor<P>>, number: u32) -> &Addr<GroupActor<P>> {
        (self.actor).get_or_insert_with(|| GroupActor::new(floor.clone(), number).start())
    }

    fn evict(&mut self) {
        if let Some(actor) = self.actor.take() {
            actor.do_send(Order::Evict);
        }
    }
}

pub(super) struct Seats<P: Policy> {
    floor: Rc<Floor<P>>,
    plates: Vec<Plate<P::Key>>,
    seats: Vec<Seat<P>>,
    by_key: HashTable<u32>,
    /// Tells which actors to wake when the time moves, so that no epoch scans them all.
    by_deadline: BTreeSet<(Time, u32)>,
    /// This round's mail that has not been sent.
    calls: VecDeque<(u32, Run<P::Key>)>,
    /// Seats whose actor waits for a key, and seats whose actor has been evicted.
    spare: Vec<u32>,
    vacant: Vec<u32>,
    generations: Generations,
    /// The next seat to be considered for sleep.
    hand: usize,
    /// The memory that the open groups take.
    pub bytes: usize,
    /// How many actors were replaced after a panic.
    pub restarts: u64,
}

impl<P: Policy> Seats<P> {
    pub fn new(floor: Rc<Floor<P>>, generations: Generations) -> Self {
        Self {
            floor,
            plates: Vec::new(),
            seats: Vec::new(),
            by_key: HashTable::new(),
            by_deadline: BTreeSet::new(),
            calls: VecDeque::new(),
            spare: Vec::new(),
            vacant: Vec::new(),
            generations,
            hand: 0,
            bytes: 0,
            restarts: 0,
        }
    }

    /// How many have a key.
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn next_deadline(&self) -> Time {
        self.by_deadline
            .first()
            .map_or(Time::NEVER, |(due, _)| *due)
    }

    #[inline]
    pub fn find(&self, key: &P::Key, print: Fingerprint) -> Option<u32> {
        let has_key = |seat: &u32| self.plates[*seat as usize].key.as_ref() == Some(key);
        self.by_key.find(print.for_table(), has_key).copied()
    }

    pub fn groups(&self) -> impl Iterator<Item = (u32, &Whereabouts)> {
        (0..)
            .zip(&self.seats)
            .filter_map(|(number, seat)| Some((number, seat.group.as_ref()?)))
    }

    /// Gives the parcel to an actor that has no key yet.
    pub fn begin(&mut self, key: P::Key, print: Fingerprint, parcel: u32) {
        let seat = self.occupy(key.clone(), print);
        let key = Some((key, print));
        self.call(
            seat,
            Run {
                key,
                ..Run::from(parcel)
            },
        );
    }

    /// Gives an actor to a group that comes from the store.
    pub fn adopt(&mut self, machine: Machine<P>) -> u32 {
        let seat = self.occupy(machine.key.clone(), machine.print);
        self.relocate(seat, machine.whereabouts());
        self.tell(seat, Order::Adopt(Box::new(machine)));
        seat
    }

    /// Adds the parcel to the actor's work in this round.
    #[inline]
    pub fn give(&mut self, seat: u32, parcel: u32, shift: &mut Shift<P>) {
        match &mut self.plates[seat as usize] {
            Plate {
                called: true, last, ..
            } => {
                shift.next[std::mem::replace(last, parcel) as usize] = parcel;
            }
            _ => self.call(seat, Run::from(parcel)),
        }
    }

    pub fn send_on(&mut self, errand: Errand, seat: u32) {
        let errand = Some(errand);
        self.call(
            seat,
            Run {
                errand,
                ..Run::from(NO_ITEM)
            },
        );
    }

    /// Calls the actors whose group is due or is to be flushed.
    pub fn call_due(&mut self, shift: &Shift<P>) {
        let due = self.by_deadline.range(..=(shift.now, u32::MAX));
        let mut seats: Vec<_> = due.map(|(_, seat)| *seat).collect();
        if shift.flush_below > 0 {
            let flushed = self
                .groups()
                .filter(|(_, group)| group.number < shift.flush_below);
            seats.extend(flushed.map(|(seat, _)| seat));
        }
        for seat in seats {
            self.call(seat, Run::from(NO_ITEM));
        }
    }

    pub fn note(&mut self, seat: u32, report: Report<P>) {
        self.plates[seat as usize].called = false;
        match report {
            Report::Open(group) => self.relocate(seat, Some(group)),
            Report::Closed => self.free(seat),
            Report::Panicked(machine, next) => {
                tracing::error!(
                    aggregator = self.floor.rules.name,
                    "an item caused a panic; its group has a new actor"
                );
                self.restarts += 1;
                self.seats[seat as usize].actor = None;
                self.tell(seat, Order::Adopt(machine));
                self.call(seat, Run::from(next));
            }
        }
    }

    /// Takes their actors from groups that have not changed lately, going round the seats, and
    /// returns how many of the bytes it could not free.
    pub fn shed(&mut self, mut bytes: usize, asleep: &mut Vec<Sleeper>) -> usize {
        for _ in 0..self.seats.len() {
            if bytes == 0 {
                break;
            }
            let number = self.hand;
            self.hand = (number + 1) % self.seats.len();
            let seat = &self.seats[number];
            if let Some(group) = seat.group
                && self.generations.is_readable(seat.generation)
            {
                bytes = bytes.saturating_sub(group.bytes);
                asleep.push(Sleeper {
                    print: self.plates[number].print,
                    number: group.number,
                    deadline: group.deadline,
                });
                self.tell(number as u32, Order::Sleep);
                self.free(number as u32);
            }
        }
        bytes
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The keys in the next wave that have no group yet.
    pub fn newcomers_of_wave(&self) -> impl Iterator<Item = Fingerprint> {
        let wave = self.calls.iter().take(WAVE);
        wave.filter_map(|(_, run)| Some(run.key.as_ref()?.1))
    }

    /// Sends the next few actors their mail, and says how many.
    pub fn send_wave(&mut self) -> usize {
        let wave = self.calls.len().min(WAVE);
        for (seat, run) in self.calls.drain(..wave) {
            self.seats[seat as usize]
                .actor(&self.floor, seat)
                .do_send(run);
        }
        wave
    }

    /// Lines up the actor's one message of this round, unless it has one.
    fn call(&mut self, seat: u32, run: Run<P::Key>) {
        let plate = &mut self.plates[seat as usize];
        if !plate.called {
            (plate.called, plate.last) = (true, run.first);
            self.calls.push_back((seat, run));
        }
    }

    fn tell(&mut self, seat: u32, order: Order<P>) {
        self.seats[seat as usize]
            .actor(&self.floor, seat)
            .do_send(order);
    }

    fn occupy(&mut self, key: P::Key, print: Fingerprint) -> u32 {
        let seat = self.spare.pop().or_else(|| self.vacant.pop());
        let seat = seat.unwrap_or_else(|| self.add_seat());
        let plate = &mut self.plates[seat as usize];
        (plate.key, plate.print) = (Some(key), print);
        let hash_of = |seat: &u32| self.plates[*seat as usize].print.for_table();
        self.by_key.insert_unique(print.for_table(), seat, hash_of);
        seat
    }

    fn add_seat(&mut self) -> u32 {
        self.plates.push(Plate {
            key: None,
            print: Fingerprint::default(),
            called: false,
            last: NO_ITEM,
        });
        self.seats.push(Seat {
            actor: None,
            group: None,
            generation: 0,
        });
        self.seats.len() as u32 - 1
    }

    fn free(&mut self, seat: u32) {
        self.relocate(seat, None);
        let plate = &mut self.plates[seat as usize];
        plate.key = None;
        let hash = plate.print.for_table();
        if let Ok(entry) = self.by_key.find_entry(hash, |other| *other == seat) {
            entry.remove();
        }
        if self.spare.len() < SPARE_ACTORS {
            self.spare.push(seat);
        } else {
            self.seats[seat as usize].evict();
            self.vacant.push(seat);
        }
    }

    fn relocate(&mut self, number: u32, group: Option<Whereabouts>) {
        let seat = &mut self.seats[number as usize];
        let before = std::mem::replace(&mut seat.group, group);
        seat.generation = self.generations.current();
        let terms = |group: Option<Whereabouts>| {
            group.map_or((0, Time::NEVER), |group| (group.bytes, group.deadline))
        };
        let ((had, indexed), (has, deadline)) = (terms(before), terms(group));
        self.bytes = self.bytes - had + has;
        if indexed != deadline && indexed != Time::NEVER {
            self.by_deadline.remove(&(indexed, number));
        }
        if indexed != deadline && deadline != Time::NEVER {
            self.by_deadline.insert((deadline, number));
        }
    }
}

impl<P: Policy> Drop for Seats<P> {
    /// A pending timer would keep an actor alive after its address is gone.
    fn drop(&mut self) {
        self.seats.iter_mut().for_each(Seat::evict);
    }
}
