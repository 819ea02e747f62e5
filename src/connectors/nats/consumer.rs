//! A durable pull consumer as an input.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info, pull};
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::ConsumerErrorKind;
use async_nats::jetstream::{self, AckKind, Message};
use async_nats::{Client, Event};
use futures_util::stream::ReadyChunks;
use futures_util::{FutureExt, StreamExt};
use gatherer_actors::Time;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::stored::Stored;
use super::{CORRELATION_ID, ID, NatsServer};
use crate::connectors::common::consume::{Broker, DEFAULT_PREFETCH, Delivered, Session};
use crate::connectors::common::ends::Measure;
use crate::connectors::common::inbound::Position;
use crate::connectors::common::incoming::DEFAULT_MAX_SIZE;
use crate::connectors::common::{ConnectorError, Incoming};
use crate::message::Json;

/// How soon what a killed process had not committed is delivered again.
const ACK_WAIT: Duration = Duration::from_secs(10);
/// How long a new connection looks for malformed headers among what is unacknowledged.
const SEARCH: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// A durable pull consumer of a stream. The stream must exist; the consumer is created if need be.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NatsConsumer {
    /// Where it is.
    pub server: NatsServer,
    /// The stream's name.
    pub stream: String,
    /// The consumer's name.
    pub consumer: String,
    /// The subjects that it takes, with wildcards; all of the stream's by default.
    pub subject: Option<String>,
    /// How many messages may be on their way to a commit; 1,000 by default.
    pub prefetch: u16,
    /// The most bytes that a message may be decompressed to; 16 MiB by default.
    pub max_size: usize,
    /// Headers to keep, although their names mark a secret.
    pub keep_headers: Vec<String>,
}

impl NatsConsumer {
    /// The consumer of this name, on `stream`.
    pub fn new(server: NatsServer, stream: impl Into<String>, consumer: impl Into<String>) -> Self {
        Self {
            server,
            stream: stream.into(),
            consumer: consumer.into(),
            subject: None,
            prefetch: DEFAULT_PREFETCH,
            max_size: DEFAULT_MAX_SIZE,
            keep_headers: Vec::new(),
        }
    }

    async fn find(
        &self,
        client: Client,
        place: &str,
    ) -> Result<jetstream::consumer::PullConsumer, ConnectorError> {
        let context = jetstream::new(client);
        let stream = context.get_stream(&self.stream).await.map_err(|cause| {
            let is_refusal = match cause.kind() {
                GetStreamErrorKind::JetStream(error) => error.code() < 500,
                kind => kind != GetStreamErrorKind::Request,
            };
            ConnectorError::at(place, &cause, is_refusal)
        })?;
        let config = pull::Config {
            durable_name: Some(self.consumer.clone()),
            filter_subject: self.subject.clone().unwrap_or_default(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: self.prefetch.into(),
            ..pull::Config::default()
        };
        let found = stream.get_or_create_consumer(&self.consumer, config).await;
        let consumer = found.map_err(|cause| {
            let is_refusal = match cause.kind() {
                ConsumerErrorKind::JetStream(error) => error.code() < 500,
                kind => matches!(
                    kind,
                    ConsumerErrorKind::InvalidConsumerType | ConsumerErrorKind::InvalidName
                ),
            };
            ConnectorError::at(place, &cause, is_refusal)
        })?;
        let (name, config) = (&self.consumer, &consumer.cached_info().config);
        let flaw = if config.ack_policy != AckPolicy::Explicit {
            "would lose messages, since its ack policy is not `explicit`"
        } else if config.headers_only {
            "would lose the messages' bodies, since it is `headers_only`"
        } else if self.has_priority_groups(&context, place).await? {
            "has priority groups, which give its messages to other clients at times; use one without"
        } else if (self.subject.as_deref()).is_some_and(|it| only_filter(config) != Some(it)) {
            "exists, and takes other subjects than `subject` says"
        } else {
            if config.max_deliver > 0 {
                tracing::warn!(
                    "consumer `{name}` has a `max_deliver`, so it may give up on a message that is not committed"
                );
            }
            return Ok(consumer);
        };
        Err(ConnectorError::Refused(format!(
            "{place}: consumer `{name}` {flaw}"
        )))
    }

    /// Read from the server's own answer, since the client drops the settings that it does not know.
    async fn has_priority_groups(
        &self,
        context: &jetstream::Context,
        place: &str,
    ) -> Result<bool, ConnectorError> {
        let subject = format!("CONSUMER.INFO.{}.{}", self.stream, self.consumer);
        let info = context.request(subject, &serde_json::json!({})).await;
        let info: serde_json::Value = info.map_err(|it| ConnectorError::at(place, &it, false))?;
        Ok(info.pointer("/config/priority_groups/0").is_some())
    }
}

/// The subjects that a consumer takes, unless it has several filters. It has two ways to say one.
fn only_filter(config: &Config) -> Option<&str> {
    match &config.filter_subjects[..] {
        [] if config.filter_subject.is_empty() => Some(">"),
        [] => Some(&config.filter_subject),
        [only] => Some(only),
        _ => None,
    }
}

/// What is unacknowledged, if malformed headers keep it from being delivered. The sound messages
/// are taken too, since their acknowledgements are lost with each connection.
async fn undeliverable(client: Client, info: &Info, batch: usize) -> Vec<Message> {
    let (config, stream, floor) = (
        &info.config,
        &info.stream_name,
        info.ack_floor.stream_sequence,
    );
    // Otherwise the search could take messages from before the consumer's start.
    let knows_start = floor > 0 || config.deliver_policy == DeliverPolicy::All;
    let Some(subjects) = only_filter(config).filter(|_| knows_start && info.num_ack_pending > 0)
    else {
        return Vec::new();
    };
    let context = jetstream::new(client);
    let (mut found, mut from) = (Vec::new(), floor + 1);
    let search = async {
        while found.len() < 2 * batch
            && let Some(stored) =
                Stored::fetch(&context, stream, &info.name, subjects, from).await?
            && stored.sequence <= info.delivered.stream_sequence
        {
            from = stored.sequence + 1;
            if stored.is_malformed || found.len() < batch {
                stored.warn_if_malformed(stream);
                found.push(stored);
            }
        }
        Ok::<_, async_nats::Error>(())
    };
    if let Ok(Err(cause)) = tokio::time::timeout(SEARCH, search).await {
        tracing::warn!(stream, sequence = from, %cause, "cannot look for malformed headers");
    }
    if !found.iter().any(|it| it.is_malformed) {
        found.clear();
    }
    found.into_iter().map(|it| it.message).collect()
}

pub(crate) struct Pulling {
    /// Taken before the first pull, which they would end.
    undeliverable: Vec<Message>,
    client: Client,
    consumer: jetstream::consumer::PullConsumer,
    messages: ReadyChunks<pull::Stream>,
    disconnected: Arc<Notify>,
    place: String,
    /// When all that an earlier connection left unacknowledged is due again.
    leftovers_due: Option<Instant>,
    taken: usize,
}

impl Broker for NatsConsumer {
    type Session = Pulling;

    fn max_size(&self) -> usize {
        self.max_size
    }

    async fn subscribe(&self, _: Option<Position>) -> Result<Pulling, ConnectorError> {
        let disconnected = Arc::new(Notify::new());
        let notice = disconnected.clone();
        let options = self
            .server
            .for_one_connection()?
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    notice.notify_one();
                }
                std::future::ready(())
            });
        let client = self.server.connect(options).await?;
        let place = format!("stream `{}` of {}", self.stream, self.server.place());
        let consumer = self.find(client.clone(), &place).await?;
        let info = consumer.cached_info();
        let allowed = usize::try_from(info.config.max_batch)
            .ok()
            .filter(|most| *most > 0);
        let batch =
            usize::from(self.prefetch).clamp(1, allowed.unwrap_or(Incoming::REMEMBERED / 10));
        let undeliverable = undeliverable(client.clone(), info, batch).await;
        let pulls = consumer
            .stream()
            .max_messages_per_batch(batch)
            .heartbeat(HEARTBEAT);
        let messages = pulls.messages().await;
        let messages = messages.map_err(|cause| ConnectorError::at(&place, &cause, false))?;
        Ok(Pulling {
            undeliverable,
            client,
            messages: messages.ready_chunks(batch),
            disconnected,
            place,
            leftovers_due: (info.num_ack_pending > 0)
                .then(|| Instant::now() + info.config.ack_wait),
            taken: 0,
            consumer,
        })
    }
}

impl Pulling {
    fn lost(&self) -> ConnectorError {
        ConnectorError::Unavailable(format!("{}: the connection ended", self.place))
    }
}

impl Session for Pulling {
    type Receipt = jetstream::message::Acker;
    type Position = Position;

    async fn next(&mut self) -> Result<Vec<Delivered<Self::Receipt>>, ConnectorError> {
        let take = |message: Message| Delivered {
            incoming: incoming(&message),
            receipt: message.split().1,
            position: None,
        };
        if !self.undeliverable.is_empty() {
            return Ok(self.undeliverable.drain(..).map(take).collect());
        }
        // New messages overtake the leftovers, and must not push their marks out of memory.
        if let Some(due) = self
            .leftovers_due
            .filter(|_| self.taken >= Incoming::REMEMBERED / 2)
        {
            tokio::time::sleep_until(due).await;
            self.leftovers_due = None;
        }
        let batch = tokio::select! {
            batch = self.messages.next() => batch,
            () = self.disconnected.notified() => None,
        };
        let batch = batch.ok_or_else(|| self.lost())?;
        self.taken = self.taken.saturating_add(batch.len());
        let read = |message| match message {
            Ok(message) => Ok(take(message)),
            Err(cause) => Err(ConnectorError::at(&self.place, &cause, false)),
        };
        batch.into_iter().map(read).collect()
    }

    async fn settle(&mut self, receipts: Vec<(Self::Receipt, bool)>) -> Result<(), ConnectorError> {
        for (acker, is_readable) in receipts {
            // An acknowledgement that is lost only causes a redelivery, so none is confirmed.
            let kind = if is_readable {
                AckKind::Ack
            } else {
                AckKind::Term
            };
            let sent = acker.ack_with(kind).await;
            sent.map_err(|cause| ConnectorError::at(&self.place, &*cause, false))?;
        }
        Ok(())
    }

    /// It counts by the stream's sequence, since redeliveries come out of turn.
    async fn measure(&mut self, now: Time) -> Result<Measure, ConnectorError> {
        let failure = |cause: &dyn Error| ConnectorError::at(&self.place, cause, false);
        let measuring = async {
            let info = self.consumer.get_info().await.map_err(|it| failure(&it))?;
            let floor = info.ack_floor.stream_sequence;
            let (end, reached) = match (info.num_pending, info.num_ack_pending) {
                (0, 0) => (0, u64::MAX),
                (0, _) => (info.delivered.stream_sequence, floor),
                _ => {
                    let context = jetstream::new(self.client.clone());
                    let stream = context.get_stream(&info.stream_name).await;
                    let stream = stream.map_err(|it| failure(&it))?;
                    (stream.cached_info().state.last_sequence, floor)
                }
            };
            let end = Some((end, now));
            Ok(Measure { end, reached })
        };
        tokio::select! {
            measure = measuring => measure,
            () = self.disconnected.notified() => Err(self.lost()),
        }
    }

    async fn close(mut self) {
        let untaken = self.messages.next().now_or_never().flatten();
        drop(self.messages);
        for message in untaken.into_iter().flatten().flatten() {
            let _ = message.ack_with(AckKind::Nak(None)).await;
        }
        let _ = self.client.flush().await;
    }
}

fn incoming(message: &Message) -> Incoming {
    let (incoming, info) = (unmarked(message), message.info().ok());
    // A stream that is made again counts from 1 again, so the time is part of the place.
    let stamped = || {
        let info = info.as_ref()?;
        let (stream, sequence) = (info.stream, info.stream_sequence);
        Some(format!("{stream}:{sequence} {:?}", info.published))
    };
    let correlation_id = incoming.correlation_id.as_deref().unwrap_or_default();
    let address = [message.subject.as_str(), correlation_id];
    let fingerprint = (own_id(message).or_else(stamped))
        .map(|id| Incoming::fingerprint_of(&id, &address, &message.payload));
    Incoming {
        fingerprint,
        is_redelivery: info.is_some_and(|info| info.delivered > 1),
        ..incoming
    }
}

fn header(message: &Message, name: &str) -> Option<String> {
    let value = message.headers.as_ref()?.get(name)?.as_str();
    (!value.is_empty()).then(|| value.to_owned())
}

fn own_id(message: &Message) -> Option<String> {
    header(message, ID).or_else(|| header(message, "Nats-Msg-Id"))
}

/// With no fingerprint, for a reader that stores its own position.
pub(crate) fn unmarked(message: &Message) -> Incoming {
    let mut headers = std::collections::BTreeMap::new();
    for (name, values) in message.headers.iter().flat_map(|headers| headers.iter()) {
        let values: Vec<_> = values.iter().map(|value| value.as_str()).collect();
        headers.insert(name.to_string(), Json::string(&values.join(", ")));
    }
    headers.insert("subject".into(), Json::string(&message.subject));
    let info = message.info().ok();
    let place = (info.as_ref()).map(|info| format!("{}:{}", info.stream, info.stream_sequence));
    let origin = format!("message {}", place.as_deref().unwrap_or(&message.subject));
    Incoming {
        id: own_id(message).or(place),
        correlation_id: header(message, CORRELATION_ID),
        ..Incoming::new(origin, message.payload.to_vec(), Json::object(headers))
    }
}
