//! What the journal keeps of some input: not its lines, but where to find them again.
//!
//! A batch gives each line its number, its time and its partition. Those are committed before any
//! line is sent, so a later owner sends the same lines in the same way, whatever its clock says
//! and even if the flow's first key has been edited.

use serde::{Deserialize, Serialize};

use crate::cluster::exchange::{Entry, Position, Stamp};
use crate::cluster::parcel::Parcel;
use crate::connectors::LogOffset;

/// How far the clock that stamps a record may be ahead of ours.
const SKEW_NANOS: i64 = 1_000_000_000;

/// Where an input's next batch begins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub at: LogOffset,
    pub position: Position,
}

/// A record of the log, cut into lines.
pub(super) struct Cut {
    pub offset: u64,
    pub time: Option<i64>,
    pub lines: Vec<Parcel>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Batch {
    pub start: Cursor,
    pub end: Cursor,
    records: Vec<Reference>,
    /// For each line.
    partitions: Vec<u32>,
}

/// The offset and the time are counted from those of the record before.
#[derive(Debug, Serialize, Deserialize)]
struct Reference {
    offset: u64,
    nanos: u64,
    lines: usize,
}

/// The flow now cuts the record at this offset into another number of lines.
#[derive(Debug, PartialEq)]
pub(super) struct Recut(pub u64);

impl Batch {
    /// The batch of `records`, which are all those from `start` to the offset `end`. A time well
    /// after `now` is wrong, and would let deadlines pass the records behind it.
    pub fn of(start: Cursor, records: &[Cut], end: LogOffset, now: i64) -> Self {
        let (mut last, mut partitions) = (start, Vec::new());
        let reference = |record: &Cut| {
            let given = record.time.filter(|time| *time <= now + SKEW_NANOS);
            let nanos = given.map_or(last.position.nanos, |it| it.max(last.position.nanos));
            let reference = Reference {
                offset: record.offset - last.at.offset,
                nanos: nanos.abs_diff(last.position.nanos),
                lines: record.lines.len(),
            };
            (last.at.offset, last.position.nanos) = (record.offset, nanos);
            last.position.line += record.lines.len() as u64;
            partitions.extend(record.lines.iter().map(|line| line.partition));
            reference
        };
        let records = records.iter().map(reference).collect();
        last.at = end;
        Self {
            start,
            end: last,
            records,
            partitions,
        }
    }

    /// The lines of its records, each with the partition that is to fetch it, and how many of its
    /// records the log no longer has.
    pub fn entries(&self, records: Vec<Cut>) -> Result<(Vec<(u32, Entry)>, usize), Recut> {
        let (mut records, mut cursor) = (records.into_iter().peekable(), self.start);
        let (mut entries, mut missing) = (Vec::with_capacity(self.partitions.len()), 0);
        let mut partitions = self.partitions.as_slice();
        for reference in &self.records {
            cursor.at.offset += reference.offset;
            let position = &mut cursor.position;
            position.nanos = position.nanos.saturating_add_unsigned(reference.nanos);
            let own = partitions.split_off(..reference.lines).unwrap_or_default();
            match records.next_if(|it| it.offset == cursor.at.offset) {
                Some(record) if record.lines.len() != own.len() => {
                    return Err(Recut(record.offset));
                }
                Some(record) => {
                    for ((line, &to), parcel) in (position.line..).zip(own).zip(record.lines) {
                        let entry = Entry {
                            number: line,
                            stage: 1,
                            stamp: Stamp::of_line(Position { line, ..*position }),
                            parcel,
                        };
                        entries.push((to, entry));
                    }
                }
                None => missing += 1,
            }
            position.line += reference.lines as u64;
        }
        Ok((entries, missing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Cursor = Cursor {
        at: LogOffset {
            offset: 10,
            epoch: None,
        },
        position: Position {
            nanos: 50,
            input: 3,
            line: 7,
        },
    };

    fn cut(offset: u64, time: i64, partitions: &[u32]) -> Cut {
        let line = |&partition: &u32| Parcel::unread(partition, Default::default());
        Cut {
            offset,
            time: Some(time),
            lines: partitions.iter().map(line).collect(),
        }
    }

    fn batch() -> Batch {
        let records = [
            cut(10, 40, &[1, 2]),
            cut(12, 60, &[2]),
            cut(13, 2 * SKEW_NANOS, &[1]),
        ];
        Batch::of(START, &records, 15.into(), 100)
    }

    /// A line's partition, number and time.
    type Line = (u32, u64, i64);

    fn read(records: Vec<Cut>) -> Result<(Vec<Line>, usize), Recut> {
        let (entries, missing) = batch().entries(records)?;
        let line = |(to, it): (u32, Entry)| (to, it.number, it.stamp.position.nanos);
        Ok((entries.into_iter().map(line).collect(), missing))
    }

    #[test]
    fn lines_that_are_read_again_keep_their_partitions_numbers_and_times() {
        let rekeyed = vec![cut(10, 0, &[5, 5]), cut(12, 0, &[5]), cut(13, 0, &[5])];
        let lines = vec![(1, 7, 50), (2, 8, 50), (2, 9, 60), (1, 10, 60)];
        assert_eq!(read(rekeyed), Ok((lines, 0)));
        assert_eq!((batch().end.at.offset, batch().end.position.line), (15, 11));
    }

    #[test]
    fn a_record_from_a_clock_that_is_a_little_ahead_keeps_its_time() {
        let batch = Batch::of(START, &[cut(10, 5_000_100, &[1])], 11.into(), 100);
        assert_eq!(batch.end.position.nanos, 5_000_100);
    }

    #[test]
    fn a_record_that_is_gone_moves_no_other_and_one_that_is_cut_otherwise_is_refused() {
        assert_eq!(read(vec![cut(13, 0, &[1])]), Ok((vec![(1, 10, 60)], 2)));
        assert_eq!(read(vec![cut(10, 0, &[1])]), Err(Recut(10)));
    }
}
