//! What travels through a flow: JSON values, messages, and the records that leave it.

mod aggregation;
mod check;
mod envelope;
mod json;
mod json_path;
mod record;
mod scan;
mod sequence;
mod splice;
mod stored;
mod surroundings;
#[cfg(test)]
mod tests;
mod time;
mod write;

use std::sync::Arc;

use gatherer_actors::Time;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use aggregation::Aggregation;
pub(crate) use envelope::Envelope;
pub use envelope::EnvelopeError;
pub use json::{Elements, Json, JsonError, Kind, Members};
pub(crate) use json_path::JsonPath;
pub use record::Record;
pub use sequence::{Parent, Sequence};
pub(crate) use splice::{ListEnd, ListPlace};
pub(crate) use surroundings::Surroundings;
pub use time::{TimeError, parse_time};
pub(crate) use time::{ZONES, rfc3339};
#[cfg(feature = "kafka")]
pub(crate) use write::Object;

/// A body with its identity and headers. Cloning one copies no text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Names this message.
    pub id: Arc<str>,
    /// Names what this message belongs to.
    pub correlation_id: Arc<str>,
    /// Its place among the parts of a whole.
    pub sequence: Option<Sequence>,
    /// An object.
    pub headers: Json,
    /// Any value. Text and XML are strings.
    pub body: Json,
    /// When it happened, if it says.
    pub at: Option<Time>,
    /// How it was gathered: the `aggregation` member of its record.
    pub aggregation: Option<Json>,
    /// Why a step turned it away.
    pub error: Option<Arc<Failure>>,
    /// The `file` and the `line` that it was read from, if its flow reads them. No record shows it.
    pub source: Option<Json>,
}

impl Message {
    /// A message with a fresh UUID as its id and correlation id.
    pub fn new(body: Json) -> Self {
        Self::with_id(uuid_text(Uuid::new_v4()), body)
    }

    /// A message with `id` as its id and correlation id.
    pub fn with_id(id: impl Into<Arc<str>>, body: Json) -> Self {
        let id = id.into();
        Self {
            correlation_id: Arc::clone(&id),
            id,
            sequence: None,
            headers: Json::EMPTY_OBJECT,
            body,
            at: None,
            aggregation: None,
            error: None,
            source: None,
        }
    }

    /// The correlation id, unless the id only stands in for it. The two then share their text.
    pub(crate) fn own_correlation_id(&self) -> Option<&str> {
        (!Arc::ptr_eq(&self.id, &self.correlation_id)).then_some(&self.correlation_id)
    }

    /// For a message that has been decoded: a correlation id that equals the id stands for it again.
    #[cfg(feature = "cluster")]
    pub(crate) fn with_shared_ids(mut self) -> Self {
        if self.correlation_id == self.id {
            self.correlation_id = Arc::clone(&self.id);
        }
        self
    }

    /// This message as it came, with the reason that it was turned away.
    pub fn failed(mut self, code: impl Into<String>, message: impl ToString) -> Self {
        self.error = Some(Arc::new(Failure {
            code: code.into(),
            message: message.to_string(),
        }));
        self
    }
}

/// The `error` member of a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// A fixed name for programs, such as `GROUP_COMPLETED`.
    pub code: String,
    /// The cause, for people.
    pub message: String,
}

impl Failure {
    /// The object that a record shows.
    pub fn to_json(&self) -> Json {
        Json::object([
            ("code", Json::string(&self.code)),
            ("message", Json::string(&self.message)),
        ])
    }
}

/// A UUID in the form that ids take.
pub(crate) fn uuid_text(id: Uuid) -> Arc<str> {
    Arc::from(&*id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}
