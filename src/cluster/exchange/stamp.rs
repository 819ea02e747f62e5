//! The one order of a cluster's items.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::Time;

const NANOS_A_MILLI: i64 = 1_000_000;
/// In a path, they stand for a result that no line caused. Numbers lie between them.
const BEFORE: u64 = 0;
const AFTER: u64 = u64::MAX;

/// A line's place among all of the cluster's input. Within one input, times never go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::cluster) struct Position {
    /// When the broker stored it, in nanoseconds since 1970.
    pub nanos: i64,
    pub input: u32,
    pub line: u64,
}

impl Position {
    pub const MIN: Self = Self::at_nanos(i64::MIN);
    pub const MAX: Self = Self::at_nanos(i64::MAX);

    /// The earliest position of that time.
    pub const fn at_nanos(nanos: i64) -> Self {
        let (input, line) = (0, 0);
        Self { nanos, input, line }
    }

    pub fn time(self) -> Time {
        Time::from_millis(self.nanos.div_euclid(NANOS_A_MILLI))
    }
}

/// The line that caused an item, and the item's place among all that the line caused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::cluster) struct Stamp {
    pub position: Position,
    /// Each hand-over adds the item's number at its sender.
    pub path: Vec<u64>,
}

impl Stamp {
    pub fn of_line(position: Position) -> Self {
        let path = Vec::new();
        Self { position, path }
    }

    /// The stamp of a result of this item. One item's results are numbered in their order.
    pub fn child(&self, number: u64) -> Self {
        Self {
            position: self.position,
            path: [&self.path[..], &[number]].concat(),
        }
    }

    /// The input whose line caused it, if a line did.
    pub fn input(&self) -> Option<u32> {
        let is_caused = self.path.iter().all(|it| ![BEFORE, AFTER].contains(it));
        is_caused.then_some(self.position.input)
    }

    /// For a result that no line caused.
    pub fn uncaused(gap: Gap, number: u64, partition: u32) -> Self {
        let side = if gap.is_after { AFTER } else { BEFORE };
        Self {
            position: gap.position,
            path: vec![side, number, partition.into()],
        }
    }

    /// The first gap that is not before it.
    pub fn gap(&self) -> Gap {
        Gap {
            position: self.position,
            is_after: self.path.first() != Some(&BEFORE),
        }
    }
}

/// The place just before all the results of one line, or just after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::cluster) struct Gap {
    pub position: Position,
    is_after: bool,
}

impl Gap {
    pub fn before(position: Position) -> Self {
        let is_after = false;
        Self { position, is_after }
    }
}

pub(in crate::cluster) fn now_in_nanos() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    i64::try_from(elapsed.unwrap_or_default().as_nanos()).unwrap_or(i64::MAX)
}
