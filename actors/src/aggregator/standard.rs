//! The policy behind batches and groups.

use std::borrow::Borrow;
use std::cell::Cell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selected::select;
use super::settings::Options;
use super::tally::{Facts, Tally};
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

impl<T: Data, K: Key, F: Fold<T>> Policy for Standard<T, K, F> {
    type Item = T;
    type Key = K;
    type State = Collection<F::State>;
    type Change = Addition<F::Part>;
    type Output = F::Output;

    const KEEPS_CHANGES: bool = F::KEEPS_PARTS;
    const FINISHES_SAFELY: bool = F::INFALLIBLE;

    fn key(&self, item: &T) -> Result<K, Refusal> {
        (self.key)(item)
    }

    fn receive(&self, group: &mut Slot<'_, Self>, item: &mut T) -> Result<(), Refusal> {
        self.admit(group, &*item, F::read)
    }

    #[inline]
    fn receive_owned(&self, group: &mut Slot<'_, Self>, item: T) -> Result<(), Refusal> {
        self.admit(group, item, F::read_owned)
    }

    #[inline]
    fn apply(&self, open: &mut Self::State, Addition(part, facts): Self::Change) {
        self.fold.apply(
            &mut open.folded,
            part,
            position(facts.as_deref(), open.count),
        );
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
                    .is_some_and(|least| open.count >= least) =>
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
        let missing = tally.map(|tally| tally.missing(size)).unwrap_or_default();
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
        let item = held.borrow();
        let opening_size = group
            .state()
            .is_none()
            .then(|| self.opening_size(item))
            .transpose()?;
        let facts = match self.options.needs_facts() {
            true => self.facts(item)?,
            false => None,
        };
        let starts = select(&self.options.starts_when, item)? == Some(true);
        let displaced = group
            .state()
            .map(|open| self.displaces(open, facts.as_deref(), starts))
            .transpose()?
            .flatten();
        let fresh = match group.state().filter(|_| displaced.is_none()) {
            Some(open) => {
                self.compare_size(open, group.size(), item);
                None
            }
            None => {
                let size = opening_size.map_or_else(|| self.opening_size(item), Ok)?;
                Some(self.opening(item, size, group.now())?)
            }
        };
        let Some(joined) = fresh
            .as_ref()
            .map(|(collection, _)| collection)
            .or(group.state())
        else {
            return Ok(());
        };
        check_expected(joined, facts.as_deref())?;
        let part = read(&self.fold, held)?;
        self.fold.check(&joined.folded, &part)?;
        let (trial, satisfied) = self.try_out(joined, &part, facts.as_deref())?;
        let last = facts
            .as_deref()
            .filter(|facts| facts.ends)
            .map(|facts| facts.index);

        let addition = Addition(part, facts);

        if let Some((collection, size)) = fresh {
            if let Some(reason) = displaced {
                group.check_storable(&collection, &addition)?;
                group.close(reason);
            }
            let limit = collection.limit;
            group.open(collection)?;
            group.set_size(size);
            group.set_deadline(limit);
        }
        group.add(addition)?;
        if let Some(index) = last.flatten().filter(|_| self.options.closes_once) {
            group.set_size(Some(index.saturating_add(1)));
        }
        let Some(open) = group.state() else {
            return Ok(());
        };
        open.trial.set(trial);
        let ends_now = last.is_some_and(|index| index.is_none() || !self.options.closes_once);
        match (
            self.completion(open, group.size(), ends_now, satisfied),
            self.options.idle,
        ) {
            (Some(reason), _) => group.close(reason),
            (None, Some(idle)) => group.set_deadline(earliest([
                open.limit,
                Some((group.now() + idle, Reason::Idle)),
            ])),
            (None, None) => {}
        }
        Ok(())
    }

    fn facts(&self, item: &T) -> Result<Option<Box<Facts>>, Refusal> {
        let options = &self.options;
        let index = select(&options.sequence, item)?;
        let facts = Facts {
            rank: match &options.order_by {
                Some(order_by) => order_by(item)?,
                None => index.map(|index| i128::from(index).into()),
            },
            index,
            distinct: select(&options.distinct_by, item)?,
            bytes: select(&options.bytes_of, item)?.unwrap_or(0),
            amount: select(&options.amount_of, item)?.unwrap_or(0),
            ends: select(&options.ends_when, item)? == Some(true),
        };
        Ok((facts != Facts::default()).then(|| Box::new(facts)))
    }

    /// Why the open collection must close before this item, if it must.
    fn displaces(
        &self,
        open: &Collection<F::State>,
        facts: Option<&Facts>,
        starts: bool,
    ) -> Result<Option<Reason>, Refusal> {
        let start = starts.then_some(Reason::Start);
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
        let (bytes, sum) = tally.map_or((0, 0), |tally| (tally.bytes, tally.sum));
        Ok(start.or(self.overflow(
            bytes.saturating_add(facts.bytes),
            sum.saturating_add(facts.amount),
        )))
    }

    fn overflow(&self, bytes: u64, sum: i128) -> Option<Reason> {
        let bytes = (bytes > self.options.max_bytes).then_some(Reason::Bytes);
        bytes.or((sum > self.options.max_sum).then_some(Reason::Sum))
    }

    fn opening_size(&self, item: &T) -> Result<Option<u64>, Refusal> {
        match select(&self.options.size, item)?.or(self.options.fixed_size) {
            Some(0) => Err(Refusal::new(
                Code::AggregatorConfig,
                "the size is 0, and must be positive",
            )),
            None if self.options.size.is_some() && !self.size_is_optional() => Err(no_size()),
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
            Some(values) if values.is_empty() => {
                return Err(Refusal::new(
                    Code::AggregatorConfig,
                    "the list of expected values is empty",
                ));
            }
            // Reversed, so that a repeated value keeps its first place.
            Some(values) => {
                let expected = values
                    .into_iter()
                    .enumerate()
                    .rev()
                    .map(|(place, value)| (value, place))
                    .collect();
                Some(Box::new(Tally {
                    expected,
                    ..Tally::default()
                }))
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
        let limit = earliest([
            options
                .timeout
                .map(|timeout| (now + timeout, Reason::Timeout)),
            options.period.map(|period| (now + period, Reason::Period)),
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

    /// The opening item's size stands. A later item needs none, so one that fails here is no error.
    #[inline]
    fn compare_size(&self, open: &Collection<F::State>, size: Option<u64>, item: &T) {
        if let (Some(size), Some(select)) = (size, &self.options.size)
            && let Ok(Some(other)) = guarded(|| select(item))
            && other != size
            && !open
                .tally
                .as_ref()
                .is_some_and(|tally| tally.ended || !tally.expected.is_empty())
            && !open.warned_of_size.replace(true)
        {
            tracing::warn!(
                size,
                other,
                "an item gives its group another size; the opening item's stands"
            );
        }
    }

    /// Applies the part to the second copy of the state, and asks `complete_when` about that. If
    /// either fails, the copy is gone and the real state is untouched.
    #[inline]
    fn try_out(
        &self,
        open: &Collection<F::State>,
        part: &F::Part,
        facts: Option<&Facts>,
    ) -> Result<(Trial<F::State>, bool), Refusal> {
        if F::INFALLIBLE && self.complete_when.is_none() {
            return Ok((None, false));
        }
        let mut trial = open
            .trial
            .take()
            .unwrap_or_else(|| Box::new(open.folded.clone()));
        self.fold
            .apply(&mut trial, part.clone(), position(facts, open.count));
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
        ends_now: bool,
        satisfied: bool,
    ) -> Option<Reason> {
        let tally = open.tally.as_deref();
        let full = size.is_some_and(|size| open.count >= size);
        if ends_now || (full && tally.is_some_and(|tally| tally.ended)) {
            Some(Reason::End)
        } else if full || tally.is_some_and(Tally::has_all_expected) {
            Some(Reason::Size)
        } else if self
            .options
            .quorum
            .is_some_and(|quorum| open.count >= quorum)
        {
            Some(Reason::Quorum)
        } else if satisfied {
            Some(Reason::Condition)
        } else {
            tally.and_then(|tally| self.overflow(tally.bytes, tally.sum))
        }
    }
}

fn check_expected<S>(open: &Collection<S>, facts: Option<&Facts>) -> Result<(), Refusal> {
    let Some(tally) = open
        .tally
        .as_ref()
        .filter(|tally| !tally.expected.is_empty())
    else {
        return Ok(());
    };
    match facts.and_then(|facts| facts.distinct.as_ref()) {
        Some(value) if tally.expected.contains_key(value) => Ok(()),
        Some(value) => Err(Refusal::new(
            Code::UnexpectedPart,
            format!("the group does not expect {value}"),
        )),
        None => Err(Refusal::new(
            Code::UnexpectedPart,
            "the group expects named parts, and the item has no name",
        )),
    }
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
