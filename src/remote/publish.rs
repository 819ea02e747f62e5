//! What publishing is like with any broker: all that waits is sent in order, and then confirmed.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use gatherer_actors::Nack;
use tokio::sync::{mpsc, oneshot};

use super::Outgoing;

pub(super) type Verdict = Result<(), Nack>;

pub(super) trait Publisher: Send + 'static {
    /// Connects if need be, and gives a verdict for each, in their order.
    fn publish(&mut self, wave: &[Outgoing]) -> impl Future<Output = Vec<Verdict>> + Send;

    fn disconnect(&mut self);
}

/// A function that lines a publication up at once, so that the order is that of its calls.
pub(super) fn in_waves(
    publisher: impl Publisher,
    limit: Duration,
) -> impl Fn(Outgoing) -> BoxFuture<'static, Verdict> + Send {
    let (line, waiting) = mpsc::unbounded_channel();
    let unstarted = Mutex::new(Some((publisher, waiting)));
    move |outgoing| {
        // Only now is this on the listener's runtime, which the connection should end with.
        if let Some((publisher, waiting)) = unstarted.lock().ok().and_then(|mut it| it.take()) {
            tokio::spawn(run(publisher, waiting, limit));
        }
        let (answer, verdict) = oneshot::channel();
        let _ = line.send((outgoing, answer));
        let lost = |_| Nack::retry("the publisher has stopped");
        Box::pin(async move { verdict.await.map_err(lost)? })
    }
}

async fn run(
    mut publisher: impl Publisher,
    mut waiting: mpsc::UnboundedReceiver<(Outgoing, oneshot::Sender<Verdict>)>,
    limit: Duration,
) {
    let mut taken = Vec::new();
    // The listener's concurrency bounds what waits.
    while waiting.recv_many(&mut taken, usize::MAX).await > 0 {
        let (wave, answers): (Vec<_>, Vec<_>) = taken.drain(..).unzip();
        let verdicts = tokio::time::timeout(limit, publisher.publish(&wave)).await;
        let verdicts = verdicts.unwrap_or_else(|_| {
            publisher.disconnect();
            vec![Err(Nack::retry(format!("not confirmed within {limit:?}"))); wave.len()]
        });
        for (answer, verdict) in answers.into_iter().zip(verdicts) {
            let _ = answer.send(verdict);
        }
    }
}
