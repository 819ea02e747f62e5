//! Running gathers: the work goes on a thread of the engine's, so that it can outlast its caller.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{Addr, Message, Recipient};
use futures_util::future::{LocalBoxFuture, select};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use super::policy::{Answers, Event, Step};
use super::{Gathered, LateReply, ScatterGather, late};
use crate::clock::Clock;
use crate::listener::run_guarded;
use crate::listener_threads::Lease;
use crate::sync::lock;
use crate::{
    Add, Aggregation, Aggregator, Chain, Code, Data, Delivery, Engine, Entrance, Error, Handle,
    Handled, Listener, Nack, Outcome, Reason, Refused, Release, Time,
};

type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;
type Waiting<R> = Arc<Mutex<HashMap<Uuid, Caller<R>>>>;

struct Caller<R> {
    result: oneshot::Sender<Gathered<R>>,
    ended: watch::Sender<Option<Time>>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Exit<R> {
    Ended(Arc<Release<Uuid, Answers<R>>>),
    Late(LateReply<R>),
}

/// A running [`ScatterGather`]. It is cheap to clone, and runs any number of gathers at once.
#[derive(Clone)]
pub struct ScatterHandle<R: Data> {
    chain: Handle<Step<R>, Exit<R>>,
    jobs: mpsc::UnboundedSender<Job>,
    scatterer: Scatterer<R>,
    _thread: Lease,
}

/// What a gather needs. It holds no [`Handle`], so that late work does not keep the engine running.
#[derive(Clone)]
struct Scatterer<R: Data> {
    entrance: Addr<Entrance<Step<R>>>,
    waiting: Waiting<R>,
    clock: Clock,
    concurrency: usize,
    eviction: Duration,
}

impl<R: Data> ScatterHandle<R> {
    pub(super) async fn start(settings: ScatterGather<R>, engine: &Engine) -> Result<Self, Error> {
        let ScatterGather {
            name,
            policy,
            concurrency,
            on_late,
        } = settings;
        let eviction = policy.eviction;
        let waiting = Waiting::default();
        let callers = waiting.clone();
        let answer_caller = move |exit: Delivery<Exit<R>>| {
            if let Exit::Ended(release) = &*exit {
                end(&callers, release);
            }
            std::future::ready(())
        };
        let chain = Chain::new(&name)
            .outcomes(Aggregator::new(&name, policy))
            .flat_map(exit_of)
            .deliver_to(
                |exit| {
                    if let Exit::Late(late) = exit {
                        Some(late.clone())
                    } else {
                        None
                    }
                },
                late::listener(on_late),
            )
            .listener(Listener::from_fn("callers", answer_caller))
            .in_memory()
            .start(engine)
            .await?;

        let (jobs, mut inbox) = mpsc::unbounded_channel::<Job>();
        let spawn_jobs = move || async move {
            while let Some(job) = inbox.recv().await {
                tokio::task::spawn_local(job());
            }
        };
        let ((), thread) = engine
            .runtime()
            .listener_threads
            .run(|| drop(tokio::task::spawn_local(spawn_jobs())))
            .await?;
        let scatterer = Scatterer {
            entrance: chain.address(),
            waiting,
            clock: engine.runtime().clock.clone(),
            concurrency,
            eviction,
        };
        Ok(Self {
            chain,
            jobs,
            scatterer,
            _thread: thread,
        })
    }

    /// Calls `work` for each part, and returns when the gather ends. `Err` means that the engine
    /// has stopped.
    pub async fn run<P: Send + 'static, Working>(
        &self,
        parts: impl IntoIterator<Item = P>,
        work: impl Fn(P) -> Working + Send + 'static,
    ) -> Result<Gathered<R>, Error>
    where
        Working: Future<Output: Handled<Value = R>> + 'static,
    {
        let parts: Vec<P> = parts.into_iter().collect();
        let (result, gathered) = oneshot::channel();
        let this = self.scatterer.clone();
        let job: Job =
            Box::new(move || Box::pin(async move { this.gather(parts, work, result).await }));
        self.jobs.send(job).map_err(|_| Error::Stopped)?;
        gathered.await.map_err(|_| Error::Stopped)
    }

    /// Sends each message to its actor. An actor that has stopped is a part that failed.
    pub async fn ask<M>(
        &self,
        requests: impl IntoIterator<Item = (Recipient<M>, M)>,
    ) -> Result<Gathered<R>, Error>
    where
        M: Message<Result: Handled<Value = R> + Send> + Send + 'static,
    {
        let ask = |(actor, message): (Recipient<M>, M)| async move {
            actor
                .send(message)
                .await
                .map_err(Nack::retry)?
                .into_result()
        };
        self.run(requests, ask).await
    }
}

impl<R: Data> Scatterer<R> {
    /// Tells the gather what has happened, and returns it as it then is, if it took that in.
    async fn tell(&self, gather: Uuid, event: Event<R>) -> Option<Aggregation> {
        let answer = self.entrance.send(Add(Step { gather, event })).await;
        answer.ok()?.ok()?.aggregation
    }

    async fn gather<P, Working>(
        &self,
        parts: Vec<P>,
        work: impl Fn(P) -> Working,
        result: oneshot::Sender<Gathered<R>>,
    ) where
        Working: Future<Output: Handled<Value = R>>,
    {
        let gather = Uuid::new_v4();
        let (ended, mut end) = watch::channel(None);
        lock(&self.waiting).insert(gather, Caller { result, ended });
        let scattered = Event::Scattered { parts: parts.len() };
        if self.tell(gather, scattered).await.is_none() {
            lock(&self.waiting).remove(&gather);
            return;
        }
        // `end` says so too, but perhaps only after the next part has been sent.
        let open = Cell::new(true);
        let work_on = async |(index, part)| {
            let answer = run_guarded(async { work(part).await }).await;
            let state = self.tell(gather, Event::Answered((index, answer))).await;
            if state.is_none_or(|state| state.closed_at.is_some()) {
                open.set(false);
            }
        };
        let unsent = stream::iter(parts.into_iter().enumerate())
            .take_while(|_| std::future::ready(open.get()));
        let evicted = async {
            let end = end.wait_for(Option::is_some).await.map(|end| *end);
            if let Ok(Some(end)) = end {
                self.clock.clone().sleep_until(end + self.eviction).await;
            }
        };
        select(
            pin!(unsent.for_each_concurrent(self.concurrency, work_on)),
            pin!(evicted),
        )
        .await;
    }
}

fn exit_of<R: Data>(outcome: &Outcome<Step<R>, Uuid, Answers<R>>) -> Option<Exit<R>> {
    match outcome {
        Outcome::Released(release) => Some(Exit::Ended(release.clone())),
        Outcome::Refused(
            refused @ Refused {
                item:
                    Step {
                        gather,
                        event: Event::Answered((index, answer)),
                    },
                ..
            },
        ) if matches!(refused.code(), Code::GroupCompleted | Code::GroupTimedOut) => {
            Some(Exit::Late(LateReply {
                gather: *gather,
                index: *index,
                answer: answer.clone(),
            }))
        }
        _ => None,
    }
}

fn end<R: Data>(waiting: &Waiting<R>, release: &Release<Uuid, Answers<R>>) {
    let Some(caller) = lock(waiting).remove(&release.key) else {
        return;
    };
    let aggregation = &release.aggregation;
    caller.ended.send_replace(aggregation.closed_at);
    let mut answers = vec![None; release.body.parts];
    for (index, answer) in &release.body.answers {
        answers[*index] = Some(answer.clone());
    }
    let mut gathered = Gathered {
        id: release.key,
        replies: Vec::new(),
        failed: Vec::new(),
        missing: Vec::new(),
        reason: aggregation.reason.unwrap_or(Reason::Flush),
        complete: aggregation.complete,
    };
    for (index, answer) in answers.into_iter().enumerate() {
        match answer {
            Some(Ok(reply)) => gathered.replies.push((index, reply)),
            Some(Err(refusal)) => gathered.failed.push((index, refusal)),
            None => gathered.missing.push(index),
        }
    }
    let _ = caller.result.send(gathered);
}

impl<R: Data> fmt::Debug for ScatterHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScatterHandle").field(&self.chain).finish()
    }
}
