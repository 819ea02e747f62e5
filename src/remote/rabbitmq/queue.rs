//! A queue as an input.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::ReadyChunks;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};

use super::{RabbitMqServer, failure, short};
use crate::message::Json;
use crate::remote::consume::{Broker, DEFAULT_PREFETCH, Session};
use crate::remote::{ConnectorError, Incoming};

/// A queue, which must exist.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RabbitMqQueue {
    /// Where it is.
    pub server: RabbitMqServer,
    /// Its name.
    pub queue: String,
    /// How many messages may be on their way to a commit; 1,000 by default.
    pub prefetch: u16,
}

impl RabbitMqQueue {
    /// The queue of this name.
    pub fn new(server: RabbitMqServer, queue: impl Into<String>) -> Self {
        Self {
            server,
            queue: queue.into(),
            prefetch: DEFAULT_PREFETCH,
        }
    }

    pub(in crate::remote) fn check(&self) -> Result<(), ConnectorError> {
        short(&self.queue).map_err(ConnectorError::Setting)?;
        self.server.check()
    }
}

pub(in crate::remote) struct Consuming {
    connection: Connection,
    channel: Channel,
    deliveries: ReadyChunks<Consumer>,
    place: String,
}

impl Broker for RabbitMqQueue {
    type Session = Consuming;

    async fn subscribe(&self) -> Result<Consuming, ConnectorError> {
        let queue = short(&self.queue).map_err(ConnectorError::Setting)?;
        let place = format!("queue `{queue}` of {}", self.server.place());
        let (connection, channel) = self.server.connect().await?;
        // To the broker, 0 is no limit at all.
        let prefetch = self.prefetch.max(1);
        let consume = async {
            channel
                .basic_qos(prefetch, BasicQosOptions::default())
                .await?;
            let options = BasicConsumeOptions::default();
            (channel.basic_consume(queue, "".into(), options, FieldTable::default())).await
        };
        let deliveries = consume.await.map_err(|cause| failure(&place, &cause))?;
        Ok(Consuming {
            connection,
            channel,
            deliveries: deliveries.ready_chunks(prefetch.into()),
            place,
        })
    }
}

impl Session for Consuming {
    type Receipt = u64;

    async fn next(&mut self) -> Result<Vec<(Incoming, u64)>, ConnectorError> {
        let ended =
            || ConnectorError::Unavailable(format!("{}: the consumer was cancelled", self.place));
        let batch = self.deliveries.next().await.ok_or_else(ended)?;
        let read = |delivery: lapin::Result<Delivery>| {
            let delivery = delivery.map_err(|cause| failure(&self.place, &cause))?;
            let tag = delivery.delivery_tag;
            Ok((incoming(delivery, &self.place), tag))
        };
        batch.into_iter().map(read).collect()
    }

    async fn settle(&mut self, receipts: Vec<(u64, bool)>) -> Result<(), ConnectorError> {
        let settle = async {
            for (tag, _) in receipts.iter().filter(|(_, is_readable)| !is_readable) {
                self.channel
                    .basic_reject(*tag, BasicRejectOptions { requeue: false })
                    .await?;
            }
            match receipts.iter().rfind(|(_, is_readable)| *is_readable) {
                Some((last, _)) => {
                    self.channel
                        .basic_ack(*last, BasicAckOptions { multiple: true })
                        .await
                }
                None => Ok(()),
            }
        };
        settle.await.map_err(|cause| failure(&self.place, &cause))
    }

    async fn close(self) {
        // Only the channel's close is answered after its acknowledgements have been handled.
        let _ = self.channel.close(200, "stopping".into()).await;
        let _ = self.connection.close(200, "stopping".into()).await;
    }
}

fn incoming(delivery: Delivery, place: &str) -> Incoming {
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
        ("reply_to", text(properties.reply_to())),
        ("type", text(properties.kind())),
    ];
    headers.extend(
        own.into_iter()
            .filter_map(|(name, it)| Some((name, Json::string(&it?)))),
    );
    let id = text(properties.message_id());
    let correlation_id = text(properties.correlation_id());
    let address = [
        delivery.exchange.as_str(),
        delivery.routing_key.as_str(),
        correlation_id.as_deref().unwrap_or_default(),
    ];
    Incoming {
        origin: format!("a message from {place}"),
        fingerprint: (id.as_ref()).map(|id| Incoming::fingerprint_of(id, &address, &delivery.data)),
        id,
        correlation_id,
        headers: Json::object(headers),
        is_redelivery: delivery.redelivered,
        is_request: false,
        payload: delivery.data,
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
            Json::parse(&format!("{}e-{}", it.value, it.scale)).unwrap_or_default()
        }
        AMQPValue::ShortString(text) => Json::string(text.as_str()),
        AMQPValue::LongString(text) => Json::string(&String::from_utf8_lossy(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => Json::string(&String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(list) => Json::array(list.into_iter().map(json)),
        AMQPValue::FieldTable(table) => Json::object(
            table
                .into_iter()
                .map(|(name, it)| (name.as_str(), json(it))),
        ),
        AMQPValue::Void => Json::NULL,
    }
}
