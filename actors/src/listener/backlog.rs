//! One listener's queue: what is in memory, what is only in the store, and what has to be written
//! about it. No clock and no I/O.
//!
//! Results leave in the order of their segments, whether those were kept in memory or are read back.

mod probe;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use self::probe::Probe;
use super::delivery::RouteReply;
use super::segment::{self, Place, Undelivered};
use crate::persistence::Space;
use crate::store::Record;
use crate::{Time, codec};

/// Reading back stops at this many bytes. Nothing more is read while as much waits for its key.
pub(super) const READ_BYTES: usize = 16 << 20;

/// One segment, after its commit.
pub(crate) struct Committed<T> {
    pub segment: u64,
    /// Each with its weight. Empty if they are only in the store.
    pub results: Vec<(Arc<T>, usize)>,
    /// Senders who want to know what the route returns for one of the results.
    pub routes: Vec<(u32, RouteReply)>,
}

enum Waiting<T> {
    Resident(u64, Vec<(Arc<T>, usize)>),
    Stored(Range<u64>),
}

pub(crate) struct Backlog<T> {
    /// The results that are next, in order.
    pub(super) ready: VecDeque<Undelivered<T>>,
    /// The segments behind those.
    waiting: VecDeque<Waiting<T>>,
    /// For each key that has a result on its way, the later ones; and their weight.
    behind_key: HashMap<u64, VecDeque<Undelivered<T>>>,
    behind_bytes: usize,
    probe: Probe,
    space: Option<Space>,
    /// Segments below this are from an earlier run.
    pub(super) first_new: u64,
    pub(super) is_marked: bool,
    /// How many results are left of each stored segment that has been made ready.
    left: BTreeMap<u64, usize>,
    /// Runs of results that are done, and not yet in `record`.
    done: Vec<(u64, Range<u32>)>,
    /// Changes that have not been handed to the store.
    pub(super) record: Record,
}

impl<T> Backlog<T> {
    pub fn new(space: Option<Space>, stored: Range<u64>, is_marked: bool) -> Self {
        Self {
            is_marked,
            ready: VecDeque::new(),
            first_new: stored.end,
            waiting: VecDeque::from_iter((!stored.is_empty()).then_some(Waiting::Stored(stored))),
            behind_key: HashMap::new(),
            behind_bytes: 0,
            probe: Probe::None,
            space,
            left: BTreeMap::new(),
            done: Vec::new(),
            record: Record::default(),
        }
    }

    pub(super) fn add(&mut self, segment: u64, results: Vec<(Arc<T>, usize)>) {
        match self.waiting.back_mut() {
            _ if !results.is_empty() => self.waiting.push_back(Waiting::Resident(segment, results)),
            Some(Waiting::Stored(stored)) if stored.end == segment => stored.end += 1,
            _ => (self.waiting).push_back(Waiting::Stored(segment..segment + 1)),
        }
    }

    /// Makes the next segment ready if it is in memory, and says whether it was.
    pub(super) fn refill(&mut self) -> bool {
        let is_resident = |next: &mut Waiting<T>| matches!(next, Waiting::Resident(..));
        let Some(Waiting::Resident(segment, results)) = self.waiting.pop_front_if(is_resident)
        else {
            return false;
        };
        let fresh =
            |(index, (item, weight))| Undelivered::new(Place { segment, index }, item, weight);
        self.make_ready(segment, (0..).zip(results).map(fresh));
        true
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<Undelivered<T>> {
        if self.ready.is_empty() {
            self.refill();
        }
        self.ready.pop_front()
    }

    /// Gives the result back if no earlier one of its key is on its way, and otherwise keeps it
    /// until those are finished.
    pub(super) fn take_turn(
        &mut self,
        key: u64,
        mut result: Undelivered<T>,
    ) -> Option<Undelivered<T>> {
        result.turn = Some(key);
        match self.behind_key.entry(key) {
            Entry::Vacant(free) => drop(free.insert(VecDeque::new())),
            Entry::Occupied(taken) => {
                self.behind_bytes += result.weight;
                taken.into_mut().push_back(result);
                return None;
            }
        }
        Some(result)
    }

    /// The segments to read from the store, once they are next.
    pub(super) fn wanted(&self) -> Option<(Space, Range<u64>)> {
        let has_room = self.ready.is_empty() && self.behind_bytes < READ_BYTES;
        match self.waiting.front() {
            Some(Waiting::Stored(stored)) if has_room => Some((self.space?, stored.clone())),
            _ => None,
        }
    }

    /// Takes the wanted segments below `end`.
    pub(super) fn add_read(&mut self, segments: Vec<(u64, Vec<Undelivered<T>>)>, end: u64) {
        if let Some(Waiting::Stored(stored)) = self.waiting.front_mut() {
            stored.start = end;
            if stored.is_empty() {
                self.waiting.pop_front();
            }
        }
        for (segment, results) in segments {
            match self.space {
                // None was readable, or a call's answers were all committed just before a crash.
                Some(space) if results.is_empty() => self.record.delete(space.key(segment)),
                _ => self.make_ready(segment, results.into_iter()),
            }
        }
    }

    fn make_ready(&mut self, segment: u64, results: impl Iterator<Item = Undelivered<T>>) {
        let before = self.ready.len();
        self.ready.extend(results);
        if self.space.is_some() {
            self.left.insert(segment, self.ready.len() - before);
        }
    }

    /// The result is acknowledged, or has become a dead letter.
    #[inline]
    pub(super) fn finish(&mut self, result: &Undelivered<T>) {
        self.probe.note_finished(result.place);
        if let Some(key) = result.turn {
            match self.behind_key.get_mut(&key).and_then(VecDeque::pop_front) {
                Some(next) => {
                    self.behind_bytes -= next.weight;
                    self.ready.push_front(next);
                }
                None => drop(self.behind_key.remove(&key)),
            }
        }
        let Place { segment, index } = result.place;
        let Some(left) = self.left.get_mut(&segment) else {
            return;
        };
        *left -= 1;
        match self.done.last_mut() {
            Some((last, run)) if *last == segment && run.end == index => run.end += 1,
            _ => self.done.push((segment, index..index + 1)),
        }
    }

    pub(super) fn note_failure(&mut self, place: Place, failures: u32, next: Time) {
        if let Some(space) = self.space {
            let frame = codec::own_entry(segment::FAILED, &(place.index, failures, next));
            self.record.append(space.key(place.segment), &frame);
        }
    }

    /// Does nothing once the whole segment is done, which an append would bring back.
    pub(super) fn note_crashes(&mut self, place: Place, crashes: Option<u32>) {
        let has_any = self.left.get(&place.segment).is_some_and(|left| *left > 0);
        if let Some(space) = self.space.filter(|_| has_any) {
            let frame = codec::own_entry(segment::CRASHES, &(place.index, crashes));
            self.record.append(space.key(place.segment), &frame);
        }
    }

    /// Says whether that is a change.
    pub(super) fn set_mark(&mut self, is_marked: bool) -> bool {
        let Some(space) = self.space.filter(|_| self.is_marked != is_marked) else {
            return false;
        };
        self.is_marked = is_marked;
        match is_marked {
            true => (self.record).put(space.key(segment::MARK), &segment::mark_entry()),
            false => self.record.delete(space.key(segment::MARK)),
        }
        true
    }

    fn has_recovered_results(&self) -> bool {
        let mut begun = self.left.range(..self.first_new);
        matches!(self.waiting.front(), Some(Waiting::Stored(next)) if next.start < self.first_new)
            || begun.any(|(_, left)| *left > 0)
    }

    /// For a result that will never be made ready. It must come before its segment is added.
    pub(super) fn note_done(&mut self, Place { segment, index }: Place) {
        if let Some(space) = self.space {
            (self.record).append(space.key(segment), &segment::done_frame(index, index + 1));
        }
    }

    pub(super) fn note_cursor(&mut self, cursor: &[u8]) {
        if let Some(space) = self.space {
            self.record.put(space.key(segment::CURSOR), cursor);
        }
    }

    pub(super) fn forget_cursor(&mut self) {
        if let Some(space) = self.space {
            self.record.delete(space.key(segment::CURSOR));
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.done.is_empty() || !self.record.is_empty()
    }

    pub(super) fn take_changes(&mut self) -> Record {
        if self.is_marked && !self.has_recovered_results() {
            self.set_mark(false);
        }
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
                    record.append(space.key(segment), &segment::done_frame(run.start, run.end))
                }
                None => {}
            }
        }
        record
    }

    /// Takes back changes whose commit failed, to go ahead of the newer ones.
    pub(super) fn return_changes(&mut self, mut failed: Record) {
        failed.extend(std::mem::take(&mut self.record));
        self.record = failed;
    }
}
