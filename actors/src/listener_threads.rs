//! A thread for each listener, so that a handler that blocks holds up no other.
//!
//! The first few are resident: each has a tokio runtime, and is kept for the next listener, since a
//! shared connection pool may have sockets on it. A runtime takes several file descriptors, so the
//! threads of further listeners share one for their sockets and timers, and end with their listener.

use std::sync::{Arc, Mutex, Weak};

use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use crate::Error;
use crate::blocking::background_runtime;
use crate::sync::lock;
use crate::threads::{no_thread, spawn_traced};

const RESIDENT: usize = 32;
/// Past this, or when the system gives no more, listeners share the resident threads.
const MOST: usize = 4096;

/// None ends the thread.
type Task = Option<Box<dyn FnOnce() + Send>>;
type Inbox = mpsc::UnboundedSender<Task>;

/// The use of a thread, until the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Lease(Arc<Inbox>);

pub(crate) struct ListenerThreads(Mutex<Option<Threads>>);

#[derive(Default)]
struct Threads {
    resident: Vec<Arc<Inbox>>,
    others: Vec<Weak<Inbox>>,
}

impl ListenerThreads {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Threads::default())))
    }

    /// Runs `start` on a thread that is free, where it can start actors and local tasks.
    pub async fn run<V: Send + 'static>(
        &self,
        start: impl FnOnce() -> V + Send + 'static,
    ) -> Result<(V, Lease), Error> {
        let lease = lock(&self.0).as_mut().ok_or(Error::Stopped)?.lease()?;
        let (reply, result) = oneshot::channel();
        let task = Box::new(move || drop(reply.send(start())));
        lease.0.send(Some(task)).map_err(|_| Error::Stopped)?;
        Ok((result.await.map_err(|_| Error::Stopped)?, lease))
    }

    /// Ends every thread with its actors, whoever has a lease.
    pub fn stop(&self) {
        let Threads { resident, others } = lock(&self.0).take().unwrap_or_default();
        for inbox in resident
            .into_iter()
            .chain(others.iter().filter_map(Weak::upgrade))
        {
            drop(inbox.send(None));
        }
    }
}

impl Threads {
    fn lease(&mut self) -> Result<Lease, Error> {
        self.others.retain(|inbox| inbox.strong_count() > 0);
        let least_used = (self.resident.iter()).min_by_key(|inbox| Arc::strong_count(inbox));
        let count = self.resident.len() + self.others.len();
        if let Some(inbox) = least_used.filter(|it| Arc::strong_count(it) == 1 || count >= MOST) {
            return Ok(Lease(inbox.clone()));
        }
        let is_resident = self.resident.len() < RESIDENT;
        let inbox = match (spawn(is_resident), least_used) {
            (Ok(inbox), _) => Arc::new(inbox),
            (Err(cause), None) => return Err(no_thread(cause)),
            (Err(cause), Some(shared)) => {
                tracing::warn!(%cause, "cannot start a thread, so two listeners share one");
                return Ok(Lease(shared.clone()));
            }
        };
        match is_resident {
            true => self.resident.push(inbox.clone()),
            false => self.others.push(Arc::downgrade(&inbox)),
        }
        Ok(Lease(inbox))
    }
}

fn spawn(is_resident: bool) -> std::io::Result<Inbox> {
    let (inbox, mut tasks) = mpsc::unbounded_channel::<Task>();
    let serve = async move {
        while let Some(Some(task)) = tasks.recv().await {
            task();
        }
    };
    if is_resident {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().build()?);
        let used = runtime.clone();
        let started = spawn_traced("gatherer-listen", move || {
            let _runtime = used.enter();
            LocalSet::new().block_on(&used, serve);
        });
        // If no thread has it, a plain drop would panic, since this is async code.
        if let Some(unused) = Arc::into_inner(runtime) {
            unused.shutdown_background();
        }
        started?;
    } else {
        let runtime = background_runtime()?;
        spawn_traced("gatherer-listen", move || {
            let _runtime = runtime.enter();
            runtime.block_on(LocalSet::new().run_until(serve));
        })?;
    }
    Ok(inbox)
}
