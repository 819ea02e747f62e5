//! One listener's queue: what is in memory, what is only in the store, and what has to be written
//! about it. No clock and no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::segment::{self, Place, Undelivered};
use crate::persistence::Space;
use crate::store::Record;
use crate::{Time, codec};

/// Stored results beyond this many are dropped from memory, and read back when their turn comes.
pub(super) const RESIDENT: usize = 16_384;

pub(super) struct Backlog<T> {
    /// In memory and not under way, in order.
    pub ready: VecDeque<Undelivered<T>>,
    /// Segments that are only in the store.
    unread: Range<u64>,
    space: Option<Space>,
    /// How many results are left of each stored segment that is in memory.
    left: BTreeMap<u64, usize>,
    /// Runs of results that are done, and not yet in `record`.
    done: Vec<(u64, Range<u32>)>,
    /// Changes that have not been handed to the store.
    pub record: Record,
}

impl<T> Backlog<T> {
    pub fn new(space: Option<Space>, unread: Range<u64>) -> Self {
        Self {
            ready: VecDeque::new(),
            unread,
            space,
            left: BTreeMap::new(),
            done: Vec::new(),
            record: Record::default(),
        }
    }

    /// Takes a segment that has just been committed.
    pub fn add(&mut self, segment: u64, items: Vec<Arc<T>>, away: bool) {
        if !self.unread.is_empty() {
            self.unread.end = segment + 1;
        } else if self.space.is_some() && (away || self.ready.len() >= RESIDENT) {
            self.unread = segment..segment + 1;
        } else {
            let fresh = |(index, item)| Undelivered {
                place: Place { segment, index },
                item,
                failures: 0,
                not_before: None,
            };
            self.hold(segment, (0..).zip(items).map(fresh));
        }
    }

    /// The segments to read from the store, once memory has run empty.
    pub fn wanted(&self) -> Option<(Space, Range<u64>)> {
        self.space
            .filter(|_| self.ready.is_empty() && !self.unread.is_empty())
            .map(|space| (space, self.unread.clone()))
    }

    /// Takes the unread segments below `end`.
    pub fn add_read(&mut self, segments: Vec<(u64, Vec<Undelivered<T>>)>, end: u64) {
        self.unread.start = end;
        for (segment, results) in segments {
            match self.space {
                // A call's answers were all committed, and a crash came before it was deleted.
                Some(space) if results.is_empty() => self.record.delete(space.key(segment)),
                _ => self.hold(segment, results.into_iter()),
            }
        }
    }

    fn hold(&mut self, segment: u64, results: impl Iterator<Item = Undelivered<T>>) {
        let before = self.ready.len();
        self.ready.extend(results);
        if self.space.is_some() {
            self.left.insert(segment, self.ready.len() - before);
        }
    }

    /// The result is acknowledged, or has become a dead letter.
    pub fn finish(&mut self, Place { segment, index }: Place) {
        let Some(left) = self.left.get_mut(&segment) else {
            return;
        };
        *left -= 1;
        match self.done.last_mut() {
            Some((last, run)) if *last == segment && run.end == index => run.end += 1,
            _ => self.done.push((segment, index..index + 1)),
        }
    }

    pub fn note_failure(&mut self, place: Place, failures: u32, next: Time) {
        if let Some(space) = self.space {
            let mut frame = Vec::new();
            codec::own_frame(segment::FAILED, &(place.index, failures, next), &mut frame);
            self.record.append(space.key(place.segment), &frame);
        }
    }

    pub fn note_cursor(&mut self, cursor: &[u8]) {
        if let Some(space) = self.space {
            self.record.put(space.key(segment::CURSOR), cursor);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.done.is_empty() || !self.record.is_empty()
    }

    pub fn take_changes(&mut self) -> Record {
        let mut record = std::mem::take(&mut self.record);
        let Some(space) = self.space else {
            return record;
        };
        for (segment, run) in self.done.drain(..) {
            match self.left.get(&segment) {
                Some(0) => {
                    self.left.remove(&segment);
                    record.delete(space.key(segment));
                }
                Some(_) => {
                    let mut frame = Vec::new();
                    codec::own_frame(segment::DONE, &(run.start, run.end), &mut frame);
                    record.append(space.key(segment), &frame);
                }
                None => {}
            }
        }
        record
    }

    /// Takes back changes whose commit failed, to go ahead of the newer ones.
    pub fn return_changes(&mut self, mut failed: Record) {
        failed.extend(std::mem::take(&mut self.record));
        self.record = failed;
    }
}
