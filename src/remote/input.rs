//! Takes what comes over the network into a chain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gatherer_actors::{Add, Code, Data, Handle, Refusal, SourceProgress};

use super::credentials::HeaderFilter;
use super::{ConnectorError, Incoming};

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

/// An [`InputConnector`] whose settings work, and whose address, if it has one, is bound.
#[derive(Debug)]
pub struct Receiver {
    kind: Kind,
    filter: HeaderFilter,
    progress: Option<SourceProgress>,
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
        let (kind, kept): (_, &[String]) = match *self {
            #[cfg(feature = "http")]
            Self::Http(ref input) => (Kind::Http(input.bind()?), &input.keep_headers),
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref queue) => {
                queue.check()?;
                (Kind::RabbitMq(queue.clone()), &queue.keep_headers)
            }
            #[cfg(feature = "nats")]
            Self::Nats(ref consumer) => {
                consumer.server.check()?;
                (Kind::Nats(consumer.clone()), &consumer.keep_headers)
            }
        };
        Ok(Receiver {
            kind,
            filter: HeaderFilter::keeping(kept),
            progress: None,
            readiness: Readiness::default(),
        })
    }

    /// Sets the most bytes that a request may have, or a broker's message once it is decompressed.
    pub fn set_max_size(&mut self, bytes: usize) {
        match *self {
            #[cfg(feature = "http")]
            Self::Http(ref mut input) => input.max_size = bytes,
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref mut queue) => queue.max_size = bytes,
            #[cfg(feature = "nats")]
            Self::Nats(ref mut consumer) => consumer.max_size = bytes,
        }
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

    /// The URL that an HTTP input takes requests at.
    pub fn url(&self) -> Option<String> {
        #[cfg(feature = "http")]
        #[allow(irrefutable_let_patterns)]
        if let Kind::Http(server) = &self.kind {
            return Some(format!("{}://{}", server.scheme(), server.local_address()?));
        }
        None
    }

    /// How far its input has been read. Give it to [`Chain::wait_for`](crate::Chain::wait_for), and
    /// keep it until the engine has shut down. Then no deadline fires while a message that came
    /// before it waits in the broker, or while a sender that got 503 may still try again.
    pub fn progress(&mut self) -> SourceProgress {
        self.progress.get_or_insert_default().clone()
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
            filter: self.filter,
            progress: self.progress,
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
    pub filter: HeaderFilter,
    pub progress: Option<SourceProgress>,
}

impl<In: Data, Out: Data> Taker<In, Out> {
    /// After `Ok`, each item is stored, is a duplicate, or is a dead letter, and a source's position
    /// is stored with them. It gives how many were refused.
    pub async fn commit(
        &self,
        items: Vec<In>,
        position: Option<(&str, &Position)>,
    ) -> Result<u64, Refusal> {
        let mut feed = self.chain.feed();
        let _ = match position {
            Some((source, position)) => feed.push_at(items, source, position).await,
            None => feed.push(items).await,
        };
        let report = feed.wait().await;
        let count = (report.refused.len() + report.refused_later.len()) as u64;
        let mut refused = report.refused;
        refused.retain(|refused| refused.code() != Code::DuplicateMessage);
        if feed.failure().is_none() && !refused.is_empty() {
            // Sent this way, a refusal is stored. The empty batch follows them to the commit.
            (refused.into_iter()).for_each(|it| self.chain.address().do_send(Add(it.item)));
            let _ = feed.push(Vec::new()).await;
            let _ = feed.wait().await;
        }
        feed.failure().cloned().map_or(Ok(count), Err)
    }
}

/// The last message that was committed from a source that does not keep our place itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Position {
    pub offset: u64,
    /// Of the message, to tell if the source has been made again and the offset is another's.
    pub hash: u64,
}
