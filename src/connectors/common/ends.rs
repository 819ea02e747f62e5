//! Works out up to what time a broker has been read, from where its end was at each time.

use std::collections::VecDeque;
use std::time::Duration;

use gatherer_actors::Time;

/// An end can be too near, while messages are on their way inside the broker. It can also be too
/// far, when they expire or go to another consumer. So a nearer end overrules an earlier one only
/// after this long.
const SETTLING: Duration = Duration::from_secs(1);

/// What a broker says of its messages, which it counts in a way of its own.
pub(crate) struct Measure {
    /// Where its end was, and when.
    pub end: Option<(u64, Time)>,
    /// How far they are committed.
    pub reached: u64,
}

/// The ends that one connection has yet to reach, oldest first.
#[derive(Default)]
pub(crate) struct Ends(VecDeque<(u64, Time)>);

impl Ends {
    /// Gives a time by which all that had come is committed, if there is a new one.
    pub fn note(&mut self, Measure { end, reached }: Measure, now: Time) -> Option<Time> {
        self.0.extend(end);
        let in_turn = self.0.iter().take_while(|(end, _)| *end <= reached).count();
        let overrules = |(end, at): &(u64, Time)| *end <= reached && now.since(*at) >= SETTLING;
        let overruled = self.0.iter().rposition(overrules).map_or(0, |it| it + 1);
        let (_, time) = self.0.drain(..in_turn.max(overruled)).next_back()?;
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_passed_when_its_end_is_reached_or_a_later_one_has_long_been() {
        let mut ends = Ends::default();
        let mut note = |millis, end, reached| {
            let now = Time::from_millis(millis);
            let end = Some((end, now));
            ends.note(Measure { end, reached }, now)
                .map(Time::as_millis)
        };
        assert_eq!(note(0, 0, 0), Some(0));
        assert_eq!(note(100, 50, 0), None);
        assert_eq!(note(200, 90, 50), Some(100));
        // Another consumer has taken the rest.
        assert_eq!(note(300, 60, 60), None);
        assert_eq!(note(1300, 60, 60), Some(300));
        assert_eq!(note(1400, 60, 60), Some(1400));
    }
}
