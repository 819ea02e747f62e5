//! Setting up batches and groups.

use std::time::Duration;

use super::amount::Amount;
use super::selected::selector;
use super::settings::{Options, Span};
use super::{Aggregator, Fold, List, Positions, Rank, Reduce, Selected, Standard};
use crate::{Code, Data, Key, Refusal, Time};

impl<T: Data> Aggregator<Standard<T, ()>> {
    /// One running collection that reopens after each release: Mule's size-based aggregator with
    /// [`max_size`](Self::max_size), its time-based one with [`period`](Self::period).
    pub fn batches(name: impl Into<String>) -> Self {
        Self::batches_by(name, |_| ())
    }
}

impl<T: Data, K: Key> Aggregator<Standard<T, K>> {
    /// A running collection for each key, such as sessions with [`idle`](Self::idle).
    pub fn batches_by(
        name: impl Into<String>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        Self::try_batches_by(name, move |item| Ok(key(item)))
    }

    /// A group for each key, which closes once and then refuses stragglers until its
    /// [`eviction`](Self::eviction): Mule's group-based aggregator.
    pub fn groups(name: impl Into<String>, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::try_groups(name, move |item| Ok(key(item)))
    }

    /// Like [`batches_by`](Self::batches_by), where an item may have no key.
    pub fn try_batches_by(
        name: impl Into<String>,
        key: impl Fn(&T) -> Result<K, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self::standard(name.into(), Box::new(key), false)
    }

    /// Like [`groups`](Self::groups), where an item may have no key:
    /// `|line| line.order.ok_or_else(Refusal::no_group_id)`.
    pub fn try_groups(
        name: impl Into<String>,
        key: impl Fn(&T) -> Result<K, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self::standard(name.into(), Box::new(key), true)
    }

    fn standard(name: String, key: super::standard::KeyOf<T, K>, closes_once: bool) -> Self {
        let fold = List::whole();
        Self::new(
            name,
            Standard {
                key,
                options: Options::new(closes_once),
                fold,
                complete_when: None,
            },
        )
    }

    /// Keeps this of each item, and not the whole of it.
    pub fn content<C: Data>(
        self,
        content: impl Fn(&T) -> C + Send + Sync + 'static,
    ) -> Aggregator<Standard<T, K, List<T, C>>> {
        self.try_content(move |item| Ok(content(item)))
    }

    /// Like [`content`](Self::content), where an item may be refused.
    pub fn try_content<C: Data>(
        self,
        content: impl Fn(&T) -> Result<C, Refusal> + Send + Sync + 'static,
    ) -> Aggregator<Standard<T, K, List<T, C>>> {
        self.fold(List::of(content))
    }

    /// Releases one value in place of the list: `start`, after `step` with each item as it arrived.
    /// `step` may run more than once for an item, so it must change nothing but the value.
    pub fn reduce<S: Data>(
        self,
        start: S,
        step: impl Fn(&mut S, T) + Send + Sync + 'static,
    ) -> Aggregator<Standard<T, K, Reduce<T, S>>> {
        self.fold(Reduce {
            start,
            step: Box::new(step),
        })
    }

    /// Merges the items with a [`Fold`] of your own.
    pub fn fold<F: Fold<T>>(mut self, fold: F) -> Aggregator<Standard<T, K, F>> {
        if self.has_takers() || self.policy.complete_when.is_some() {
            let problem =
                "`content`, `reduce` and `fold` come before `complete_when`, routes and listeners";
            self.setup.problems.push(problem.into());
        }
        let Standard { key, options, .. } = self.policy;
        let policy = Standard {
            key,
            options,
            fold,
            complete_when: None,
        };
        Aggregator {
            setup: self.setup,
            policy,
            routes: Default::default(),
            listeners: Vec::new(),
        }
    }
}

/// The closures may return a plain value, an `Option` or a `Result`; see [`Selected`].
impl<T: Data, K: Key, F: Fold<T>> Aggregator<Standard<T, K, F>> {
    fn set(mut self, change: impl FnOnce(&mut Options<T>)) -> Self {
        change(&mut self.policy.options);
        self
    }

    /// Completes at the size that the opening item gives. A later item's other size logs a warning.
    ///
    /// An opening item with none is refused, unless [`max_size`](Self::max_size) is set or this is
    /// a group that another option can complete. That group takes the first size that a later item
    /// gives. A size from an item stands over [`ends_when`](Self::ends_when) in a group.
    pub fn size<S: Selected<u64>>(self, size: impl Fn(&T) -> S + Send + Sync + 'static) -> Self {
        self.set(|options| options.size = selector(size))
    }

    /// Completes at this many items, where [`size`](Self::size) gives no other number.
    pub fn max_size(self, items: u64) -> Self {
        self.set(|options| options.fixed_size = Some(items))
    }

    /// Each item's index in its sequence. It orders the release.
    ///
    /// A group also counts positions by it: a repeated index is refused as a duplicate, one outside
    /// the size as an unexpected part, and an incomplete group lists the indexes that it lacks. An
    /// item without an index fills no place. To sort by a number that may repeat, use [`order_by`](Self::order_by).
    pub fn sequence<S: Selected<u64>>(
        self,
        index: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.sequence = selector(index))
    }

    /// Groups: the index of the first part; 0 by default.
    pub fn first_index(self, index: u64) -> Self {
        self.set(|options| options.first_index = index)
    }

    /// Groups: what each item's index means, given the group's size if that is known. By default
    /// positions are [required](Positions::Required).
    pub fn positions(
        self,
        of: impl Fn(&T, Option<u64>) -> Positions + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.counts_positions = Some(Box::new(of)))
    }

    /// Batches: which [`sequence`](Self::sequence) an item's index belongs to. Indexes then order only
    /// the items of one sequence that arrive one after another, so sequences are never shuffled together.
    pub fn sequence_id<S: Selected<u64>>(
        self,
        id: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.sequence_id = selector(id))
    }

    /// Batches: change this number when you change what [`max_bytes`](Self::max_bytes) or
    /// [`max_sum`](Self::max_sum) measure. A stored batch whose totals are not known under the new
    /// measure, as when the limit itself is new, closes before its next item.
    pub fn totals_version(self, version: u32) -> Self {
        self.set(|options| options.totals_version = version)
    }

    /// An item for which this holds counts, and adds nothing to the body. Its content is read and
    /// stored like any other, and never applied.
    pub fn skip_when<S: Selected<bool>>(
        self,
        is_skipped: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.skip_when = selector(is_skipped))
    }

    /// Orders the release by this, and not by the sequence index. Items that have a rank come
    /// first, ascending; the rest, and ties, by arrival.
    pub fn order_by<S: Selected<Rank>>(
        self,
        rank: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.order_by = selector(rank))
    }

    /// Refuses an item whose value is already in the open collection, as a duplicate. Such an
    /// item closes nothing. To catch a resend after its batch has closed, put a
    /// [`Validator`](crate::Validator) first.
    pub fn distinct_by<S: Selected<String>>(
        self,
        value: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.distinct_by = selector(value))
    }

    /// Completes when this holds for the count and the fold's state, after an item. It keeps a
    /// second copy of the state, so that a condition that fails changes nothing.
    pub fn complete_when<S: Selected<bool>>(
        mut self,
        condition: impl Fn(u64, &F::State) -> S + Send + Sync + 'static,
    ) -> Self {
        self.policy.complete_when = Some(Box::new(move |count, state| {
            condition(count, state).selected()
        }));
        self
    }

    /// Closes as partial this long after the first item. Later items do not extend it.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|options| options.timeout = Some(Span::Fixed(timeout)))
    }

    /// A [`timeout`](Self::timeout) that the opening item gives. One that gives none is refused.
    pub fn timeout_from<S: Selected<Duration>>(
        self,
        timeout: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.timeout = selector(timeout).map(Span::OfItem))
    }

    /// The item for which this holds is the last. A group still awaits the parts that it overtook:
    /// up to the [`size`](Self::size) if an item gave one, or else up to its sequence index. A batch
    /// with this option that is closed by [`starts_when`](Self::starts_when) or a flush is partial.
    pub fn ends_when<S: Selected<bool>>(
        self,
        is_last: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.ends_when = selector(is_last))
    }

    /// Batches: completes this long after the first item.
    pub fn period(self, period: Duration) -> Self {
        self.set(|options| options.period = Some(Span::Fixed(period)))
    }

    /// Batches: a [`period`](Self::period) that the opening item gives. One that gives none is refused.
    pub fn period_from<S: Selected<Duration>>(
        self,
        period: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.period = selector(period).map(Span::OfItem))
    }

    /// Batches: completes at the time that `next_after` gives for the first item's arrival.
    pub fn schedule(
        self,
        next_after: impl Fn(Time) -> Option<Time> + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.schedule = Some(Box::new(next_after)))
    }

    /// Batches: completes when no item has come for this long.
    pub fn idle(self, idle: Duration) -> Self {
        self.set(|options| options.idle = Some(Span::Fixed(idle)))
    }

    /// Batches: an [`idle`](Self::idle) time that the opening item gives. One that gives none is refused.
    pub fn idle_from<S: Selected<Duration>>(
        self,
        idle: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.idle = selector(idle).map(Span::OfItem))
    }

    /// Batches: when each item happened. One that is behind the clock by [`idle`](Self::idle) or
    /// [`period`](Self::period) or more, or whose [`schedule`](Self::schedule) has come since, is
    /// refused as [`OutOfOrder`](crate::Code::OutOfOrder), and not put in a later batch.
    pub fn own_time<S: Selected<Time>>(
        self,
        time: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.own_time = selector(time))
    }

    /// Batches: the item for which this holds closes the open batch and opens the next.
    pub fn starts_when<S: Selected<bool>>(
        self,
        is_first: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.starts_when = selector(is_first))
    }

    /// Batches: closes before the item that would take it past `limit` bytes. A larger item is a
    /// batch of its own.
    pub fn max_bytes<S: Selected<u64>>(
        self,
        limit: u64,
        bytes_of: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| (options.max_bytes, options.bytes_of) = (limit, selector(bytes_of)))
    }

    /// Batches: closes before the item that would take a running total past `limit`. Amounts are
    /// whole numbers, so count money in its smallest unit.
    pub fn max_sum<S: Selected<i128>>(
        self,
        limit: i128,
        amount_of: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        let amount_of = move |item: &T| Ok(amount_of(item).selected()?.map(Amount::from));
        self.set(|options| {
            options.max_sum = Some(limit.into());
            options.amount_of = Some(Box::new(amount_of));
        })
    }

    /// Batches: [`max_sum`](Self::max_sum) for amounts that have fractions or do not fit an
    /// integer. They are text such as `-12.50`, without an exponent, and their total is exact.
    pub fn max_decimal_sum<S: Selected<String>>(
        self,
        limit: &str,
        amount_of: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        let limit = Amount::parse(limit).unwrap_or_default();
        let read = |text: String| {
            let cause = || format!("the amount `{text:.60}` is not a decimal number");
            Amount::parse(&text).ok_or_else(|| Refusal::new(Code::Merge, cause()))
        };
        let amount_of = move |item: &T| amount_of(item).selected()?.map(read).transpose();
        self.set(|options| {
            options.max_sum = Some(limit);
            options.amount_of = Some(Box::new(amount_of));
        })
    }

    /// Groups: the [`distinct_by`](Self::distinct_by) values that complete it, from the first item that
    /// gives them. An item with another value is refused, and an end marker waits for the rest.
    pub fn expect<S: Selected<Vec<String>>>(
        self,
        values: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| options.expect = selector(values))
    }

    /// Groups: completes at this many items, whatever the size.
    pub fn quorum(self, items: u64) -> Self {
        self.set(|options| options.quorum = Some(items))
    }

    /// Groups: at the timeout, this many items or more count as complete.
    pub fn min_at_timeout(self, items: u64) -> Self {
        self.set(|options| options.min_at_timeout = Some(items))
    }

    /// Groups: how long a closed key turns items away; 180 seconds by default. `Duration::ZERO`
    /// reopens at once, and `Duration::MAX` never does.
    pub fn eviction(self, eviction: Duration) -> Self {
        self.set(|options| options.eviction = Some(eviction))
    }
}
