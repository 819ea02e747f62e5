//! The state of each kind of fold, and what an item adds to it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use gatherer_actors::{Ordered, Position, Refusal};
use serde::{Deserialize, Serialize};

use super::percentile::Percentile;
use crate::decimal::Decimal;
use crate::expression::Expression;
use crate::message::{Json, Kind, rfc3339};
use crate::steps::number;

/// Makes a fold's state before any value.
type Empty = fn() -> Fold;

pub(super) const KINDS: &[(&str, Empty)] = &[
    ("count", || Fold::Count(0)),
    ("sum", || Fold::Sum(Total::default())),
    ("min", || Fold::Min(Extreme::default())),
    ("max", || Fold::Max(Extreme::default())),
    ("avg", || Fold::Avg(Total::default())),
    ("median", || {
        Fold::Percentile(Box::new(Percentile::median()))
    }),
    // Its options say which.
    ("percentile", || Fold::Lost),
    ("first", || Fold::First(None)),
    ("last", || Fold::Last(None)),
    ("list", || Fold::List(Ordered::default())),
    ("distinct", || Fold::Distinct(BTreeMap::new())),
];

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::steps) enum Fold {
    Count(u64),
    Sum(Total),
    Min(Extreme),
    Max(Extreme),
    Avg(Total),
    First(Option<(Position, Json)>),
    Last(Option<(Position, Json)>),
    List(Ordered<Json>),
    /// The first of each value, by its canonical text.
    Distinct(BTreeMap<String, (Position, Json)>),
    /// Stands for folds that an edit of the flow has removed.
    Lost,
    Percentile(Box<Percentile>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::steps) struct Total {
    pub sum: Decimal,
    pub count: u64,
    pub skipped: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::steps) struct Extreme {
    pub best: Option<Measure>,
    pub skipped: u64,
}

/// A value that has an order.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::steps) enum Measure {
    Number(Decimal),
    /// Seconds and nanoseconds since 1970, and the text as it was written.
    Time((i64, u32), Json),
}

/// As much of a value as its fold needs.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::steps) enum Value {
    None,
    Counted,
    Measured(Measure),
    Kept(Json),
}

impl Measure {
    fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => Some(own.cmp(other)),
            (Self::Time(own, _), Self::Time(other, _)) => Some(own.cmp(other)),
            _ => None,
        }
    }
}

impl Extreme {
    /// Not if one has numbers and the other times.
    fn compares_with(&self, other: &Self) -> bool {
        (self.best.as_ref().zip(other.best.as_ref()))
            .is_none_or(|(own, it)| own.order(it).is_some())
    }

    fn offer(&mut self, new: Measure, wanted: Ordering) {
        if (self.best.as_ref()).is_none_or(|best| new.order(best) == Some(wanted)) {
            self.best = Some(new);
        }
    }
}

impl Fold {
    /// What this kind of fold keeps of `value`, which the expression `of` gave.
    pub fn read(&self, of: &Expression, value: Option<Json>) -> Result<Value, Refusal> {
        let Some(value) = value else {
            return Ok(Value::None);
        };
        Ok(match self {
            Self::Count(_) => Value::Counted,
            Self::Min(_) | Self::Max(_)
                if let Some(time) = value.text().and_then(|it| rfc3339(&it)) =>
            {
                let instant = (time.timestamp(), time.timestamp_subsec_nanos());
                Value::Measured(Measure::Time(instant, value.detached()))
            }
            Self::Sum(_) | Self::Min(_) | Self::Max(_) | Self::Avg(_) | Self::Percentile(_) => {
                Value::Measured(Measure::Number(number::of(of, &value)?))
            }
            _ => Value::Kept(value.detached()),
        })
    }

    pub fn can_take(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Min(extreme) | Self::Max(extreme), Value::Measured(new)) => {
                (extreme.best.as_ref())
                    .is_none_or(|best| std::mem::discriminant(best) == std::mem::discriminant(new))
            }
            _ => true,
        }
    }

    pub fn apply(&mut self, value: Value, position: &Position) {
        match (self, value) {
            (Self::Count(count), Value::Counted) => *count += 1,
            (Self::Sum(total) | Self::Avg(total), Value::Measured(Measure::Number(more))) => {
                total.sum += &more;
                total.count += 1;
            }
            (Self::Sum(total) | Self::Avg(total), Value::None) => total.skipped += 1,
            (Self::Min(least), Value::Measured(new)) => least.offer(new, Ordering::Less),
            (Self::Max(greatest), Value::Measured(new)) => greatest.offer(new, Ordering::Greater),
            (Self::Min(extreme) | Self::Max(extreme), Value::None) => extreme.skipped += 1,
            (Self::Percentile(all), Value::Measured(Measure::Number(new))) => all.add(new, 1),
            (Self::Percentile(all), Value::None) => all.skipped += 1,
            (Self::First(first), Value::Kept(new))
                if first.as_ref().is_none_or(|(at, _)| position < at) =>
            {
                *first = Some((position.clone(), new));
            }
            (Self::Last(last), Value::Kept(new))
                if last.as_ref().is_none_or(|(at, _)| position > at) =>
            {
                *last = Some((position.clone(), new));
            }
            (Self::List(list), Value::Kept(new)) => list.push(new, position.clone()),
            (Self::Distinct(seen), Value::Kept(new)) => {
                let text = new.canonical().to_string();
                if seen.get(&text).is_none_or(|(at, _)| position < at) {
                    seen.insert(text, (position.clone(), new));
                }
            }
            _ => {}
        }
    }

    /// Adds what another fold of this kind has taken.
    pub fn combine(&mut self, other: Self) {
        let wanted = match self {
            Self::Min(_) => Ordering::Less,
            _ => Ordering::Greater,
        };
        match (&mut *self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(total), Self::Sum(more)) | (Self::Avg(total), Self::Avg(more)) => {
                total.sum += &more.sum;
                total.count += more.count;
                total.skipped += more.skipped;
            }
            (Self::Min(own), Self::Min(other)) | (Self::Max(own), Self::Max(other))
                if own.compares_with(&other) =>
            {
                own.skipped += other.skipped;
                other.best.into_iter().for_each(|it| own.offer(it, wanted));
            }
            (Self::First(_), Self::First(kept)) | (Self::Last(_), Self::Last(kept)) => {
                (kept.into_iter()).for_each(|(at, value)| self.apply(Value::Kept(value), &at));
            }
            (Self::List(list), Self::List(more)) => list.append(more),
            (Self::Distinct(seen), Self::Distinct(more)) => {
                for (text, (position, value)) in more {
                    if seen.get(&text).is_none_or(|(at, _)| position < *at) {
                        seen.insert(text, (position, value));
                    }
                }
            }
            (Self::Percentile(all), Self::Percentile(more)) => all.combine(*more),
            _ => *self = Self::Lost,
        }
    }

    pub fn value(&self) -> Json {
        match self {
            Self::Count(count) => (*count).into(),
            Self::Sum(total) => Json::decimal(&total.sum),
            Self::Avg(total) => (total.sum.quotient(&total.count.into()))
                .map_or(Json::NULL, |mean| Json::decimal(&mean)),
            Self::Min(extreme) | Self::Max(extreme) => match &extreme.best {
                Some(Measure::Number(number)) => Json::decimal(number),
                Some(Measure::Time(_, written)) => written.clone(),
                None => Json::NULL,
            },
            Self::First(kept) | Self::Last(kept) => {
                kept.as_ref().map_or(Json::NULL, |(_, value)| value.clone())
            }
            Self::List(list) => Json::array(list.clone().into_vec()),
            Self::Distinct(seen) => {
                let mut values: Vec<_> = seen.values().collect();
                values.sort_by_key(|(position, _)| position);
                Json::array(values.into_iter().map(|(_, value)| value))
            }
            Self::Percentile(all) => all.value().map_or(Json::NULL, |it| Json::decimal(&it)),
            Self::Lost => Json::NULL,
        }
    }

    /// How many items had no value, for the folds whose result does not show it.
    pub fn skipped(&self) -> u64 {
        match self {
            Self::Sum(total) | Self::Avg(total) => total.skipped,
            Self::Min(extreme) | Self::Max(extreme) => extreme.skipped,
            Self::Percentile(all) => all.skipped,
            _ => 0,
        }
    }

    /// The length of [`Self::value`], if that is a list which grows with the items.
    pub fn length(&self) -> Option<usize> {
        match self {
            Self::List(list) => Some(list.arrived().len()),
            Self::Distinct(seen) => Some(seen.len()),
            _ => None,
        }
    }

    /// Whether `value` is in [`Self::value`], if a lookup can tell.
    pub fn contains(&self, value: &Json) -> Option<bool> {
        let Self::Distinct(seen) = self else {
            return None;
        };
        // A number that is not there as written may be there in another form, such as `1.0`.
        let is_there = seen.contains_key(value.canonical().as_str());
        (is_there || value.kind() == Kind::String).then_some(is_there)
    }
}
