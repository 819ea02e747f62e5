//! One partition's time on this worker, from its lease to the handing back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::intake::{Intake, trim_journal};
use super::journal::{Journal, Log};
use super::layout::Streams;
use super::lease::Leases;
use super::parcel::INPUT;
use super::partition::{Partition, Program};
use super::status::Condition;
use super::stream::Failure;
use super::worker::Shared;
use super::{Cluster, ClusterError};
use crate::{Data, Engine, SourceProgress, StoreError};

/// How long listeners get before a partition moves. What they leave, the next owner delivers.
const GRACE: Duration = Duration::from_secs(2);
/// How long a handing back may wait for NATS.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);

/// What all of a worker's partitions share.
pub(super) struct Workplace<Out> {
    pub cluster: Cluster,
    pub program: Program<Out>,
    pub streams: Streams,
    pub leases: Leases,
    /// Bounds the memory and the bandwidth that restoring takes.
    pub restores: Semaphore,
    pub shared: Arc<Shared<Out>>,
}

impl<Out> Workplace<Out> {
    pub fn copy_of(&self, partition: u32) -> Option<PathBuf> {
        Some(self.cluster.folder()?.join(partition.to_string()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Run,
    /// Commit what is under way, and give the lease up.
    HandBack,
    /// Stop at once.
    Abandon,
}

pub(super) struct Tenure<Out> {
    pub number: u32,
    pub workplace: Arc<Workplace<Out>>,
    pub order: watch::Receiver<Order>,
    pub condition: watch::Sender<Condition>,
}

/// Why a term has ended.
enum Ending {
    /// The lease is lost, or to be given up.
    Over,
    /// Another term may do better.
    Setback(Failure),
    /// This worker is of no use to the cluster.
    Fatal(ClusterError),
}

impl From<StoreError> for Ending {
    fn from(error: StoreError) -> Self {
        match error {
            // A damaged journal would end every worker in turn, and with them the sound partitions.
            StoreError::Fenced
            | StoreError::Closed
            | StoreError::InUse(_)
            | StoreError::Damaged(_) => Self::Setback(error.into()),
            _ => Self::Fatal(error.into()),
        }
    }
}

impl From<crate::Error> for Ending {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Store(error) => error.into(),
            _ => Self::Fatal(error.into()),
        }
    }
}

impl<Out: Data> Tenure<Out> {
    pub async fn run(self) -> Result<(), ClusterError> {
        let outcome = loop {
            let Err(ending) = self.term().await;
            let cause = match ending {
                Ending::Over => break Ok(()),
                Ending::Fatal(error) => break Err(error),
                Ending::Setback(cause) => cause,
            };
            tracing::warn!(%cause, "the partition is not running");
            self.condition.send_replace(Condition {
                lag: None,
                problem: Some(cause.to_string()),
            });
            sleep(PAUSE).await;
        };
        let give_up = self.workplace.leases.give_up(self.number);
        tokio::select! {
            () = self.ordered(Order::Abandon) => {}
            // If this fails, the lease ends with the worker's beats, or the tenure starts again.
            _ = timeout(PATIENCE, give_up) => {}
        }
        tracing::info!("no longer the owner");
        outcome
    }

    async fn ordered(&self, at_least: Order) {
        let _ = self
            .order
            .clone()
            .wait_for(|order| *order >= at_least)
            .await;
    }

    /// From one claim of the journal until it can be written no more.
    async fn term(&self) -> Result<std::convert::Infallible, Ending> {
        let began = Instant::now();
        let journal = tokio::select! {
            biased;
            () = self.ordered(Order::HandBack) => return Err(Ending::Over),
            journal = self.take_over() => journal?,
        };
        let engine = Engine::builder()
            .shutdown_grace(GRACE)
            .shards(1)
            .memory_budget(self.workplace.cluster.budget_of_a_partition())
            .store(journal.clone());
        let ending = tokio::select! {
            biased;
            () = self.ordered(Order::Abandon) => Ending::Over,
            cause = journal.ended() => cause.into(),
            Err(ending) = self.serve(&engine, &journal, began) => ending,
        };
        self.workplace.shared.set_running(self.number, None);
        // The journal first: the engine waits for a commit under way, and that may wait for NATS.
        block_in_place(|| {
            journal.close();
            engine.abort();
        });
        Err(ending)
    }

    async fn take_over(&self) -> Result<Journal, Ending> {
        let Workplace {
            streams, restores, ..
        } = &*self.workplace;
        let _turn = restores.acquire().await;
        // Before, so as not to fence the rightful owner. After, so that whoever has the lease next
        // also has the later claim, however long this worker was paused in between.
        self.confirm_lease().await?;
        let log = Log::claim(streams.journal(self.number)).await;
        let log = log.map_err(Ending::Setback)?;
        self.confirm_lease().await?;
        let copy = self.workplace.copy_of(self.number);
        Ok(Journal::restore(log, copy.as_deref()).await?)
    }

    async fn confirm_lease(&self) -> Result<(), Ending> {
        match self.workplace.leases.confirm(self.number).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Ending::Over),
            Err(cause) => Err(Ending::Setback(cause)),
        }
    }

    async fn serve(
        &self,
        engine: &Engine,
        journal: &Journal,
        began: Instant,
    ) -> Result<std::convert::Infallible, Ending> {
        let Workplace {
            cluster,
            program,
            streams,
            shared,
            ..
        } = &*self.workplace;
        let number = self.number;
        let partition =
            Partition::new(number, cluster.partitions, streams.clone(), journal.clone());
        let chain = (program.chain)(&partition).map_err(Ending::Fatal)?;
        // It outlives the work, so that no deadline fires during the shutdown.
        let progress = SourceProgress::new();
        let work = async {
            let running = chain.wait_for(&progress).start(engine).await?;
            tracing::info!(took = ?began.elapsed(), "now the owner");
            self.condition.send_replace(Condition::default());
            shared.set_running(number, Some(running.clone()));
            let intake = Intake {
                partition: number,
                inbox: streams.inbox(number),
                producers: streams.inbox(INPUT),
                progress: &progress,
                admit: program.admit,
                running: &running,
                condition: &self.condition,
                done: 0.into(),
            };
            let trimming = trim_journal(journal, streams.journal(number), cluster.snapshot_after);
            Ok::<_, Ending>(tokio::select! {
                never = intake.run() => never,
                never = trimming => never,
            })
        };
        tokio::select! {
            Err(ending) = work => return Err(ending),
            () = self.ordered(Order::HandBack) => {}
        }
        // On a task of its own, since the shutdown blocks to close the store.
        let engine = engine.clone();
        let shutdown = tokio::spawn(async move { engine.shutdown().await });
        if !matches!(timeout(PATIENCE, shutdown).await, Ok(Ok(Ok(())))) {
            tracing::warn!("the next owner may deliver some releases again");
        }
        Err(Ending::Over)
    }
}
