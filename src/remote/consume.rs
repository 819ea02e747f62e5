//! What consuming is like with any broker: connect, commit, acknowledge, and connect again.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use gatherer_actors::{Code, Data};
use tokio::time::{sleep, timeout};

use super::input::Taker;
use super::{ConnectorError, Incoming, Readiness};

pub(super) const DEFAULT_PREFETCH: u16 = 1000;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// For a broker that takes a connection, and then says nothing.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) trait Broker {
    type Session: Session;

    async fn subscribe(&self) -> Result<Self::Session, ConnectorError>;
}

pub(super) trait Session {
    /// What acknowledges one message.
    type Receipt;

    /// The messages that have come, which are at least one. Cancelling this loses nothing.
    async fn next(&mut self) -> Result<Vec<(Incoming, Self::Receipt)>, ConnectorError>;

    /// Acknowledges the messages that could be read, and rejects the others.
    async fn settle(&mut self, receipts: Vec<(Self::Receipt, bool)>) -> Result<(), ConnectorError>;

    /// Sends what is buffered, and hands back the messages that were not taken.
    async fn close(self);
}

pub(super) async fn run<In: Data, Out: Data>(
    broker: &impl Broker,
    taker: &Taker<In, Out>,
    readiness: &Readiness,
    stop: impl Future<Output = ()>,
) -> Result<(), ConnectorError> {
    let mut stop = pin!(stop.fuse());
    let (mut pause, mut has_connected) = (FIRST_PAUSE, false);
    loop {
        let subscribed = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            subscribed = patiently(broker.subscribe()) => subscribed,
        };
        let cause = match subscribed {
            Ok(mut session) => {
                (pause, has_connected) = (FIRST_PAUSE, true);
                tracing::info!("the input is connected");
                readiness.set(true);
                let consumed = consume(&mut session, taker, &mut stop).await;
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
        tracing::warn!(%cause, "the input is not connected; trying again");
        tokio::select! {
            () = &mut stop => return Ok(()),
            () = sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
        }
    }
}

/// While one batch is committed, the broker sends the next.
async fn consume<In: Data, Out: Data>(
    session: &mut impl Session,
    taker: &Taker<In, Out>,
    stop: &mut (impl Future<Output = ()> + Unpin),
) -> Result<(), ConnectorError> {
    loop {
        let batch = tokio::select! {
            biased;
            () = &mut *stop => return Ok(()),
            batch = session.next() => batch?,
        };
        let (mut items, mut receipts) = (Vec::new(), Vec::new());
        for (incoming, receipt) in batch {
            let read = (taker.read)(&incoming).inspect_err(|cause| {
                tracing::warn!(
                    origin = incoming.origin,
                    cause,
                    "an unreadable message is rejected"
                );
            });
            receipts.push((receipt, read.is_ok()));
            items.extend(read.into_iter().flatten());
        }
        while let Err(cause) = taker.commit(items.clone()).await {
            if cause.code() == Code::Stopped {
                return Err(ConnectorError::Stopped);
            }
            tracing::warn!(%cause, "the input waits, since its messages are not taken");
            tokio::select! {
                () = &mut *stop => return Ok(()),
                () = sleep(LONGEST_PAUSE) => {}
            }
        }
        patiently(session.settle(receipts)).await?;
    }
}

async fn patiently<T>(
    work: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    let silence = |_| ConnectorError::Unavailable(format!("no answer within {PATIENCE:?}"));
    timeout(PATIENCE, work).await.map_err(silence)?
}
