//! The policy behind batches and groups.

mod expected;
mod positions;
mod totals;

use std::borrow::Borrow;
use std::cell::Cell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::positions::Placement;
pub use self::positions::Positions;
use super::amount::Amount;
use super::selected::select;
use super::settings::{Options, Span};
use super::tally::{Facts, Flags, Tally};
use super::{Fold, List, Position};
use crate::refusal::guarded;
use crate::{Closing, Code, Data, Key, Policy, Reason, Refusal, Slot, Time};

const DEFAULT_EVICTION: Duration = Duration::from_secs(180);

pub(super) type KeyOf<T, K> = Box<dyn Fn(&T) -> Result<K, Refusal> + Send + Sync>;
pub(super) type Condition<S> = Box<dyn Fn(u64, &S) -> Result<Option<bool>, Refusal> + Send + Sync>;

/// The [`Policy`] of [`Aggregator::groups`](crate::Aggregator::groups) and
/// [`Aggregator::batches`](crate::Aggregator::batches): items `T`, keys `K`, and the fold `F`.
pub struct Standard<T, K, F: Fold<T> = List<T>> {
    pub(super) key: KeyOf<T, K>,
    pub(super) options: Options<T>,
    pub(super) fold: F,
    pub(super) complete_when: Option<Condition<F::State>>,
}

impl<T, K, F: Fold<T>> std::fmt::Debug for Standard<T, K, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Standard").finish_non_exhaustive()
    }
}

type Trial<S> = Option<Box<S>>;

/// An open batch or group.
#[derive(Serialize, Deserialize)]
pub struct Collection<S> {
    pub(super) folded: S,
    count: u64,
    /// The deadline that its opening fixed. Only `idle` can come before it.
    limit: Option<(Time, Reason)>,
    pub(super) tally: Option<Box<Tally>>,
    /// A second copy of `folded`, on which a part is tried first. It is made when it is missing.
    #[serde(skip, default = "Cell::default")]
    trial: Cell<Trial<S>>,
    #[serde(skip)]
    warned_of_size: Cell<bool>,
}

impl<S> Collection<S> {
    /// How many of its items fill a place.
    #[inline]
    fn parts(&self) -> u64 {
        (self.tally.as_ref()).map_or(self.count, |tally| tally.parts(self.count))
    }
}

impl<S: Clone> Clone for Collection<S> {
    fn clone(&self) -> Self {
        let (trial, warned_of_size) = Default::default();
        Self {
            folded: self.folded.clone(),
            tally: self.tally.clone(),
            trial,
            warned_of_size,
            ..*self
        }
    }
}

/// One item, as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Addition<Part>(pub(super) Part, pub(super) Option<Box<Facts>>);

impl<Part> Addition<Part> {
    pub(super) fn is_skipped(&self) -> bool {
        self.1.as_ref().is_some_and(|facts| facts.flags.skipped)
    }
}

impl<T: Data, K: Key, F: Fold<T>> Policy for Standard<T, K, F> {
    type Item = T;
    type Key = K;
    type State = Collection<F::State>;
    type Change = Addition<F::Part>;
    type Output = F::Output;

    const KEEPS_CHANGES: bool = F::KEEPS_PARTS;
    const FINISHES_SAFELY: bool = F::INFALLIBLE;
    // A part that can fail has been tried on the second copy of the state.
    const APPLIES_SAFELY: bool = true;

    fn key(&self, item: &T) -> Result<K, Refusal> {
        (self.key)(item)
    }

    #[inline]
    fn prefetch(&self, item: &T) {
        self.fold.prefetch(item);
    }

    fn receive(&self, group: &mut Slot<'_, Self>, item: &mut T) -> Result<(), Refusal> {
        self.admit(group, &*item, F::read)
    }

    #[inline(always)]
    fn receive_owned(&self, group: &mut Slot<'_, Self>, item: T) -> Result<(), Refusal> {
        let only_counts =
            F::INFALLIBLE && self.complete_when.is_none() && self.options.only_counts();
        let Some(open) = group
            .state()
            .filter(|open| only_counts && open.tally.is_none())
        else {
            return self.admit(group, item, F::read_owned);
        };
        // This is all that `admit` would do with such an item.
        let part = self.fold.read_owned(item)?;
        self.fold.check(&open.folded, &part)?;
        group.add(Addition(part, None))?;
        let completion = |open| self.completion(open, group.size(), false, false);
        if let Some(reason) = group.state().and_then(completion) {
            group.close(reason);
        }
        Ok(())
    }

    #[inline(always)]
    fn apply(&self, open: &mut Self::State, addition: Self::Change) {
        let is_skipped = addition.is_skipped();
        let Addition(part, facts) = addition;
        if !is_skipped {
            let position = position(facts.as_deref(), open.count);
            self.fold.apply(&mut open.folded, part, position);
        }
        open.count += 1;
        if let Some(facts) = facts {
            facts.add_to(open.tally.get_or_insert_default(), self.options.closes_once);
        }
    }

    fn closing(&self, open: &Self::State, size: Option<u64>, reason: Reason) -> Closing {
        let options = &self.options;
        let lacks_its_end = options.ends_when.is_some();
        let (complete, partial) = match reason {
            Reason::Timeout
                if options
                    .min_at_timeout
                    .is_some_and(|least| open.parts() >= least) =>
            {
                (true, false)
            }
            Reason::Timeout => (false, true),
            Reason::Flush => (false, options.closes_once || lacks_its_end),
            Reason::Start => (!lacks_its_end, lacks_its_end),
            _ => (true, false),
        };
        let tally = open
            .tally
            .as_ref()
            .filter(|_| options.closes_once && !complete);
        let missing = tally.map_or_else(Vec::new, |tally| tally.missing(options.first_index, size));
        let remember = if options.closes_once {
            options.eviction.unwrap_or(DEFAULT_EVICTION)
        } else {
            Duration::ZERO
        };
        Closing {
            complete,
            partial,
            missing,
            remember,
        }
    }

    fn finish(&self, open: Self::State) -> F::Output {
        self.fold.finish(open.folded)
    }

    fn problems(&self) -> Vec<String> {
        self.options.problems(self.complete_when.is_some())
    }
}

impl<T: Data, K: Key, F: Fold<T>> Standard<T, K, F> {
    /// Everything that can fail comes before the first change to `group`.
    #[inline]
    fn admit<Held: Borrow<T>>(
        &self,
        group: &mut Slot<'_, Self>,
        held: Held,
        read: impl FnOnce(&F, Held) -> Result<F::Part, Refusal>,
    ) -> Result<(), Refusal> {
        let (options, item) = (&self.options, held.borrow());
        if let Some(time) = select(&options.own_time, item)? {
            options.check_disorder(item, time, group.now())?;
        }
        let opening_size = group
            .state()
            .is_none()
            .then(|| self.opening_size(item))
            .transpose()?;
        let mut facts = match options.needs_facts() {
            true => self.facts(item)?,
            false => None,
        };
        let starts = select(&options.starts_when, item)? == Some(true);
        let displaced = group
            .state()
            .map(|open| self.displaces(open, facts.as_deref(), starts))
            .transpose()?
            .flatten();
        let (fresh, mut size, given) = match group.state().filter(|_| displaced.is_none()) {
            Some(open) => {
                let given = self.later_size(open, group.size(), item)?;
                (None, given.or(group.size()), given)
            }
            None => {
                let given = opening_size.map_or_else(|| self.opening_size(item), Ok)?;
                let size = given.or(options.fixed_size);
                let (collection, size) = self.opening(item, size, group.now())?;
                (Some(collection), size, given)
            }
        };
        let Some(joined) = fresh.as_ref().or(group.state()) else {
            return Ok(());
        };
        let tally = joined.tally.as_deref();
        if !options.closes_once {
            options.note_measured(&mut facts, joined.count);
            if let (Some(facts), None) = (&mut facts, &options.order_by)
                && options.sequence_id.is_some()
            {
                let sequence = select(&options.sequence_id, item)?.unwrap_or(0);
                totals::rank_in_run(facts, sequence, tally, joined.count);
            }
        } else if options.needs_facts() {
            size = self.place(
                item,
                &mut facts,
                tally,
                (size, group.size()),
                given,
                fresh.is_some(),
            )?;
        }
        let flags = facts.as_ref().map(|facts| &facts.flags);
        let (ends, skipped) = flags.map_or((false, false), |it| (it.ends, it.skipped));
        let idle = match &options.idle {
            Some(Span::OfItem(_)) if fresh.is_none() => standing_idle(group),
            idle => idle
                .as_ref()
                .map(|idle| idle.of(item, "idle"))
                .transpose()?,
        };
        let part = read(&self.fold, held)?;
        let applied = (!skipped).then_some(&part);
        applied.map_or(Ok(()), |part| self.fold.check(&joined.folded, part))?;
        let (trial, satisfied) = self.try_out(joined, applied, facts.as_deref())?;
        let has_index = facts.as_ref().is_some_and(|facts| facts.index.is_some());

        let addition = Addition(part, facts);

        if let Some(collection) = fresh {
            if let Some(reason) = displaced {
                group.check_storable(&collection, &addition)?;
                group.close(reason);
            }
            let limit = collection.limit;
            group.open(collection)?;
            group.set_deadline(limit);
        }
        (group.add(addition)).inspect_err(|_| group.discard_if_empty())?;
        group.set_size(size);
        let Some(open) = group.state() else {
            return Ok(());
        };
        open.trial.set(trial);
        let has_ended = match open.tally.as_deref() {
            Some(tally) if tally.flags.ends && !tally.flags.gives_size => {
                match tally.flags.positions {
                    Positions::Unique | Positions::Required => !tally.has_gap(options.first_index),
                    Positions::Ignored => ends && !(has_index && options.closes_once),
                }
            }
            _ => false,
        };
        match (self.completion(open, size, has_ended, satisfied), idle) {
            (Some(reason), _) => group.close(reason),
            (None, Some(idle)) => group.set_deadline(earliest([
                open.limit,
                Some((group.now() + idle, Reason::Idle)),
            ])),
            (None, None) => {}
        }
        Ok(())
    }

    /// Finds an item's place in the group that it would join, and notes that in its facts. `size` is
    /// the group's, and `given` the item's own. It gives the group's size after the item.
    fn place(
        &self,
        item: &T,
        facts: &mut Option<Box<Facts>>,
        tally: Option<&Tally>,
        (mut size, size_before): (Option<u64>, Option<u64>),
        given: Option<u64>,
        is_opening: bool,
    ) -> Result<Option<u64>, Refusal> {
        let options = &self.options;
        let has_list = tally.is_some_and(|tally| !tally.expected.is_empty());
        let mut gives_size = given.is_some() || (is_opening && has_list);
        if !has_list
            && !is_opening
            && let Some(values) = select(&options.expect, item)?
        {
            expected::check_list(&values, tally)?;
            let mut listed = Tally::default();
            listed.expect(values.clone());
            expected::check_item(Some(&listed), facts.as_deref())?;
            let is_implied = tally.is_some_and(|it| it.flags.ends && !it.flags.gives_size);
            size = given
                .or(size.filter(|_| !is_implied))
                .or(Some(listed.expected.len() as u64));
            facts.get_or_insert_default().flags.extras().expected = values;
            gives_size = true;
        }
        expected::check_item(tally, facts.as_deref())?;
        if gives_size && options.ends_when.is_some() {
            facts.get_or_insert_default().flags.gives_size = true;
        }
        let (has_index, ends) =
            (facts.as_ref()).map_or((false, false), |it| (it.index.is_some(), it.flags.ends));
        let mut positions = match &options.counts_positions {
            Some(of) => of(item, size),
            None if has_index || (ends && options.sequence.is_some()) => Positions::Required,
            None => Positions::Ignored,
        };
        if !has_index {
            positions = positions.max(tally.map(|it| it.flags.positions).unwrap_or_default());
        }
        let placement = Placement {
            tally,
            first_index: options.first_index,
            counts_positions: positions != Positions::Ignored,
        };
        if !has_index {
            placement.check_unindexed(facts.as_deref(), positions, gives_size)?;
        }
        if placement.counts_positions {
            facts.get_or_insert_default().flags.positions = positions;
        }
        placement.size_after(facts.as_deref(), size, size_before)
    }

    fn facts(&self, item: &T) -> Result<Option<Box<Facts>>, Refusal> {
        let options = &self.options;
        let index = select(&options.sequence, item)?;
        let skipped = select(&options.skip_when, item)? == Some(true);
        let mut facts = Facts {
            index,
            distinct: select(&options.distinct_by, item)?,
            flags: Flags {
                ends: select(&options.ends_when, item)? == Some(true),
                skipped,
                first_index: index.map_or(0, |_| options.first_index),
                ..Flags::default()
            },
            ..Facts::default()
        };
        if !skipped {
            facts.rank = match &options.order_by {
                Some(order_by) => order_by(item)?,
                None => index.map(|index| i128::from(index).into()),
            };
            facts.bytes = select(&options.bytes_of, item)?.unwrap_or(0);
            facts.amount = select(&options.amount_of, item)?.unwrap_or_default();
        }
        Ok((facts != Facts::default()).then(|| Box::new(facts)))
    }

    /// Why the open collection must close before this item, if it must.
    fn displaces(
        &self,
        open: &Collection<F::State>,
        facts: Option<&Facts>,
        starts: bool,
    ) -> Result<Option<Reason>, Refusal> {
        let unmeasured = || self.options.unmeasured(open.tally.as_deref(), open.count);
        let start = starts.then_some(Reason::Start).or_else(unmeasured);
        let Some(facts) = facts else {
            return Ok(start);
        };
        let tally = open.tally.as_deref();
        if let Some(value) = facts
            .distinct
            .as_ref()
            .filter(|value| tally.is_some_and(|tally| tally.distinct.contains(*value)))
        {
            return Err(Refusal::new(
                Code::DuplicateMessage,
                format!("{value} is already in the open collection"),
            ));
        }
        let bytes = tally.map_or(0, |tally| tally.bytes);
        let mut sum = tally.map(|tally| tally.sum.clone()).unwrap_or_default();
        sum += &facts.amount;
        Ok(start.or(self.overflow(bytes.saturating_add(facts.bytes), &sum)))
    }

    fn overflow(&self, bytes: u64, sum: &Amount) -> Option<Reason> {
        let bytes = (bytes > self.options.max_bytes).then_some(Reason::Bytes);
        let is_over = (self.options.max_sum.as_ref()).is_some_and(|limit| sum.exceeds(limit));
        bytes.or(is_over.then_some(Reason::Sum))
    }

    fn given_size(&self, item: &T) -> Result<Option<u64>, Refusal> {
        match select(&self.options.size, item)? {
            Some(0) => Err(Refusal::new(
                Code::AggregatorConfig,
                "the size is 0, and must be positive",
            )),
            size => Ok(size),
        }
    }

    /// The size that an opening item gives. It is refused if it must give one and does not.
    fn opening_size(&self, item: &T) -> Result<Option<u64>, Refusal> {
        let options = &self.options;
        let is_needed =
            || options.size.is_some() && options.fixed_size.is_none() && !self.size_is_optional();
        match self.given_size(item)? {
            None if is_needed() => Err(no_size()),
            size => Ok(size),
        }
    }

    fn size_is_optional(&self) -> bool {
        self.options.closes_once
            && self
                .options
                .closes_without_size(self.complete_when.is_some())
    }

    /// The collection that this item would open, and its size.
    fn opening(
        &self,
        item: &T,
        size: Option<u64>,
        now: Time,
    ) -> Result<(Collection<F::State>, Option<u64>), Refusal> {
        let options = &self.options;
        let tally = match select(&options.expect, item)? {
            Some(values) => {
                expected::check_list(&values, None)?;
                let mut tally = Box::<Tally>::default();
                tally.expect(values);
                Some(tally)
            }
            None if options.expect.is_some()
                && size.is_none()
                && !options.closes_without_expect(self.complete_when.is_some()) =>
            {
                return Err(no_size());
            }
            None => None,
        };
        let size = size.or(tally.as_ref().map(|tally| tally.expected.len() as u64));
        let deadline = |span: &Option<Span<T>>, reason: Reason| {
            let deadline = |span: &Span<T>| Ok((now + span.of(item, reason.as_str())?, reason));
            span.as_ref().map(deadline).transpose() as Result<_, Refusal>
        };
        let limit = earliest([
            deadline(&options.timeout, Reason::Timeout)?,
            deadline(&options.period, Reason::Period)?,
            options
                .schedule
                .as_ref()
                .and_then(|next| Some((next(now)?, Reason::Schedule))),
        ]);
        let (trial, warned_of_size) = Default::default();
        Ok((
            Collection {
                folded: self.fold.start(item),
                count: 0,
                limit,
                tally,
                trial,
                warned_of_size,
            },
            size,
        ))
    }

    /// The size that an item gives to an open group, if that has none, or only the one that its end
    /// marker implies. Otherwise the first size stands, and it is no error if the item's fails.
    #[inline]
    fn later_size(
        &self,
        open: &Collection<F::State>,
        size: Option<u64>,
        item: &T,
    ) -> Result<Option<u64>, Refusal> {
        let (Some(select), tally) = (&self.options.size, open.tally.as_deref()) else {
            return Ok(None);
        };
        if tally.is_some_and(|tally| !tally.expected.is_empty()) {
            return Ok(None);
        }
        let is_implied = tally.is_some_and(|tally| tally.flags.ends && !tally.flags.gives_size);
        let Some(size) = size.filter(|_| !is_implied) else {
            return self.given_size(item);
        };
        if let Ok(Some(other)) = guarded(|| select(item))
            && other != size
            && !open.warned_of_size.replace(true)
        {
            tracing::warn!(
                size,
                other,
                "an item gives its group another size; the opening item's stands"
            );
        }
        Ok(None)
    }

    /// Applies the part to the second copy of the state, and asks `complete_when` about that. If
    /// either fails, the copy is gone and the real state is untouched.
    #[inline]
    fn try_out(
        &self,
        open: &Collection<F::State>,
        part: Option<&F::Part>,
        facts: Option<&Facts>,
    ) -> Result<(Trial<F::State>, bool), Refusal> {
        if F::INFALLIBLE && self.complete_when.is_none() {
            return Ok((None, false));
        }
        let mut trial = open
            .trial
            .take()
            .unwrap_or_else(|| Box::new(open.folded.clone()));
        if let Some(part) = part {
            let position = position(facts, open.count);
            self.fold.apply(&mut trial, part.clone(), position);
        }
        let satisfied = self
            .complete_when
            .as_ref()
            .map(|condition| condition(open.count + 1, &trial))
            .transpose()?;
        Ok((Some(trial), satisfied.flatten() == Some(true)))
    }

    /// Why the collection is complete after its latest item, if it is.
    #[inline]
    fn completion(
        &self,
        open: &Collection<F::State>,
        size: Option<u64>,
        has_ended: bool,
        satisfied: bool,
    ) -> Option<Reason> {
        let tally = open.tally.as_deref();
        let full = size.is_some_and(|size| open.parts() >= size);
        if has_ended || (full && tally.is_some_and(|tally| tally.flags.ends)) {
            Some(Reason::End)
        } else if full || tally.is_some_and(Tally::has_all_expected) {
            Some(Reason::Size)
        } else if self
            .options
            .quorum
            .is_some_and(|quorum| open.parts() >= quorum)
        {
            Some(Reason::Quorum)
        } else if satisfied {
            Some(Reason::Condition)
        } else {
            tally.and_then(|tally| self.overflow(tally.bytes, &tally.sum))
        }
    }
}

/// The idle time that the opening item gave, read off the deadline. Once another deadline comes
/// first it always will, so the idle time is not needed.
fn standing_idle<P: Policy>(group: &Slot<'_, P>) -> Option<Duration> {
    let (deadline, _) = group
        .deadline()
        .filter(|(_, reason)| *reason == Reason::Idle)?;
    Some(deadline.since(group.aggregation()?.last_arrival))
}

fn position(facts: Option<&Facts>, arrival: u64) -> Position {
    Position(facts.and_then(|facts| facts.rank.clone()), arrival)
}

/// Of equal deadlines, the first.
fn earliest<const N: usize>(deadlines: [Option<(Time, Reason)>; N]) -> Option<(Time, Reason)> {
    deadlines
        .into_iter()
        .flatten()
        .min_by_key(|(time, _)| *time)
}

fn no_size() -> Refusal {
    Refusal::new(
        Code::NoGroupSize,
        "the item would open a group, and gives no size",
    )
}
