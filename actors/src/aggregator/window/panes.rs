//! What one group holds of its windows, and how that changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::small_map::SmallMap;
use crate::aggregator::order::Position;
use crate::{Combine, Rank, Time};

/// The items of a session, of a window, or of a stretch that overlapping windows share.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pane<S> {
    pub start: Time,
    pub end: Time,
    pub count: u64,
    /// The number that the step gave the item that came first.
    pub first: u64,
    pub first_arrival: Time,
    pub last_arrival: Time,
    /// Each item's value for `distinct_by`, with its time.
    pub distinct: Vec<(String, Time)>,
    pub folded: S,
}

impl<S: Clone> Pane<S> {
    pub fn absorb<T>(&mut self, mut other: Self, fold: &impl Combine<T, State = S>) {
        // The smaller one is moved, so that a chain of merges is not quadratic.
        if other.count > self.count {
            std::mem::swap(self, &mut other);
        }
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        (self.count, self.first) = (self.count + other.count, self.first.min(other.first));
        self.first_arrival = self.first_arrival.min(other.first_arrival);
        self.last_arrival = self.last_arrival.max(other.last_arrival);
        self.distinct.append(&mut other.distinct);
        fold.combine(&mut self.folded, other.folded);
    }

    /// With another fold's state, and none of the values for `distinct_by`.
    pub fn with<B>(&self, folded: B) -> Pane<B> {
        Pane {
            start: self.start,
            end: self.end,
            count: self.count,
            first: self.first,
            first_arrival: self.first_arrival,
            last_arrival: self.last_arrival,
            distinct: Vec::new(),
            folded,
        }
    }

    pub fn copy(&self) -> Self {
        self.with(self.folded.clone())
    }
}

/// A group's state.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Panes<S> {
    /// By number, or for sessions by start.
    pub panes: SmallMap<Pane<S>>,
    /// The items in them.
    pub items: u64,
    /// The windows that end by this time have been released.
    pub watermark: Time,
    /// Those that end by this time take no updates, since a flush has dropped their items.
    pub sealed: Time,
    /// For a key with its own watermark: its newest time, and when its silence starts if it is live.
    pub newest: Time,
    pub heard: Option<Time>,
    #[serde(skip)]
    distinct: BTreeSet<(String, Time)>,
    /// The panes whose numbers agree above some low bits, combined, by how many bits and by the rest.
    /// A window is a few such blocks, however many panes it has.
    #[serde(skip, default = "BTreeMap::new")]
    blocks: BTreeMap<(u32, i64), Pane<S>>,
}

/// One item, as it is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<Part, S> {
    pub pane: i64,
    pub time: Time,
    pub number: u64,
    pub arrival: Time,
    pub distinct: Option<String>,
    pub part: Part,
    /// The fold's first state, if the item is in no pane so far.
    pub opening: Option<S>,
    /// The group's, as the item found it.
    pub watermark: Time,
    pub heard: Option<Time>,
}

impl<S: Clone> Panes<S> {
    pub fn new() -> Self {
        Self {
            panes: SmallMap::new(),
            items: 0,
            watermark: Time::MIN,
            sealed: Time::MIN,
            newest: Time::MIN,
            heard: None,
            distinct: BTreeSet::new(),
            blocks: BTreeMap::new(),
        }
    }

    pub fn index_distinct_values(&mut self) {
        let values = self.panes.range(..).flat_map(|(_, pane)| &pane.distinct);
        self.distinct = values.cloned().collect();
    }

    pub fn has_value(&self, value: &str, times: Range<Time>) -> bool {
        let mut found = (self.distinct).range((value.into(), times.start)..);
        found
            .next()
            .is_some_and(|(it, time)| it == value && *time < times.end)
    }

    /// The sessions that overlap or touch `span`, latest first.
    pub fn touching(&self, span: Range<Time>) -> impl Iterator<Item = (i64, &Pane<S>)> {
        let earlier = self.panes.range(..=span.end.as_millis()).rev();
        earlier.take_while(move |(_, pane)| pane.end >= span.start)
    }

    /// Makes one session, under the key `start`, of those that touch `span`.
    pub fn merge<T>(&mut self, start: i64, span: Range<Time>, fold: &impl Combine<T, State = S>) {
        let mut merged: Option<Pane<S>> = None;
        while let Some(key) = { self.touching(span.clone()).next().map(|(key, _)| key) }
            && (key != start || merged.is_some())
            && let Some(pane) = self.panes.remove(key)
        {
            match &mut merged {
                Some(merged) => merged.absorb(pane, fold),
                None => merged = Some(pane),
            }
        }
        if let Some(merged) = merged {
            self.panes.insert(start, merged);
        }
    }

    /// `bounds` gives what a new pane covers.
    #[inline]
    pub fn add<T, F: Combine<T, State = S>>(
        &mut self,
        entry: Entry<F::Part, S>,
        bounds: impl FnOnce() -> Range<Time>,
        fold: &F,
    ) -> Option<&mut Pane<S>> {
        if let Some(folded) = entry.opening {
            let Range { start, end } = bounds();
            let pane = Pane {
                start,
                end,
                count: 0,
                first: entry.number,
                first_arrival: entry.arrival,
                last_arrival: entry.arrival,
                distinct: Vec::new(),
                folded,
            };
            self.panes.insert(entry.pane, pane);
        }
        self.forget_blocks_over(entry.pane);
        let pane = self.panes.get_mut(entry.pane)?;
        let rank = Rank::number(entry.time.as_millis() as f64, entry.number.cast_signed());
        let position = Position(Some(rank), entry.number);
        fold.apply(&mut pane.folded, entry.part, position);
        (pane.count, pane.last_arrival) = (pane.count + 1, entry.arrival);
        if let Some(value) = entry.distinct {
            self.distinct.insert((value.clone(), entry.time));
            pane.distinct.push((value, entry.time));
        }
        (self.items, self.newest) = (self.items + 1, self.newest.max(entry.time));
        (self.watermark, self.heard) = (entry.watermark, entry.heard);
        Some(pane)
    }

    /// Takes out the first pane, if `is_over` holds for it.
    pub fn pop_if(&mut self, is_over: impl Fn(i64, &Pane<S>) -> bool) -> Option<Pane<S>> {
        let first = self.panes.range(..).next();
        let (key, _) = first.filter(|(key, pane)| is_over(*key, pane))?;
        let mut pane = self.panes.remove(key)?;
        self.items -= pane.count;
        for value in pane.distinct.drain(..) {
            self.distinct.remove(&value);
        }
        self.forget_blocks_over(key);
        Some(pane)
    }

    #[inline]
    fn forget_blocks_over(&mut self, pane: i64) {
        let most = (self.blocks.last_key_value()).map_or(0, |((bits, _), _)| *bits);
        for bits in 1..=most {
            self.blocks.remove(&(bits, pane >> bits));
        }
    }

    /// Copies of the panes with these numbers.
    pub fn copies(&self, numbers: Range<i64>) -> Vec<Pane<S>> {
        let panes = self.panes.range(numbers);
        panes.map(|(_, pane)| pane.copy()).collect()
    }

    /// The same items as [`copies`](Self::copies), in a logarithmic number of blocks. Which blocks
    /// depends only on the numbers, so a fold that rounds gives the same result after a restart.
    pub fn blocks<T>(
        &mut self,
        numbers: Range<i64>,
        fold: &impl Combine<T, State = S>,
    ) -> Vec<Pane<S>> {
        let (mut from, mut blocks) = (numbers.start, Vec::new());
        while from < numbers.end {
            let bits = from.trailing_zeros().min((numbers.end - from).ilog2());
            blocks.extend(self.block(bits, from >> bits, fold));
            from += 1 << bits;
        }
        blocks
    }

    fn block<T>(
        &mut self,
        bits: u32,
        index: i64,
        fold: &impl Combine<T, State = S>,
    ) -> Option<Pane<S>> {
        if let Some(known) = self.blocks.get(&(bits, index)) {
            return Some(known.copy());
        }
        let numbers = index << bits..(index + 1) << bits;
        let (first, pane) = self.panes.range(numbers.clone()).next()?;
        let (last, _) = self.panes.range(numbers).next_back()?;
        if first == last {
            return Some(pane.copy());
        }
        // The smallest block that has the same panes, so both its halves have some.
        let bits = i64::BITS - (first ^ last).leading_zeros();
        let index = first >> bits;
        if !self.blocks.contains_key(&(bits, index)) {
            let mut block = self.block(bits - 1, 2 * index, fold)?;
            block.absorb(self.block(bits - 1, 2 * index + 1, fold)?, fold);
            self.blocks.insert((bits, index), block);
        }
        self.blocks.get(&(bits, index)).map(Pane::copy)
    }
}
