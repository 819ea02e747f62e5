//! What publishing is like with any broker: all that waits is sent in order, and then confirmed.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::outbound::{Attempts, Sender};
use super::patience::{Blame, Failed};
use super::{Outgoing, Template};

/// How long a publication waits for a broker that has stopped reading, before it shows as failing.
const ALARM_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) type Verdict = Result<(), Failed>;
/// Why the broker has said that it reads nothing just now, if it has.
pub(crate) type Alarm = watch::Sender<Option<String>>;

pub(crate) trait Publisher: Send + 'static {
    /// Connects if need be, and gives verdicts in the order of the wave. Those that get none are
    /// offered again, so it must get nearer to one with each call.
    fn publish(&mut self, wave: &[Outgoing]) -> impl Future<Output = Vec<Option<Verdict>>> + Send;

    fn disconnect(&mut self);

    fn alarm(&self) -> Alarm {
        Alarm::default()
    }
}

/// An output that publishes to `address` with these headers, and waits `limit` for a wave's verdicts.
pub(crate) fn sender(
    publisher: impl Publisher,
    limit: Duration,
    address: &Template,
    headers: &[(String, Template)],
) -> Sender {
    let publish = in_waves(publisher, limit);
    let headers = headers.iter().map(|(_, value)| value);
    Sender::Each(Attempts {
        send: Box::new(move |outgoing, _| publish(outgoing)),
        templates: headers.chain([address]).cloned().collect(),
        concurrency: 256,
    })
}

/// A function that lines a publication up at once, so that the order is that of its calls.
fn in_waves(
    publisher: impl Publisher,
    limit: Duration,
) -> impl Fn(Outgoing) -> BoxFuture<'static, Verdict> + Send + Sync {
    let (line, waiting) = mpsc::unbounded_channel();
    let unstarted = Mutex::new(Some((publisher, waiting)));
    move |outgoing| {
        // Only now is this on the listener's runtime, which the connection should end with.
        if let Some((publisher, waiting)) = unstarted.lock().ok().and_then(|mut it| it.take()) {
            tokio::spawn(run(publisher, waiting, limit));
        }
        let (answer, verdict) = oneshot::channel();
        let _ = line.send((outgoing, answer));
        let lost = |_| Blame::FarSide.because("the publisher has stopped");
        Box::pin(async move { verdict.await.map_err(lost)? })
    }
}

type Answer = oneshot::Sender<Verdict>;
type Line = mpsc::UnboundedReceiver<(Outgoing, Answer)>;

async fn run(mut publisher: impl Publisher, mut waiting: Line, limit: Duration) {
    // Confirmed after they were answered as failed. Their retries need no second publication.
    let mut confirmed_late: Vec<Outgoing> = Vec::new();
    let mut taken = Vec::new();
    // The listener's concurrency bounds what waits.
    while !taken.is_empty() || waiting.recv_many(&mut taken, usize::MAX).await > 0 {
        let (mut wave, mut answers) = (Vec::new(), Vec::new());
        for (outgoing, answer) in taken.drain(..) {
            match confirmed_late.iter().position(|it| *it == outgoing) {
                Some(place) => {
                    confirmed_late.swap_remove(place);
                    let _ = answer.send(Ok(()));
                }
                None => {
                    wave.push(outgoing);
                    answers.push(answer);
                }
            }
        }
        if wave.is_empty() {
            continue;
        }
        let verdicts = publish(&mut publisher, &wave, &mut answers, &mut waiting, limit).await;
        let verdicts = verdicts.unwrap_or_else(|| {
            publisher.disconnect();
            let silence = Blame::FarSide.because(format!("not confirmed within {limit:?}"));
            vec![Some(Err(silence)); wave.len()]
        });
        let (mut verdicts, mut answers) = (verdicts.into_iter(), answers.into_iter());
        for outgoing in wave {
            match (verdicts.next().flatten(), answers.next()) {
                (Some(verdict), Some(answer)) => drop(answer.send(verdict)),
                (None, Some(answer)) => taken.push((outgoing, answer)),
                (Some(Ok(())), None) => confirmed_late.push(outgoing),
                (_, None) => {}
            }
        }
    }
}

/// None if the broker is silent for `limit`.
///
/// A broker in an alarm takes what was sent to it once the alarm is over, so the connection is
/// kept and nothing is sent again. Meanwhile `answers` and those who are `waiting` are told why.
async fn publish(
    publisher: &mut impl Publisher,
    wave: &[Outgoing],
    answers: &mut Vec<Answer>,
    waiting: &mut Line,
    limit: Duration,
) -> Option<Vec<Option<Verdict>>> {
    let alarm = publisher.alarm();
    let (mut publishing, mut silent_since) = (pin!(publisher.publish(wave)), Instant::now());
    let mut was_alarmed = false;
    loop {
        let left = limit.saturating_sub(silent_since.elapsed());
        if let Ok(verdicts) = timeout(left.min(ALARM_PATIENCE), &mut publishing).await {
            return Some(verdicts);
        }
        let cause = alarm.borrow().clone();
        if std::mem::replace(&mut was_alarmed, cause.is_some()) || was_alarmed {
            silent_since = Instant::now();
        } else if silent_since.elapsed() >= limit {
            return None;
        }
        if let Some(cause) = cause {
            let later = std::iter::from_fn(|| Some(waiting.try_recv().ok()?.1));
            for answer in answers.drain(..).chain(later) {
                let _ = answer.send(Err(Blame::FarSide.because(&cause)));
            }
        }
    }
}
