//! Deadlines in order, so that no epoch scans the groups. It is a `BTreeSet` at half the memory.

use std::collections::{BTreeMap, VecDeque};

use crate::Time;

/// A deadline, and a number that finds its group.
type Entry = (Time, u64);

const LONGEST_RUN: usize = 256;
/// A run grows by this many, since doubling would waste what this index is meant to save.
const GROWTH: usize = 32;

#[derive(Default)]
pub(super) struct DeadlineIndex {
    /// Sorted and never empty, each under a bound that is not above its first entry.
    runs: BTreeMap<Entry, VecDeque<Entry>>,
    capacity: usize,
}

impl DeadlineIndex {
    pub fn bytes(&self) -> usize {
        (self.capacity + 8 * self.runs.len()) * size_of::<Entry>()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.runs.values().flatten()
    }

    pub fn earliest(&self) -> Time {
        self.iter().next().map_or(Time::NEVER, |(time, _)| *time)
    }

    pub fn insert(&mut self, entry: Entry) {
        // Deadlines mostly come in order, which needs no search.
        let is_latest = (self.runs.last_key_value()).is_some_and(|(bound, _)| *bound <= entry);
        let found = match is_latest {
            true => self.runs.iter_mut().next_back(),
            false => self.runs.range_mut(..=entry).next_back(),
        };
        let run = match found {
            Some((_, run)) => run,
            None => {
                let first = self.runs.pop_first().map(|(_, run)| run);
                self.runs.entry(entry).or_insert(first.unwrap_or_default())
            }
        };
        self.capacity -= run.capacity();
        if run.len() == run.capacity() {
            run.reserve_exact(GROWTH);
        }
        match run.back() {
            Some(last) if *last < entry => run.push_back(entry),
            _ => run.insert(run.partition_point(|other| *other < entry), entry),
        }
        let upper = (run.len() == LONGEST_RUN).then(|| run.split_off(LONGEST_RUN / 2));
        if upper.is_some() {
            run.shrink_to_fit();
        }
        self.capacity += run.capacity();
        if let Some(upper) = upper {
            self.capacity += upper.capacity();
            self.runs.insert(upper[0], upper);
        }
    }

    pub fn remove(&mut self, entry: Entry) {
        let Some((&bound, run)) = self.runs.range_mut(..=entry).next_back() else {
            return;
        };
        if let Ok(place) = run.binary_search(&entry) {
            run.remove(place);
        }
        if run.is_empty() || run.capacity() - run.len() > 2 * GROWTH {
            self.capacity -= run.capacity();
            run.shrink_to_fit();
            self.capacity += run.capacity();
        }
        if run.is_empty() {
            self.runs.remove(&bound);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_set_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut index, mut set) = (DeadlineIndex::default(), BTreeSet::new());
        for step in 0..20_000 {
            let entry = (Time::from_millis(random.i64(-40..40)), random.u64(..40));
            if random.u32(..20_000) < step {
                set.remove(&entry);
                index.remove(entry);
            } else if set.insert(entry) {
                index.insert(entry);
            }
            assert!(step % 100 > 0 || index.iter().eq(&set), "step {step}");
        }
        set.into_iter().for_each(|entry| index.remove(entry));
        assert_eq!(index.bytes(), 0);
    }
}
