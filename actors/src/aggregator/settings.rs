//! The options of batches and groups, and which of them go together.

use std::time::Duration;

use super::amount::Amount;
use super::selected::Selector;
use super::{Positions, Rank};
use crate::{Code, Refusal, Time};

type Schedule = Box<dyn Fn(Time) -> Option<Time> + Send + Sync>;
type CountsPositions<T> = Box<dyn Fn(&T, Option<u64>) -> Positions + Send + Sync>;

/// How long a timer runs.
pub(super) enum Span<T> {
    Fixed(Duration),
    OfItem(Selector<T, Duration>),
}

impl<T> Span<T> {
    /// For the collection that `item` opens. `option` names it in a refusal.
    #[inline]
    pub fn of(&self, item: &T, option: &str) -> Result<Duration, Refusal> {
        let cause = match self {
            Self::Fixed(span) => return Ok(*span),
            Self::OfItem(select) => match select(item)? {
                Some(Duration::ZERO) => format!("the `{option}` is 0, and must be positive"),
                Some(span) => return Ok(span),
                None => format!("the item would open a group, and gives no `{option}`"),
            },
        };
        Err(Refusal::new(Code::AggregatorConfig, cause))
    }
}

fn is_zero<T>(span: &Option<Span<T>>) -> bool {
    matches!(span, Some(Span::Fixed(Duration::ZERO)))
}

pub(super) struct Options<T> {
    /// Groups, and not batches.
    pub closes_once: bool,
    pub size: Option<Selector<T, u64>>,
    pub fixed_size: Option<u64>,
    pub sequence: Option<Selector<T, u64>>,
    pub sequence_id: Option<Selector<T, u64>>,
    pub first_index: u64,
    pub counts_positions: Option<CountsPositions<T>>,
    pub skip_when: Option<Selector<T, bool>>,
    pub order_by: Option<Selector<T, Rank>>,
    pub distinct_by: Option<Selector<T, String>>,
    pub expect: Option<Selector<T, Vec<String>>>,
    pub starts_when: Option<Selector<T, bool>>,
    pub ends_when: Option<Selector<T, bool>>,
    pub bytes_of: Option<Selector<T, u64>>,
    pub max_bytes: u64,
    pub amount_of: Option<Selector<T, Amount>>,
    pub max_sum: Option<Amount>,
    pub totals_version: u32,
    pub timeout: Option<Span<T>>,
    pub period: Option<Span<T>>,
    pub idle: Option<Span<T>>,
    pub schedule: Option<Schedule>,
    pub own_time: Option<Selector<T, Time>>,
    pub quorum: Option<u64>,
    pub min_at_timeout: Option<u64>,
    pub eviction: Option<Duration>,
}

impl<T> Options<T> {
    /// Whether anything but its content is read from an item.
    #[inline]
    pub fn needs_facts(&self) -> bool {
        self.sequence.is_some()
            || self.skip_when.is_some()
            || self.order_by.is_some()
            || self.distinct_by.is_some()
            || self.bytes_of.is_some()
            || self.amount_of.is_some()
            || self.ends_when.is_some()
    }

    /// Whether no option looks at an item that joins an open collection.
    #[inline(always)]
    pub fn only_counts(&self) -> bool {
        self.size.is_none()
            && self.expect.is_none()
            && self.starts_when.is_none()
            && self.own_time.is_none()
            && self.idle.is_none()
            && !self.needs_facts()
    }

    pub fn new(closes_once: bool) -> Self {
        Self {
            closes_once,
            size: None,
            fixed_size: None,
            sequence: None,
            sequence_id: None,
            first_index: 0,
            counts_positions: None,
            skip_when: None,
            order_by: None,
            distinct_by: None,
            expect: None,
            starts_when: None,
            ends_when: None,
            bytes_of: None,
            max_bytes: u64::MAX,
            amount_of: None,
            max_sum: None,
            totals_version: 0,
            timeout: None,
            period: None,
            idle: None,
            schedule: None,
            own_time: None,
            quorum: None,
            min_at_timeout: None,
            eviction: None,
        }
    }

    /// Refuses an item whose batch a timer would have closed between its own `time` and `now`.
    pub fn check_disorder(&self, item: &T, time: Time, now: Time) -> Result<(), Refusal> {
        if time >= now {
            return Ok(());
        }
        let has_passed = |span: &Option<Span<T>>| {
            let span = span.as_ref().and_then(|span| span.of(item, "").ok());
            span.is_some_and(|span| time + span <= now)
        };
        let next = || self.schedule.as_ref().and_then(|next| next(time));
        let timer = if has_passed(&self.idle) {
            "`idle` time has passed"
        } else if has_passed(&self.period) {
            "`period` has passed"
        } else if next().is_some_and(|next| next <= now) {
            "`schedule` has come"
        } else {
            return Ok(());
        };
        let cause = format!(
            "its time is {time} and the clock is at {now}, so the batch's {timer} since; a \
             `window` gathers by when things happened, in any order"
        );
        Err(Refusal::new(Code::OutOfOrder, cause))
    }

    pub fn closes_without_expect(&self, has_condition: bool) -> bool {
        has_condition
            || self.quorum.is_some()
            || self.min_at_timeout.is_some()
            || self.ends_when.is_some()
    }

    pub fn closes_without_size(&self, has_condition: bool) -> bool {
        self.expect.is_some() || self.closes_without_expect(has_condition)
    }

    pub fn problems(&self, has_condition: bool) -> Vec<String> {
        let for_batches = [
            ("period", self.period.is_some()),
            ("schedule", self.schedule.is_some()),
            ("idle", self.idle.is_some()),
            ("starts_when", self.starts_when.is_some()),
            ("max_bytes", self.bytes_of.is_some()),
            ("max_sum", self.amount_of.is_some()),
        ];
        let for_groups = [
            ("first_index", self.first_index != 0),
            ("expect", self.expect.is_some()),
            ("quorum", self.quorum.is_some()),
            ("min_at_timeout", self.min_at_timeout.is_some()),
            ("eviction", self.eviction.is_some()),
        ];
        let zero = [
            ("max_size", self.fixed_size == Some(0)),
            ("timeout", is_zero(&self.timeout)),
            ("period", is_zero(&self.period)),
            ("idle", is_zero(&self.idle)),
            ("max_bytes", self.max_bytes == 0),
            (
                "max_sum",
                (self.max_sum.as_ref()).is_some_and(|limit| !limit.exceeds(&0.into())),
            ),
            ("quorum", self.quorum == Some(0)),
            ("min_at_timeout", self.min_at_timeout == Some(0)),
        ];
        let set = |options: &[(&'static str, bool)]| -> Vec<_> {
            options
                .iter()
                .filter(|option| option.1)
                .map(|option| option.0)
                .collect()
        };
        let (misplaced, owner) = if self.closes_once {
            (set(&for_batches), "batches")
        } else {
            (set(&for_groups), "groups")
        };
        let closes = self.size.is_some()
            || self.fixed_size.is_some()
            || self.closes_without_size(has_condition)
            || (!self.closes_once && (self.timeout.is_some() || !set(&for_batches).is_empty()));
        let others = [
            (
                "nothing completes it: give it a size or another closing option",
                !closes,
            ),
            (
                "`period` and `timeout` exclude each other",
                self.period.is_some() && self.timeout.is_some(),
            ),
            (
                "`min_at_timeout` needs `timeout`",
                self.min_at_timeout.is_some() && self.timeout.is_none(),
            ),
            (
                "`expect` needs `distinct_by`",
                self.expect.is_some() && self.distinct_by.is_none(),
            ),
        ];
        let misplaced = misplaced
            .into_iter()
            .map(|option| format!("`{option}` is for {owner} only"));
        let zero = set(&zero)
            .into_iter()
            .map(|option| format!("`{option}` must be positive"));
        misplaced
            .chain(zero)
            .chain(set(&others).into_iter().map(String::from))
            .collect()
    }
}
