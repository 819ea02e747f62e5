//! The names that an expression can read.

use gatherer_actors::Time;

use super::value::Value;
use crate::message::{Json, Message};

/// What an expression is evaluated over.
#[derive(Clone, Copy)]
pub struct Scope<'a>(Over<'a>);

#[derive(Clone, Copy)]
enum Over<'a> {
    Nothing,
    Message(&'a Message, Time),
    Folds(u64, &'a dyn Folds),
}

/// The folds of an open collection.
///
/// A condition is tried after every item, so writing out a whole list for it would make each item
/// cost as much as all before it. The last two methods answer the usual questions without that.
pub trait Folds {
    /// The names of all of them.
    fn names(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The value of one.
    fn value(&self, _name: &str) -> Json {
        Json::NULL
    }

    /// How many values it holds, if it is a list.
    fn length(&self, _name: &str) -> Option<usize> {
        None
    }

    /// Whether it holds `value`, if it is a list and can tell at once.
    fn contains(&self, _name: &str, _value: &Json) -> Option<bool> {
        None
    }
}

/// A merge without folds.
impl Folds for () {}

impl<'a> Scope<'a> {
    pub(super) const EMPTY: Self = Self(Over::Nothing);

    /// A message, at the time `now`.
    pub fn of(message: &'a Message, now: Time) -> Self {
        Self(Over::Message(message, now))
    }

    /// An open collection: how many items it has, and its folds.
    pub fn of_folds(count: u64, folds: &'a dyn Folds) -> Self {
        Self(Over::Folds(count, folds))
    }

    pub(super) fn folds(self) -> &'a dyn Folds {
        match self.0 {
            Over::Folds(_, folds) => folds,
            _ => &(),
        }
    }

    /// The message's own time.
    pub(super) fn at(self) -> Option<Time> {
        match self.0 {
            Over::Message(message, _) => message.at,
            _ => None,
        }
    }

    /// What a name stands for, if the message holds that as JSON.
    pub(super) fn json(self, name: Name) -> Option<&'a Json> {
        match (self.0, name) {
            (Over::Message(message, _), Name::Body) => Some(&message.body),
            (Over::Message(message, _), Name::Headers) => Some(&message.headers),
            _ => None,
        }
    }

    pub(super) fn get(self, name: Name) -> Value {
        self.find(name).unwrap_or(Value::NULL)
    }

    fn find(self, name: Name) -> Option<Value> {
        let time = |time: Time| Value::Number(time.as_millis().into());
        Some(match (self.0, name) {
            (Over::Message(message, _), Name::Body) => Value::Json(message.body.clone()),
            (Over::Message(message, _), Name::Headers) => Value::Json(message.headers.clone()),
            (Over::Message(message, _), Name::Id) => Value::Text(message.id.clone()),
            (Over::Message(message, _), Name::CorrelationId) => {
                Value::Text(message.correlation_id.clone())
            }
            (Over::Message(message, _), Name::Sequence) => {
                Value::Json(message.sequence.as_ref()?.to_json())
            }
            (Over::Message(message, _), Name::Aggregation) => {
                Value::Json(message.aggregation.clone()?)
            }
            (Over::Message(message, _), Name::Error) => {
                Value::Json(message.error.as_ref()?.to_json())
            }
            (Over::Message(message, _), Name::Source) => Value::Json(message.source.clone()?),
            (Over::Message(message, _), Name::At) => time(message.at?),
            (Over::Message(_, now), Name::Now) => time(now),
            (Over::Folds(count, _), Name::Count) => Value::Number(count.into()),
            (Over::Folds(_, folds), Name::Fields) => {
                let names = folds.names().into_iter();
                Value::Json(Json::object(names.map(|name| (name, folds.value(name)))))
            }
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Body,
    Headers,
    Id,
    CorrelationId,
    Sequence,
    Aggregation,
    Error,
    Source,
    At,
    Now,
    Count,
    Fields,
}

impl Name {
    pub const OF_A_MESSAGE: &[Self] = &[
        Self::Body,
        Self::Headers,
        Self::Id,
        Self::CorrelationId,
        Self::Sequence,
        Self::Aggregation,
        Self::Error,
        Self::Source,
        Self::At,
        Self::Now,
    ];
    pub const OF_FOLDS: &[Self] = &[Self::Count, Self::Fields];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Body => "body",
            Self::Headers => "headers",
            Self::Id => "id",
            Self::CorrelationId => "correlation_id",
            Self::Sequence => "sequence",
            Self::Aggregation => "aggregation",
            Self::Error => "error",
            Self::Source => "source",
            Self::At => "at",
            Self::Now => "now",
            Self::Count => "count",
            Self::Fields => "fields",
        }
    }
}
