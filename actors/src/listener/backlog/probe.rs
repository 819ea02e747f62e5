//! Attempting one result out of turn, for [`Nack::probing`](crate::Nack::probing).
//!
//! No other attempt starts while the probe is out. So if it fails, it goes back to its place before
//! anything that is behind it has been delivered.

use std::collections::VecDeque;

use super::Backlog;
use crate::listener::segment::{Place, Undelivered};

/// The first probes take the next results, since those overtake the fewest. Once this many results
/// have failed, the newest are likelier to work.
const NEAR: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Probe {
    None,
    /// For the result at this place.
    Wanted(Place),
    /// With the key that it waited behind, unless it was ready.
    Out(Place, Option<u64>),
}

impl Probe {
    #[inline]
    pub fn note_finished(&mut self, finished: Place) {
        if matches!(*self, Self::Out(place, _) if place == finished) {
            *self = Self::None;
        }
    }
}

/// It has not had its turn yet.
fn is_waiting<T>(result: &Undelivered<T>) -> bool {
    result.not_before.is_none() && result.turn.is_none()
}

fn take_least_tried<T>(
    results: &mut VecDeque<Undelivered<T>>,
    failing: usize,
    may_go: fn(&Undelivered<T>) -> bool,
) -> Option<Undelivered<T>> {
    let tries = |it: &Undelivered<T>| it.failures.saturating_add(it.outages);
    let candidates = results.iter().enumerate().filter(|(_, it)| may_go(it));
    let tried = candidates.clone().filter(|(_, it)| tries(it) > 0).count();
    let (place, _) = match failing + tried <= NEAR {
        true => candidates.min_by_key(|(_, it)| tries(it)),
        false => candidates.rev().min_by_key(|(_, it)| tries(it)),
    }?;
    results.remove(place)
}

impl<T> Backlog<T> {
    #[inline]
    pub(in crate::listener) fn is_probing(&self) -> bool {
        matches!(self.probe, Probe::Out(..))
    }

    pub(in crate::listener) fn wants_probe(&self) -> bool {
        matches!(self.probe, Probe::Wanted(_))
    }

    pub(in crate::listener) fn want_probe(&mut self, by: Place) {
        if !self.is_probing() {
            self.probe = Probe::Wanted(by);
        }
    }

    /// The probe, if one is wanted by a result that is still pausing.
    pub(in crate::listener) fn take_probe(
        &mut self,
        pausing: &[Undelivered<T>],
    ) -> Option<Undelivered<T>> {
        let Probe::Wanted(by) = self.probe else {
            return None;
        };
        self.probe = Probe::None;
        let failed = pausing.iter().find(|result| result.place == by)?;
        while self.refill() {}
        let mut result = match take_least_tried(&mut self.ready, pausing.len(), is_waiting) {
            Some(result) => result,
            None => {
                let behind = self.behind_key.get_mut(&failed.turn?)?;
                let result = take_least_tried(behind, pausing.len(), |_| true)?;
                self.behind_bytes -= result.weight;
                result
            }
        };
        self.probe = Probe::Out(result.place, result.turn.take());
        Some(result)
    }

    /// Takes back a result that is not finished. It is next, unless it was the probe.
    pub(in crate::listener) fn put_back(&mut self, mut result: Undelivered<T>) {
        let key = match self.probe {
            Probe::Out(place, key) if place == result.place => key,
            _ => return self.ready.push_front(result),
        };
        (self.probe, result.turn, result.not_before) = (Probe::None, key, None);
        match key.and_then(|key| self.behind_key.get_mut(&key)) {
            Some(behind) => {
                self.behind_bytes += result.weight;
                behind.insert(behind.partition_point(|it| it.place < result.place), result);
            }
            None => {
                let is_later = |it: &&Undelivered<T>| is_waiting(it) && it.place > result.place;
                let later = self.ready.iter().rev().take_while(is_later).count();
                self.ready.insert(self.ready.len() - later, result);
            }
        }
    }
}
