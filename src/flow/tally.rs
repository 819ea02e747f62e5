//! How many messages have left by each outlet, and which paths none of them had.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::expression::PathUsage;

/// The running counts of one chain. They include what went on to another step or was dropped.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    rows: Vec<Arc<Counter>>,
    /// Messages that went from the input to the first step.
    pub(super) taken: Arc<AtomicU64>,
    paths: Arc<[StepPaths]>,
}

/// The paths in the expressions of one step.
#[derive(Debug)]
pub(super) struct StepPaths {
    step: String,
    paths: Vec<Arc<PathUsage>>,
}

impl StepPaths {
    pub fn new(step: &str, paths: Vec<Arc<PathUsage>>) -> Self {
        let step = step.to_owned();
        Self { step, paths }
    }

    /// The members of the body that its paths start with, if it is one of these steps.
    pub fn members_for(&self, steps: &[&str]) -> impl Iterator<Item = String> {
        let is_named = steps.contains(&&*self.step);
        let paths = self.paths.iter().filter(move |_| is_named);
        paths.filter_map(|usage| usage.member().map(Into::into))
    }

    /// A path that is written twice is absent only if it was found in neither place.
    fn absent(&self) -> impl Iterator<Item = AbsentPath> {
        let found = self.paths.iter().filter(|usage| usage.is_found());
        let mut settled: HashSet<_> = found.map(|usage| usage.path()).collect();
        let absent =
            (self.paths.iter()).filter(move |it| it.is_absent() && settled.insert(it.path()));
        absent.map(|usage| AbsentPath {
            step: self.step.clone(),
            path: usage.path().to_owned(),
            nearest: usage.nearest(),
        })
    }
}

/// A path that a step has looked for, and that no message had. It may be misspelt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AbsentPath {
    /// The step's name, or `input`.
    pub step: String,
    /// As in `body.amuont`.
    pub path: String,
    /// The most similar member that messages did have there, as in `body.amount`.
    pub nearest: Option<String>,
}

impl fmt::Display for AbsentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no message at `{}` had `{}`", self.step, self.path)?;
        (self.nearest.iter())
            .try_for_each(|nearest| write!(f, "; the nearest member is `{nearest}`"))
    }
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
    pub(super) fn watching(self, paths: &Arc<[StepPaths]>) -> Self {
        let paths = Arc::clone(paths);
        Self { paths, ..self }
    }

    /// The paths that no message has had since the flow was loaded.
    pub fn absent_paths(&self) -> Vec<AbsentPath> {
        self.paths.iter().flat_map(StepPaths::absent).collect()
    }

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
