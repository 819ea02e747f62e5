//! Sends a chain's results over the network.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gatherer_actors::{Data, Delivery, Listener, Nack, Retry};
use tokio::sync::Semaphore;

use super::patience::{Failed, Next, Patience};
use super::{ConnectorError, Outgoing, Template, order_key};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a record that fails while the far side takes others.
const ATTEMPTS: u32 = 10;
/// How many records may be under way or between attempts. It is more than may be under way, since
/// only the success of a later record shows that those that fail are to blame.
const WINDOW: usize = 256;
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
/// let listener = listener.retry(Retry::attempts(20)); // for `Aggregator::listener`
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

/// How hard an output tries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Persistence {
    /// If set, every failure counts. Otherwise only those that are the record's own do.
    pub attempts: Option<u32>,
    pub concurrency: Option<usize>,
}

type Sending = Pin<Box<dyn Future<Output = Result<(), Failed>>>>;

impl OutputConnector {
    /// A listener that sends what `write` makes of each result. It connects when it first has one.
    ///
    /// It has 8 requests or 256 publications under way, and keeps the order of those with one
    /// correlation id. It waits out a far side that is away or refuses everything, unless it is given a
    /// [`Retry`] with fewer attempts. What is refused while others are taken becomes a dead letter.
    pub fn listener<T: Data>(
        &self,
        name: impl Into<String>,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
    ) -> Result<Listener<T>, ConnectorError> {
        let write = Arc::new(Mutex::new(write));
        let write = move |it: &T| write.lock().unwrap_or_else(PoisonError::into_inner)(it);
        let patience = Some(Patience::new(ATTEMPTS));
        let listener = self.listener_with(name.into(), write.clone(), patience, usize::MAX)?;
        Ok(listener
            .retry(Retry::forever())
            .concurrency(self.concurrency())
            .ordered_by(move |result| Some(order_key(&write(result).message))))
    }

    /// The caller sets its [`Retry`], with no limit unless `attempts` is one.
    pub(crate) fn persistent_listener<T: Data>(
        &self,
        name: String,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
        persistence: Persistence,
    ) -> Result<Listener<T>, ConnectorError> {
        let patience = match persistence.attempts {
            None => Some(Patience::new(ATTEMPTS)),
            Some(u32::MAX) => Some(Patience::new(u32::MAX)),
            Some(_) => None,
        };
        let concurrency = persistence.concurrency.unwrap_or(self.concurrency());
        let listener = self.listener_with(name, write, patience, concurrency)?;
        Ok(listener.concurrency(match concurrency {
            1 => 1,
            _ => concurrency.max(WINDOW),
        }))
    }

    fn concurrency(&self) -> usize {
        match *self {
            #[cfg(feature = "http")]
            Self::Http(_) => 8,
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(_) => 256,
            #[cfg(feature = "nats")]
            Self::Nats(_) => 256,
        }
    }

    fn templates(&self) -> Vec<Template> {
        let all = |address: &Template, headers: &[(String, Template)]| -> Vec<Template> {
            let headers = headers.iter().map(|(_, value)| value);
            headers.chain([address]).cloned().collect()
        };
        match *self {
            #[cfg(feature = "http")]
            Self::Http(ref endpoint) => endpoint.templates().cloned().collect(),
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref exchange) => all(&exchange.routing_key, &exchange.headers),
            #[cfg(feature = "nats")]
            Self::Nats(ref subject) => all(&subject.subject, &subject.headers),
        }
    }

    /// A function that makes one attempt. Its flag says that there may have been an earlier one.
    fn sender(&self) -> Result<Arc<Sender>, ConnectorError> {
        Ok(match *self {
            #[cfg(feature = "http")]
            Self::Http(ref endpoint) => {
                let client = endpoint.client()?;
                Arc::new(move |outgoing: Outgoing, is_repeat| {
                    let client = client.clone();
                    Box::pin(
                        async move { Ok(client.deliver(outgoing.as_repeat(is_repeat)).await?) },
                    )
                })
            }
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(ref exchange) => {
                let publish = super::publish::in_waves(exchange.publisher()?, exchange.timeout);
                Arc::new(move |outgoing, _| publish(outgoing))
            }
            #[cfg(feature = "nats")]
            Self::Nats(ref subject) => {
                // Each publication has its own timeout, which must come first.
                let limit = subject.timeout.saturating_mul(2);
                let publish = super::publish::in_waves(subject.publisher()?, limit);
                Arc::new(move |outgoing, _| publish(outgoing))
            }
        })
    }

    fn listener_with<T: Data>(
        &self,
        name: String,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
        patience: Option<Patience>,
        concurrency: usize,
    ) -> Result<Listener<T>, ConnectorError> {
        let output = Arc::new(Output {
            name: name.clone(),
            templates: self.templates(),
            send: self.sender()?,
            under_way: Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)),
            patience: patience.map(Mutex::new),
            last_warning: Mutex::default(),
        });
        Ok(Listener::from_fn(name, move |result: Delivery<T>| {
            (output.clone()).deliver(write(&result), result.is_repeat())
        }))
    }
}

type Sender = dyn Fn(Outgoing, bool) -> Sending + Send + Sync;

struct Output {
    name: String,
    templates: Vec<Template>,
    send: Arc<Sender>,
    under_way: Semaphore,
    patience: Option<Mutex<Patience>>,
    last_warning: Mutex<Option<Instant>>,
}

impl Output {
    async fn deliver(self: Arc<Self>, outgoing: Outgoing, is_repeat: bool) -> Result<(), Nack> {
        let outgoing = outgoing.sealed(&self.name, self.templates.iter());
        let key = outgoing.key.clone();
        let patience = || self.patience.as_ref().and_then(|it| it.lock().ok());
        let _permit = self.under_way.acquire().await;
        let ticket = patience().map_or(0, |mut it| it.issue());
        let Err(Failed { blame, cause }) = (self.send)(outgoing, is_repeat).await else {
            patience()
                .into_iter()
                .for_each(|mut it| it.taken(&key, ticket));
            return Ok(());
        };
        self.warn(&cause);
        let next = match patience() {
            Some(mut patience) => patience.failed(&key, ticket, blame),
            None if blame.is_deliberate() => Next::GiveUp,
            None => Next::Retry,
        };
        Err(match next {
            Next::Retry => Nack::retry(cause),
            Next::Probe => Nack::retry(cause).probing(),
            Next::GiveUp => Nack::reject(cause),
        })
    }

    fn warn(&self, cause: &str) {
        if let Ok(mut last) = self.last_warning.lock()
            && last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS)
        {
            *last = Some(Instant::now());
            tracing::warn!(%cause, "cannot deliver to {}", self.name);
        }
    }
}
