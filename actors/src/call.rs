//! Outside work in the middle of a chain: a subscription whose answers go on to the next step.

use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::oneshot;

use crate::chain::{ChainContext, Epoch, Flush, Queued, Stage, Topic, Work};
use crate::listener::Kind;
use crate::listener::segment::Place;
use crate::stamp::{PartNumbers, Stamp, Stamped};
use crate::wakeup::Wakeup;
use crate::{Chain, Data, Delivery, Handled, Listener, Nack, Retry, Time};

const DEFAULT_SLOW_AFTER: Duration = Duration::from_secs(30);
/// Deadlines wait for this many attempts of a call that is retried for ever.
const ENDLESS_ATTEMPTS: u32 = 10;

/// A step that hands each item to an async function, and goes on with what that returns.
///
/// The item is stored first. Its answer is committed together with all that the answer causes in
/// the later steps. So after a crash the function may run again for an item, but exactly one
/// answer goes on. An error is retried and ends as a dead letter, as with a [`Listener`].
///
/// A deadline of a later step waits for the answers to the items that came before it, up to the
/// limit that [`slow_after`](Self::slow_after) sets.
///
/// ```
/// # use gatherer_actors::{Aggregator, Call, Chain, Delivery, Engine, Nack};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// # async fn look_up(article: &str) -> Result<u32, Nack> { Ok(article.len() as u32) }
/// let (totals, mut received) = tokio::sync::mpsc::unbounded_channel();
/// let price = Call::new("price", async |article: Delivery<String>| look_up(&article).await);
/// let basket = Aggregator::batches("basket").max_size(2).on_complete(move |prices| {
///     std::future::ready(totals.send(prices.body.iter().sum::<u32>()))
/// });
/// let chain = Chain::new("pricing").call(price.concurrency(8)).aggregate(basket);
/// let articles = chain.start(&engine).await?;
///
/// articles.send_all(["mug".into(), "kettle".into()]).await.into_result()?;
/// assert_eq!(received.recv().await, Some(9));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Call<T, R> {
    listener: Listener<T>,
    answers: Arc<Answers<R>>,
    slow_after: Duration,
}

/// What the function has returned, and the next epoch has yet to take.
struct Answers<R> {
    sender: Sender<Answer<R>>,
    waiting: Receiver<Answer<R>>,
    wakeup: OnceLock<Arc<Wakeup>>,
}

struct Answer<R> {
    to: Option<Place>,
    value: R,
    committed: oneshot::Sender<()>,
}

impl<R: Clone> Answers<R> {
    /// Goes around the entrance, where a full backlog of this very step would hold the answer back.
    async fn commit(&self, to: Option<Place>, value: R) {
        loop {
            let (committed, commit) = oneshot::channel();
            let value = value.clone();
            let _ = self.sender.send(Answer {
                to,
                value,
                committed,
            });
            self.wakeup.get().inspect(|wakeup| wakeup.ask_for_tick());
            // A failed commit is no reason to do the outside work again.
            if commit.await.is_ok() {
                return;
            }
        }
    }
}

impl<T: Data, R: Data> Call<T, R> {
    /// Runs `work` on a thread of the engine's, in a tokio runtime. `name` is the step's.
    pub fn new<Working>(
        name: impl Into<String>,
        work: impl Fn(Delivery<T>) -> Working + Send + 'static,
    ) -> Self
    where
        Working: Future<Output: Handled<Value = R>> + 'static,
    {
        let (sender, waiting) = crossbeam_channel::unbounded();
        let answers = Arc::new(Answers {
            sender,
            waiting,
            wakeup: OnceLock::new(),
        });
        let shared = answers.clone();
        let listener = Listener::from_fn(name, move |delivery: Delivery<T>| {
            let (answers, place, working) = (shared.clone(), delivery.place, work(delivery));
            async move {
                let answer = working.await.into_result().map_err(Nack::of_whole_result)?;
                answers.commit(place, answer).await;
                Ok::<_, Nack>(())
            }
        });
        Self {
            listener,
            answers,
            slow_after: DEFAULT_SLOW_AFTER,
        }
    }

    /// How a failed call is retried.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.listener = self.listener.retry(retry);
        self
    }

    /// How long an attempt may take; 30 seconds by default. It cancels nothing. Once an item has had
    /// this long for each of its attempts, and the pauses between them, the later steps' deadlines
    /// wait no longer for it or for what is stuck behind it.
    pub fn slow_after(mut self, limit: Duration) -> Self {
        self.slow_after = limit;
        self
    }

    /// The longest that an item can take within its limits.
    fn patience(&self) -> Duration {
        let retry = self.listener.options.retry;
        let attempts = match retry.attempts {
            u32::MAX => ENDLESS_ATTEMPTS,
            attempts => attempts.max(1),
        };
        // The pauses have stopped growing by then.
        let growing = attempts.min(u32::BITS + 1);
        let rest = retry
            .pause_after(growing)
            .saturating_mul(attempts - growing);
        let pauses = (1..growing).map(|failures| retry.pause_after(failures));
        let working = self.slow_after.saturating_mul(attempts);
        pauses.chain([rest]).fold(working, Duration::saturating_add)
    }

    /// Has this many calls under way at once. Answers go on as they come. The default is 1.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.listener = self.listener.concurrency(calls);
        self
    }

    /// Makes the calls for each key one at a time and in order, as [`Listener::ordered_by`] does.
    pub fn ordered_by<K: Hash>(
        mut self,
        key: impl Fn(&T) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.listener = self.listener.ordered_by(key);
        self
    }

    /// How many items may wait for their answer before senders have to; 100,000 by default.
    pub fn backlog(mut self, items: usize) -> Self {
        self.listener = self.listener.backlog(items);
        self
    }
}

impl<T, R> fmt::Debug for Call<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.listener).finish()
    }
}

impl<In: 'static, T: Data> Chain<In, T> {
    /// Adds a call. A flush or a shutdown reaches the later steps once its answers have.
    pub fn call<R: Data>(mut self, call: Call<T, R>) -> Chain<In, R> {
        let (patience, listener, answers) = (call.patience(), call.listener, call.answers);
        let name = self.draft.named_step(listener.name()).step;
        let mut topic = Topic::new(&name, |_| Kind::Complete);
        topic.declare(listener);
        self.then(CallStage {
            name: name.into(),
            topic,
            answers,
            queued: Queued::default(),
            patience,
        })
    }
}

struct CallStage<T: Data, R> {
    name: Arc<str>,
    topic: Topic<T>,
    answers: Arc<Answers<R>>,
    /// By segment. Its patience is on the engine's clock, since the chain's stands still while
    /// senders wait for room.
    queued: Queued<Time>,
    patience: Duration,
}

impl<T: Data, R: Data> Stage<T, R> for CallStage<T, R> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(async move {
            self.answers.wakeup.get_or_init(|| context.wakeup.clone());
            self.topic.open(context).await?;
            let gauge = &self.topic.outbox(&self.name, context).await?.gauge;
            gauge.set_call(true);
            gauge.take_unanswered();
            let lapses_at = context.runtime.clock.now() + self.patience;
            self.queued = Queued::recovered(gauge.backlog() as u64, lapses_at);
            Ok(())
        })
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<R>>> {
        Box::pin(async move {
            let context = epoch.context.clone();
            let now = context.runtime.clock.now();
            let (queued, lapses_at) = (&mut self.queued, now + self.patience);
            let outbox = self.topic.outbox(&self.name, &context).await?;
            let (first, sealed) = (outbox.next_segment(), outbox.sealed);
            // A reload may have counted an item that was just being finished.
            if outbox.gauge.backlog() == 0 {
                queued.clear();
            }
            for segment in outbox.gauge.take_unanswered() {
                queued.remove(segment, lapses_at);
            }
            let (held_at, due) = (queued.hold(), queued.due_before(&items, epoch));

            self.topic.publish_all(items, epoch).await?;
            self.topic.finish(epoch).await?;
            let outbox = self.topic.outbox(&self.name, &context).await?;
            queued.add(first, outbox.sealed - sealed, due, lapses_at);
            if outbox.gauge.is_call() && outbox.gauge.backlog() > 0 {
                (epoch.flush, epoch.has_backlog) = (Flush::Nothing, true);
            }
            let mut results = Vec::new();
            for answer in self.answers.waiting.try_iter() {
                if let Some(place) = answer.to {
                    outbox.acknowledge(place, &mut epoch.writes.record);
                    queued.remove(place.segment, lapses_at);
                }
                results.push((Stamp::action(epoch.now), answer.value));
                let committed = answer.committed;
                epoch.writes.after_commit(|| _ = committed.send(()));
            }
            queued.trim(now);
            if context.timers.is_some() {
                epoch.step_holds.note(&self.name, held_at, queued.hold());
                let lapse = queued.lapses_at().unwrap_or(Time::NEVER);
                epoch.upcoming.tick = epoch.upcoming.tick.min(lapse);
                // `Engine::settle` must not return before the deadlines that this lets go have fired.
                if queued.hold() > held_at {
                    context.runtime.note_activity();
                }
            }
            PartNumbers::default().number(&mut results);
            Ok(results)
        })
    }
}
