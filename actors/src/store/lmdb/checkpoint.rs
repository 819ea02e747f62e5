//! One step of the checkpoint: it copies the entries that keep the log's oldest segments alive into
//! the table, and trims those segments.
//!
//! A step rides in a commit's transaction, and its work is in proportion to what the commits
//! before it added. So the log stays bounded and no commit stalls. Beside each entry that it
//! copies, it logs which rows that covered, or recovery would apply the later ones a second time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use heed::RwTxn;

use super::index::{ENTRY_COST, LogIndex, Piece, Segment, Segments};
use super::tables::{Tables, WriteError};
use super::view::View;
use crate::store::record::{CHECKPOINTED, EntryKey, Record};

/// Past either of these, the oldest segment goes whatever that costs. They bound the disk that the
/// log takes, the time to read it at a start, and the index.
const MOST_BYTES: u64 = 512 << 20;
const MOST_MEMORY: usize = 48 << 20;
/// What has lived this long will probably live on, so waiting for its deletion saves nothing.
const OLD: Duration = Duration::from_secs(60);
/// A segment goes early if this many are behind it, and its cost is this small a part of its size.
const SETTLED_SEGMENTS: usize = 8;
const CHEAP_RATIO: u64 = 8;
/// What a step may cost, and may trim, besides twice what was added since the one before.
const LEAST_COST: u64 = 64 << 10;
const LEAST_TRIM: u64 = 4 << 20;
/// What a step of its own may cost. A commit that comes meanwhile waits for that much.
const IDLE_COST: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// Keep the log within its bounds, and copy as little as possible.
    KeepUp,
    /// Work toward an empty log.
    Empty,
}

/// The first changes of one entry: all of them, unless the entry is larger than a step.
struct Copying {
    replaces: bool,
    pieces: Vec<Piece>,
    below_row: u64,
}

#[derive(Default)]
pub(super) struct Step {
    /// In order of key, so that neighbours share the table's pages.
    copies: BTreeMap<EntryKey, Copying>,
    trim_below: Option<u64>,
    /// The bytes of the log that it trims.
    pub trimmed: u64,
}

fn is_due(segment: &Segment, log: &Segments, behind: usize, trimmed: u64) -> bool {
    let is_cheap = behind >= SETTLED_SEGMENTS && segment.cost <= segment.bytes / CHEAP_RATIO;
    let is_over = log.bytes - trimmed > MOST_BYTES || log.memory > MOST_MEMORY;
    segment.sealed && (segment.cost == 0 || is_cheap || is_over || segment.began.elapsed() > OLD)
}

impl Step {
    /// It changes nothing that the index says, so a step that is not committed does no harm.
    pub fn plan(index: &mut LogIndex, goal: Goal) -> Self {
        let share = 2 * std::mem::take(&mut index.segments.added);
        let (mut budget, most_trimmed) = match goal {
            Goal::KeepUp => (LEAST_COST + share, LEAST_TRIM + share),
            Goal::Empty => (IDLE_COST, 4 * LEAST_TRIM),
        };
        let (mut step, count) = (Self::default(), index.segments.oldest_first.len());
        for place in 0..count {
            let log = &index.segments;
            let segment = &log.oldest_first[place];
            let due = goal == Goal::Empty || is_due(segment, log, count - place - 1, step.trimmed);
            if !due || step.trimmed >= most_trimmed || !step.empty_out(index, place, &mut budget) {
                break;
            }
            let segment = &mut index.segments.oldest_first[place];
            segment.sealed = true;
            step.trim_below = Some(segment.end_row);
            step.trimmed += segment.bytes;
        }
        step
    }

    /// Plans the copies that free a segment, and says whether the budget was enough for all.
    fn empty_out(&mut self, index: &mut LogIndex, place: usize, budget: &mut u64) -> bool {
        let (number, next_row) = (index.segments.first + place as u64, index.next_row());
        let mut keys = std::mem::take(&mut index.segments.oldest_first[place].keys);
        let pinning = |key: &EntryKey| index.get(*key).filter(|it| it.segment == number);
        while keys.pop_front_if(|key| pinning(key).is_none()).is_some() {}
        let is_emptied = keys.iter().all(|key| {
            let (Some(changes), Entry::Vacant(copy)) = (pinning(key), self.copies.entry(*key))
            else {
                return true;
            };
            if *budget == 0 {
                return false;
            }
            // Pieces go by whole rows, and at least one row, so that every step makes progress.
            let (mut taken, mut below_row) = (0, next_row);
            for row in changes
                .pieces
                .chunk_by(|a, b| a.row(next_row) == b.row(next_row))
            {
                if *budget == 0 {
                    below_row = row[0].row(next_row);
                    break;
                }
                *budget = budget.saturating_sub(row.iter().map(|it| u64::from(it.length)).sum());
                taken += row.len();
            }
            *budget = budget.saturating_sub(ENTRY_COST);
            copy.insert(Copying {
                replaces: changes.replaces,
                pieces: changes.pieces[..taken].to_vec(),
                below_row,
            });
            taken == changes.pieces.len()
        });
        index.segments.oldest_first[place].keys = keys;
        is_emptied
    }

    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.trim_below.is_none()
    }

    /// Returns the record that must be logged in the same transaction, ahead of any other.
    pub fn run(
        &self,
        tables: &Tables,
        view: &mut View<'_>,
        txn: &mut RwTxn,
    ) -> Result<Record, WriteError> {
        let (mut record, mut pieces, mut highest) = (Record::default(), Vec::new(), None);
        for (&key, copy) in &self.copies {
            let highest_id = match highest {
                Some((space, id)) if space == key.space => id,
                _ => {
                    highest
                        .insert((key.space, tables.highest_id(txn, key.space)?))
                        .1
                }
            };
            let first_row = match (Some(key.id) <= highest_id, copy.replaces) {
                (false, _) => 0,
                (true, true) => tables.delete_entry(txn, key).map(|()| 0)?,
                (true, false) => tables.rows_of_entry(txn, key)?,
            };
            pieces.clear();
            for piece in &copy.pieces {
                pieces.push(view.piece(*piece)?);
            }
            if !pieces.is_empty() {
                tables.extend_entry(txn, key, first_row, &pieces)?;
            }
            record.push(CHECKPOINTED, key, &copy.below_row.to_be_bytes());
        }
        if let Some(row) = self.trim_below {
            tables.trim_log(txn, row)?;
        }
        Ok(record)
    }
}
