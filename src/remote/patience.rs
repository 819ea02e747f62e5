//! Decides whether a failed delivery is the record's fault, or the far side's.
//!
//! An outage or an expired token must not turn records into dead letters, and one record that can
//! never be taken must not wait for ever. Most answers could mean either. So such a failure counts
//! against a record only once the far side has taken one that was sent after it.

use std::collections::HashMap;
use std::fmt::Display;

/// Attempts for a record that the far side refuses while it takes others.
const REFUSALS: u32 = 3;

/// What an answer says about whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// The record can never be taken.
    Record,
    /// An earlier attempt of ours may still be worked on.
    Repeat,
    /// A deliberate refusal, of this record or of all.
    Refusal,
    /// An error, on this record or on all.
    Fault,
    /// Any record would have failed.
    FarSide,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failed {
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
}

/// The place of an attempt in the order of sending.
pub(super) type Ticket = u64;

/// What one output has seen.
#[derive(Debug)]
pub(super) struct Patience {
    attempts: u32,
    issued: Ticket,
    latest_taken: Ticket,
    /// By their idempotency keys. The listener's concurrency bounds them.
    failing: HashMap<String, Failing>,
}

#[derive(Debug)]
struct Failing {
    first_sent: Ticket,
    /// The last ticket that had been issued when it last failed.
    last_failed: Ticket,
    failures: u32,
    /// Others were taken right after it began to fail, so it was no outage that it failed in.
    is_suspect: bool,
    counted: u32,
}

impl Patience {
    /// `attempts` is how many failures may count against a record.
    pub fn new(attempts: u32) -> Self {
        Self {
            attempts,
            issued: 0,
            latest_taken: 0,
            failing: HashMap::new(),
        }
    }

    pub fn issue(&mut self) -> Ticket {
        self.issued += 1;
        self.issued
    }

    pub fn taken(&mut self, key: &str, ticket: Ticket) {
        self.latest_taken = self.latest_taken.max(ticket);
        self.failing.remove(key);
    }

    /// Whether the record is to be tried again.
    pub fn failed(&mut self, key: &str, ticket: Ticket, blame: Blame) -> bool {
        // As an outage begins, a request can be overtaken by a later one that just gets through.
        // Then others fail too, which nothing has overtaken.
        let is_overtaken = |first_sent| first_sent < self.latest_taken;
        let all_overtaken = self.failing.values().all(|it| is_overtaken(it.first_sent));
        let record = self.failing.entry(key.into()).or_insert(Failing {
            first_sent: ticket,
            last_failed: self.issued,
            failures: 0,
            is_suspect: false,
            counted: 0,
        });
        let others_get_through = record.last_failed < self.latest_taken;
        record.is_suspect |= others_get_through && record.failures <= 2;
        (record.last_failed, record.failures) = (self.issued, record.failures.saturating_add(1));
        let is_singled_out = record.is_suspect
            || others_get_through
            || (all_overtaken && is_overtaken(record.first_sent));
        let (counts, limit) = match blame {
            Blame::Record => (true, 1),
            Blame::Repeat => (true, self.attempts),
            Blame::Refusal => (is_singled_out, REFUSALS),
            Blame::Fault => (is_singled_out, self.attempts),
            Blame::FarSide => (false, u32::MAX),
        };
        record.counted = record.counted.saturating_add(counts.into());
        let goes_on = record.counted < limit;
        if !goes_on {
            self.failing.remove(key);
        }
        goes_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many more attempts the record gets, up to 100.
    fn attempts_left(patience: &mut Patience, key: &str, blame: Blame) -> usize {
        let fails_again = |_: &usize| {
            let ticket = patience.issue();
            patience.failed(key, ticket, blame)
        };
        (0..100).take_while(fails_again).count()
    }

    #[test]
    fn failures_count_only_once_a_later_record_is_taken() {
        for (blame, left) in [
            (Blame::Fault, 9),
            (Blame::Refusal, 2),
            (Blame::FarSide, 100),
        ] {
            let mut patience = Patience::new(10);
            let earlier = patience.issue();
            patience.taken("earlier", earlier);
            assert_eq!(attempts_left(&mut patience, "bad", blame), 100);
            let later = patience.issue();
            patience.taken("later", later);
            assert_eq!(attempts_left(&mut patience, "bad", blame), left);
        }
    }

    #[test]
    fn a_short_recovery_in_an_outage_condemns_nobody() {
        let mut patience = Patience::new(10);
        assert_eq!(attempts_left(&mut patience, "old", Blame::Fault), 100);
        let lucky = patience.issue();
        patience.taken("lucky", lucky);
        assert_eq!(attempts_left(&mut patience, "new", Blame::Fault), 100);
        assert_eq!(attempts_left(&mut patience, "old", Blame::Fault), 100);
    }

    #[test]
    fn a_record_that_was_overtaken_as_an_outage_began_waits_with_the_others() {
        let mut patience = Patience::new(10);
        let [slow, quick, next] = [(); 3].map(|()| patience.issue());
        patience.taken("quick", quick);
        assert!(patience.failed("slow", slow, Blame::Refusal));
        assert!(patience.failed("next", next, Blame::Refusal));
        assert_eq!(attempts_left(&mut patience, "slow", Blame::Refusal), 100);
    }
}
