//! Which rows of an outbox have been read.
//!
//! Ids cannot say that, since a transaction may commit after one that took a higher id. So each row
//! names its transaction, and a position is the set of transactions whose rows have been read. A
//! **round** takes a snapshot, and reads by id the rows that it adds to the set. A transaction that
//! stays open is left for a later round, and holds up no other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The transactions before `below`, but for those in `except`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Transactions {
    pub below: u64,
    except: Vec<u64>,
}

impl Transactions {
    /// These, and all that have ended in `snapshot` up to `newest`, which wrote a row that it shows.
    pub fn extended(&self, snapshot: &Snapshot, newest: u64) -> Self {
        let below = self.below.max(newest + 1);
        let except = (snapshot.open.iter().copied()).filter(|it| *it < below);
        let except = except.collect();
        Self { below, except }
    }

    /// The two parameters of [`beyond`].
    pub fn parameters(&self) -> [String; 2] {
        let except = Vec::from_iter(self.except.iter().map(u64::to_string));
        [self.below.to_string(), format!("{{{}}}", except.join(","))]
    }
}

/// SQL that holds if the transaction in `column` is not in the set at parameter `first` and the next.
pub(super) fn beyond(column: &str, first: usize) -> String {
    let second = first + 1;
    format!("({column} >= ${first}::xid8 OR {column} = ANY (${second}::xid8[]))")
}

/// What `pg_current_snapshot` gives.
pub(super) struct Snapshot {
    /// No transaction from this one on has ended.
    pub end: u64,
    open: Vec<u64>,
}

impl Snapshot {
    pub fn parse(text: &str) -> Option<Self> {
        let (end, open) = text.split_once(':')?.1.split_once(':')?;
        let open = open.split_terminator(',').map(|it| it.parse().ok());
        Some(Self {
            end: end.parse().ok()?,
            open: open.collect::<Option<_>>()?,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Round {
    /// The system identifier of the server that its numbers come from.
    pub origin: i64,
    /// The id of this state's [mark](super::mark).
    pub reader: Uuid,
    /// The table that it reads, with its schema.
    pub table: String,
    pub before: Transactions,
    pub after: Transactions,
    /// The highest id that it reads.
    pub last_id: i64,
}

/// All the rows before a round, and its own up to an id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) round: Arc<Round>,
    pub(super) id: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_adds_what_has_ended_up_to_its_newest_row() {
        let snapshot = |text| Snapshot::parse(text).unwrap();
        let first = Transactions::default().extended(&snapshot("10:20:10,12,17"), 15);
        assert_eq!(first.parameters(), ["16", "{10,12}"]);
        // Only 10 has left a row since.
        let second = first.extended(&snapshot("12:25:12"), 10);
        assert_eq!(second.parameters(), ["16", "{12}"]);
        assert_eq!(
            second.extended(&snapshot("30:30:"), 29).parameters(),
            ["30", "{}"]
        );
    }
}
