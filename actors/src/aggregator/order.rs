//! The order of the items in a release.

use std::cmp::Ordering;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Time;

/// The room that a list makes at its second value.
const SEVERAL_BYTES: usize = 448;

/// A value that items are ordered by. Numbers sort before text, and text before lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rank(Value);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Value {
    /// The nearest float, as bits that sort; and what a large integer differs from that by.
    Number(i64, i64),
    Text(Box<str>),
    List(Box<[Rank]>),
    /// A `Number`, and a remainder that is not zero.
    Precise(Box<(i64, i64, Box<[i32]>)>),
}

impl Value {
    /// Orders the kinds, and numbers among themselves.
    fn key(&self) -> (u8, i64, i64, &[i32]) {
        match self {
            Self::Number(nearest, rest) => (0, *nearest, *rest, &[0]),
            Self::Precise(number) => (0, number.0, number.1, &number.2),
            Self::Text(_) => (1, 0, 0, &[]),
            Self::List(_) => (2, 0, 0, &[]),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a, a_rest), Self::Number(b, b_rest)) => (a, a_rest).cmp(&(b, b_rest)),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            _ => self.key().cmp(&other.key()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Rank {
    /// Orders the numbers that share this rank by `remainder`, a decimal of any length such as
    /// `-0.0025`. The rank itself has the remainder 0. A rank that is no number stays as it is.
    pub fn with_remainder(self, remainder: &str) -> Self {
        let sign = if remainder.starts_with('-') { -1 } else { 1 };
        let digits = remainder.bytes().filter(u8::is_ascii_digit);
        let mut digits: Vec<_> = digits.skip_while(|digit| *digit == b'0').collect();
        let decimals = remainder.split_once('.').map_or(0, |(_, it)| it.len());
        let exponent = digits.len() as i32 - decimals as i32;
        while digits.pop_if(|digit| *digit == b'0').is_some() {}
        let (Value::Number(nearest, rest), false) = (&self.0, digits.is_empty()) else {
            return self;
        };
        // The closing 0 puts a shorter remainder nearer to zero than one that begins with it.
        let sortable = [1, exponent]
            .into_iter()
            .chain(digits.into_iter().map(i32::from))
            .chain([0]);
        let sortable = sortable.map(|place| place * sign).collect();
        Self(Value::Precise(Box::new((*nearest, *rest, sortable))))
    }

    /// A number with more digits than a double: the nearest double, and what orders the numbers
    /// that share it. That is 0 for the double itself, and for an integer its distance from it.
    pub fn number(nearest: f64, rest: i64) -> Self {
        // Adding zero makes -0 equal to 0. A negative float's other bits count downward.
        let bits = (nearest + 0.0).to_bits().cast_signed();
        Self(Value::Number(
            if bits < 0 { bits ^ i64::MAX } else { bits },
            rest,
        ))
    }
}

impl From<f64> for Rank {
    fn from(number: f64) -> Self {
        Self::number(number, 0)
    }
}

impl From<i128> for Rank {
    fn from(number: i128) -> Self {
        let nearest = number as f64;
        let rest = (number - nearest as i128).clamp(i64::MIN.into(), i64::MAX.into());
        Self::number(nearest, rest as i64)
    }
}

impl From<Time> for Rank {
    fn from(time: Time) -> Self {
        i128::from(time.as_millis()).into()
    }
}

/// Like a [`Time`], but to the nanosecond.
impl From<DateTime<Utc>> for Rank {
    fn from(time: DateTime<Utc>) -> Self {
        let nanos = time.timestamp_subsec_nanos() % 1_000_000;
        Self::number(time.timestamp_millis() as f64, nanos.into())
    }
}

impl From<String> for Rank {
    fn from(text: String) -> Self {
        Self(Value::Text(text.into()))
    }
}

/// Compares member by member.
impl From<Vec<Rank>> for Rank {
    fn from(members: Vec<Rank>) -> Self {
        Self(Value::List(members.into()))
    }
}

/// An item's place in its group. Items that have a rank come first, ascending; the rest, and ties,
/// by arrival.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(pub(super) Option<Rank>, pub(super) u64);

impl Position {
    /// What `order_by` gave for the item, or else its sequence index.
    pub fn rank(&self) -> Option<&Rank> {
        self.0.as_ref()
    }

    /// How many items joined the group before it.
    pub fn arrival(&self) -> u64 {
        self.1
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.is_none(), &self.0, self.1).cmp(&(other.0.is_none(), &other.0, other.1))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A list that takes values as they arrive and sorts them once, at the end. For a [`Fold`](crate::Fold)'s state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ordered<V>(
    Vec<V>,
    /// The rank of each value that has one, with its place in the list.
    Vec<(Rank, usize)>,
);

impl<V> Ordered<V> {
    /// Adds the latest value.
    #[inline(always)]
    pub fn push(&mut self, value: V, position: Position) {
        if let Some(rank) = position.0 {
            self.1.push((rank, self.0.len()));
        }
        // Many groups never get a second item, and those that do mostly get several.
        match self.0.capacity() {
            0 => self.0.reserve_exact(1),
            1 if self.0.len() == 1 => self.0.reserve(SEVERAL_BYTES / size_of::<V>().max(1)),
            _ => {}
        }
        self.0.push(value);
    }

    /// Adds the values of `other`, as if they had arrived after these.
    pub fn append(&mut self, Self(values, ranks): Self) {
        let moved = |(rank, place)| (rank, place + self.0.len());
        self.1.extend(ranks.into_iter().map(moved));
        self.0.extend(values);
    }

    /// The values, in order of arrival.
    pub fn arrived(&self) -> &[V] {
        &self.0
    }

    /// The values, in order of position.
    pub fn into_vec(self) -> Vec<V> {
        let Self(values, mut ranks) = self;
        if ranks.is_empty() || (ranks.len() == values.len() && ranks.is_sorted()) {
            return values;
        }
        ranks.sort_unstable();
        let mut values: Vec<_> = values.into_iter().map(Some).collect();
        let mut sorted = Vec::with_capacity(values.len());
        sorted.extend(
            ranks
                .iter()
                .filter_map(|(_, place)| values.get_mut(*place)?.take()),
        );
        sorted.extend(values.into_iter().flatten());
        sorted
    }
}

impl<V> Default for Ordered<V> {
    fn default() -> Self {
        Self(Vec::new(), Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_sort_by_value_whatever_their_type() {
        let big = 1i128 << 62;
        let ranks: [Rank; 10] = [
            i128::MIN.into(),
            (-2.5).into(),
            (-2i128).into(),
            0.5.into(),
            (big - 1).into(),
            big.into(),
            (big + 1).into(),
            i128::MAX.into(),
            String::new().into(),
            vec![Rank::from(0.0)].into(),
        ];
        assert!(ranks.is_sorted_by(|a, b| a < b));
        assert_eq!(Rank::from(-0.0), Rank::from(0i128));
    }
}
