//! Bounds the time and memory of one evaluation.
//!
//! An expression has a limited number of operators and no loops of its own, so reading each operand
//! once is free. Whatever builds a value, or repeats work for each item of a list, pays first.

use std::cell::Cell;

use super::Cause;

/// What one evaluation may spend, in bytes of text. It is also the most that a list may stand for:
/// lists share their items, so what was paid does not bound that.
const BYTES: usize = 64 << 20;
/// What an item of a list or an object costs, which allows about a million of them.
const ITEM_BYTES: usize = 64;

pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(BYTES))
    }

    pub fn spend(&self, bytes: usize) -> Result<(), Cause> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.unwrap_or(0));
        left.map(drop)
            .ok_or_else(|| "it takes too much work".into())
    }

    pub fn spend_on_items(&self, count: usize) -> Result<(), Cause> {
        self.spend(count.saturating_mul(ITEM_BYTES))
    }

    pub fn check_size(bytes: usize) -> Result<usize, Cause> {
        (Some(bytes).filter(|bytes| *bytes <= BYTES))
            .ok_or_else(|| format!("its value is over {} MiB", BYTES >> 20))
    }
}
