//! Decides whether a failed delivery is the record's fault, or the destination's.
//!
//! An outage or an expired token must not turn records into dead letters, and one record that can
//! never be taken must not wait for ever. Most answers could mean either. So such a failure counts
//! against a record only while the destination takes those that are sent after it. If the record is in
//! the way of all that could show that, one of them is sent out of turn, as a probe.

use std::collections::HashMap;
use std::fmt::Display;

/// Attempts for a record that the destination refuses while it takes others.
const REFUSALS: u32 = 3;
/// Attempts for a record that is called invalid, if no other has failed since the last success.
const ALONE: u32 = 10;
/// Errors are taken to be random if more than one in this many records has got over one.
const FLAKY: u64 = 20;

/// What an answer says about whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The record can never be taken.
    Record,
    /// An earlier attempt of ours may still be worked on.
    Repeat,
    /// The destination calls the record invalid, which a bad release of its own does to all.
    Invalid,
    /// A deliberate refusal, of this record or of all.
    Refusal,
    /// An error, on this record or on all.
    Fault,
    /// A gateway could not get an answer, which is seldom the record's doing.
    Gateway,
    /// Any record would have failed.
    FarSide,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failed {
    pub blame: Blame,
    pub cause: String,
}

impl Blame {
    pub fn because(self, cause: impl Display) -> Failed {
        Failed {
            blame: self,
            cause: cause.to_string(),
        }
    }

    /// Whether the same answer is to be expected again.
    pub fn is_deliberate(self) -> bool {
        matches!(self, Self::Record | Self::Invalid | Self::Refusal)
    }
}

/// What follows a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Retry,
    /// A retry, and first a probe.
    Probe,
    GiveUp,
}

/// The place of an attempt in the order of sending.
pub(crate) type Ticket = u64;

/// How many records have been taken, and how many of those had failed before.
#[derive(Clone, Copy, Debug, Default)]
struct Successes {
    all: u64,
    after_failing: u64,
}

/// What one output has seen.
#[derive(Debug, Default)]
pub(crate) struct Patience {
    attempts: u32,
    issued: Ticket,
    latest_taken: Ticket,
    successes: Successes,
    /// By their idempotency keys. The listener's concurrency and the probes bound them.
    failing: HashMap<String, Failing>,
    /// Since the last success: the probes, and whether a record was given up for being alone.
    probes: u32,
    has_guessed: bool,
}

#[derive(Debug, Default)]
struct Failing {
    first_sent: Ticket,
    /// The last ticket that had been issued when it last failed, and the successes by then.
    last_failed: Ticket,
    successes: Successes,
    failures: u32,
    failed_alone: u32,
    since_probe: u32,
    counted: u32,
}

impl Patience {
    /// `attempts` is how many failures may count against a record.
    pub fn new(attempts: u32) -> Self {
        Self {
            attempts,
            ..Self::default()
        }
    }

    pub fn issue(&mut self) -> Ticket {
        self.issued += 1;
        self.issued
    }

    pub fn taken(&mut self, key: &str, ticket: Ticket) {
        self.latest_taken = self.latest_taken.max(ticket);
        self.successes.all += 1;
        self.successes.after_failing += u64::from(self.failing.remove(key).is_some());
        (self.probes, self.has_guessed) = (0, false);
    }

    pub fn failed(&mut self, key: &str, ticket: Ticket, blame: Blame) -> Next {
        let (latest_taken, successes) = (self.latest_taken, self.successes);
        let mut record = self.failing.remove(key).unwrap_or(Failing {
            first_sent: ticket,
            last_failed: self.issued,
            successes,
            ..Failing::default()
        });
        // Once an outage has begun, some record fails that nothing has overtaken.
        let is_overtaken = |it: &Failing| it.first_sent < latest_taken;
        let others_overtaken = self.failing.values().all(is_overtaken);
        let all_overtaken = is_overtaken(&record) && others_overtaken;
        let others_get_through = record.last_failed < latest_taken;
        let is_singled_out = others_get_through || all_overtaken;
        let recovered = successes.after_failing - record.successes.after_failing;
        let is_flaky = recovered * FLAKY > successes.all - record.successes.all;
        let (counts, limit) = match blame {
            Blame::Record => (true, 1),
            Blame::Repeat => (true, self.attempts),
            Blame::Invalid | Blame::Refusal => (is_singled_out, REFUSALS),
            Blame::Fault => (is_singled_out && !is_flaky, self.attempts),
            Blame::Gateway => (others_get_through && !is_flaky, self.attempts),
            Blame::FarSide => (false, u32::MAX),
        };
        (record.last_failed, record.successes) = (self.issued, successes);
        record.counted = record.counted.saturating_add(counts.into());
        record.failures = record.failures.saturating_add(1);
        record.since_probe = record.since_probe.saturating_add(1);
        if record.counted >= limit {
            return Next::GiveUp;
        }
        // A last record that is invalid has no later one to show it.
        let is_alone = blame == Blame::Invalid && others_overtaken && !self.has_guessed;
        // Failures that it shared with others were an outage's, which may just have ended.
        record.failed_alone = if is_alone { record.failed_alone + 1 } else { 0 };
        if record.failed_alone >= ALONE {
            self.has_guessed = true;
            return Next::GiveUp;
        }
        // A probe that an outage's end lets through is out of order, so they get ever rarer.
        let is_stuck = !counts && !others_get_through && record.failures >= limit;
        let wants_probe = is_stuck && record.since_probe > self.probes;
        self.failing.insert(key.into(), record);
        if !wants_probe {
            return Next::Retry;
        }
        (self.failing.values_mut()).for_each(|it| it.since_probe = 0);
        self.probes += 1;
        Next::Probe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail(patience: &mut Patience, key: &str, blame: Blame) -> Next {
        let ticket = patience.issue();
        patience.failed(key, ticket, blame)
    }

    fn take(patience: &mut Patience, key: &str) {
        let ticket = patience.issue();
        patience.taken(key, ticket);
    }

    /// How many more attempts the record gets, up to 100.
    fn attempts_left(patience: &mut Patience, key: &str, blame: Blame) -> usize {
        let fails_again = |_: &usize| fail(patience, key, blame) != Next::GiveUp;
        (0..100).take_while(fails_again).count()
    }

    #[test]
    fn failures_count_only_once_a_later_record_is_taken() {
        for (blame, left) in [
            (Blame::Fault, 9),
            (Blame::Refusal, 2),
            (Blame::Gateway, 100),
            (Blame::FarSide, 100),
        ] {
            let mut patience = Patience::new(10);
            take(&mut patience, "earlier");
            assert_eq!(attempts_left(&mut patience, "bad", blame), 100);
            take(&mut patience, "later");
            assert_eq!(attempts_left(&mut patience, "bad", blame), left);
        }
    }

    #[test]
    fn a_short_recovery_in_an_outage_condemns_nobody() {
        let mut patience = Patience::new(10);
        assert_eq!(attempts_left(&mut patience, "old", Blame::Fault), 100);
        take(&mut patience, "lucky");
        assert_eq!(attempts_left(&mut patience, "new", Blame::Fault), 100);
        assert_eq!(attempts_left(&mut patience, "old", Blame::Fault), 100);
    }

    #[test]
    fn a_record_that_failed_among_successes_before_an_outage_waits_with_the_others() {
        for blame in [Blame::Fault, Blame::Gateway, Blame::Invalid] {
            let mut patience = Patience::new(10);
            fail(&mut patience, "unlucky", blame);
            take(&mut patience, "lucky");
            fail(&mut patience, "next", blame);
            assert_eq!(attempts_left(&mut patience, "unlucky", blame), 100);
        }
    }

    #[test]
    fn a_record_that_was_overtaken_as_an_outage_began_waits_with_the_others() {
        let mut patience = Patience::new(10);
        let [slow, quick, next] = [(); 3].map(|()| patience.issue());
        patience.taken("quick", quick);
        patience.failed("slow", slow, Blame::Refusal);
        patience.failed("next", next, Blame::Refusal);
        assert_eq!(attempts_left(&mut patience, "slow", Blame::Refusal), 100);
    }

    #[test]
    fn errors_that_others_get_over_count_against_nobody() {
        let mut patience = Patience::new(10);
        for _ in 0..100 {
            assert_eq!(fail(&mut patience, "unlucky", Blame::Fault), Next::Retry);
            fail(&mut patience, "other", Blame::Fault);
            take(&mut patience, "other");
        }
    }

    #[test]
    fn an_invalid_record_that_is_alone_is_given_up_and_the_next_one_is_not() {
        let mut patience = Patience::new(10);
        assert_eq!(attempts_left(&mut patience, "first", Blame::Invalid), 9);
        assert_eq!(attempts_left(&mut patience, "second", Blame::Invalid), 100);
    }

    #[test]
    fn an_invalid_last_record_does_not_keep_earlier_invalid_ones_waiting() {
        let mut patience = Patience::new(10);
        let [earlier, good, last] = [(); 3].map(|()| patience.issue());
        patience.failed("last", last, Blame::Invalid);
        patience.failed("earlier", earlier, Blame::Invalid);
        patience.taken("good", good);
        assert_eq!(attempts_left(&mut patience, "last", Blame::Invalid), 8);
        assert_eq!(attempts_left(&mut patience, "earlier", Blame::Invalid), 2);
    }

    #[test]
    fn the_last_record_to_be_refused_in_an_outage_is_tried_again() {
        let mut patience = Patience::new(10);
        fail(&mut patience, "other", Blame::Invalid);
        assert_eq!(attempts_left(&mut patience, "last", Blame::Invalid), 100);
        let refused = patience.issue();
        take(&mut patience, "other");
        let next = patience.failed("last", refused, Blame::Invalid);
        assert_eq!(next, Next::Retry);
    }

    #[test]
    fn probes_get_rarer_and_none_is_sent_to_a_far_side_that_is_away() {
        let probes = |attempts, blame| {
            let mut patience = Patience::new(attempts);
            Vec::from_iter((1..=20).filter(|_| fail(&mut patience, "head", blame) != Next::Retry))
        };
        assert_eq!(probes(10, Blame::Fault), [10, 12, 15, 19]);
        assert_eq!(probes(10, Blame::Refusal), [3, 5, 8, 12, 17]);
        assert!(probes(10, Blame::FarSide).is_empty());
        assert!(probes(u32::MAX, Blame::Fault).is_empty());
    }
}
