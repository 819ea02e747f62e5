//! The threads that actors live on.
//!
//! An actix actor needs a `LocalSet`, which a multi-threaded runtime does not give, so the engine
//! owns its threads and works the same from any runtime.

use std::sync::Mutex;

use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use crate::sync::lock;
use crate::{Code, Error, Refusal};

type Task = Box<dyn FnOnce() + Send>;

/// Up to `most` threads, started as they are needed and then shared in turn. They end, with their
/// actors, when the pool is stopped or dropped.
pub(crate) struct Pool {
    name: &'static str,
    most: usize,
    threads: Mutex<Option<Threads>>,
}

#[derive(Default)]
struct Threads {
    inboxes: Vec<mpsc::UnboundedSender<Task>>,
    turns: usize,
}

impl Pool {
    pub fn new(name: &'static str, most: usize) -> Self {
        Self {
            name,
            most,
            threads: Mutex::new(Some(Threads::default())),
        }
    }

    /// Runs `start` on one of the threads, where it can start actors and local tasks.
    pub async fn run<V: Send + 'static>(
        &self,
        start: impl FnOnce() -> V + Send + 'static,
    ) -> Result<V, Error> {
        let (reply, result) = oneshot::channel();
        self.spawn(move || drop(reply.send(start())))?;
        result.await.map_err(|_| Error::Stopped)
    }

    /// Like [`run`](Self::run), without waiting.
    pub fn spawn(&self, start: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        (self.next()?.send(Box::new(start))).map_err(|_| Error::Stopped)
    }

    pub fn stop(&self) {
        lock(&self.threads).take();
    }

    fn next(&self) -> Result<mpsc::UnboundedSender<Task>, Error> {
        let mut threads = lock(&self.threads);
        let threads = threads.as_mut().ok_or(Error::Stopped)?;
        let turn = threads.turns % self.most;
        if turn == threads.inboxes.len() {
            threads.inboxes.push(spawn(self.name).map_err(no_thread)?);
        }
        threads.turns += 1;
        Ok(threads.inboxes[turn].clone())
    }
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    Refusal::new(
        Code::LimitExceeded,
        format!("cannot start a thread: {cause}"),
    )
    .into()
}

fn spawn(name: &str) -> std::io::Result<mpsc::UnboundedSender<Task>> {
    let (inbox, mut tasks) = mpsc::unbounded_channel::<Task>();
    // Without sockets a thread parks and wakes at less cost.
    let runtime = Builder::new_current_thread().enable_time().build()?;
    spawn_traced(name, move || {
        let _runtime = runtime.enter();
        LocalSet::new().block_on(&runtime, async move {
            while let Some(task) = tasks.recv().await {
                task();
            }
        });
    })?;
    Ok(inbox)
}

/// Starts a thread. A subscriber that is scoped to the starting thread follows the work there.
pub(crate) fn spawn_traced(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    let subscriber = tracing::dispatcher::get_default(tracing::Dispatch::clone);
    let traced = move || {
        let scoped = !subscriber.is::<tracing::subscriber::NoSubscriber>();
        let _scope = scoped.then(|| tracing::dispatcher::set_default(&subscriber));
        work();
    };
    (std::thread::Builder::new().name(name.into()).spawn(traced)).map(drop)
}
