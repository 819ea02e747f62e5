//! A running worker, as its program sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_nats::jetstream;
use tokio::sync::{Semaphore, watch};
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::layout::{self, Streams};
use super::lease::Leases;
use super::partition::Program;
use super::stream::{Stream, Warnings};
use super::tenure::{Order, Workplace};
use super::{Cluster, ClusterError, Parcel, Status, connection, lock};
use crate::{Data, Handle, StoreError};

const RESTORES_AT_ONCE: usize = 8;
/// They only carry bytes between NATS and the engines, which have threads of their own.
const THREADS: usize = 2;

/// One process's part in a cluster. It is cheap to clone, and works from any async runtime.
///
/// End it with [`shutdown`](Self::shutdown). Dropping the last clone stops it as a crash would, and
/// its partitions move once its lease has run out.
pub struct Worker<Out> {
    shared: Arc<Shared<Out>>,
    orders: Arc<watch::Sender<Order>>,
    outcome: watch::Receiver<Option<Result<(), ClusterError>>>,
}

pub(super) struct Shared<Out> {
    id: Uuid,
    pub name: String,
    pub status: watch::Sender<Status>,
    pub alive_until: Mutex<Option<Instant>>,
    running: Mutex<BTreeMap<u32, Handle<Parcel, Out>>>,
}

impl<Out> Shared<Out> {
    pub fn set_running(&self, partition: u32, running: Option<Handle<Parcel, Out>>) {
        match running {
            Some(running) => lock(&self.running).insert(partition, running),
            None => lock(&self.running).remove(&partition),
        };
    }
}

impl<Out: Data> Worker<Out> {
    pub(crate) async fn start(
        cluster: Cluster,
        program: Program<Out>,
    ) -> Result<Self, ClusterError> {
        cluster.check()?;
        let folder_lock = cluster.folder().map(|it| lock_folder(&it)).transpose()?;
        let id = Uuid::new_v4();
        let shared = Arc::new(Shared {
            id,
            name: cluster.worker_name(id),
            status: watch::Sender::default(),
            alive_until: Mutex::default(),
            running: Mutex::default(),
        });
        let (orders, ordered) = watch::channel(Order::Run);
        let (ended, outcome) = watch::channel(None);
        let work = work(cluster, program, shared.clone(), ordered);

        // Its own runtime, because the engines' threads block on it while the caller's may be busy.
        let thread = std::thread::Builder::new().name("gatherer-cluster".into());
        let spawned = thread.spawn(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(THREADS)
                .thread_name("gatherer-cluster")
                .enable_all()
                .build();
            let outcome = runtime.map_err(no_thread).and_then(|it| it.block_on(work));
            drop(folder_lock);
            ended.send_replace(Some(outcome));
        });
        spawned.map_err(no_thread)?;

        let mut status = shared.status.subscribe();
        let worker = Self {
            shared,
            orders: Arc::new(orders),
            outcome,
        };
        tokio::select! {
            Err(error) = worker.stopped() => Err(error),
            _ = status.changed() => Ok(worker.clone()),
        }
    }

    /// What the [`Status`] calls it.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Who owns each partition of the cluster, and its lag.
    pub fn status(&self) -> Status {
        self.shared.status.borrow().clone()
    }

    /// Whether a beat of its own has come back from NATS within the last lease.
    pub fn is_connected(&self) -> bool {
        lock(&self.shared.alive_until).is_some_and(|until| Instant::now() < until)
    }

    /// The partitions that run here now, by number, for their counts, open groups and dead letters.
    /// A handle answers [`Error::Stopped`](crate::Error::Stopped) once its partition has moved.
    pub fn partitions(&self) -> BTreeMap<u32, Handle<Parcel, Out>> {
        lock(&self.shared.running).clone()
    }

    /// Hands its partitions to the other workers, and leaves the cluster. Open groups stay open.
    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        self.orders.send_replace(Order::HandBack);
        self.stopped().await
    }

    /// Waits until it has left the cluster, after a shutdown or a failure of its own. It does not
    /// stop because NATS is away.
    pub async fn stopped(&self) -> Result<(), ClusterError> {
        let mut outcome = self.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await;
        (outcome.ok().and_then(|outcome| outcome.clone()))
            .unwrap_or(Err(crate::Error::Stopped.into()))
    }
}

async fn work<Out: Data>(
    cluster: Cluster,
    program: Program<Out>,
    shared: Arc<Shared<Out>>,
    orders: watch::Receiver<Order>,
) -> Result<(), ClusterError> {
    let streams = Streams {
        context: jetstream::new(connection::connect(&cluster).await?),
        cluster: cluster.name.clone(),
        subject: cluster.subject.clone(),
        warnings: Warnings::default(),
    };
    // A second connection, so that no beat queues behind a snapshot.
    let context = jetstream::new(connection::connect(&cluster).await?);
    let bucket = layout::prepare(&cluster, &streams, &context).await?;
    let stream = Stream {
        context,
        name: bucket.stream_name.clone(),
        subject: format!("{}>", bucket.prefix),
        warnings: streams.warnings.clone(),
    };
    let me = shared.id;
    let workplace = Workplace {
        cluster,
        program,
        streams,
        leases: Leases { bucket, stream, me },
        restores: Semaphore::new(RESTORES_AT_ONCE),
        shared,
    };
    Coordinator::new(workplace).run(orders).await
}

/// Two workers in one folder would delete each other's copies.
fn lock_folder(folder: &Path) -> Result<File, StoreError> {
    let failed = |cause| StoreError::Access(format!("{}: {cause}", folder.display()));
    fs::create_dir_all(folder).map_err(failed)?;
    let file = File::create(folder.join("worker.lock")).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse(folder.into())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

fn no_thread(cause: std::io::Error) -> ClusterError {
    let message = format!("cannot start a thread: {cause}");
    crate::Error::from(crate::Refusal::new(crate::Code::LimitExceeded, message)).into()
}

impl<Out> Clone for Worker<Out> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            orders: self.orders.clone(),
            outcome: self.outcome.clone(),
        }
    }
}

impl<Out> fmt::Debug for Worker<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running: Vec<_> = lock(&self.shared.running).keys().copied().collect();
        (f.debug_struct("Worker").field("partitions", &running)).finish_non_exhaustive()
    }
}
