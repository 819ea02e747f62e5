//! Turns a journal's messages back into records. It has no I/O.
//!
//! A snapshot is a run of ordinary records, among the engine's own, that set each entry to what it
//! holds at that moment. So a replay onto nothing may start anywhere before a finished snapshot:
//! whatever it gets wrong is later set or deleted.

use uuid::Uuid;

use super::frame::{Frame, Kind, Mark};
use crate::StoreError;
use crate::store::Record;

/// The journal does not go on from what has been read, so the replay must start again from nothing.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Gap;

#[derive(Default)]
pub(super) struct Replay {
    /// The message that the copy ends with, until that has been read again.
    anchor: Option<Mark>,
    last: Option<Mark>,
    /// Whether the records so far add up to all of the state.
    is_whole: bool,
    snapshot_term: Option<Uuid>,
    unfinished: Option<Vec<u8>>,
}

impl Replay {
    /// Goes on from a copy, starting with the last message that it has, or else from nothing.
    pub fn after(anchor: Option<Mark>) -> Self {
        Self {
            anchor,
            ..Self::default()
        }
    }

    /// The record that this message commits, if any.
    pub fn take(&mut self, sequence: u64, frame: Frame<'_>) -> Result<Option<Record>, Gap> {
        let Frame { kind, term, piece } = frame;
        let mark = Mark { sequence, term };
        match (self.last.replace(mark), self.anchor.take()) {
            (_, Some(anchor)) => {
                self.is_whole = true;
                return if anchor == mark { Ok(None) } else { Err(Gap) };
            }
            (Some(last), _) if sequence != last.sequence + 1 => return Err(Gap),
            (Some(_), _) => {}
            (None, _) => self.is_whole = sequence == 1,
        }
        // Whatever else follows a piece shows that its writer never finished.
        let unfinished = self.unfinished.take();
        let joined = unfinished.map(|mut record| {
            record.extend_from_slice(piece);
            record
        });
        match kind {
            Kind::Whole => return Ok(Some(Record::from_bytes(piece.to_vec()))),
            Kind::Last => return Ok(joined.map(Record::from_bytes)),
            Kind::First => self.unfinished = Some(piece.to_vec()),
            Kind::Middle => self.unfinished = joined,
            Kind::SnapshotStart => self.snapshot_term = Some(term),
            Kind::SnapshotEnd => self.is_whole |= self.snapshot_term == Some(term),
            Kind::Claim => {}
        }
        Ok(None)
    }

    /// Where a copy stands that has every record so far, if a later replay could go on from it.
    pub fn mark(&self) -> Option<Mark> {
        self.last.filter(|_| self.is_whole)
    }

    /// Checks, at the journal's end, that nothing is missing.
    pub fn finish(&self) -> Result<(), StoreError> {
        let cause = "the start of its journal has been deleted, and no snapshot replaces it";
        (self.is_whole.then_some(())).ok_or_else(|| StoreError::Damaged(cause.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    type Message = (Kind, u128, &'static str);

    /// The records as text, and whether they are the whole state.
    fn run(anchor: Option<Mark>, first: u64, messages: &[Message]) -> Result<(String, bool), Gap> {
        let (mut replay, mut records) = (Replay::after(anchor), Vec::new());
        for (sequence, &(kind, term, piece)) in (first..).zip(messages) {
            let (term, piece) = (Uuid::from_u128(term), piece.as_bytes());
            let bytes = Frame { kind, term, piece }.to_bytes();
            let record = replay.take(sequence, Frame::read(&bytes).unwrap())?;
            records.extend(record.map(|it| String::from_utf8(it.as_bytes().to_vec()).unwrap()));
        }
        Ok((records.join(" "), replay.finish().is_ok()))
    }

    #[test]
    fn a_record_in_pieces_counts_only_with_its_last() {
        let journal = [
            (Claim, 1, ""),
            (First, 1, "a"),
            (Middle, 1, "b"),
            (Last, 1, "c"),
            (First, 1, "lo"),
            (Middle, 1, "st"),
            (Claim, 2, ""),
            (First, 2, "d"),
            (Last, 2, "e"),
            (Whole, 2, "f"),
            (First, 2, "lost"),
            (Claim, 3, ""),
        ];
        assert_eq!(run(None, 1, &journal), Ok(("abc de f".into(), true)));
    }

    #[test]
    fn a_trimmed_journal_needs_a_finished_snapshot() {
        let whole = |messages: &[Message]| run(None, 9, messages).unwrap().1;
        assert!(whole(&[
            (Last, 1, "x"),
            (SnapshotStart, 1, ""),
            (SnapshotEnd, 1, "")
        ]));
        assert!(!whole(&[(Claim, 1, "")]));
        assert!(!whole(&[(Whole, 1, "a"), (SnapshotEnd, 1, "")]));
        assert!(!whole(&[
            (SnapshotStart, 1, ""),
            (Whole, 1, "a"),
            (Claim, 2, "")
        ]));
    }

    #[test]
    fn a_copy_is_used_only_if_the_journal_has_its_last_message() {
        let term = Uuid::from_u128(1);
        let anchor = Some(Mark { sequence: 5, term });
        let journal = [(Whole, 1, "had"), (Whole, 1, "new")];
        assert_eq!(run(anchor, 5, &journal), Ok(("new".into(), true)));
        assert_eq!(run(anchor, 6, &journal), Err(Gap));
        assert_eq!(run(anchor, 5, &[(Whole, 2, "another journal")]), Err(Gap));
    }

    #[test]
    fn a_skipped_sequence_is_a_gap() {
        let frame = Frame::read(&[1; 17]).unwrap();
        let mut replay = Replay::default();
        assert!(replay.take(1, frame).is_ok());
        assert!(replay.take(3, frame).is_err());
    }
}
