//! Equality, order and membership.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::Cause;
use super::budget::Budget;
use super::value::Value;
use crate::decimal::Decimal;
use crate::message::{Kind, rfc3339};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
}

impl Comparison {
    /// None is neither less nor greater than anything.
    pub fn holds(self, left: &Value, right: &Value, budget: &Budget) -> Result<bool, Cause> {
        let is = |wanted: fn(Ordering) -> bool| Ok(order(left, right, budget)?.is_some_and(wanted));
        match self {
            Self::Equal => equal(left, right, budget),
            Self::NotEqual => Ok(!equal(left, right, budget)?),
            Self::Less => is(Ordering::is_lt),
            Self::AtMost => is(Ordering::is_le),
            Self::Greater => is(Ordering::is_gt),
            Self::AtLeast => is(Ordering::is_ge),
            Self::In => contains(right, left, budget),
            Self::NotIn => Ok(!contains(right, left, budget)?),
        }
    }
}

fn equal(left: &Value, right: &Value, budget: &Budget) -> Result<bool, Cause> {
    if matches!((left, right), (Value::Json(left), Value::Json(right)) if left == right) {
        return Ok(true);
    }
    Ok(match (left.kind(), right.kind()) {
        (Kind::String, Kind::String) => left.as_text() == right.as_text(),
        (Kind::Number | Kind::Bool, Kind::Number | Kind::Bool) => {
            left.to_number()? == right.to_number()?
        }
        (one, other) => {
            one == other
                && Key::of(left, Case::Kept, budget)? == Key::of(right, Case::Kept, budget)?
        }
    })
}

fn order(left: &Value, right: &Value, budget: &Budget) -> Result<Option<Ordering>, Cause> {
    match (left.kind(), right.kind()) {
        (Kind::Null, _) | (_, Kind::Null) => Ok(None),
        (Kind::Number, Kind::Number) => Ok(Some(left.to_number()?.cmp(&right.to_number()?))),
        _ => {
            let keys = Key::for_order(&[left.clone(), right.clone()], Case::Kept, budget)?;
            if left.kind() != right.kind() {
                return Err(no_order(left, right));
            }
            Ok(keys.first().partial_cmp(&keys.last()))
        }
    }
}

pub(super) fn no_order(left: &Value, right: &Value) -> Cause {
    let (left, right) = (left.kind(), right.kind());
    format!("{left} and {right} have no order; `| number` reads a number from text")
}

fn contains(container: &Value, value: &Value, budget: &Budget) -> Result<bool, Cause> {
    match container.kind() {
        Kind::Null => Ok(false),
        Kind::String => Ok(!value.is_none() && container.to_text().contains(&*value.to_text())),
        Kind::Object => Ok(!matches!(container.item(value), Value::Missing)),
        Kind::Array => {
            // Read once, since the list may be long.
            let wanted = Key::of(value, Case::Kept, budget)?;
            let class = |kind| {
                if kind == Kind::Bool {
                    Kind::Number
                } else {
                    kind
                }
            };
            for item in container
                .items()?
                .filter(|it| class(it.kind()) == class(value.kind()))
            {
                let is_wanted = match &wanted {
                    Key::Text(text) => item.to_text() == *text,
                    _ => Key::of(&item, Case::Kept, budget)? == wanted,
                };
                if is_wanted {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        kind => Err(format!("nothing is `in` {kind}")),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Kept,
    Ignored,
}

/// What a value is compared and sorted by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    None,
    Number(Decimal),
    Time(DateTime<Utc>),
    Text(String),
    List(Vec<Self>),
    Object(BTreeMap<Self, Self>),
}

impl Key {
    /// Two values are equal when these are.
    pub fn of(value: &Value, case: Case, budget: &Budget) -> Result<Self, Cause> {
        let inner = |value: &Value| {
            budget.spend_on_items(1)?;
            Self::of(value, case, budget)
        };
        Ok(match value.kind() {
            Kind::Null => Self::None,
            Kind::Bool | Kind::Number => Self::Number(value.to_number()?),
            Kind::String if case == Case::Ignored => Self::Text(value.to_text().to_lowercase()),
            Kind::String => Self::Text(value.to_text().into_owned()),
            Kind::Array => Self::List(
                value
                    .items()?
                    .map(|it| inner(&it))
                    .collect::<Result<_, _>>()?,
            ),
            Kind::Object => {
                let members = value
                    .members()?
                    .map(|(name, it)| Ok((inner(&name)?, inner(&it)?)));
                Self::Object(members.collect::<Result<_, Cause>>()?)
            }
        })
    }

    /// Keys that put `values` in order. Texts are read as numbers if every value is or spells one,
    /// and as times if all are in RFC 3339.
    pub fn for_order(values: &[Value], case: Case, budget: &Budget) -> Result<Vec<Self>, Cause> {
        let all_as = |read: fn(&Value) -> Option<Self>| {
            let key = |value: &Value| {
                if value.is_none() {
                    Some(Self::None)
                } else {
                    read(value)
                }
            };
            values.iter().map(key).collect::<Option<Vec<_>>>()
        };
        let numbers = all_as(|value| value.to_number().ok().map(Self::Number));
        let times = || all_as(|value| rfc3339(&value.as_text()?).map(Self::Time));
        let plain = || {
            values
                .iter()
                .map(|value| Self::of(value, case, budget))
                .collect()
        };
        numbers.or_else(times).map_or_else(plain, Ok)
    }
}
