//! Windows as a policy: where an item goes, and what a watermark releases.
//!
//! A window that does not overlap others, under the step's watermark, is a group of its own, so it
//! sleeps and is released by itself. Otherwise a group holds all the panes of one key.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::panes::{Entry, Pane, Panes};
use super::rules::{Rules, late};
use super::shape::{Shape, before};
use crate::group::UNSHOWN;
use crate::refusal::guarded;
use crate::{Closing, Code, Combine, Data, Key, Policy, Reason, Refusal, Slot, Time};

/// How long a silent key with no window left keeps its own watermark.
const KEY_EVICTION: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Windows<T, K, F> {
    pub rules: Rules,
    pub fold: F,
    /// The deadlines of this pass fire for a flush, and not for the watermark.
    pub is_flushing: AtomicBool,
    pub types: PhantomData<fn(T, K)>,
}

/// An item, with what the step has made of it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Timed<T, K, Part> {
    pub item: T,
    /// Its place among all the items that the step has had.
    pub number: u64,
    /// The step's own time as it arrives, unless each key has a watermark. Then that time moves only
    /// between passes.
    pub due: Time,
    pub read: Result<Read<K, Part>, Box<Refusal>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Read<K, Part> {
    pub key: K,
    pub time: Time,
    /// The number of its pane, unless the windows are sessions.
    pub pane: i64,
    pub distinct: Option<String>,
    pub part: Option<Part>,
    /// The least that its group's watermark is.
    pub floor: Time,
    /// When its key's silence starts on the live clock, if that counts.
    pub heard: Option<Time>,
    /// Whether it moves its key's watermark at once.
    pub moves: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum State<S> {
    Open(Panes<S>),
    /// One window on its way out, in pieces, with the number of the item that sent it if one did.
    Leaving(Range<Time>, Pane<S>, Vec<Pane<S>>, Option<u64>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Change<Part, S> {
    Add(Entry<Part, S>),
    /// The watermark moves to the first time, and panes are dropped if all their windows end by
    /// the second.
    Advance(Time, Time),
    /// A flush at this watermark drops every pane.
    Clear(Time),
}

/// A window, or for an operator each pane of a group; and the number of the item that sent it.
pub(super) type Finished<B> = (Vec<Pane<B>>, Option<u64>);

/// The key of an item's pane, and what is there so far.
type Place<'a, S> = (i64, Option<&'a Pane<S>>);

impl<S> State<S> {
    fn panes_mut(&mut self) -> Option<&mut Panes<S>> {
        match self {
            Self::Open(panes) => Some(panes),
            Self::Leaving(..) => None,
        }
    }
}

impl<T: Data, K: Key, F: Combine<T>> Windows<T, K, F> {
    #[inline]
    fn panes<'a>(group: &'a Slot<'_, Self>) -> Option<&'a Panes<F::State>> {
        match group.state()? {
            State::Open(panes) => Some(panes),
            State::Leaving(..) => None,
        }
    }

    #[inline]
    fn place<'a>(
        &self,
        state: &'a Panes<F::State>,
        read: &Read<K, F::Part>,
        watermark: Time,
    ) -> Result<Place<'a, F::State>, Refusal> {
        let closed = before(watermark, self.rules.updates_for).max(state.sealed);
        let is_repeated = |times: &dyn Fn() -> Range<Time>| match &read.distinct {
            Some(value) if state.has_value(value, times()) => {
                let cause = format!("{value} is already in the window");
                Err(Refusal::new(Code::DuplicateMessage, cause))
            }
            _ => Ok(()),
        };
        match &self.rules.shape {
            Shape::Fixed(grid) => {
                self.rules.check_open(read.time, read.pane, closed)?;
                is_repeated(&|| {
                    let first = (grid.first_window(read.pane)).max(grid.first_ending_after(closed));
                    grid.bounds(first).start..grid.end(grid.last_window(read.pane))
                })?;
                Ok((read.pane, state.panes.get(read.pane)))
            }
            Shape::Sessions { gap } => {
                let (mut span, mut joined) = (read.time..read.time + *gap, None);
                for (_, session) in state.touching(span.clone()) {
                    span = span.start.min(session.start)..span.end.max(session.end);
                    joined = Some(session);
                }
                if span.end <= watermark {
                    return Err(late(read.time, span.end));
                }
                is_repeated(&|| span.clone())?;
                Ok((span.start.as_millis(), joined))
            }
        }
    }

    /// Releases a copy of a window.
    fn send(
        &self,
        group: &mut Slot<'_, Self>,
        (window, bounds): (i64, Range<Time>),
        reason: Reason,
        sender: Option<u64>,
    ) {
        let numbers = (self.rules.hopping()).map_or(window..window + 1, |grid| grid.panes(window));
        let pieces = group.with_caches(|state| {
            let state = state.panes_mut()?;
            // If the fold panics here it will again in `finish`, which keeps the window as a dead letter.
            let blocks = (self.fold.is_compact())
                .then(|| guarded(|| Ok(state.blocks(numbers.clone(), &self.fold))).ok());
            Some(blocks.flatten().unwrap_or_else(|| state.copies(numbers)))
        });
        let mut pieces = pieces.flatten().unwrap_or_default();
        if let Some(last) = pieces.pop() {
            Self::release(group, State::Leaving(bounds, last, pieces, sender), reason);
        }
    }

    fn release(group: &mut Slot<'_, Self>, window: State<F::State>, reason: Reason) {
        if let Some(aggregation) = group.ending(0, reason) {
            group.release(window, false, aggregation);
        }
    }

    /// Releases the windows that end by `to` and have not been released, and makes `change`.
    fn close_up_to(
        &self,
        group: &mut Slot<'_, Self>,
        to: Time,
        change: Change<F::Part, F::State>,
        (reason, sender): (Reason, Option<u64>),
    ) {
        let Some(released) = Self::panes(group).map(|state| state.watermark) else {
            return;
        };
        // A pane that is one window, and is dropped now, leaves without a copy.
        let mut sent = match change {
            _ if self.rules.hopping().is_some() => released,
            Change::Advance(_, dropped) => released.max(dropped),
            _ => Time::NEVER,
        };
        while sent < to
            && let Some(state) = Self::panes(group)
            && let Some((window, bounds)) = self.rules.next_window(state, sent)
            && bounds.end <= to
        {
            sent = bounds.end;
            self.send(group, (window, bounds), reason, sender);
        }
        let dropped = group.take(&change, |state| self.drop_panes(state, &change));
        let is_whole = |pane: &Pane<_>| self.rules.hopping().is_none() && pane.end > released;
        for pane in dropped.into_iter().flatten().filter(is_whole) {
            let window = State::Leaving(pane.start..pane.end, pane, Vec::new(), sender);
            Self::release(group, window, reason);
        }
    }

    fn drop_panes(
        &self,
        state: &mut State<F::State>,
        change: &Change<F::Part, F::State>,
    ) -> Vec<Pane<F::State>> {
        let Some(state) = state.panes_mut() else {
            return Vec::new();
        };
        let over = match *change {
            Change::Advance(watermark, over) => {
                state.watermark = watermark;
                over
            }
            Change::Clear(watermark) => {
                (state.watermark, state.sealed) = (watermark, watermark);
                Time::NEVER
            }
            Change::Add(_) => Time::MIN,
        };
        let is_over = |key, pane: &Pane<_>| self.rules.last_end(key, pane) <= over;
        std::iter::from_fn(|| state.pop_if(is_over)).collect()
    }

    fn advance(&self, group: &mut Slot<'_, Self>, watermark: Time, sender: Option<u64>) {
        let change = Change::Advance(watermark, before(watermark, self.rules.updates_for));
        let reason = match self.is_flushing.load(Relaxed) {
            true => Reason::Flush,
            false => Reason::Window,
        };
        self.close_up_to(group, watermark, change, (reason, sender));
    }

    /// Sets the count and the deadline after a change. A group with no window to release rests for
    /// as long as it must take updates or turn items away.
    fn settle(&self, group: &mut Slot<'_, Self>) {
        let (rules, due) = (&self.rules, group.due());
        let Some(state) = Self::panes(group) else {
            return;
        };
        if let Some((_, bounds)) = rules.next_window(state, state.watermark) {
            let (items, deadline) = (state.items, rules.deadline(state, bounds.end));
            group.resume();
            group.set_count(items);
            let reason = if rules.is_by_key {
                UNSHOWN
            } else {
                Reason::Window
            };
            return group.set_deadline(Some((deadline, reason)));
        }
        let last = state.panes.range(..).next_back();
        let ended = last.map_or(state.sealed, |(key, pane)| rules.last_end(key, pane));
        let until = match state.heard {
            _ if !rules.is_by_key => ended + rules.updates_for,
            Some(heard) => heard.max(due) + rules.updates_for.max(KEY_EVICTION),
            None => state.watermark + rules.updates_for,
        };
        match until > due {
            true => group.rest(until),
            false => group.discard(),
        }
    }
}

impl<T: Data, K: Key, F: Combine<T>> Policy for Windows<T, K, F> {
    type Item = Timed<T, K, F::Part>;
    type Key = (K, Option<Time>);
    type State = State<F::State>;
    type Change = Change<F::Part, F::State>;
    type Output = Finished<F::Output>;

    const FINISHES_SAFELY: bool = F::INFALLIBLE;
    const APPLIES_SAFELY: bool = F::INFALLIBLE;

    #[inline]
    fn key(&self, timed: &Self::Item) -> Result<Self::Key, Refusal> {
        let read = timed.read.as_ref().map_err(|it| Refusal::clone(it))?;
        let alone = (self.rules.grid()).filter(|it| !self.rules.is_by_key && it.overlap() == 1);
        let start = alone.map(|grid| grid.pane_start(read.pane));
        Ok((read.key.clone(), start))
    }

    #[inline]
    fn own_time(&self, timed: &Self::Item) -> Option<Time> {
        Some(timed.due)
    }

    #[inline]
    fn receive(&self, group: &mut Slot<'_, Self>, timed: &mut Self::Item) -> Result<(), Refusal> {
        let (rules, number) = (&self.rules, timed.number);
        let read = timed.read.as_mut().map_err(|it| Refusal::clone(it))?;
        if group.state().is_none() {
            group.open(State::Open(Panes::new()))?;
        }
        let (Some(state), Some(part)) = (Self::panes(group), read.part.take()) else {
            return Ok(());
        };
        let watermark = state.watermark.max(read.floor);
        let (pane, joined) = self.place(state, read, watermark)?;
        let opening = joined.is_none().then(|| self.fold.start(&timed.item));
        if let Some(folded) = joined.map(|pane| &pane.folded).or(opening.as_ref()) {
            self.fold.check(folded, &part)?;
        }
        let (time, is_new) = (read.time, opening.is_some());
        group.add(Change::Add(Entry {
            pane,
            time,
            number,
            arrival: group.now(),
            distinct: read.distinct.take(),
            part,
            opening,
            watermark,
            heard: read.heard,
        }))?;

        if let Some(grid) = rules.grid().filter(|_| time < watermark) {
            let sealed = Self::panes(group).map_or(Time::MIN, |state| state.sealed);
            let closed = before(watermark, rules.updates_for).max(sealed);
            let first = grid.first_window(pane).max(grid.first_ending_after(closed));
            let ended = (first..=grid.last_window(pane)).map(|it| (it, grid.bounds(it)));
            for window in ended.take_while(|(_, bounds)| bounds.end <= watermark) {
                self.send(group, window, Reason::Update, Some(number));
            }
        } else if rules.grid().is_some() && !is_new && !rules.is_by_key {
            // The pane has a window to come, so the deadline stands.
            return Ok(());
        }
        if let Some(state) = Self::panes(group).filter(|_| rules.is_by_key) {
            let moved = rules.watermark(state, Time::MIN, read.moves);
            if moved > watermark {
                self.advance(group, moved, Some(number));
            }
        }
        self.settle(group);
        Ok(())
    }

    fn on_deadline(&self, group: &mut Slot<'_, Self>, _: Reason) {
        if let Some(state) = Self::panes(group) {
            self.advance(group, self.rules.watermark(state, group.due(), true), None);
            self.settle(group);
        }
    }

    fn on_flush(&self, group: &mut Slot<'_, Self>) {
        if let Some(state) = Self::panes(group) {
            let change = Change::Clear(match self.rules.is_by_key {
                true => state.watermark,
                false => group.due(),
            });
            self.close_up_to(group, Time::NEVER, change, (Reason::Flush, None));
            self.settle(group);
        }
    }

    #[inline]
    fn apply(&self, state: &mut Self::State, change: Self::Change) {
        let Change::Add(entry) = change else {
            return drop(self.drop_panes(state, &change));
        };
        let (Some(state), key) = (state.panes_mut(), entry.pane) else {
            return;
        };
        match &self.rules.shape {
            Shape::Fixed(grid) => {
                let bounds = || grid.pane_start(key)..grid.pane_start(key + 1);
                state.add(entry, bounds, &self.fold);
            }
            Shape::Sessions { gap } => {
                let span = entry.time..entry.time + *gap;
                state.merge(key, span.clone(), &self.fold);
                if let Some(session) = state.add(entry, || span.clone(), &self.fold) {
                    session.start = session.start.min(span.start);
                    session.end = session.end.max(span.end);
                }
            }
        }
    }

    fn restored(&self, state: &mut Self::State) {
        (state.panes_mut().into_iter()).for_each(Panes::index_distinct_values);
    }

    fn closing(&self, _: &Self::State, _: Option<u64>, _: Reason) -> Closing {
        Closing::complete()
    }

    fn finish(&self, state: Self::State) -> Self::Output {
        let finish = |pane: Pane<F::State>| {
            let bare = pane.with(());
            bare.with(self.fold.finish(pane.folded))
        };
        match state {
            State::Open(state) => (state.panes.into_values().map(finish).collect(), None),
            State::Leaving(bounds, mut window, pieces, sender) => {
                (pieces.into_iter()).for_each(|piece| window.absorb(piece, &self.fold));
                (window.start, window.end) = (bounds.start, bounds.end);
                (vec![finish(window)], sender)
            }
        }
    }
}
