//! A queue as an input.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::ReadyChunks;
use gatherer_actors::Time;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use xxhash_rust::xxh3::Xxh3Default;

use super::incoming::incoming;
use super::{RabbitMqServer, answer_in, failure, short};
use crate::remote::ConnectorError;
use crate::remote::consume::{Broker, DEFAULT_PREFETCH, Delivered, Session};
use crate::remote::incoming::DEFAULT_MAX_SIZE;
use crate::remote::input::Position;

/// A stream's consumer says with this where to start, and each message says where it is.
const OFFSET: &str = "x-stream-offset";
/// How long a stream may take to send a message that it has.
const STREAM_PATIENCE: Duration = Duration::from_secs(10);

/// A queue, which must exist. For a stream, the chain stores how far it has been read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RabbitMqQueue {
    /// Where it is.
    pub server: RabbitMqServer,
    /// Its name.
    pub queue: String,
    /// How many messages may be on their way to a commit; 1,000 by default.
    pub prefetch: u16,
    /// Where a stream is first read from; its beginning by default. Another time starts afresh.
    pub since: Option<Time>,
    /// The most bytes that a message may be decompressed to; 16 MiB by default.
    pub max_size: usize,
    /// Headers to keep, although their names mark a secret.
    pub keep_headers: Vec<String>,
}

impl RabbitMqQueue {
    /// The queue of this name.
    pub fn new(server: RabbitMqServer, queue: impl Into<String>) -> Self {
        Self {
            server,
            queue: queue.into(),
            prefetch: DEFAULT_PREFETCH,
            since: None,
            max_size: DEFAULT_MAX_SIZE,
            keep_headers: Vec::new(),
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
    /// Taken from `deliveries` already, to be looked at.
    first: Vec<Delivery>,
    is_stream: bool,
    place: String,
}

impl Broker for RabbitMqQueue {
    type Session = Consuming;

    fn max_size(&self) -> usize {
        self.max_size
    }

    /// Without the host, which changes when another server of the same cluster is used.
    fn source(&self) -> Option<String> {
        let (vhost, since) = (
            self.server.uri().ok()?.vhost,
            self.since.map(Time::as_millis),
        );
        Some(format!("rabbitmq {vhost:?} {:?} {since:?}", self.queue))
    }

    async fn subscribe(&self, after: Option<Position>) -> Result<Consuming, ConnectorError> {
        if let Some(last) = after {
            let offset = AMQPValue::LongLongInt(last.offset.cast_signed());
            let mut session = self.open(offset).await?;
            if !session.is_stream || session.goes_on_from(last).await? {
                return Ok(session);
            }
            let place = &session.place;
            tracing::warn!("{place} has been made again, so it is read from its beginning");
            session.close().await;
        }
        let seconds = |since: Time| (since.as_millis().max(0) / 1000).cast_unsigned();
        let since = self.since.map(seconds).map(AMQPValue::Timestamp);
        (self.open(since.unwrap_or(AMQPValue::LongString("first".into())))).await
    }
}

impl RabbitMqQueue {
    /// `offset` is for a stream. AMQP tells a queue's type only by refusing that for the others.
    async fn open(&self, offset: AMQPValue) -> Result<Consuming, ConnectorError> {
        let queue = short(&self.queue).map_err(ConnectorError::Setting)?;
        let place = format!("queue `{queue}` of {}", self.server.place());
        let (connection, mut channel) = self.server.connect().await?;
        // To the broker, 0 is no limit at all.
        let prefetch = self.prefetch.max(1);
        let mut deliveries = consume(&channel, &queue, prefetch, Some(offset)).await;
        let answer = deliveries.as_ref().err().and_then(answer_in);
        let is_stream = !answer.is_some_and(|(_, text)| text.contains(OFFSET));
        if !is_stream {
            channel = (connection.create_channel().await).map_err(|it| failure(&place, &it))?;
            deliveries = consume(&channel, &queue, prefetch, None).await;
        }
        let deliveries = deliveries.map_err(|cause| failure(&place, &cause))?;
        Ok(Consuming {
            connection,
            channel,
            deliveries: deliveries.ready_chunks(prefetch.into()),
            first: Vec::new(),
            is_stream,
            place,
        })
    }
}

async fn consume(
    channel: &Channel,
    queue: &ShortString,
    prefetch: u16,
    offset: Option<AMQPValue>,
) -> lapin::Result<Consumer> {
    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    let (options, mut arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    if let Some(offset) = offset {
        arguments.insert(OFFSET.into(), offset);
    }
    (channel.basic_consume(queue.clone(), "".into(), options, arguments)).await
}

fn position_of(delivery: &Delivery) -> Option<Position> {
    let properties = &delivery.properties;
    let offset = properties.headers().as_ref()?.inner().get(OFFSET)?;
    let mut hash = Xxh3Default::new();
    hash.update(&delivery.data);
    hash.update(
        properties
            .message_id()
            .as_ref()
            .map_or(b"", |it| it.as_str().as_bytes()),
    );
    Some(Position {
        offset: offset.as_long_long_int()?.try_into().ok()?,
        hash: hash.digest(),
    })
}

impl Consuming {
    async fn receive(&mut self) -> Result<Vec<Delivery>, ConnectorError> {
        if !self.first.is_empty() {
            return Ok(std::mem::take(&mut self.first));
        }
        let ended =
            || ConnectorError::Unavailable(format!("{}: the consumer was cancelled", self.place));
        let batch = self.deliveries.next().await.ok_or_else(ended)?;
        let batch: Result<_, _> = batch.into_iter().collect();
        batch.map_err(|cause| failure(&self.place, &cause))
    }

    /// Passes over the last message that was committed. False if another is in its place.
    async fn goes_on_from(&mut self, last: Position) -> Result<bool, ConnectorError> {
        let (place, offset) = (self.place.clone(), last.offset);
        // A replica that lags looks the same as a new stream, and reading that again would repeat it.
        let absent = |_| {
            ConnectorError::Unavailable(format!(
                "{place} does not reach offset {offset}, which was read last. \
                 If it has been made again, set `since` to a time before that"
            ))
        };
        let first = tokio::time::timeout(STREAM_PATIENCE, self.receive()).await;
        self.first = first.map_err(absent)??;
        match self.first.first().and_then(position_of) {
            Some(found) if found == last => {
                let tag = self.first.remove(0).delivery_tag;
                self.settle(vec![(tag, true)]).await?;
            }
            Some(found) if found.offset <= offset => return Ok(false),
            Some(Position { offset: next, .. }) if next > offset + 1 => tracing::error!(
                "{place} deleted the messages between offsets {offset} and {next} before they were read"
            ),
            _ => {}
        }
        Ok(true)
    }
}

impl Session for Consuming {
    type Receipt = u64;

    async fn next(&mut self) -> Result<Vec<Delivered<u64>>, ConnectorError> {
        let batch = self.receive().await?.into_iter();
        let read = |delivery: Delivery| Delivered {
            receipt: delivery.delivery_tag,
            position: self.is_stream.then(|| position_of(&delivery)).flatten(),
            incoming: incoming(delivery, &self.place),
        };
        Ok(batch.map(read).collect())
    }

    async fn settle(&mut self, mut receipts: Vec<(u64, bool)>) -> Result<(), ConnectorError> {
        // A stream keeps its messages, and takes no rejection.
        receipts.iter_mut().for_each(|it| it.1 |= self.is_stream);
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
