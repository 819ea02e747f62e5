//! How a message is serialized.
//!
//! Bincode has no field names, so a field cannot be added to what stores already hold. A `source`
//! therefore travels in `headers`, which is then the pair of the two, where it is otherwise an object.

use std::borrow::Cow;
use std::sync::Arc;

use gatherer_actors::Time;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Failure, Json, Kind, Message, Sequence};

#[derive(Serialize, Deserialize)]
#[serde(rename = "Message")]
struct Stored<'a> {
    id: Cow<'a, Arc<str>>,
    correlation_id: Cow<'a, Arc<str>>,
    sequence: Option<Cow<'a, Sequence>>,
    headers: Cow<'a, Json>,
    body: Cow<'a, Json>,
    at: Option<Time>,
    aggregation: Option<Cow<'a, Json>>,
    error: Option<Cow<'a, Arc<Failure>>>,
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let headers = match (&self.source, self.headers.kind()) {
            (None, kind) if kind != Kind::Array => Cow::Borrowed(&self.headers),
            (source, _) => Cow::Owned(Json::array([&self.headers].into_iter().chain(source))),
        };
        let stored = Stored {
            id: Cow::Borrowed(&self.id),
            correlation_id: Cow::Borrowed(&self.correlation_id),
            sequence: self.sequence.as_ref().map(Cow::Borrowed),
            headers,
            body: Cow::Borrowed(&self.body),
            at: self.at,
            aggregation: self.aggregation.as_ref().map(Cow::Borrowed),
            error: self.error.as_ref().map(Cow::Borrowed),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(deserializer)?;
        let mut pair = stored.headers.elements();
        let (headers, source) = (pair.next(), pair.next());
        Ok(Self {
            id: stored.id.into_owned(),
            correlation_id: stored.correlation_id.into_owned(),
            sequence: stored.sequence.map(Cow::into_owned),
            headers: headers.unwrap_or_else(|| stored.headers.into_owned()),
            body: stored.body.into_owned(),
            at: stored.at,
            aggregation: stored.aggregation.map(Cow::into_owned),
            error: stored.error.map(Cow::into_owned),
            source,
        })
    }
}

#[cfg(test)]
mod tests {
    use gatherer_actors::Codec;

    use super::*;

    #[test]
    fn a_message_comes_back_with_its_source_or_without_one() {
        let mut message = Message::new(Json::from(1)).failed("CODE", "cause");
        for source in [None, Json::parse(r#"{"file":"a","line":2}"#).ok()] {
            message.source = source;
            for codec in [Codec::Bincode, Codec::SelfDescribing] {
                let bytes = codec.to_bytes(&message).unwrap();
                assert_eq!(Codec::from_bytes::<Message>(&bytes).unwrap(), message);
            }
        }
    }
}
