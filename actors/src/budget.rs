//! The memory that an engine's open groups and remembered ids may take. What is past it sleeps:
//! it is only in the store, and is read back when it is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub(crate) const DEFAULT_BUDGET: usize = 1 << 30;

pub(crate) struct Budget {
    limit: usize,
    awake: AtomicUsize,
    indexes: AtomicUsize,
    accounts: AtomicUsize,
}

/// What one holder of state takes, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// What it can put to sleep.
    pub awake: usize,
    /// What it needs to find things, asleep or not.
    pub indexes: usize,
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            awake: self.awake + other.awake,
            indexes: self.indexes + other.indexes,
        }
    }
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            awake: 0.into(),
            indexes: 0.into(),
            accounts: 0.into(),
        }
    }

    /// What may be awake. However large the indexes grow, something is left to work in.
    fn allowance(&self) -> usize {
        let left = self.limit.saturating_sub(self.indexes.load(Relaxed));
        left.max(self.limit / 4)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn room(&self) -> usize {
        self.allowance().saturating_sub(self.awake.load(Relaxed))
    }

    pub fn is_exceeded(&self) -> bool {
        self.awake.load(Relaxed) > self.allowance()
    }
}

/// One holder's part of the budget.
pub(crate) struct Account {
    budget: Arc<Budget>,
    usage: Usage,
}

impl Account {
    pub fn open(budget: &Arc<Budget>) -> Self {
        budget.accounts.fetch_add(1, Relaxed);
        Self {
            budget: budget.clone(),
            usage: Usage::default(),
        }
    }

    pub fn set(&mut self, usage: Usage) {
        let (Budget { awake, indexes, .. }, before) = (&*self.budget, self.usage);
        awake.fetch_add(usage.awake.wrapping_sub(before.awake), Relaxed);
        indexes.fetch_add(usage.indexes.wrapping_sub(before.indexes), Relaxed);
        self.usage = usage;
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// How many bytes the holder should put to sleep. One that has no more than an even share is
    /// never asked to, so an idle aggregator cannot crowd out a busy one.
    pub fn excess(&self) -> usize {
        let budget = &self.budget;
        let allowance = budget.allowance();
        let over = budget.awake.load(Relaxed).saturating_sub(allowance);
        let share = allowance / budget.accounts.load(Relaxed).max(1);
        over.min(self.usage.awake.saturating_sub(share))
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(Usage::default());
        self.budget.accounts.fetch_sub(1, Relaxed);
    }
}

/// Numbers the passes that change some state, to tell which of its changes are committed. Only
/// state that has not changed since may sleep, since waking reads it from the store.
#[derive(Clone, Default)]
pub(crate) struct Generations(Arc<Counters>);

#[derive(Default)]
struct Counters {
    current: AtomicU64,
    committed: AtomicU64,
}

impl Generations {
    /// Comes before a pass's first change. What it returns must be run after the commit.
    pub fn begin(&self) -> impl FnOnce() + Send + use<> {
        let (counters, generation) = (self.0.clone(), self.0.current.fetch_add(1, Relaxed) + 1);
        move || counters.committed.store(generation, Release)
    }

    /// The generation of a change that is made now. What was loaded has generation 0.
    #[inline]
    pub fn current(&self) -> u64 {
        self.0.current.load(Relaxed)
    }

    pub fn is_committed(&self, generation: u64) -> bool {
        generation <= self.0.committed.load(Acquire)
    }
}
