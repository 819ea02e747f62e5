//! Takes what comes over the network into a chain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gatherer_actors::{Add, Code, Data, Digest, Handle, Refusal};

use super::ConnectorError;
use crate::message::Json;

/// Where messages come from. Each is acknowledged once it is committed, and no later.
///
/// ```
/// # #[cfg(feature = "http")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use gatherer::connectors::{HttpInput, Incoming, InputConnector};
/// use gatherer::{Aggregator, Engine};
///
/// let engine = Engine::in_memory();
/// let readings = Aggregator::batches("readings").max_size(100).start(&engine).await?;
///
/// let input = InputConnector::Http(HttpInput::new("127.0.0.1:0"));
/// let read = |request: &Incoming| {
///     serde_json::from_slice::<Vec<f64>>(&request.payload).map_err(|cause| cause.to_string())
/// };
/// let stop = async {}; // such as a signal
/// input.open()?.run(&readings, read, stop).await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "http"))] fn main() {}
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum InputConnector {
    /// An address that takes POST requests.
    #[cfg(feature = "http")]
    Http(super::HttpInput),
    /// A RabbitMQ queue.
    #[cfg(feature = "rabbitmq")]
    RabbitMq(super::RabbitMqQueue),
    /// A JetStream consumer.
    #[cfg(feature = "nats")]
    Nats(super::NatsConsumer),
}

/// A request, or a broker's message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// What errors call it.
    pub origin: String,
    /// Its body.
    pub payload: Vec<u8>,
    /// The id that it came with.
    pub id: Option<String>,
    /// The correlation id that it came with.
    pub correlation_id: Option<String>,
    /// An object.
    pub headers: Json,
    /// The same each time that it is delivered, if it has an id or a place in a stream. To count it
    /// once, start the chain with a [`Validator`](crate::Validator) of this, which remembers at
    /// least [`REMEMBERED`](Self::REMEMBERED) of them.
    pub fingerprint: Option<String>,
    /// Whether the broker says that it may have been delivered before.
    pub is_redelivery: bool,
    /// Whether its sender waits for an answer, and so can be told that it is unreadable.
    pub is_request: bool,
}

impl Incoming {
    /// A broker's redelivery comes within this many messages of the first delivery.
    pub const REMEMBERED: usize = 100_000;

    pub(crate) const TOO_MANY_COPIES: &str = "each line gets a copy of the headers, and these \
        pass 16 MiB plus 16 times the body; send fewer lines or shorter headers";

    /// What its headers take beyond their own size, once each of `messages` is stored with them.
    pub(crate) fn copied_bytes(&self, messages: usize) -> usize {
        (self.headers.as_str().len()).saturating_mul(messages.saturating_sub(1))
    }

    pub(crate) fn can_be_cut_into(&self, messages: usize) -> bool {
        self.copied_bytes(messages) / 16 <= self.payload.len() + (1 << 20)
    }

    /// Senders reuse ids, so one counts as a repeat only with the same address and content.
    pub(crate) fn fingerprint_of(id: &str, address: &[&str], payload: &[u8]) -> String {
        let payload = xxhash_rust::xxh3::xxh3_128(payload);
        let texts = std::iter::once(&id).chain(address);
        let framed: String = texts
            .map(|text| format!(" {} {text}", text.len()))
            .collect();
        Digest::Sha256.hex(format!("{payload:x}{framed}"))
    }
}

/// An [`InputConnector`] whose settings work, and whose address, if it has one, is bound.
#[derive(Debug)]
pub struct Receiver {
    kind: Kind,
    readiness: Readiness,
}

#[derive(Debug)]
enum Kind {
    #[cfg(feature = "http")]
    Http(super::http::Server),
    #[cfg(feature = "rabbitmq")]
    RabbitMq(super::RabbitMqQueue),
    #[cfg(feature = "nats")]
    Nats(super::NatsConsumer),
}

/// Tells whether a [`Receiver`] is serving, or connected to its broker.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    /// Whether it is, just now.
    pub fn is_ready(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn set(&self, is_ready: bool) {
        self.0.store(is_ready, Ordering::Relaxed);
    }
}

impl InputConnector {
    /// Reads its secrets and certificates, and binds its address. It contacts no broker yet.
    pub fn open(&self) -> Result<Receiver, ConnectorError> {
        let kind = match *self {
            #[cfg(feature = "http")]
            Self::Http(ref input) => Kind::Http(input.bind()?),
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref queue) => queue.check().map(|()| Kind::RabbitMq(queue.clone()))?,
            #[cfg(feature = "nats")]
            Self::Nats(ref it) => it.server.check().map(|()| Kind::Nats(it.clone()))?,
        };
        let readiness = Readiness::default();
        Ok(Receiver { kind, readiness })
    }
}

impl Receiver {
    /// The address that an HTTP input is bound to.
    pub fn local_address(&self) -> Option<SocketAddr> {
        #[cfg(feature = "http")]
        #[allow(irrefutable_let_patterns)]
        if let Kind::Http(server) = &self.kind {
            return server.local_address();
        }
        None
    }

    /// A link that outlasts [`run`](Self::run) taking the receiver.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Sends `chain` what `read` makes of each arrival, until `stop` is done and what was taken by
    /// then is acknowledged. It needs a tokio runtime.
    ///
    /// An error from `read` gets 400, or is rejected to the broker. An item that the first step
    /// refuses becomes a dead letter, unless it is a duplicate. A broker that cannot be reached is
    /// tried for ever, but one that refuses the first connection is an error. Dropping the future
    /// loses nothing that was acknowledged.
    pub async fn run<In: Data, Out: Data>(
        self,
        chain: &Handle<In, Out>,
        read: impl Fn(&Incoming) -> Result<Vec<In>, String> + Send + Sync + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        let taker = Taker {
            chain: chain.clone(),
            read: Box::new(read),
        };
        let readiness = &self.readiness;
        let stop = async {
            stop.await;
            readiness.set(false);
        };
        let outcome: Result<_, _> = match self.kind {
            #[cfg(feature = "http")]
            Kind::Http(server) => server.run(taker, readiness, stop).await,
            #[cfg(feature = "rabbitmq")]
            Kind::RabbitMq(queue) => super::consume::run(&queue, &taker, readiness, stop).await,
            #[cfg(feature = "nats")]
            Kind::Nats(consumer) => super::consume::run(&consumer, &taker, readiness, stop).await,
        };
        readiness.set(false);
        outcome
    }
}

type Read<In> = dyn Fn(&Incoming) -> Result<Vec<In>, String> + Send + Sync;

pub(super) struct Taker<In: Data, Out> {
    pub chain: Handle<In, Out>,
    pub read: Box<Read<In>>,
}

impl<In: Data, Out: Data> Taker<In, Out> {
    /// After `Ok`, each item is stored, is a duplicate, or is a dead letter.
    pub async fn commit(&self, items: Vec<In>) -> Result<(), Refusal> {
        let mut feed = self.chain.feed();
        let _ = feed.push(items).await;
        let mut refused = feed.wait().await.refused;
        refused.retain(|refused| refused.code() != Code::DuplicateMessage);
        if feed.failure().is_none() && !refused.is_empty() {
            // Sent this way, a refusal is stored. The empty batch follows them to the commit.
            (refused.into_iter()).for_each(|it| self.chain.address().do_send(Add(it.item)));
            let _ = feed.push(Vec::new()).await;
            let _ = feed.wait().await;
        }
        feed.failure().cloned().map_or(Ok(()), Err)
    }
}
