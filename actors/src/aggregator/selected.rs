//! What the closures of an aggregator's options may return.

use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::{Code, Rank, Refusal, Time};

/// What a closure that selects a `V` from an item may return: a value that converts to `V`, an
/// `Option` of one if the item may have none, or a `Result` of either to refuse the item.
///
/// | `V` | from |
/// |---|---|
/// | `u64`, `i128` | any integer; a negative one is no `u64`, and refuses the item |
/// | `bool` | `bool`; none is false |
/// | `String` | `String`, `&'static str`, `char`, any integer, `Uuid` |
/// | [`Rank`] | any integer, `f32`, `f64`, `String`, [`Time`], `DateTime<Utc>`, `Rank` |
/// | [`Time`] | `Time`, `DateTime<Utc>` |
/// | `Duration` | `Duration` |
/// | `Vec<String>` | a `Vec` or an array of anything with `ToString` |
///
/// It cannot borrow from the item, so write `|line| line.id.clone()`. For an id of several fields,
/// write `|line| format!("{}/{}", line.order, line.index)`.
#[diagnostic::on_unimplemented(
    message = "this option cannot take a `{Self}`",
    note = "return something that gives a `{V}`, or an `Option` or a `Result<_, Refusal>` of it"
)]
pub trait Selected<V> {
    /// The value, if there is one.
    fn selected(self) -> Result<Option<V>, Refusal>;
}

impl<V, S: Selected<V>> Selected<V> for Option<S> {
    fn selected(self) -> Result<Option<V>, Refusal> {
        self.map_or(Ok(None), S::selected)
    }
}

impl<V, S: Selected<V>> Selected<V> for Result<S, Refusal> {
    fn selected(self) -> Result<Option<V>, Refusal> {
        self?.selected()
    }
}

macro_rules! selected {
    ($value:ty, $convert:expr, $($from:ty),+) => {$(
        impl Selected<$value> for $from {
            #[inline]
            fn selected(self) -> Result<Option<$value>, Refusal> {
                $convert(self).map(Some)
            }
        }
    )+};
}

fn whole<From: Copy + std::fmt::Display, To: TryFrom<From>>(number: From) -> Result<To, Refusal> {
    To::try_from(number)
        .map_err(|_| Refusal::new(Code::AggregatorConfig, format!("{number} is out of range")))
}

fn text(value: impl ToString) -> Result<String, Refusal> {
    Ok(value.to_string())
}

fn rank(value: impl Into<Rank>) -> Result<Rank, Refusal> {
    Ok(value.into())
}

fn rank_as<Wider: Into<Rank>>(value: impl Into<Wider>) -> Result<Rank, Refusal> {
    rank(value.into())
}

fn whole_rank<From: Copy + std::fmt::Display>(number: From) -> Result<Rank, Refusal>
where
    i128: TryFrom<From>,
{
    whole::<From, i128>(number).map(Rank::from)
}

selected!(
    u64, whole, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
);
selected!(
    i128, whole, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
);
selected!(
    String,
    text,
    u8,
    u16,
    u32,
    u64,
    u128,
    usize,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize,
    char,
    &'static str,
    uuid::Uuid
);
selected!(
    Rank, whole_rank, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
);
selected!(Rank, rank, f64, String, Time, DateTime<Utc>, Rank);
selected!(Rank, rank_as::<f64>, f32);
selected!(Duration, Ok, Duration);
selected!(Time, Ok, Time);
selected!(Time, |time| Ok(Time::from(time)), DateTime<Utc>);
selected!(String, Ok, String);
selected!(bool, Ok, bool);

impl<S: ToString> Selected<Vec<String>> for Vec<S> {
    fn selected(self) -> Result<Option<Vec<String>>, Refusal> {
        Ok(Some(self.iter().map(S::to_string).collect()))
    }
}

impl<S: ToString, const N: usize> Selected<Vec<String>> for [S; N] {
    fn selected(self) -> Result<Option<Vec<String>>, Refusal> {
        Vec::from(self).selected()
    }
}

pub(crate) type Selector<T, V> = Box<dyn Fn(&T) -> Result<Option<V>, Refusal> + Send + Sync>;

pub(crate) fn selector<T, V, S: Selected<V>>(
    select: impl Fn(&T) -> S + Send + Sync + 'static,
) -> Option<Selector<T, V>> {
    Some(Box::new(move |item| select(item).selected()))
}

/// What the option selects from the item; none if the option is not set.
#[inline]
pub(crate) fn select<T, V>(
    option: &Option<Selector<T, V>>,
    item: &T,
) -> Result<Option<V>, Refusal> {
    option.as_ref().map_or(Ok(None), |select| select(item))
}
