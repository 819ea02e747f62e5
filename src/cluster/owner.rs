//! One partition's time on this worker, from its lease to the handing back.
//!
//! That time is one or more terms. Each begins with a claim of the journal, which shuts out every
//! earlier writer, and starts from what the journal holds. So after any doubt a new term is safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::context::WorkerContext;
use super::error::ClusterError;
use super::exchange::StageLinks;
use super::journal::{Journal, Log};
use super::partition::Partition;
use super::status::Condition;
use super::stream::Failure;
use super::term::Term;
use super::upgrade::Upgrade;
use crate::{Data, Engine, SourceProgress, StoreError};

/// How long listeners get before a partition moves. What they leave, the next owner delivers.
const GRACE: Duration = Duration::from_secs(2);
/// How long a handing back may wait for NATS.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Command {
    Run,
    /// Commit what is under way, and give the lease up.
    HandBack,
    /// Stop at once.
    Abandon,
}

pub(super) struct PartitionOwner<Out> {
    pub number: u32,
    pub context: Arc<WorkerContext<Out>>,
    pub command: watch::Receiver<Command>,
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

impl<Out: Data> PartitionOwner<Out> {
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
        let give_up = self.context.leases.give_up(self.number);
        tokio::select! {
            () = self.commanded(Command::Abandon) => {}
            // If this fails, the lease ends with the worker's beats, or the partition starts again.
            _ = timeout(PATIENCE, give_up) => {}
        }
        tracing::info!("no longer the owner");
        outcome
    }

    async fn commanded(&self, at_least: Command) {
        let _ = self
            .command
            .clone()
            .wait_for(|command| *command >= at_least)
            .await;
    }

    /// From one claim of the journal until it can be written no more.
    async fn term(&self) -> Result<std::convert::Infallible, Ending> {
        let began = Instant::now();
        let journal = tokio::select! {
            biased;
            () = self.commanded(Command::HandBack) => return Err(Ending::Over),
            journal = self.take_over() => journal?,
        };
        let engine = Engine::builder()
            .shutdown_grace(GRACE)
            .shards(1)
            .span(tracing::Span::current())
            .memory_budget(self.context.cluster.budget_of_a_partition())
            .store(journal.clone());
        let ending = tokio::select! {
            biased;
            () = self.commanded(Command::Abandon) => Ending::Over,
            cause = journal.ended() => cause.into(),
            Err(ending) = self.serve(&engine, &journal, began) => ending,
        };
        self.context.state.set_running(self.number, None);
        // The journal first: the engine waits for a commit under way, and that may wait for NATS.
        block_in_place(|| {
            journal.close();
            engine.abort();
        });
        Err(ending)
    }

    async fn take_over(&self) -> Result<Journal, Ending> {
        let WorkerContext {
            streams, restores, ..
        } = &*self.context;
        let _turn = restores.acquire().await;
        // Before, so as not to fence the rightful owner. After, so that whoever has the lease next
        // also has the later claim, however long this worker was paused in between.
        self.confirm_lease().await?;
        let log = Log::claim(streams.journal(self.number)).await;
        let log = log.map_err(Ending::Setback)?;
        self.confirm_lease().await?;
        let copy = self.context.copy_of(self.number);
        Ok(Journal::restore(log, copy.as_deref()).await?)
    }

    async fn confirm_lease(&self) -> Result<(), Ending> {
        match self.context.leases.confirm(self.number).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Ending::Over),
            Err(cause) => Err(Ending::Setback(cause)),
        }
    }

    fn partition(&self, journal: &Journal) -> Result<Partition, StoreError> {
        let (context, layout) = (&*self.context, self.context.layout.borrow().clone());
        let place = layout.place(self.number);
        let outboxes = context.transport.outboxes(self.number, journal.term());
        let heard = context
            .transport
            .announcements()
            .borrow()
            .get(&self.number)
            .cloned();
        let load = || StageLinks::load(journal, outboxes, context.program.stages, heard.as_deref());
        let links = block_in_place(load)?;
        Ok(Partition {
            place,
            cluster: context.cluster.name.clone(),
            links: Arc::new(links),
            upgrade: layout.is_upgraded.then(|| Upgrade {
                place,
                streams: context.streams.clone(),
                journal: journal.clone(),
            }),
        })
    }

    async fn serve(
        &self,
        engine: &Engine,
        journal: &Journal,
        began: Instant,
    ) -> Result<std::convert::Infallible, Ending> {
        let (context, partition) = (&*self.context, self.partition(journal)?);
        let chain = (context.program.chain)(&partition).map_err(Ending::Fatal)?;
        let progress = SourceProgress::partitioned();
        progress.caught_up();
        let work = async {
            let running = chain.wait_for(&progress).start(engine).await?;
            tracing::info!(took = ?began.elapsed(), "now the owner");
            self.condition.send_replace(Condition::default());
            context
                .state
                .set_running(self.number, Some(running.clone()));
            let term = Term {
                context,
                partition: &partition,
                journal,
                running: &running,
                progress: &progress,
                condition: &self.condition,
            };
            term.run().await.map_err(Ending::Setback)
        };
        tokio::select! {
            Err(ending) = work => return Err(ending),
            () = self.commanded(Command::HandBack) => {}
        }
        // On a thread of its own, since the shutdown blocks to close the store.
        let (engine, runtime) = (engine.clone(), tokio::runtime::Handle::current());
        let shutdown = spawn_blocking(move || runtime.block_on(engine.shutdown()));
        if !matches!(timeout(PATIENCE, shutdown).await, Ok(Ok(Ok(())))) {
            tracing::warn!("the next owner may deliver some releases again");
        }
        Err(Ending::Over)
    }
}
