//! The tasks of a batcher: workers that handle due batches, and one timer for those that linger.
//!
//! A task is started when there is something for it to do, and ends when there is nothing. Both are
//! decided under the lock, so a due batch always has a worker that will come to it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use smallvec::SmallVec;
use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep_until};

use super::waiting::{Batch, Due, Equivalence, Waiting};
use super::{Answers, AskError, Batcher};
use crate::Refusal;
use crate::sync::lock;

/// A new task runs ahead of callers that are ready, so a quick handler would get batches of one
/// under any load. A worker therefore lets them go first while that gathers any, and tries whether
/// it does after this many batches of one.
const SINGLES_BEFORE_A_TRY: u32 = 64;

type Caller<A, E> = oneshot::Sender<Result<A, AskError<E>>>;
type Callers<A, E> = SmallVec<[Caller<A, E>; 1]>;

pub(super) struct Shared<Q, A, E> {
    pub setup: Batcher<Q, A, E>,
    /// A permit for each call that the backlog has room for.
    pub room: Semaphore,
    runtime: runtime::Handle,
    state: Mutex<State<Q, A, E>>,
}

struct State<Q, A, E> {
    waiting: Waiting<Q, Caller<A, E>>,
    workers: usize,
    /// The workers that have not taken their first batch yet.
    starting: usize,
    has_timer: bool,
    lingers: bool,
    /// How many more batches of one call are taken at once.
    singles_left: u32,
}

/// Held by each task. If the runtime drops one unfinished, nobody else may be left waiting.
struct Task<Q, A, E> {
    shared: Arc<Shared<Q, A, E>>,
    is_finished: bool,
}

impl<Q, A, E> Drop for Task<Q, A, E> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.shared.room.close();
            let mut state = lock(&self.shared.state);
            // A call that is already past the semaphore then starts a task, which ends up here too.
            (state.workers, state.starting, state.has_timer) = (0, 0, false);
            let abandoned = std::mem::replace(&mut state.waiting, Waiting::new(1));
            drop(state);
            drop(abandoned);
        }
    }
}

impl<Q: Send + 'static, A: Send + 'static, E: Send + Sync + 'static> Shared<Q, A, E> {
    pub fn new(setup: Batcher<Q, A, E>, runtime: runtime::Handle) -> Arc<Self> {
        let state = State {
            waiting: Waiting::new(setup.max_size),
            workers: 0,
            starting: 0,
            has_timer: false,
            singles_left: SINGLES_BEFORE_A_TRY,
            lingers: !setup.linger.is_zero(),
        };
        Arc::new(Self {
            room: Semaphore::new(setup.backlog),
            state: Mutex::new(state),
            setup,
            runtime,
        })
    }

    #[inline]
    pub fn add(self: &Arc<Self>, request: Q, caller: Caller<A, E>) {
        let setup = &self.setup;
        let hash = |same: &Equivalence<Q>| (same.hash)(&request);
        let key = setup.same_key.as_ref().map(|same| (same, hash(same)));
        let equal = (setup.merging.as_ref()).map(|it| (&it.same_request, hash(&it.same_request)));
        let mut state = lock(&self.state);
        let lingers = state.lingers;
        let due = || match lingers {
            true => (Instant::now().checked_add(setup.linger)).map_or(Due::Never, Due::At),
            false => Due::Now,
        };
        state.waiting.add((request, caller), key, equal, due);
        self.start_tasks(state);
    }

    pub fn stop_lingering(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.lingers = false;
        state.waiting.end_lingering(None);
        self.start_tasks(state);
    }

    /// Spawns outside the lock, since a runtime that has ended drops the task at once.
    #[inline]
    fn start_tasks(self: &Arc<Self>, mut state: MutexGuard<'_, State<Q, A, E>>) {
        let unserved = state.waiting.due().saturating_sub(state.starting);
        let workers = unserved.min(self.setup.concurrency - state.workers);
        state.workers += workers;
        state.starting += workers;
        let timer = !state.has_timer && state.waiting.next_deadline().is_some();
        state.has_timer |= timer;
        let yields = state.singles_left == 0;
        drop(state);
        let task = || Task {
            shared: self.clone(),
            is_finished: false,
        };
        for _ in 0..workers {
            self.runtime.spawn(task().work(yields));
        }
        if timer {
            self.runtime.spawn(task().keep_time());
        }
    }

    fn next_batch(&self, is_first: bool) -> Option<Batch<Q, Caller<A, E>>> {
        let mut state = lock(&self.state);
        state.starting = state.starting.saturating_sub(is_first.into());
        let batch = state.waiting.take_due();
        state.workers = state.workers.saturating_sub(batch.is_none().into());
        state.singles_left = match batch.as_ref().map(|batch| batch.callers.len()) {
            None => state.singles_left,
            Some(1) => (state.singles_left.checked_sub(1)).unwrap_or(SINGLES_BEFORE_A_TRY),
            Some(_) => 0,
        };
        batch
    }

    fn next_deadline(self: &Arc<Self>) -> Option<Instant> {
        let mut state = lock(&self.state);
        state.waiting.end_lingering(Some(Instant::now()));
        let next = state.waiting.next_deadline();
        state.has_timer = next.is_some();
        self.start_tasks(state);
        next
    }

    /// Takes each request's callers out of `callers` as it answers them.
    async fn handle(
        &self,
        mut requests: Vec<Q>,
        callers: &mut Vec<Callers<A, E>>,
    ) -> Result<(), AskError<E>> {
        let is_awaited = |callers: &Callers<A, E>| callers.iter().any(|it| !it.is_closed());
        if !callers.iter().all(is_awaited) {
            let awaited = (requests.into_iter().zip(std::mem::take(callers)))
                .filter(|(_, callers)| is_awaited(callers));
            (requests, *callers) = awaited.unzip();
        }
        if requests.is_empty() {
            return Ok(());
        }
        match (self.setup.handler)(requests).await {
            Ok(Answers::All(answers)) => self.answer(answers.into_iter().map(Ok), callers),
            Ok(Answers::Each(answers)) => self.answer(answers.into_iter(), callers),
            Err(error) => Err(AskError::Failed(Arc::new(error))),
        }
    }

    fn answer(
        &self,
        answers: impl ExactSizeIterator<Item = Result<A, E>>,
        callers: &mut [Callers<A, E>],
    ) -> Result<(), AskError<E>> {
        if answers.len() != callers.len() {
            let (requests, answers) = (callers.len(), answers.len());
            tracing::error!(
                batcher = self.setup.name,
                requests,
                answers,
                "wrong number of answers"
            );
            return Err(AskError::WrongLength { requests, answers });
        }
        for (answer, callers) in answers.zip(callers) {
            let answer = answer.map_err(|error| AskError::Failed(Arc::new(error)));
            while let Some(merging) = self.setup.merging.as_ref().filter(|_| callers.len() > 1) {
                let copy = answer.as_ref().map(merging.copy).map_err(AskError::clone);
                drop(callers.pop().map(|caller| caller.send(copy)));
            }
            drop(callers.pop().map(|caller| caller.send(answer)));
        }
        Ok(())
    }
}

impl<Q: Send + 'static, A: Send + 'static, E: Send + Sync + 'static> Task<Q, A, E> {
    async fn work(mut self, yields: bool) {
        if yields {
            tokio::task::yield_now().await;
        }
        let (shared, mut is_first) = (&self.shared, true);
        while let Some(batch) = shared.next_batch(std::mem::take(&mut is_first)) {
            let (requests, mut callers) = (batch.requests, batch.callers);
            let calls = callers.iter().map(SmallVec::len).sum();
            let handled = AssertUnwindSafe(shared.handle(requests, &mut callers)).catch_unwind();
            let handled = handled.await.unwrap_or_else(|panic| {
                Err(AskError::Panicked(Refusal::panic(&*panic).message().into()))
            });
            if let Err(error) = handled {
                for caller in callers.into_iter().flatten() {
                    drop(caller.send(Err(error.clone())));
                }
            }
            shared.room.add_permits(calls);
            // A handler that never waits must not keep its callers from running.
            tokio::task::coop::consume_budget().await;
        }
        self.is_finished = true;
    }

    async fn keep_time(mut self) {
        while let Some(deadline) = self.shared.next_deadline() {
            sleep_until(deadline).await;
        }
        self.is_finished = true;
    }
}
