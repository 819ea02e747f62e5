//! A running worker, as its program sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use async_nats::jetstream;
use tokio::sync::{Semaphore, watch};
use uuid::Uuid;

use super::connection;
use super::context::{WorkerContext, WorkerState};
use super::coordinator::Coordinator;
use super::error::{ClusterError, no_thread};
use super::exchange::Transport;
use super::input::Subjects;
use super::layout::{Setup, Streams};
use super::lease::Leases;
use super::owner::Command;
use super::parcel::Parcel;
use super::partition::Program;
use super::peers::{self, Peers};
use super::settings::Cluster;
use super::status::Status;
use super::stream::{Stream, Warnings};
use super::sync::Task;
use crate::{Data, Handle, StoreError};

const RESTORES_AT_ONCE: usize = 8;
/// They only carry bytes between NATS and the engines, which have threads of their own.
const THREADS: usize = 2;

/// One process's part in a cluster. It is cheap to clone, and works from any async runtime.
///
/// End it with [`shutdown`](Self::shutdown). Dropping the last clone stops it as a crash would, and
/// its partitions move once its lease has run out.
pub struct Worker<Out> {
    state: Arc<WorkerState<Out>>,
    commands: Arc<watch::Sender<Command>>,
    outcome: watch::Receiver<Option<Result<(), ClusterError>>>,
}

impl<Out: Data> Worker<Out> {
    pub(crate) async fn start(
        cluster: Cluster,
        program: Program<Out>,
    ) -> Result<Self, ClusterError> {
        cluster.check()?;
        let folder_lock = cluster.folder().map(|it| lock_folder(&it)).transpose()?;
        let state = Arc::new(WorkerState::new(&cluster));
        let (commands, commanded) = watch::channel(Command::Run);
        let (ended, outcome) = watch::channel(None);
        let work = work(cluster, program, state.clone(), commanded);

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

        let mut status = state.status.subscribe();
        let worker = Self {
            state,
            commands: Arc::new(commands),
            outcome,
        };
        tokio::select! {
            Err(error) = worker.stopped() => Err(error),
            _ = status.changed() => Ok(worker.clone()),
        }
    }

    /// What the [`Status`] calls it.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Who owns each partition of the cluster, and its lag.
    pub fn status(&self) -> Status {
        self.state.status.borrow().clone()
    }

    /// Whether a beat of its own has come back from NATS within the last lease.
    pub fn is_connected(&self) -> bool {
        self.state.is_alive()
    }

    /// The partitions that run here now, by number, for their counts, open groups and dead letters.
    /// A handle answers [`Error::Stopped`](crate::Error::Stopped) once its partition has moved.
    pub fn partitions(&self) -> BTreeMap<u32, Handle<Parcel, Out>> {
        self.state.running()
    }

    pub(crate) fn id(&self) -> Uuid {
        self.state.id
    }

    pub(crate) fn peers(&self) -> Option<&Peers> {
        self.state.peers.get()
    }

    /// Hands its partitions to the other workers, and leaves the cluster. Open groups stay open.
    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        self.commands.send_replace(Command::HandBack);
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
    state: Arc<WorkerState<Out>>,
    commands: watch::Receiver<Command>,
) -> Result<(), ClusterError> {
    let (me, external) = (state.id, program.source.clone());
    let client = connection::connect(&cluster).await?;
    let streams = Streams {
        context: jetstream::new(client.clone()),
        cluster: cluster.name.clone(),
        warnings: Warnings::default(),
    };
    // A second connection, so that no beat queues behind a snapshot.
    let context = jetstream::new(connection::connect(&cluster).await?);
    let on_readers = program.on_readers.clone();
    let setup = Setup {
        on_readers: &on_readers,
        cluster: &cluster,
        source: external.as_deref(),
        streams: &streams,
        leases: &context,
    };
    let (bucket, layout) = setup.prepare().await?;
    let layout = watch::Sender::new(layout);
    let leases = Leases {
        stream: Stream {
            context: context.clone(),
            name: bucket.stream_name.clone(),
            subject: format!("{}>", bucket.prefix),
            warnings: streams.warnings.clone(),
        },
        bucket: bucket.clone(),
        me,
    };
    let (respond, answering) = (program.respond.clone(), state.clone());
    let answer = move |question| respond(question, answering.running());
    let (peers, _answering) = peers::serve(&cluster, me, answer).await?;
    let _ = state.peers.set(peers);

    let (transport, own) = (
        Arc::new(Transport::new(client, &cluster.name, me)),
        state.clone(),
    );
    let live_workers = move || own.is_alive().then(|| own.status.borrow().workers.len());
    let exchange = transport.clone().start(live_workers).await;
    let exchange = exchange.map_err(|cause| ClusterError::Nats(cause.to_string()))?;
    let _exchanging = Task::spawn(async { match exchange.await {} });

    let subjects = Subjects {
        streams: streams.clone(),
        bucket: bucket.clone(),
        layout: layout.subscribe(),
    };
    let coordinator = Coordinator::new(WorkerContext {
        cluster: cluster.clone(),
        program,
        layout: layout.subscribe(),
        source: external.clone().unwrap_or_else(|| Arc::new(subjects)),
        streams: streams.clone(),
        leases,
        transport,
        restores: Semaphore::new(RESTORES_AT_ONCE),
        state,
    });
    let mismatch = async {
        let Err(error) = setup.follow(&bucket, &layout).await;
        error
    };
    coordinator.run(commands, mismatch).await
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

impl<Out> Clone for Worker<Out> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            commands: self.commands.clone(),
            outcome: self.outcome.clone(),
        }
    }
}

impl<Out> fmt::Debug for Worker<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running: Vec<_> = self.state.running().into_keys().collect();
        (f.debug_struct("Worker").field("partitions", &running)).finish_non_exhaustive()
    }
}
