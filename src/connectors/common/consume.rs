//! What consuming is like with any broker: connect, commit, acknowledge, and connect again.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use gatherer_actors::{Code, Data, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ends::{Ends, Measure};
use super::inbound::Taker;
use super::{ConnectorError, Incoming, Readiness};

pub(crate) const DEFAULT_PREFETCH: u16 = 1000;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

/// How often the broker is asked for its end, and so how late a deadline may fire.
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// A commit ends after this much, which bounds what compressed messages grow to.
const COMMIT_BYTES: usize = 32 << 20;

pub(crate) trait Broker {
    type Session: Session;

    /// The most bytes in a message, once it is decompressed.
    fn max_size(&self) -> usize;

    /// Whether its headers can say how a body is compressed and encoded.
    const DESCRIBES_CONTENT: bool = true;

    /// For a broker that takes a connection, and then says nothing.
    const PATIENCE: Duration = PATIENCE;

    /// What its position is stored under, if its messages can have one.
    fn source(&self) -> Option<String> {
        None
    }

    async fn subscribe(
        &self,
        after: Option<PositionOf<Self>>,
    ) -> Result<Self::Session, ConnectorError>;
}

type PositionOf<B> = <<B as Broker>::Session as Session>::Position;

pub(crate) struct Delivered<Receipt, Position = super::inbound::Position> {
    pub incoming: Incoming,
    pub receipt: Receipt,
    pub position: Option<Position>,
}

pub(crate) trait Session {
    /// What acknowledges one message.
    type Receipt;
    /// Where a message is, in a source that does not keep our place itself.
    type Position: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The messages that have come, which are at least one. Cancelling this loses nothing.
    async fn next(
        &mut self,
    ) -> Result<Vec<Delivered<Self::Receipt, Self::Position>>, ConnectorError>;

    /// Acknowledges the messages that could be read, and rejects the others.
    async fn settle(&mut self, receipts: Vec<(Self::Receipt, bool)>) -> Result<(), ConnectorError>;

    /// It is asked only when all that [`next`](Self::next) gave has been settled. Cancelling this
    /// loses nothing.
    async fn measure(&mut self, now: Time) -> Result<Measure, ConnectorError>;

    /// Sends what is buffered, and hands back the messages that were not taken.
    async fn close(self);
}

pub(crate) async fn run<In: Data, Out: Data>(
    broker: &impl Broker,
    taker: &Taker<In, Out>,
    readiness: &Readiness,
    stop: impl Future<Output = ()>,
) -> Result<(), ConnectorError> {
    let mut stop = pin!(stop.fuse());
    let (mut backoff, mut has_connected) = (Backoff::default(), false);
    let mut consumer = Consumer::resume(broker, taker).await?;
    loop {
        let subscribed = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            subscribed = within(consumer.patience, broker.subscribe(consumer.position.clone())) => subscribed,
        };
        let cause = match subscribed {
            Ok(mut session) => {
                has_connected = true;
                tracing::info!("the input is connected");
                readiness.set(true);
                let began = Instant::now();
                let consumed = consumer.consume(&mut session, &mut stop).await;
                // A broker counts each connection that ends as a failed delivery of what it had sent.
                if began.elapsed() > LONGEST_PAUSE {
                    backoff = Backoff::default();
                }
                readiness.set(false);
                let _ = timeout(LONGEST_PAUSE, session.close()).await;
                match consumed {
                    Ok(()) | Err(ConnectorError::Stopped) => return consumed,
                    Err(cause) => cause,
                }
            }
            Err(cause @ ConnectorError::Unavailable(_)) => cause,
            // A broker that is starting up may refuse what it took before.
            Err(cause) if has_connected => cause,
            Err(cause) => return Err(cause),
        };
        tokio::select! {
            () = &mut stop => return Ok(()),
            () = backoff.after(&cause, readiness) => {}
        }
    }
}

/// The pause before the next try to connect.
pub(crate) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Backoff {
    /// Reports a failure, and pauses for longer than the last time.
    pub async fn after(&mut self, cause: &ConnectorError, readiness: &Readiness) {
        readiness.fail(cause);
        tracing::warn!(%cause, "the input is not connected; trying again");
        sleep(self.0).await;
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
    }
}

/// What outlasts a connection.
struct Consumer<'a, In: Data, Out, Position> {
    taker: &'a Taker<In, Out>,
    /// None if bodies are taken as they are.
    max_size: Option<usize>,
    patience: Duration,
    source: Option<String>,
    position: Option<Position>,
}

impl<'a, In: Data, Out: Data, Position> Consumer<'a, In, Out, Position>
where
    Position: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    async fn resume<B: Broker>(
        broker: &B,
        taker: &'a Taker<In, Out>,
    ) -> Result<Self, ConnectorError> {
        let source = broker.source();
        let position = match &source {
            Some(source) => taker.chain.position(source).await,
            None => Ok(None),
        };
        let position = position.map_err(unreadable_position)?;
        Ok(Self {
            taker,
            max_size: B::DESCRIBES_CONTENT.then(|| broker.max_size()),
            patience: B::PATIENCE,
            source,
            position,
        })
    }

    /// While one batch is committed, the broker sends the next.
    async fn consume(
        &mut self,
        session: &mut impl Session<Position = Position>,
        stop: &mut (impl Future<Output = ()> + Unpin),
    ) -> Result<(), ConnectorError> {
        let mut batch = Vec::new().into_iter();
        let (mut ends, mut due) = (Ends::default(), Instant::now());
        let mut answer_within = Duration::from_secs(1);
        let progress = self.taker.progress.as_ref();
        loop {
            if batch.len() == 0 {
                if let Some(progress) = progress.filter(|_| due <= Instant::now()) {
                    let now = self.taker.chain.now();
                    match timeout(answer_within, session.measure(now)).await {
                        Ok(measure) => (ends.note(measure?, now).into_iter())
                            .for_each(|time| progress.read_up_to(time)),
                        // What has come is taken meanwhile, and a slow broker gets longer next time.
                        Err(_) => answer_within = PATIENCE.min(answer_within * 2),
                    }
                    due = Instant::now() + MEASURE_EVERY;
                }
                batch = tokio::select! {
                    biased;
                    () = &mut *stop => return Ok(()),
                    batch = session.next() => batch?.into_iter(),
                    () = sleep_until(due), if progress.is_some() => continue,
                };
            }
            let (mut items, mut receipts) = (Vec::new(), Vec::new());
            let (mut position, mut bytes) = (None, 0);
            // A full store takes a commit only if all of it completes groups.
            let most = if self.taker.chain.is_store_full() {
                1
            } else {
                usize::MAX
            };
            while bytes < COMMIT_BYTES
                && receipts.len() < most
                && let Some(mut delivered) = batch.next()
            {
                let read = self.read(&mut delivered.incoming);
                (position, bytes) = (delivered.position, bytes + delivered.incoming.payload.len());
                receipts.push((delivered.receipt, read.is_some()));
                items.extend(read.into_iter().flatten());
            }
            let place = self.source.as_deref().zip(position.as_ref());
            while let Err(cause) = self.taker.commit(items.clone(), place).await {
                if cause.code() == Code::Stopped {
                    return Err(ConnectorError::Stopped);
                }
                tracing::warn!(%cause, "the input waits, since its messages are not taken");
                tokio::select! {
                    () = &mut *stop => return Ok(()),
                    () = sleep(LONGEST_PAUSE) => {}
                }
            }
            self.position = position.or(self.position.take());
            within(self.patience, session.settle(receipts)).await?;
        }
    }

    fn read(&self, incoming: &mut Incoming) -> Option<Vec<In>> {
        incoming.headers = self.taker.filter.apply(&incoming.headers);
        self.max_size.into_iter().for_each(|it| incoming.unpack(it));
        let origin = &incoming.origin;
        let warn = |cause: &_| tracing::warn!(origin, cause, "an unreadable message is rejected");
        (self.taker.read)(incoming).inspect_err(warn).ok()
    }
}

pub(crate) fn unreadable_position(cause: gatherer_actors::Error) -> ConnectorError {
    match cause {
        gatherer_actors::Error::Stopped => ConnectorError::Stopped,
        cause => ConnectorError::Unavailable(format!("cannot read the position: {cause}")),
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    let silence = |_| ConnectorError::Unavailable(format!("no answer within {limit:?}"));
    timeout(limit, work).await.map_err(silence)?
}
