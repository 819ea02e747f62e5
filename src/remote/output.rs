//! Sends a chain's results over the network.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gatherer_actors::{Data, Delivery, Digest, Listener, Nack};

use super::ConnectorError;
use crate::message::{Message, Record};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// AMQP has room for no longer id.
const LONGEST_ID: usize = 255;
/// Every delivery under way fails at once, and for the same cause.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// Where results go. One is acknowledged when the other side has confirmed it.
///
/// ```
/// # #[cfg(feature = "http")] {
/// use gatherer::connectors::{HttpEndpoint, Outgoing, OutputConnector};
/// use gatherer::message::{Json, Message};
/// use gatherer::{Release, Retry};
///
/// let shop = OutputConnector::Http(HttpEndpoint::new("http://127.0.0.1:8080/orders"));
/// let listener = shop.listener("shop", |order: &Release<u64, Vec<String>>| {
///     let lines = Json::array(order.body.iter().map(|line| Json::string(line)));
///     Outgoing::body(Message::with_id(order.id.to_string(), lines))
/// })?;
/// let listener = listener.retry(Retry::forever()); // for `Aggregator::listener`
/// # }
/// # Ok::<(), gatherer::connectors::ConnectorError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OutputConnector {
    /// An HTTP endpoint.
    #[cfg(feature = "http")]
    Http(super::HttpEndpoint),
    /// A RabbitMQ exchange.
    #[cfg(feature = "rabbitmq")]
    RabbitMq(super::RabbitMqExchange),
    /// A subject of a JetStream stream.
    #[cfg(feature = "nats")]
    Nats(super::NatsSubject),
}

/// What to send, and the message that its ids and [`Template`](super::Template)s are taken from.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub(super) id: Arc<str>,
    pub(super) message: Message,
    pub(super) payload: Vec<u8>,
    pub(super) content_type: &'static str,
}

impl Outgoing {
    /// The body alone: a string as its text, and anything else as JSON.
    pub fn body(message: Message) -> Self {
        let content_type = match message.body.text() {
            Some(text) if text.trim_start().starts_with('<') => "text/xml; charset=utf-8",
            Some(_) => "text/plain; charset=utf-8",
            None => "application/json",
        };
        Self {
            id: message.id.clone(),
            payload: message.body.to_text().into_owned().into(),
            content_type,
            message,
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
        Self {
            id: record.message.id.clone(),
            message: record.message.clone(),
            payload,
            content_type: "application/json",
        }
    }
}

/// An id, or its SHA-256 if it is too long for a header.
pub(super) fn short_id(id: &str) -> String {
    if id.len() <= LONGEST_ID {
        id.to_owned()
    } else {
        Digest::Sha256.hex(id)
    }
}

/// The id of a message that came with this idempotency key. It is the key, unless that was made
/// from the id in another header, as ours are.
pub(super) fn id_behind(key: String, id: Option<String>) -> String {
    id.filter(|id| {
        key.strip_prefix(id)
            .is_some_and(|rest| rest.starts_with(':'))
    })
    .unwrap_or(key)
}

impl OutputConnector {
    /// A listener that sends what `write` makes of each result. It connects when it first has one.
    ///
    /// It has 8 requests or 256 publications under way, and so may reorder those that it retries.
    /// What the other side can never take becomes a dead letter at once.
    pub fn listener<T: Data>(
        &self,
        name: impl Into<String>,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
    ) -> Result<Listener<T>, ConnectorError> {
        let name = name.into();
        Ok(match *self {
            #[cfg(feature = "http")]
            Self::Http(ref endpoint) => {
                let client = endpoint.client()?;
                let send = move |result: &T| {
                    let (client, outgoing) = (client.clone(), write(result));
                    async move { client.deliver(outgoing).await }
                };
                sending(name, send).concurrency(8)
            }
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref exchange) => {
                let publish = super::publish::in_waves(exchange.publisher()?, exchange.timeout);
                sending(name, move |result| publish(write(result))).concurrency(256)
            }
            #[cfg(feature = "nats")]
            Self::Nats(ref subject) => {
                let publish = super::publish::in_waves(subject.publisher()?, subject.timeout);
                sending(name, move |result| publish(write(result))).concurrency(256)
            }
        })
    }
}

fn sending<T: Data, Sending: Future<Output = Result<(), Nack>> + 'static>(
    name: String,
    send: impl Fn(&T) -> Sending + Send + 'static,
) -> Listener<T> {
    let warnings = Arc::new((name.clone(), Mutex::new(None::<Instant>)));
    Listener::from_fn(name, move |result: Delivery<T>| {
        let (sending, warnings) = (send(&result), warnings.clone());
        async move {
            sending.await.inspect_err(|cause| {
                if let (name, Ok(mut last)) = (&warnings.0, warnings.1.lock())
                    && last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS)
                {
                    *last = Some(Instant::now());
                    tracing::warn!(%cause, "cannot deliver to {name}");
                }
            })
        }
    })
}
