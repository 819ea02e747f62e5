//! Lending events to a queue's listeners, with the [`Care`] that those of an earlier run need.

use std::collections::HashSet;

use super::core::QueueCore;
use super::event::Mergeable;
use super::merge::Candidates;
use super::request::{Offer, Reader};
use super::store::StoredEvent;
use crate::Error;
use crate::chain::Epoch;
use crate::listener::{Care, Caution, killed_the_process};

/// The units of work in which listeners deliver.
#[derive(Default)]
pub(super) struct Rounds {
    caution: Caution,
    open: HashSet<u64>,
    /// The one that is open must stay alone.
    is_isolated: bool,
    /// A listener was offered nothing because of the open ones.
    has_turned_away: bool,
}

impl Rounds {
    /// Takes the events that the reader is to merge next.
    pub fn offer<E: Mergeable>(
        &mut self,
        reader: Reader,
        core: &mut QueueCore<E>,
        epoch: &mut Epoch,
    ) -> Result<Offer, Error> {
        while let Some(mut candidates) = core.rules.candidates(&mut core.store)? {
            let oldest = &candidates.events[0];
            let crashes = oldest.crashes.unwrap_or(0);
            let care = match Some(oldest.number()) < core.first_new {
                true => self.caution.care(oldest.crashes, reader.concurrency),
                false => Care::None,
            };
            if care == Care::GiveUp {
                let mut oldest = candidates.events.swap_remove(0);
                oldest.meta.backouts = oldest.meta.backouts.saturating_add(crashes);
                core.store.take(&oldest);
                core.dead_letter(oldest, killed_the_process(), epoch);
                continue;
            }
            if self.is_isolated || (care == Care::Isolate && !self.open.is_empty()) {
                self.has_turned_away = true;
                break;
            }
            if crashes > 0 && !reader.has_turn {
                return Ok(Offer::Suspect);
            }
            (candidates.events.iter()).for_each(|event| core.store.take(event));
            if care != Care::None {
                for event in self.after_a_crash(care, &candidates) {
                    core.store.rewrite(&event, &mut epoch.writes.record);
                }
            }
            self.is_isolated = care == Care::Isolate;
            self.open.insert(reader.unit);
            return Ok(Offer::Events(candidates));
        }
        Ok(Offer::Nothing)
    }

    /// What a restart is to find, should the process not outlive this delivery.
    fn after_a_crash(&mut self, care: Care, candidates: &Candidates) -> Vec<StoredEvent> {
        let crashes = self.caution.begin(care, candidates.events[0].crashes);
        let is_isolated = care == Care::Isolate;
        let suspects = if is_isolated { usize::MAX } else { 1 };
        let suspect = |mut event: StoredEvent| {
            // The crash of a merged event is blamed on no member. Each is tried alone.
            event.crashes = Some(if candidates.events.len() == 1 {
                crashes
            } else {
                0
            });
            event.meta.alone |= is_isolated;
            event
        };
        (candidates
            .events
            .iter()
            .take(suspects)
            .cloned()
            .map(suspect))
        .collect()
    }

    pub fn units(&self) -> impl Iterator<Item = &u64> {
        self.open.iter()
    }

    /// Says whether the listeners must look at the queue again.
    pub fn end(&mut self, unit: u64) -> bool {
        let was_last = self.open.remove(&unit) && self.open.is_empty();
        self.is_isolated &= !was_last;
        was_last && std::mem::take(&mut self.has_turned_away)
    }

    /// A reload has put their events back.
    pub fn forget(&mut self) {
        self.open.clear();
        self.is_isolated = false;
    }
}
