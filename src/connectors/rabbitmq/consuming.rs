//! One connection's consumer of a queue.

use std::time::Duration;

use futures_util::stream::ReadyChunks;
use futures_util::{FutureExt, StreamExt};
use gatherer_actors::Time;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use xxhash_rust::xxh3::Xxh3Default;

use super::incoming::incoming;
use super::{RabbitMqServer, answer_in, failure, short};
use crate::connectors::common::ConnectorError;
use crate::connectors::common::consume::{Delivered, Session};
use crate::connectors::common::ends::Measure;
use crate::connectors::common::inbound::Position;

/// A stream's consumer says with this where to start, and each message says where it is.
const OFFSET: &str = "x-stream-offset";
/// How long a stream may take to send a message that it has.
const STREAM_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Consuming {
    connection: Connection,
    channel: Channel,
    queue: ShortString,
    prefetch: u16,
    deliveries: ReadyChunks<Consumer>,
    /// Taken from `deliveries` already, to be looked at.
    buffered: Vec<Delivery>,
    /// The last message that was handed on, as [`number_of`](Self::number_of) counts.
    handed_on: u64,
    /// Until the first measure. Later, some of these are on their way, and cannot be counted.
    depth_at_start: u64,
    /// A stream's second consumer, which gets the first message that came after this time.
    probe: Option<(Channel, Consumer, Time)>,
    pub(super) is_stream: bool,
    pub(super) place: String,
}

async fn depth(channel: &Channel, queue: &ShortString) -> lapin::Result<u64> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..QueueDeclareOptions::default()
    };
    let queue = channel.queue_declare(queue.clone(), passive, FieldTable::default());
    Ok(queue.await?.message_count().into())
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
    /// `offset` is for a stream. AMQP tells a queue's type only by refusing that for the others.
    pub(super) async fn open(
        server: &RabbitMqServer,
        queue: &str,
        prefetch: u16,
        offset: AMQPValue,
    ) -> Result<Self, ConnectorError> {
        let queue = short(queue).map_err(ConnectorError::Setting)?;
        let place = format!("queue `{queue}` of {}", server.place());
        let (connection, mut channel) = server.connect().await?;
        // To the broker, 0 is no limit at all.
        let (prefetch, mut depth_at_start) = (prefetch.max(1), 0);
        let mut deliveries = consume(&channel, &queue, prefetch, Some(offset)).await;
        let answer = deliveries.as_ref().err().and_then(answer_in);
        let is_stream = !answer.is_some_and(|(_, text)| text.contains(OFFSET));
        let failed = |cause| failure(&place, &cause);
        if !is_stream {
            channel = connection.create_channel().await.map_err(failed)?;
            depth_at_start = depth(&channel, &queue).await.map_err(failed)?;
            deliveries = consume(&channel, &queue, prefetch, None).await;
        }
        Ok(Self {
            deliveries: deliveries.map_err(failed)?.ready_chunks(prefetch.into()),
            connection,
            channel,
            queue,
            prefetch,
            buffered: Vec::new(),
            handed_on: 0,
            depth_at_start,
            probe: None,
            is_stream,
            place,
        })
    }

    /// Counts from 1, in a stream from its beginning, and otherwise on this channel.
    fn number_of(&self, delivery: &Delivery) -> u64 {
        match position_of(delivery).filter(|_| self.is_stream) {
            Some(position) => position.offset + 1,
            None => delivery.delivery_tag,
        }
    }

    /// Buffers all that the channel has sent by now, and gives the number of the last.
    async fn catch_up(&mut self) -> lapin::Result<u64> {
        // The answer to this comes behind them.
        let options = BasicQosOptions::default();
        self.channel.basic_qos(self.prefetch, options).await?;
        while let Some(Some(batch)) = self.deliveries.next().now_or_never() {
            self.buffered
                .extend(batch.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        Ok((self.buffered.last()).map_or(self.handed_on, |last| self.number_of(last)))
    }

    async fn end_of_queue(&mut self, now: Time) -> lapin::Result<Option<(u64, Time)>> {
        let end = depth(&self.channel, &self.queue).await? + self.catch_up().await?;
        Ok(Some((
            end.max(std::mem::take(&mut self.depth_at_start)),
            now,
        )))
    }

    /// A stream does not tell its end. It has been reached if the broker stops short of the
    /// prefetch, and otherwise it is just before the next message to come.
    async fn end_of_stream(&mut self, now: Time) -> lapin::Result<Option<(u64, Time)>> {
        let sent = self.catch_up().await?;
        let end = if self.buffered.len() * 2 < self.prefetch.into() {
            (sent, now)
        } else if let Some((_, probe, since)) = &mut self.probe {
            let next = probe.next().now_or_never().flatten().transpose()?;
            match next.as_ref().and_then(position_of) {
                Some(next) => (next.offset, *since),
                None => return Ok(None),
            }
        } else {
            let channel = self.connection.create_channel().await?;
            let next = Some(AMQPValue::LongString("next".into()));
            let probe = consume(&channel, &self.queue, 1, next).await?;
            self.probe = Some((channel, probe, now));
            return Ok(None);
        };
        if let Some((channel, ..)) = &self.probe.take() {
            channel.close(200, "".into()).await?;
        }
        Ok(Some(end))
    }

    async fn receive(&mut self) -> Result<Vec<Delivery>, ConnectorError> {
        if !self.buffered.is_empty() {
            return Ok(std::mem::take(&mut self.buffered));
        }
        let ended =
            || ConnectorError::Unavailable(format!("{}: the consumer was cancelled", self.place));
        let batch = self.deliveries.next().await.ok_or_else(ended)?;
        let batch: Result<_, _> = batch.into_iter().collect();
        batch.map_err(|cause| failure(&self.place, &cause))
    }

    /// Passes over the last message that was committed. False if another is in its place.
    pub(super) async fn goes_on_from(&mut self, last: Position) -> Result<bool, ConnectorError> {
        let (place, offset) = (self.place.clone(), last.offset);
        // A replica that lags looks the same as a new stream, and reading that again would repeat it.
        let absent = |_| {
            ConnectorError::Unavailable(format!(
                "{place} does not reach offset {offset}, which was read last. \
                 If it has been made again, set `since` to a time before that"
            ))
        };
        let first = tokio::time::timeout(STREAM_PATIENCE, self.receive()).await;
        self.buffered = first.map_err(absent)??;
        match self.buffered.first().and_then(position_of) {
            Some(found) if found == last => {
                let tag = self.buffered.remove(0).delivery_tag;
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
    type Position = Position;

    async fn next(&mut self) -> Result<Vec<Delivered<u64>>, ConnectorError> {
        let batch = self.receive().await?;
        self.handed_on = batch.last().map_or(self.handed_on, |it| self.number_of(it));
        let read = |delivery: Delivery| Delivered {
            receipt: delivery.delivery_tag,
            position: self.is_stream.then(|| position_of(&delivery)).flatten(),
            incoming: incoming(delivery, &self.place),
        };
        Ok(batch.into_iter().map(read).collect())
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

    async fn measure(&mut self, now: Time) -> Result<Measure, ConnectorError> {
        let end = if self.is_stream {
            self.end_of_stream(now).await
        } else {
            self.end_of_queue(now).await
        };
        Ok(Measure {
            end: end.map_err(|cause| failure(&self.place, &cause))?,
            reached: self.handed_on,
        })
    }

    async fn close(self) {
        // Only the channel's close is answered after its acknowledgements have been handled.
        let _ = self.channel.close(200, "stopping".into()).await;
        let _ = self.connection.close(200, "stopping".into()).await;
    }
}
