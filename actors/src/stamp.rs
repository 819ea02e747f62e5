//! The order of everything that happens in a chain.
//!
//! Streams between steps are sorted by stamp. A stamp depends only on the input, so results depend
//! neither on how the input was cut into epochs nor on the order in which actors ran.

use crate::time::Time;

/// When and why something happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    pub time: Time,
    /// The epoch's input that caused it, from 1; or one of the two constants.
    pub cause: u32,
    /// Tells apart the many results of one cause.
    pub part: u32,
}

pub(crate) type Stamped<T> = (Stamp, T);

impl Stamp {
    /// A deadline fires before any input of the same time.
    pub const DEADLINE: u32 = 0;
    /// A flush or an operator's action follows every input.
    pub const ACTION: u32 = u32::MAX;

    pub fn deadline(time: Time) -> Self {
        let (cause, part) = (Self::DEADLINE, 0);
        Self { time, cause, part }
    }

    pub fn action(time: Time) -> Self {
        let (cause, part) = (Self::ACTION, 0);
        Self { time, cause, part }
    }

    /// The stamp of the epoch's input at this place.
    pub fn of_input(place: usize, time: Time) -> Self {
        let (cause, part) = (place as u32 + 1, 0);
        Self { time, cause, part }
    }

    /// The place among the epoch's inputs of the one that caused it.
    pub fn input(self) -> Option<usize> {
        (self.cause != Self::DEADLINE && self.cause != Self::ACTION)
            .then(|| self.cause as usize - 1)
    }

    pub fn has_cause_of(self, other: Self) -> bool {
        (self.time, self.cause) == (other.time, other.cause)
    }
}

/// Numbers the results of each cause, so that they keep their order across branches.
#[derive(Default)]
pub(crate) struct PartNumbers(Option<Stamp>);

impl PartNumbers {
    #[inline]
    pub fn next(&mut self, stamp: Stamp) -> Stamp {
        let earlier = self.0.filter(|last| last.has_cause_of(stamp));
        let part = earlier.map_or(0, |last| last.part.saturating_add(1));
        *self.0.insert(Stamp { part, ..stamp })
    }

    pub fn number<T>(&mut self, results: &mut [Stamped<T>]) {
        (results.iter_mut()).for_each(|(stamp, _)| *stamp = self.next(*stamp));
    }
}
