//! What a batch notes of each item beyond the item's own facts: its run, and that it was measured.

use super::{Facts, Options, Tally};
use crate::{Rank, Reason};

impl<T> Options<T> {
    /// The limit that cannot be kept, if the batch took some of its `count` items without measuring
    /// them as it does now.
    pub(super) fn unmeasured(&self, tally: Option<&Tally>, count: u64) -> Option<Reason> {
        let (has_bytes, has_sum) = (self.bytes_of.is_some(), self.amount_of.is_some());
        let limit = (has_sum.then_some(Reason::Sum)).or(has_bytes.then_some(Reason::Bytes))?;
        let is_measured = tally.is_some_and(|tally| {
            match tally.flags.extras.as_ref().and_then(|it| it.measured) {
                Some(measured) => measured == (self.measures(), count),
                // Format 1 did not note it, so only the totals can tell.
                None => (!has_bytes || tally.bytes > 0) && (!has_sum || tally.sum != 0.into()),
            }
        });
        (!is_measured).then_some(limit)
    }

    /// Notes that the totals cover this item and the `count` before it.
    #[inline]
    pub(super) fn note_measured(&self, facts: &mut Option<Box<Facts>>, count: u64) {
        if self.bytes_of.is_some() || self.amount_of.is_some() {
            let flags = &mut facts.get_or_insert_default().flags;
            flags.extras().measured = Some((self.measures(), count + 1));
        }
    }

    fn measures(&self) -> u32 {
        let limits = u32::from(self.bytes_of.is_some()) << 1 | u32::from(self.amount_of.is_some());
        self.totals_version << 2 | limits
    }
}

/// Ranks an item by where its run began and then by its index. A run is the items of one sequence
/// that arrive one after another. `count` items came before this one.
pub(super) fn rank_in_run(facts: &mut Facts, sequence: u64, tally: Option<&Tally>, count: u64) {
    let Some(index) = facts.index.filter(|_| !facts.flags.skipped) else {
        return;
    };
    let run = tally.and_then(|tally| tally.flags.extras.as_ref()?.run);
    let (current, mut start) = run.unwrap_or_default();
    if current != sequence {
        start = count;
        facts.flags.extras().run = Some((sequence, start));
    }
    facts.rank = Some(Rank::from(i128::from(start) << 64 | i128::from(index)));
}
