//! The names that an expression can read.

use gatherer_actors::Time;

use crate::message::{Json, Message};

/// What an expression is evaluated over.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a>(Over<'a>);

#[derive(Clone, Copy, Debug)]
enum Over<'a> {
    Nothing,
    Message(&'a Message, Time),
    Folds(u64, &'a Json),
}

impl<'a> Scope<'a> {
    pub(super) const EMPTY: Self = Self(Over::Nothing);

    /// A message, at the time `now`.
    pub fn of(message: &'a Message, now: Time) -> Self {
        Self(Over::Message(message, now))
    }

    /// An open collection: how many items it has, and the object of its folds.
    pub fn of_folds(count: u64, fields: &'a Json) -> Self {
        Self(Over::Folds(count, fields))
    }

    pub(super) fn get(self, name: Name) -> Json {
        self.find(name).unwrap_or_default()
    }

    fn find(self, name: Name) -> Option<Json> {
        Some(match (self.0, name) {
            (Over::Message(message, _), Name::Body) => message.body.clone(),
            (Over::Message(message, _), Name::Headers) => message.headers.clone(),
            (Over::Message(message, _), Name::Id) => Json::string(&message.id),
            (Over::Message(message, _), Name::CorrelationId) => {
                Json::string(&message.correlation_id)
            }
            (Over::Message(message, _), Name::Sequence) => message.sequence.as_ref()?.to_json(),
            (Over::Message(message, _), Name::Aggregation) => message.aggregation.clone()?,
            (Over::Message(message, _), Name::Error) => message.error.as_ref()?.to_json(),
            (Over::Message(_, now), Name::Now) => now.as_millis().into(),
            (Over::Folds(count, _), Name::Count) => count.into(),
            (Over::Folds(_, fields), Name::Fields) => fields.clone(),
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
            Self::Now => "now",
            Self::Count => "count",
            Self::Fields => "fields",
        }
    }
}
