//! The input that a multiplying stage has not got to yet.
//!
//! Such a stage stops once it has made [`PASS_BYTES`] in a pass, and goes on in the next, so what
//! is between the stages stays bounded. The stages after it must not run ahead of what it defers:
//! for them the pass ends at the time of the first deferred item, and flushes nothing.

use std::collections::VecDeque;

use super::epoch::{Epoch, Flush};
use crate::stamp::{PartNumbers, Stamp, Stamped};

pub(crate) const PASS_BYTES: usize = 8 << 20;

pub(crate) struct Deferred<T> {
    items: VecDeque<Stamped<T>>,
    /// Its number among the stages that can defer, and whether it is its turn in this pass.
    place: usize,
    runs: bool,
    last: Option<Stamp>,
    /// For the stage's results. One cause can span passes.
    pub parts: PartNumbers,
}

impl<T> Default for Deferred<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            place: 0,
            runs: true,
            last: None,
            parts: PartNumbers::default(),
        }
    }
}

impl<T> Deferred<T> {
    /// Lines the pass's input up behind what was deferred, and says how much there is.
    pub fn begin(&mut self, items: Vec<Stamped<T>>, epoch: &mut Epoch) -> usize {
        let pass = &mut epoch.pass;
        (self.place, self.runs) = (pass.visited, pass.visited >= pass.resume_from);
        pass.visited += 1;
        if pass.is_first {
            self.parts = PartNumbers::default();
        }
        match self.items.is_empty() {
            true => self.items = items.into(),
            false => self.items.extend(items),
        }
        self.items.len()
    }

    /// The next item, unless the stage has made enough. It stops between two causes where it can,
    /// since the order of one cause's results across branches is settled within a pass.
    #[inline]
    pub fn next(&mut self, made_bytes: usize) -> Option<Stamped<T>> {
        let stamp = self.items.front().filter(|_| self.runs)?.0;
        let within_a_cause = self.last.is_some_and(|last| last.has_cause_of(stamp));
        if made_bytes >= PASS_BYTES * (1 + usize::from(within_a_cause)) {
            return None;
        }
        self.last = Some(stamp);
        self.items.pop_front()
    }

    pub fn end(&mut self, epoch: &mut Epoch) {
        match self.items.front() {
            Some((first, _)) => {
                epoch.pass.deferring = Some(self.place);
                (epoch.now, epoch.flush) = (epoch.now.min(first.time), Flush::Nothing);
            }
            None => self.items = VecDeque::new(),
        }
    }
}
