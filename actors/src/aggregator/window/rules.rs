//! A window step's settings, and what follows from them: when a window ends, and what is late.
//!
//! Deadlines are in the step's own time. That is its watermark, unless each key has one. Then it is
//! the [live clock](super::silence), or under replay the time that all keys have been moved to.

use std::ops::Range;
use std::time::Duration;

use super::panes::{Pane, Panes};
use super::shape::{Grid, Shape, before};
use crate::{Code, Refusal, Time};

/// The deadline of a key whose watermark waits for the end of the input.
pub(super) const AT_THE_END: Time = Time::from_millis(i64::MIN + 1);

pub(super) struct Rules {
    pub shape: Shape,
    pub wait: Duration,
    pub updates_for: Duration,
    pub quiet: Duration,
    pub is_by_key: bool,
}

impl Rules {
    pub fn grid(&self) -> Option<&Grid> {
        match &self.shape {
            Shape::Fixed(grid) => Some(grid),
            Shape::Sessions { .. } => None,
        }
    }

    pub fn hopping(&self) -> Option<&Grid> {
        self.grid().filter(|grid| grid.overlap() > 1)
    }

    #[inline]
    pub fn pane_of(&self, time: Time) -> i64 {
        self.grid().map_or(0, |grid| grid.pane_of(time))
    }

    /// Refuses an item unless a window of fixed length over its pane ends after `closed`.
    #[inline]
    pub fn check_open(&self, time: Time, pane: i64, closed: Time) -> Result<(), Refusal> {
        let end = (self.grid().filter(|_| time < closed)).map(|it| it.end(it.last_window(pane)));
        (end.filter(|end| *end <= closed)).map_or(Ok(()), |end| Err(late(time, end)))
    }

    /// When the last window over this pane ends.
    pub fn last_end<S>(&self, key: i64, pane: &Pane<S>) -> Time {
        (self.hopping()).map_or(pane.end, |grid| grid.end(grid.last_window(key)))
    }

    /// The first window with items that ends after `time`: its number or key, and its bounds.
    pub fn next_window<S>(&self, state: &Panes<S>, time: Time) -> Option<(i64, Range<Time>)> {
        let Some(grid) = self.hopping() else {
            let (first, pane) = state.panes.range(..).next()?;
            let (key, pane) = match pane.end > time {
                true => (first, pane),
                // Only windows of a fixed length are kept once they have ended.
                false => state.panes.range(self.grid()?.pane_of(time)..).next()?,
            };
            return Some((key, pane.start..pane.end));
        };
        let earliest = grid.first_ending_after(time);
        let (pane, _) = state.panes.range(grid.panes(earliest).start..).next()?;
        let window = earliest.max(grid.first_window(pane));
        Some((window, grid.bounds(window)))
    }

    /// A group's watermark when the step's own time is `due`. `moves` is false while a key's
    /// watermark waits for the end of the input.
    #[inline]
    pub fn watermark<S>(&self, state: &Panes<S>, due: Time, moves: bool) -> Time {
        let own = before(state.newest, self.wait);
        let moved = match state.heard {
            _ if !self.is_by_key => due,
            _ if !moves => Time::MIN,
            Some(heard) if due.since(heard) >= self.quiet => own + due.since(heard),
            Some(_) => own,
            None => own.max(due),
        };
        moved.max(state.watermark)
    }

    /// The step's own time at which the group's watermark reaches `time`, if no item comes.
    pub fn deadline<S>(&self, state: &Panes<S>, time: Time) -> Time {
        let own = before(state.newest, self.wait);
        match state.heard {
            _ if !self.is_by_key => time,
            _ if time <= own => AT_THE_END,
            Some(heard) => heard + time.since(own).max(self.quiet),
            None => time,
        }
    }
}

pub(super) fn late(time: Time, end: Time) -> Refusal {
    let cause = format!("its time is {time}, and the window that ends at {end} has closed");
    Refusal::new(Code::WindowClosed, cause)
}
