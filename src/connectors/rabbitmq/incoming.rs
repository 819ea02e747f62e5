//! What a delivery says, in our terms.

use std::collections::BTreeMap;

use lapin::message::Delivery;
use lapin::types::{AMQPValue, ShortString};

use super::ID;
use super::frames::{FLAW, as_text};
use crate::connectors::common::Incoming;
use crate::connectors::common::outgoing::id_behind;
use crate::message::Json;

pub(super) fn incoming(delivery: Delivery, place: &str) -> Incoming {
    let properties = &delivery.properties;
    let text = |value: &Option<ShortString>| {
        value
            .as_ref()
            .filter(|it| !it.is_empty())
            .map(ToString::to_string)
    };
    let mut headers: BTreeMap<_, _> = (properties.headers().iter().flatten())
        .map(|(name, value)| (name.as_str(), json(value)))
        .collect();
    let own = [
        ("exchange", Some(delivery.exchange.to_string())),
        ("routing_key", Some(delivery.routing_key.to_string())),
        ("content_type", text(properties.content_type())),
        ("content_encoding", text(properties.content_encoding())),
        ("reply_to", text(properties.reply_to())),
        ("type", text(properties.kind())),
    ];
    headers.extend(
        own.into_iter()
            .filter_map(|(name, it)| Some((name, Json::string(&it?)))),
    );
    let header = |name| headers.get(name).map(|it: &Json| it.to_text().into_owned());
    let key = text(properties.message_id());
    let correlation_id = text(properties.correlation_id());
    let address = [
        delivery.exchange.as_str(),
        delivery.routing_key.as_str(),
        correlation_id.as_deref().unwrap_or_default(),
    ];
    let fingerprint = |key: &String| Incoming::fingerprint_of(key, &address, &delivery.data);
    let origin = format!("a message from {place}");
    Incoming {
        fingerprint: key.as_ref().map(fingerprint),
        id: key.map(|key| id_behind(key, header(ID))),
        correlation_id,
        is_redelivery: delivery.redelivered,
        flaw: header(FLAW),
        ..Incoming::new(origin, delivery.data, Json::object(headers))
    }
}

/// The client has already refused values that nest more deeply than JSON may.
fn json(value: &AMQPValue) -> Json {
    let whole = |number: i128| Json::from(number);
    match value {
        AMQPValue::Boolean(truth) => (*truth).into(),
        AMQPValue::ShortShortInt(number) => whole((*number).into()),
        AMQPValue::ShortShortUInt(number) => whole((*number).into()),
        AMQPValue::ShortInt(number) => whole((*number).into()),
        AMQPValue::ShortUInt(number) => whole((*number).into()),
        AMQPValue::LongInt(number) => whole((*number).into()),
        AMQPValue::LongUInt(number) => whole((*number).into()),
        AMQPValue::LongLongInt(number) => whole((*number).into()),
        AMQPValue::Timestamp(seconds) => whole((*seconds).into()),
        AMQPValue::Float(number) => Json::parse(&number.to_string()).unwrap_or_default(),
        AMQPValue::Double(number) => Json::float(*number).unwrap_or_default(),
        AMQPValue::DecimalValue(it) => {
            // lapin reads the signed mantissa as unsigned.
            Json::parse(&format!("{}e-{}", it.value.cast_signed(), it.scale)).unwrap_or_default()
        }
        AMQPValue::ShortString(text) => Json::string(text.as_str()),
        AMQPValue::LongString(text) => Json::string(&as_text(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => Json::string(&as_text(bytes.as_slice())),
        AMQPValue::FieldArray(list) => Json::array(list.into_iter().map(json)),
        AMQPValue::FieldTable(table) => Json::object(
            table
                .into_iter()
                .map(|(name, it)| (name.as_str(), json(it))),
        ),
        AMQPValue::Void => Json::NULL,
    }
}
