//! How many messages have left by each outlet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The running counts of one chain. They include what went on to another step or was dropped.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    rows: Vec<Arc<Counter>>,
    /// Messages that went from the input to the first step.
    pub(super) taken: Arc<AtomicU64>,
}

/// One row of a [`Tally`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count<'a> {
    /// The step's name, or `input`.
    pub step: &'a str,
    /// The outlet's name.
    pub outlet: &'a str,
    /// How many messages left by it.
    pub count: u64,
    /// Whether they went nowhere.
    pub dropped: bool,
}

#[derive(Debug)]
pub(super) struct Counter {
    pub step: Arc<str>,
    pub outlet: Arc<str>,
    dropped: bool,
    count: AtomicU64,
}

impl Counter {
    pub fn add_one(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
    }
}

impl Tally {
    /// A row that it has already is shared, so that one tally counts for all of a worker's partitions.
    pub(super) fn counter(&mut self, step: &str, outlet: &str, dropped: bool) -> Arc<Counter> {
        let mut rows = self.rows.iter();
        if let Some(row) = rows.find(|row| *row.step == *step && *row.outlet == *outlet) {
            return Arc::clone(row);
        }
        let counter = Arc::new(Counter {
            step: step.into(),
            outlet: outlet.into(),
            dropped,
            count: AtomicU64::new(0),
        });
        self.rows.push(Arc::clone(&counter));
        counter
    }

    /// A row for each outlet that has been used, upstream steps first.
    pub fn counts(&self) -> impl Iterator<Item = Count<'_>> {
        let rows = self.rows.iter().map(|counter| Count {
            step: &counter.step,
            outlet: &counter.outlet,
            count: counter.count.load(Ordering::Relaxed),
            dropped: counter.dropped,
        });
        rows.filter(|row| row.count > 0)
    }

    /// How many messages have come from the input, those that it turned away included.
    pub fn read(&self) -> u64 {
        let input = self.counts().filter(|row| row.step == super::routes::INPUT);
        self.taken.load(Ordering::Relaxed) + input.map(|row| row.count).sum::<u64>()
    }

    pub(crate) fn of(&self, step: &str, outlet: &str) -> u64 {
        if step == super::routes::INPUT && outlet == "done" {
            return self.taken.load(Ordering::Relaxed);
        }
        let mut rows = self.counts();
        let row = rows.find(|row| row.step == step && row.outlet == outlet);
        row.map_or(0, |row| row.count)
    }

    /// How many messages have left any step by an outlet of this name.
    pub fn left_by(&self, outlet: &str) -> u64 {
        let rows = self.counts().filter(|row| row.outlet == outlet);
        rows.map(|row| row.count).sum()
    }
}
