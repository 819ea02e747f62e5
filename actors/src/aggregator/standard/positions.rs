//! Which indexes a group takes, and the size that its end marker implies.
//!
//! A group that counts positions holds each index at most once, and none outside its size. So it
//! has every part when it holds as many indexes as its size.

use super::{Facts, Tally};
use crate::{Code, Refusal};

/// What a group makes of an item's [sequence](crate::Aggregator::sequence) index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Positions {
    /// It only orders the items, and may repeat or lie outside the size, as those of copies do.
    #[default]
    Ignored,
    /// It must be new and inside the size. Items without one count toward the size too.
    Unique,
    /// It must be new and inside the size, and the group needs every index up to its size. An item
    /// without one fills no place, and must be the end marker, be skipped, or give the size.
    Required,
}

/// The group that an item is about to join.
pub(super) struct Placement<'a> {
    pub tally: Option<&'a Tally>,
    pub first_index: u64,
    /// Whether the item's index must be new and inside the size.
    pub counts_positions: bool,
}

impl Placement<'_> {
    /// Refuses an item without an index that a group with these `positions` has no use for.
    pub fn check_unindexed(
        &self,
        facts: Option<&Facts>,
        positions: Positions,
        gives_size: bool,
    ) -> Result<(), Refusal> {
        let (ends, skipped) = facts.map_or((false, false), |it| (it.flags.ends, it.flags.skipped));
        let is_named = facts.is_some_and(|facts| facts.distinct.is_some());
        let (has_ended, expects) = (self.tally).map_or((false, false), |it| {
            (it.flags.ends, !it.expected.is_empty())
        });
        if expects && is_named {
            return Ok(());
        }
        if ends && has_ended && (self.counts_positions || expects) {
            let cause = "the group already has its end marker";
            return Err(Refusal::new(Code::DuplicateMessage, cause));
        }
        if positions == Positions::Required && !(ends || skipped || gives_size) {
            return Err(unexpected(
                "the group counts its parts by their indexes, and the item has none".into(),
            ));
        }
        Ok(())
    }

    /// The group's size once the item has joined, or why it cannot join. `size` includes one that
    /// the item gives, and `size_before` does not.
    pub fn size_after(
        &self,
        facts: Option<&Facts>,
        size: Option<u64>,
        size_before: Option<u64>,
    ) -> Result<Option<u64>, Refusal> {
        if let Some(index) = facts.and_then(|facts| facts.index)
            && self.counts_positions
        {
            self.check_index(index, size)?;
        }
        let size = facts.and_then(|facts| self.implied_size(facts)).or(size);
        if self.counts_positions
            && size != size_before
            && let Some(size) = size
            && let Some(&highest) = self.tally.and_then(|tally| tally.indexes.last())
            && highest.saturating_sub(self.first_index) >= size
        {
            return Err(unexpected(format!(
                "the item makes the size {size}, but the group holds the index {highest}, and \
                 `first_index` is {}",
                self.first_index
            )));
        }
        Ok(size)
    }

    fn check_index(&self, index: u64, size: Option<u64>) -> Result<(), Refusal> {
        let first = self.first_index;
        if self.tally.is_some_and(|it| it.indexes.contains(&index)) {
            let cause = format!("the group already has the index {index}");
            return Err(Refusal::new(Code::DuplicateMessage, cause));
        }
        match (index.checked_sub(first), size) {
            (None, _) => Err(unexpected(format!(
                "the index {index} is below `first_index`, which is {first}"
            ))),
            (Some(offset), Some(size)) if offset >= size => Err(unexpected(format!(
                "the index {index} is outside a group of {size} whose `first_index` is {first}"
            ))),
            _ => Ok(()),
        }
    }

    /// An end marker implies a size unless an item has given one. Where positions are counted, a
    /// second marker lies before the first, and is an ordinary part.
    fn implied_size(&self, facts: &Facts) -> Option<u64> {
        let settles = |it: &Tally| it.flags.gives_size || (it.flags.ends && self.counts_positions);
        let is_settled = facts.flags.gives_size || self.tally.is_some_and(settles);
        let index = facts.index.filter(|_| facts.flags.ends && !is_settled)?;
        Some(index.saturating_sub(self.first_index).saturating_add(1))
    }
}

fn unexpected(cause: String) -> Refusal {
    Refusal::new(Code::UnexpectedPart, cause)
}
