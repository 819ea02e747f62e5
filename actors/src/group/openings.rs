//! When the open groups opened, so that the oldest is known without a scan.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Time;

/// For each second, the first opening and how many are still open. By the millisecond, it would
/// take an entry for each sleeping group.
#[derive(Default)]
pub(super) struct Openings(BTreeMap<i64, (Time, usize)>);

impl Openings {
    pub fn add(&mut self, time: Time) {
        self.0.entry(second(time)).or_insert((time, 0)).1 += 1;
    }

    pub fn remove(&mut self, time: Time) {
        if let Entry::Occupied(mut groups) = self.0.entry(second(time)) {
            groups.get_mut().1 -= 1;
            if groups.get().1 == 0 {
                groups.remove();
            }
        }
    }

    pub fn oldest(&self) -> Option<Time> {
        self.0.values().next().map(|(first, _)| *first)
    }
}

fn second(time: Time) -> i64 {
    time.as_millis().div_euclid(1000)
}
