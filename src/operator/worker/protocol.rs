//! What one worker asks another on an operator's behalf, and what comes back. It travels as JSON.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::total;
use crate::operator::{
    Action, GroupCount, GroupFilter, GroupView, LetterFilter, LetterView, Status,
};

/// A dead letter's id in a cluster is its partition times this, plus its id there.
const LETTER_IDS: u64 = 1_000_000_000_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub partitions: Vec<u32>,
    pub question: Question,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    Status,
    Groups(GroupFilter),
    Count(GroupFilter),
    Group(Uuid),
    Letters(LetterFilter),
    Act(Action),
}

/// What some partitions say together. A question fills only the fields that it is about.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub status: Option<Status>,
    pub groups: Vec<GroupView>,
    pub count: GroupCount,
    pub letters: Vec<LetterView>,
    pub affected: u64,
    /// The partitions that were asked, and have no part in the above.
    pub absent: BTreeMap<u32, Absence>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Absence {
    pub cause: String,
    /// Whether the question may have reached the partition. An action is then not sent again.
    pub was_reached: bool,
}

impl Question {
    /// Whether the partition can hold anything that it is about.
    pub fn concerns(&self, partition: u32) -> bool {
        match *self {
            Self::Letters(LetterFilter { from, .. }) => ids_on(partition, from, u64::MAX).is_some(),
            Self::Act(
                Action::ReplayDeadLetters { from, to } | Action::DiscardDeadLetters { from, to },
            ) => ids_on(partition, from, to).is_some(),
            _ => true,
        }
    }
}

impl Answer {
    /// The answer of partitions that are all absent for one cause.
    pub fn lacking(partitions: &[u32], cause: &str, was_reached: bool) -> Self {
        let mut answer = Self::default();
        (partitions.iter()).for_each(|&it| answer.miss(it, cause, was_reached));
        answer
    }

    pub fn miss(&mut self, partition: u32, cause: impl ToString, was_reached: bool) {
        let cause = cause.to_string();
        (self.absent).insert(partition, Absence { cause, was_reached });
    }

    pub fn add(&mut self, part: Self) {
        self.status = (self.status.take().into_iter().chain(part.status)).reduce(total::add);
        self.groups.extend(part.groups);
        self.count.groups += part.count.groups;
        self.count.items += part.count.items;
        self.letters.extend(part.letters);
        self.affected += part.affected;
        self.absent.extend(part.absent);
    }

    /// As in "partitions 2, 5: no owner". None if every partition has answered.
    pub fn absences(&self) -> Option<String> {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (partition, absence) in &self.absent {
            (by_cause.entry(&absence.cause).or_default()).push(partition.to_string());
        }
        let clauses = by_cause.iter().map(|(cause, partitions)| {
            let plural = if partitions.len() > 1 { "s" } else { "" };
            format!("partition{plural} {}: {cause}", partitions.join(", "))
        });
        clauses.reduce(|all, next| format!("{all}; {next}"))
    }
}

/// The cluster's id for a partition's own.
pub(super) fn letter_id(partition: u32, id: u64) -> u64 {
    u64::from(partition) * LETTER_IDS + id
}

/// A partition's own ids for those of its dead letters that lie in a range of the cluster's.
pub(super) fn ids_on(partition: u32, from: u64, to: u64) -> Option<RangeInclusive<u64>> {
    let first = letter_id(partition, 0);
    let ids = from.saturating_sub(first)..=to.checked_sub(first)?.min(LETTER_IDS - 1);
    (!ids.is_empty()).then_some(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_dead_letters_is_cut_at_each_partition() {
        let (from, to) = (LETTER_IDS + 7, 3 * LETTER_IDS + 2);
        let all = LETTER_IDS - 1;
        let parts = [None, Some(7..=all), Some(0..=all), Some(0..=2), None];
        assert_eq!([0, 1, 2, 3, 4].map(|it| ids_on(it, from, to)), parts);
    }

    #[test]
    fn absent_partitions_are_named_by_their_cause() {
        assert_eq!(Answer::default().absences(), None);
        let mut answer = Answer::lacking(&[5, 2], "no owner", false);
        answer.miss(3, "still starting", false);
        let words = "partitions 2, 5: no owner; partition 3: still starting";
        assert_eq!(answer.absences().unwrap(), words);
    }
}
