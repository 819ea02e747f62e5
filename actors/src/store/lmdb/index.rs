//! Where in the log each entry's changes are, and which segments of the log they keep alive.
//!
//! The index is a function of the log. Whoever needs it first brings it up to their transaction,
//! so a commit that fails cannot leave it wrong. An entry that is deleted leaves the index at once,
//! unless the table may have it: then it stays as a tombstone until it is checkpointed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::ops::Bound;
use std::time::Instant;

use heed::RoTxn;
use smallvec::SmallVec;

use super::rows;
use super::tables::{Tables, access};
use crate::store::error::StoreError;
use crate::store::record::{APPEND, CHECKPOINTED, DELETE, EntryKey, Header, unreadable};

/// A segment ends with the first commit that takes it to this size.
const SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENT_ROWS: u64 = 1024;
/// Writing an entry to the table costs about as much as this many of its bytes do.
pub(super) const ENTRY_COST: u64 = 256;
/// The memory that an entry and one of its pieces take here.
const ENTRY_MEMORY: usize = 160;
const PIECE_MEMORY: usize = 12;

/// A run of bytes within one row of the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// The low half of the row's number. The log never spans 2^32 rows.
    row: u32,
    pub start: u16,
    pub length: u16,
}

impl Piece {
    /// The row's whole number, given that of a later row.
    pub fn row(self, later: u64) -> u64 {
        later - u64::from((later as u32).wrapping_sub(self.row))
    }
}

/// What the log does to one entry.
#[derive(Clone, Debug)]
pub(super) struct Changes {
    /// Whatever the table has of the entry no longer counts.
    pub replaces: bool,
    /// None for a tombstone. An empty value is one empty piece.
    pub pieces: SmallVec<[Piece; 2]>,
    /// The number of the segment that holds the first of these changes.
    pub segment: u64,
}

impl Changes {
    fn cost(&self) -> u64 {
        let lengths = self.pieces.iter().map(|piece| u64::from(piece.length));
        ENTRY_COST + lengths.sum::<u64>()
    }
}

/// Whole commits that are trimmed together.
#[derive(Debug)]
pub(super) struct Segment {
    pub first_row: u64,
    pub end_row: u64,
    pub bytes: u64,
    /// The work of checkpointing the entries whose first change is here. At zero it can be trimmed.
    pub cost: u64,
    /// Those entries, and some that have since left it.
    pub keys: VecDeque<EntryKey>,
    /// It takes no further rows.
    pub sealed: bool,
    pub began: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Segments {
    pub oldest_first: VecDeque<Segment>,
    /// The number of the oldest.
    pub first: u64,
    /// The bytes of all of them, and the memory that the index takes.
    pub bytes: u64,
    pub memory: usize,
    /// The cost that has been added since the checkpoint last took it.
    pub added: u64,
}

impl Segments {
    fn get(&mut self, number: u64) -> &mut Segment {
        &mut self.oldest_first[(number - self.first) as usize]
    }

    fn newest(&self) -> u64 {
        self.first + self.oldest_first.len() as u64 - 1
    }

    fn holding(&self, row: u64) -> u64 {
        self.first + self.oldest_first.partition_point(|it| it.end_row <= row) as u64
    }

    /// A change must be trimmed whole, so only a row that starts with one may start a segment.
    fn add_row(&mut self, row: u64, bytes: usize, starts_a_change: bool) {
        let is_full = |newest: &Segment| {
            newest.sealed
                || newest.bytes >= SEGMENT_BYTES
                || newest.end_row - newest.first_row >= SEGMENT_ROWS
        };
        if starts_a_change && self.oldest_first.back().is_none_or(is_full) {
            (self.oldest_first.back_mut().into_iter()).for_each(|full| full.sealed = true);
            self.oldest_first.push_back(Segment {
                first_row: row,
                end_row: row,
                bytes: 0,
                cost: 0,
                keys: VecDeque::new(),
                sealed: false,
                began: Instant::now(),
            });
        }
        let newest = self.get(self.newest());
        (newest.end_row, newest.bytes) = (row + 1, newest.bytes + bytes as u64);
        self.bytes += bytes as u64;
    }

    fn pin(&mut self, key: EntryKey, changes: &Changes) {
        let segment = self.get(changes.segment);
        segment.cost += changes.cost();
        segment.keys.push_back(key);
        self.memory += ENTRY_MEMORY + PIECE_MEMORY * changes.pieces.len();
    }

    fn unpin(&mut self, changes: &Changes) {
        let segment = self.get(changes.segment);
        segment.cost -= changes.cost();
        if segment.cost == 0 {
            segment.keys = VecDeque::new();
        }
        self.memory -= ENTRY_MEMORY + PIECE_MEMORY * changes.pieces.len();
    }
}

#[derive(Debug, Default)]
pub(super) struct LogIndex {
    spaces: BTreeMap<u32, BTreeMap<u128, Changes>>,
    pub segments: Segments,
    /// The first row that has not been indexed. None until the log has been looked at.
    next_row: Option<u64>,
    /// Reading stopped part of the way, so the index is of no further use.
    failure: Option<StoreError>,
}

impl LogIndex {
    pub fn next_row(&self) -> u64 {
        self.next_row.unwrap_or(0)
    }

    pub fn get(&self, key: EntryKey) -> Option<&Changes> {
        self.spaces.get(&key.space)?.get(&key.id)
    }

    /// The entries from `from` upward that the log changes.
    pub fn range(&self, from: EntryKey) -> impl Iterator<Item = (EntryKey, &Changes)> {
        (self.spaces.range(from.space..)).flat_map(move |(&space, entries)| {
            let first = if space == from.space { from.id } else { 0 };
            (entries.range(first..)).map(move |(&id, changes)| (EntryKey { space, id }, changes))
        })
    }

    /// Takes in the commits up to `txn`, which must not be older than any that it has seen.
    pub fn advance(&mut self, tables: &Tables, txn: &RoTxn) -> Result<(), StoreError> {
        if self.failure.is_none() {
            self.failure = (self.read_new_rows(tables, txn))
                .and_then(|()| self.forget_trimmed(tables, txn))
                .err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn read_new_rows(&mut self, tables: &Tables, txn: &RoTxn) -> Result<(), StoreError> {
        let from = self.next_row().to_be_bytes();
        let range = (Bound::Included(&from[..]), Bound::Unbounded);
        let mut log = Cursor {
            rows: tables.log.range(txn, &range).map_err(access)?,
            // Rows after the first look are this process's own, and are checked when they are read.
            checks: self.next_row.is_none(),
            next_row: self.next_row,
            rest: &[],
            length: 0,
        };
        let mut highest_ids = BTreeMap::new();
        while !log.rest.is_empty() || log.next(&mut self.segments, true)? {
            let segment = self.segments.newest();
            let header = Header::read(&log.read(&mut self.segments)?).ok_or_else(unreadable)?;
            match header.kind {
                CHECKPOINTED => {
                    let below_row = u64::from_be_bytes(log.read(&mut self.segments)?);
                    self.checkpointed(header.key, below_row, log.row());
                }
                DELETE => {
                    let highest = match highest_ids.entry(header.key.space) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => {
                            *new.insert(tables.highest_id(txn, header.key.space)?)
                        }
                    };
                    self.delete(header.key, segment, Some(header.key.id) <= highest);
                }
                _ => self.write(&header, segment, &mut log)?,
            }
        }
        self.next_row = Some(log.next_row.unwrap_or(0));
        Ok(())
    }

    fn write(&mut self, header: &Header, segment: u64, log: &mut Cursor) -> Result<(), StoreError> {
        let (key, segments) = (header.key, &mut self.segments);
        let new = || Changes {
            replaces: header.kind != APPEND,
            pieces: SmallVec::new(),
            segment,
        };
        let changes = match self.spaces.entry(key.space).or_default().entry(key.id) {
            Entry::Occupied(known) if header.kind == APPEND => known.into_mut(),
            entry => {
                let changes = (entry.and_modify(|old| {
                    segments.unpin(&std::mem::replace(old, new()));
                }))
                .or_insert_with(new);
                segments.pin(key, changes);
                segments.added += ENTRY_COST;
                changes
            }
        };
        let mut left = header.length;
        loop {
            let piece = log.piece(left);
            changes.pieces.push(piece);
            segments.memory += PIECE_MEMORY;
            left -= usize::from(piece.length);
            if left == 0 {
                break;
            }
            log.go_on(segments)?;
        }
        segments.get(changes.segment).cost += header.length as u64;
        segments.added += header.length as u64;
        Ok(())
    }

    fn delete(&mut self, key: EntryKey, segment: u64, may_be_in_table: bool) {
        let entries = self.spaces.entry(key.space).or_default();
        if let Some(old) = entries.remove(&key.id) {
            self.segments.unpin(&old);
        }
        if may_be_in_table {
            let tombstone = Changes {
                replaces: true,
                pieces: SmallVec::new(),
                segment,
            };
            self.segments.pin(key, &tombstone);
            self.segments.added += ENTRY_COST;
            entries.insert(key.id, tombstone);
        }
    }

    fn checkpointed(&mut self, key: EntryKey, below_row: u64, this_row: u64) {
        let entries = self.spaces.entry(key.space).or_default();
        let Some(mut changes) = entries.remove(&key.id) else {
            return;
        };
        self.segments.unpin(&changes);
        (changes.pieces).retain(|piece| piece.row(this_row) >= below_row);
        if let Some(first) = changes.pieces.first() {
            changes.segment = self.segments.holding(first.row(this_row));
            changes.replaces = false;
            self.segments.pin(key, &changes);
            entries.insert(key.id, changes);
        }
    }

    fn forget_trimmed(&mut self, tables: &Tables, txn: &RoTxn) -> Result<(), StoreError> {
        let first = tables.log.first(txn).map_err(access)?;
        let first_row = first.map_or(Ok(u64::MAX), |(key, _)| rows::number(key))?;
        let segments = &mut self.segments;
        while let Some(trimmed) = (segments.oldest_first).pop_front_if(|it| it.end_row <= first_row)
        {
            if trimmed.cost > 0 {
                return Err(missing_row());
            }
            (segments.first, segments.bytes) = (segments.first + 1, segments.bytes - trimmed.bytes);
        }
        Ok(())
    }
}

pub(super) fn missing_row() -> StoreError {
    StoreError::Damaged("a row of the log is missing".into())
}

/// Reads the log as one run of bytes, and adds each row that it enters to the segments.
struct Cursor<'a> {
    rows: heed::RoRange<'a, heed::types::Bytes, heed::types::Bytes>,
    checks: bool,
    next_row: Option<u64>,
    /// What is unread of the present row, and the length of all of it.
    rest: &'a [u8],
    length: usize,
}

impl Cursor<'_> {
    fn row(&self) -> u64 {
        self.next_row.map_or(0, |next| next - 1)
    }

    fn next(&mut self, segments: &mut Segments, starts_a_change: bool) -> Result<bool, StoreError> {
        let Some((key, row)) = self.rows.next().transpose().map_err(access)? else {
            return Ok(false);
        };
        let number = rows::number(key)?;
        if (self.next_row.replace(number + 1)).is_some_and(|expected| expected != number) {
            return Err(missing_row());
        }
        self.rest = match self.checks {
            true => rows::read(key, row)?,
            false => rows::read_unchecked(row),
        };
        self.length = self.rest.len();
        segments.add_row(number, row.len(), starts_a_change);
        Ok(true)
    }

    /// Enters the row in which the present change goes on.
    fn go_on(&mut self, segments: &mut Segments) -> Result<(), StoreError> {
        (self.next(segments, false)?.then_some(())).ok_or_else(unreadable)
    }

    fn read<const N: usize>(&mut self, segments: &mut Segments) -> Result<[u8; N], StoreError> {
        let (mut bytes, mut filled) = ([0; N], 0);
        loop {
            filled += self.rest.read(&mut bytes[filled..]).map_err(access)?;
            if filled == N {
                return Ok(bytes);
            }
            self.go_on(segments)?;
        }
    }

    /// Steps over up to `most` bytes of the present row.
    fn piece(&mut self, most: usize) -> Piece {
        let (start, length) = (self.length - self.rest.len(), most.min(self.rest.len()));
        self.rest = &self.rest[length..];
        Piece {
            row: self.row() as u32,
            start: start as u16,
            length: length as u16,
        }
    }
}
