//! Which indexes a group takes, and the size that its end marker implies.
//!
//! A group that counts positions holds each index at most once, and none outside its size. So it
//! has every part when its count reaches that size.

use super::{Facts, Tally};
use crate::{Code, Refusal};

/// The group that an item is about to join.
pub(super) struct Placement<'a> {
    pub tally: Option<&'a Tally>,
    pub first_index: u64,
    /// Whether the item's index must be new and inside the size.
    pub counts_positions: bool,
}

impl Placement<'_> {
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
        let earlier = self.tally.map(|tally| tally.flags).unwrap_or_default();
        let is_settled =
            facts.flags.gives_size || earlier.gives_size || (earlier.ends && self.counts_positions);
        let index = facts.index.filter(|_| facts.flags.ends && !is_settled)?;
        Some(index.saturating_sub(self.first_index).saturating_add(1))
    }
}

fn unexpected(cause: String) -> Refusal {
    Refusal::new(Code::UnexpectedPart, cause)
}
