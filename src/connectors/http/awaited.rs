//! Holds deadlines for the senders that an HTTP input has kept waiting.
//!
//! HTTP has no end to look up: what we did not take is with its senders, who try again. A sender
//! that backs off by doubling is back within as long as it was kept out. So deadlines wait until
//! the input has been open for that long.

use std::collections::VecDeque;
use std::time::Duration;

use gatherer_actors::Time;

/// How often the input looks at itself, and so how late a deadline may fire.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(25);
/// A longer gap between two looks means that the process stood still.
const STALL: Duration = Duration::from_millis(250);
/// For a sender that follows our `Retry-After` of one second.
const RETRY: Duration = Duration::from_secs(3);
/// No deadline waits for longer than this while the input is open, even if it keeps refusing some.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What has happened since the last look.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub has_refused: bool,
    pub has_taken: bool,
    pub is_backed_up: bool,
}

pub(super) struct AwaitedSenders {
    last_look: Time,
    /// How long the input has been open in all.
    open_for: Duration,
    /// For each time that senders were kept out: the look before, and `open_for` by then.
    closures: VecDeque<(Time, Duration)>,
    /// How long they have been kept out since `closures` was last empty.
    closed_for: Duration,
    /// When, by `open_for`, the last of them should be back.
    back_by: Duration,
}

impl AwaitedSenders {
    /// If a deadline passed while no process listened, senders may have found the port closed.
    pub fn new(now: Time, has_overdue: bool) -> Self {
        Self {
            last_look: now,
            open_for: Duration::ZERO,
            closures: VecDeque::from_iter(has_overdue.then_some((Time::EPOCH, Duration::ZERO))),
            closed_for: Duration::ZERO,
            back_by: if has_overdue { RETRY } else { Duration::ZERO },
        }
    }

    /// Gives the latest deadline that may fire.
    pub fn look(&mut self, now: Time, traffic: Traffic) -> Time {
        let before = std::mem::replace(&mut self.last_look, now);
        let gap = now.since(before);
        let keeps_out = traffic.has_refused || (traffic.is_backed_up && !self.closures.is_empty());
        if keeps_out || gap > STALL {
            if (self.closures.back()).is_none_or(|(_, open_for)| *open_for < self.open_for) {
                self.closures.push_back((before, self.open_for));
            }
            self.closed_for += gap;
            let retry = if keeps_out { RETRY } else { Duration::ZERO };
            self.back_by = (self.back_by).max(self.open_for + self.closed_for + retry);
        }
        // Any look counts a little, so that a machine that is always slow still fires deadlines.
        if traffic.has_taken || !keeps_out {
            self.open_for += gap.min(STALL);
        }
        let is_over = |(_, since): &mut (Time, Duration)| {
            self.open_for >= self.back_by.min(*since + LONGEST_WAIT)
        };
        while self.closures.pop_front_if(is_over).is_some() {}
        if self.closures.is_empty() {
            (self.closed_for, self.back_by) = Default::default();
        }
        self.closures.front().map_or(now, |(time, _)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Traffic = Traffic {
        has_refused: false,
        has_taken: false,
        is_backed_up: false,
    };
    const REFUSING: Traffic = Traffic {
        has_refused: true,
        ..QUIET
    };

    /// Looks ten times a second for this many seconds, and gives the last hold in milliseconds.
    fn pass(senders: &mut AwaitedSenders, seconds: u32, traffic: Traffic) -> i64 {
        let step = Duration::from_millis(100);
        let holds = (0..seconds * 10).map(|_| senders.look(senders.last_look + step, traffic));
        holds.fold(0, |_, hold| hold.as_millis())
    }

    #[test]
    fn deadlines_wait_until_the_input_has_been_open_for_as_long_as_it_was_closed() {
        let senders = &mut AwaitedSenders::new(Time::EPOCH, false);
        let backed_up = Traffic {
            is_backed_up: true,
            ..QUIET
        };
        assert_eq!(pass(senders, 5, backed_up), 5000);
        assert_eq!(pass(senders, 1, REFUSING), 5000);
        assert_eq!(pass(senders, 9, backed_up), 5000);
        assert_eq!(pass(senders, 12, QUIET), 5000);
        assert_eq!(pass(senders, 1, QUIET), 28_000);
    }

    #[test]
    fn under_lasting_overload_deadlines_are_a_minute_late() {
        let senders = &mut AwaitedSenders::new(Time::EPOCH, false);
        let overloaded = Traffic {
            has_taken: true,
            ..REFUSING
        };
        assert_eq!(pass(senders, 600, overloaded), 540_100);
    }

    #[test]
    fn a_stall_and_a_start_with_overdue_deadlines_are_waited_out() {
        let senders = &mut AwaitedSenders::new(Time::EPOCH, true);
        assert_eq!(pass(senders, 2, QUIET), 0);
        assert_eq!(pass(senders, 1, QUIET), 3000);
        senders.look(Time::from_millis(6000), QUIET);
        assert_eq!(pass(senders, 2, QUIET), 3000);
        assert_eq!(pass(senders, 1, QUIET), 9000);
    }
}
