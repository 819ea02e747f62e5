//! Sends a chain's results over the network.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gatherer_actors::{Data, Delivery, Listener, Nack, Retry, Sink, Written};
use tokio::sync::Semaphore;

use super::common::order_key;
use super::common::outbound::{Attempts, Sender};
use super::common::patience::{Failed, Next, Patience};
use super::{ConnectorError, Outgoing, OutputConnector, Sending};

/// For a record that fails while the destination takes others.
const ATTEMPTS: u32 = 10;
/// How many records may be under way or between attempts. It is more than may be under way, since
/// only the success of a later record shows that those that fail are to blame.
const WINDOW: usize = 256;
/// Every delivery under way fails at once, and for the same cause.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

impl OutputConnector {
    /// A listener that sends what `write` makes of each result. It waits out a destination that is
    /// away or refuses everything. What is refused while others are taken becomes a dead letter.
    ///
    /// HTTP, RabbitMQ and NATS connect when there is a first result. They have 8 requests or 256
    /// publications under way, keep the order of those with one correlation id, and give up sooner
    /// if given a [`Retry`] with fewer attempts. The others write all results in order, in transactions.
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
    pub fn listener<T: Data>(
        &self,
        name: impl Into<String>,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
    ) -> Result<Listener<T>, ConnectorError> {
        let name = name.into();
        let listener = match self.sender(&name)? {
            Sender::Bulk(sink) => in_bulk(name, sink, write),
            Sender::Each(attempts) => {
                let write = Arc::new(Mutex::new(write));
                let write = move |it: &T| write.lock().unwrap_or_else(PoisonError::into_inner)(it);
                let (patience, concurrency) = (Patience::new(ATTEMPTS), attempts.concurrency);
                one_by_one(name, attempts, write.clone(), Some(patience), usize::MAX)
                    .concurrency(concurrency)
                    .ordered_by(move |result| Some(order_key(&write(result).message)))
            }
        };
        Ok(listener.retry(Retry::forever()))
    }

    /// A listener that tries as hard as a flow says. The caller sets its order and its backlog.
    pub(crate) fn listener_for_flow<T: Data>(
        &self,
        name: String,
        write: impl Fn(&T) -> Outgoing + Send + 'static,
        sending: &Sending,
    ) -> Result<Listener<T>, ConnectorError> {
        let listener = match self.sender(&name)? {
            Sender::Bulk(sink) => in_bulk(name, sink, write),
            Sender::Each(attempts) => {
                // With a number of attempts, every failure counts, and not only the record's own.
                let patience = match sending.attempts {
                    None => Some(Patience::new(ATTEMPTS)),
                    Some(u32::MAX) => Some(Patience::new(u32::MAX)),
                    Some(_) => None,
                };
                let under_way = sending.concurrency.unwrap_or(attempts.concurrency);
                let window = if under_way == 1 {
                    1
                } else {
                    under_way.max(WINDOW)
                };
                one_by_one(name, attempts, write, patience, under_way).concurrency(window)
            }
        };
        Ok(listener.retry(sending.retry(u32::MAX)))
    }
}

/// A connector's sink, for results of any type.
struct Converting<Write> {
    write: Write,
    sink: Box<dyn Sink<Outgoing>>,
    warnings: Warnings,
}

fn in_bulk<T: Data>(
    name: String,
    sink: Box<dyn Sink<Outgoing>>,
    write: impl Fn(&T) -> Outgoing + Send + 'static,
) -> Listener<T> {
    let warnings = Warnings::about(&name);
    Listener::sink(
        name,
        Converting {
            write,
            sink,
            warnings,
        },
    )
}

impl<Write> Converting<Write> {
    fn failed(&mut self, error: io::Error) -> io::Error {
        self.warnings.warn(&error);
        match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(ConnectorError::Refused(cause)) => {
                io::Error::new(io::ErrorKind::PermissionDenied, cause.as_str())
            }
            _ => error,
        }
    }
}

impl<T, Write: Fn(&T) -> Outgoing + Send + 'static> Sink<T> for Converting<Write> {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        (self.sink.open(cursor)).map_err(|cause| self.failed(cause))
    }

    fn write(&mut self, results: &[Arc<T>]) -> io::Result<Written> {
        let outgoing = results.iter().map(|result| Arc::new((self.write)(result)));
        (self.sink.write(&Vec::from_iter(outgoing))).map_err(|cause| self.failed(cause))
    }
}

fn one_by_one<T: Data>(
    name: String,
    attempts: Attempts,
    write: impl Fn(&T) -> Outgoing + Send + 'static,
    patience: Option<Patience>,
    under_way: usize,
) -> Listener<T> {
    let output = Arc::new(Output {
        name: name.clone(),
        attempts,
        under_way: Semaphore::new(under_way.min(Semaphore::MAX_PERMITS)),
        patience: patience.map(Mutex::new),
        warnings: Warnings::about(&name),
    });
    Listener::from_fn(name, move |result: Delivery<T>| {
        (output.clone()).deliver(write(&result), result.is_repeat())
    })
}

struct Output {
    name: String,
    attempts: Attempts,
    under_way: Semaphore,
    patience: Option<Mutex<Patience>>,
    warnings: Warnings,
}

impl Output {
    async fn deliver(self: Arc<Self>, outgoing: Outgoing, is_repeat: bool) -> Result<(), Nack> {
        let outgoing = outgoing.sealed(&self.name, self.attempts.templates.iter());
        let key = outgoing.key.clone();
        let patience = || self.patience.as_ref().and_then(|it| it.lock().ok());
        let _permit = self.under_way.acquire().await;
        let ticket = patience().map_or(0, |mut it| it.issue());
        let Err(Failed { blame, cause }) = (self.attempts.send)(outgoing, is_repeat).await else {
            patience()
                .into_iter()
                .for_each(|mut it| it.taken(&key, ticket));
            return Ok(());
        };
        self.warnings.warn(&cause);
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
}

/// Logs an output's failures, but not each of them.
struct Warnings {
    name: String,
    last: Mutex<Option<Instant>>,
}

impl Warnings {
    fn about(name: &str) -> Self {
        let (name, last) = (name.into(), Mutex::default());
        Self { name, last }
    }

    fn warn(&self, cause: &impl std::fmt::Display) {
        if let Ok(mut last) = self.last.lock()
            && last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS)
        {
            *last = Some(Instant::now());
            tracing::warn!(%cause, "cannot deliver to {}", self.name);
        }
    }
}
