//! When the open groups opened, so that the oldest is known without a scan.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Time;

/// How many opened in each millisecond.
#[derive(Default)]
pub(super) struct Openings(BTreeMap<Time, usize>);

impl Openings {
    pub fn add(&mut self, time: Time) {
        *self.0.entry(time).or_default() += 1;
    }

    pub fn remove(&mut self, time: Time) {
        if let Entry::Occupied(mut groups) = self.0.entry(time) {
            *groups.get_mut() -= 1;
            if *groups.get() == 0 {
                groups.remove();
            }
        }
    }

    pub fn oldest(&self) -> Option<Time> {
        self.0.keys().next().copied()
    }
}
