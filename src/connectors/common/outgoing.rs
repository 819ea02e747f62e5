//! What is sent for one record, and the ids that it goes by.

use std::sync::Arc;

use gatherer_actors::Digest;

use super::{Incoming, Template};
use crate::message::{Json, Message, Record};

/// AMQP has room for no longer id.
const LONGEST_ID: usize = 255;
/// How many digits of a hash follow the id in an idempotency key.
const HASH_DIGITS: usize = 16;

/// What to send, and the message that its ids and [`Template`](super::Template)s are taken from.
#[derive(Clone, Debug, PartialEq)]
pub struct Outgoing {
    pub(crate) id: Arc<str>,
    pub(crate) message: Message,
    pub(crate) payload: Vec<u8>,
    pub(crate) content_type: &'static str,
    /// The step and the outlet that it left by, where the payload does not say.
    route: [Arc<str>; 2],
    pub(crate) is_repeat: bool,
    /// The idempotency key, once it is [sealed](Self::sealed).
    pub(crate) key: String,
}

impl Outgoing {
    /// The body alone: a string as its text, and anything else as JSON.
    pub fn body(message: Message) -> Self {
        let content_type = match message.body.text() {
            Some(text) if text.trim_start().starts_with('<') => "text/xml; charset=utf-8",
            Some(_) => "text/plain; charset=utf-8",
            None => "application/json",
        };
        let payload = message.body.to_text().into_owned().into();
        Self::new(message, payload, content_type)
    }

    /// As [`body`](Self::body), for one of several copies of a message that may be alike.
    pub(crate) fn body_of(record: &Record) -> Self {
        Self {
            route: [record.step.clone(), record.outlet.clone()],
            ..Self::body(record.message.clone())
        }
    }

    /// Sends this id in place of the message's.
    #[must_use]
    pub fn with_id(self, id: impl Into<Arc<str>>) -> Self {
        let id = id.into();
        Self { id, ..self }
    }

    /// The whole record, as a file would get it.
    pub fn record(record: &Record) -> Self {
        let mut payload = Vec::new();
        record.write_line(&mut payload);
        payload.pop();
        Self::new(record.message.clone(), payload, "application/json")
    }

    fn new(message: Message, payload: Vec<u8>, content_type: &'static str) -> Self {
        Self {
            id: message.id.clone(),
            message,
            payload,
            content_type,
            route: Default::default(),
            is_repeat: false,
            key: String::new(),
        }
    }

    /// Says whether it may have been sent before, so that a 409 may be about that attempt.
    #[must_use]
    pub fn as_repeat(self, is_repeat: bool) -> Self {
        Self { is_repeat, ..self }
    }

    /// Tells it from another result, after a restart too. Only a flow's ids count, since a program
    /// may make up a new one each time.
    #[cfg(feature = "postgres")]
    pub(crate) fn checksum(&self) -> u32 {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

        let id = if self.route[0].is_empty() {
            ""
        } else {
            &*self.id
        };
        xxh3_64_with_seed(&self.payload, xxh3_64(id.as_bytes())) as u32
    }

    /// Gives it its idempotency key, which is the same at every attempt.
    ///
    /// Copies of a message keep its id, and the destination drops whatever repeats a key. So the key
    /// adds a hash of who sends it, and of all that is sent of the message. Its headers and its
    /// place count even if they are not sent, since they may be all that tells two copies apart.
    pub(crate) fn sealed<'a>(
        self,
        sender: &str,
        templates: impl Iterator<Item = &'a Template>,
    ) -> Self {
        let values = Json::array(templates.flat_map(|it| it.steady_values(&self.message)));
        let [step, outlet] = &self.route;
        let index = self.message.sequence.as_ref().and_then(|it| it.index);
        let index = index.map_or_else(String::new, |it| it.to_string());
        let address = [
            sender,
            step,
            outlet,
            &self.message.correlation_id,
            values.as_str(),
            self.message.headers.as_str(),
            &index,
        ];
        let hash = Incoming::fingerprint_of(&self.id, &address, &self.payload);
        let id = at_most(LONGEST_ID - 1 - HASH_DIGITS, &self.id);
        let key = format!("{id}:{hash:.HASH_DIGITS$}");
        Self { key, ..self }
    }
}

/// The key of the batch or group that a message was released from, or else its correlation id.
pub(crate) fn order_key(message: &Message) -> String {
    // A release that was given another correlation id, as by rejoining, goes by that.
    let is_own = |it: &&Json| {
        it.get("id")
            .is_some_and(|id| id.to_text() == *message.correlation_id)
    };
    match message.aggregation.as_ref().filter(is_own) {
        Some(aggregation) => aggregation.get("key").unwrap_or_default().to_text().into(),
        None => message.correlation_id.to_string(),
    }
}

/// An id, or its SHA-256 if it is too long for a header.
pub(crate) fn short_id(id: &str) -> String {
    at_most(LONGEST_ID, id)
}

fn at_most(bytes: usize, id: &str) -> String {
    if id.len() <= bytes {
        id.to_owned()
    } else {
        Digest::Sha256.hex(id)
    }
}

/// The id of a message that came with this idempotency key. It is the key, unless that was made
/// from the id in another header, as ours are.
pub(crate) fn id_behind(key: String, id: Option<String>) -> String {
    id.filter(|id| {
        key.strip_prefix(id)
            .is_some_and(|rest| rest.starts_with(':'))
    })
    .unwrap_or(key)
}
