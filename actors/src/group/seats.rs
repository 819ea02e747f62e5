//! A supervisor's group actors, by number.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use actix::{Actor, Addr};

use super::Policy;
use super::actor::{Evict, Floor, GroupActor, NO_ITEM, Run, Shift, Whereabouts};
use super::machine::Machine;

/// Actors whose group has closed wait for another key, up to this many: starting one costs several
/// times as much as a message to it.
const SPARE_ACTORS: usize = 4096;

/// A group actor, and what the supervisor keeps about it.
pub(super) struct Seat<P: Policy> {
    actor: Addr<GroupActor<P>>,
    /// As of its last report, and so as it is in the deadline index.
    pub group: Whereabouts,
    /// Whether it has been given work in this round, and the last item of that.
    pub called: bool,
    pub last: u32,
}

pub(super) struct Seats<P: Policy> {
    floor: Rc<Floor<P>>,
    seats: Vec<Seat<P>>,
    /// Seats whose actor waits for a key, and seats whose actor has been evicted.
    spare: Vec<u32>,
    vacant: Vec<u32>,
}

impl<P: Policy> Seats<P> {
    pub fn new(floor: Rc<Floor<P>>) -> Self {
        Self {
            floor,
            seats: Vec::new(),
            spare: Vec::new(),
            vacant: Vec::new(),
        }
    }

    /// A seat whose actor has no key.
    pub fn take(&mut self) -> u32 {
        self.spare.pop().unwrap_or_else(|| self.spawn(None))
    }

    pub fn spawn(&mut self, machine: Option<Machine<P>>) -> u32 {
        let number = self.vacant.pop().unwrap_or(self.seats.len() as u32);
        let group = machine
            .as_ref()
            .and_then(Whereabouts::of)
            .unwrap_or_default();
        let actor = GroupActor::new(self.floor.clone(), number, machine).start();
        let seat = Seat {
            actor,
            group,
            called: false,
            last: NO_ITEM,
        };
        match self.seats.get_mut(number as usize) {
            Some(vacant) => *vacant = seat,
            None => self.seats.push(seat),
        }
        number
    }

    /// Gives the seat a new actor, after its last one has stopped.
    pub fn replace_actor(&mut self, seat: u32) {
        self[seat].actor = GroupActor::new(self.floor.clone(), seat, None).start();
    }

    pub fn free(&mut self, seat: u32) {
        if self.spare.len() < SPARE_ACTORS {
            self.spare.push(seat);
        } else {
            self[seat].actor.do_send(Evict);
            self.vacant.push(seat);
        }
    }

    /// Sends the actor this round's one message, unless it has had it.
    pub fn call(&mut self, seat: u32, run: Run<P>, shift: &mut Shift<P>) {
        let seat = &mut self[seat];
        if !std::mem::replace(&mut seat.called, true) {
            seat.last = run.first;
            shift.awaited += 1;
            seat.actor.do_send(run);
        }
    }
}

impl<P: Policy> Index<u32> for Seats<P> {
    type Output = Seat<P>;

    fn index(&self, seat: u32) -> &Seat<P> {
        &self.seats[seat as usize]
    }
}

impl<P: Policy> IndexMut<u32> for Seats<P> {
    fn index_mut(&mut self, seat: u32) -> &mut Seat<P> {
        &mut self.seats[seat as usize]
    }
}

impl<P: Policy> Drop for Seats<P> {
    /// A pending timer would keep an actor alive after its address is gone.
    fn drop(&mut self) {
        self.seats.iter().for_each(|seat| seat.actor.do_send(Evict));
    }
}
