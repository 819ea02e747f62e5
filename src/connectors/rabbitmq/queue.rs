//! A queue as an input.

use gatherer_actors::Time;
use lapin::types::AMQPValue;

use super::consuming::Consuming;
use super::{RabbitMqServer, short};
use crate::connectors::common::ConnectorError;
use crate::connectors::common::consume::{Broker, DEFAULT_PREFETCH, Session};
use crate::connectors::common::inbound::Position;
use crate::connectors::common::incoming::DEFAULT_MAX_SIZE;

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

    pub(crate) fn check(&self) -> Result<(), ConnectorError> {
        short(&self.queue).map_err(ConnectorError::Setting)?;
        self.server.check()
    }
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
        let open = |offset| Consuming::open(&self.server, &self.queue, self.prefetch, offset);
        if let Some(last) = after {
            let offset = AMQPValue::LongLongInt(last.offset.cast_signed());
            let mut session = open(offset).await?;
            if !session.is_stream || session.goes_on_from(last).await? {
                return Ok(session);
            }
            let place = &session.place;
            tracing::warn!("{place} has been made again, so it is read from its beginning");
            session.close().await;
        }
        let seconds = |since: Time| (since.as_millis().max(0) / 1000).cast_unsigned();
        let since = self.since.map(seconds).map(AMQPValue::Timestamp);
        open(since.unwrap_or(AMQPValue::LongString("first".into()))).await
    }
}
