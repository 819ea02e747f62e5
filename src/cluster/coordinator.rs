//! Keeps a worker's beat going, and runs exactly the partitions whose leases it has.
//!
//! It waits for no write and no partition, since a late beat would cost the worker all its leases.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{Id, JoinError, JoinSet, block_in_place};
use tokio::time::{MissedTickBehavior, interval};
use tracing::Instrument;

use super::context::WorkerContext;
use super::error::ClusterError;
use super::lease::{BEATS_PER_LEASE, Beat, Roster};
use super::owner::{Command, PartitionOwner};
use super::reader::Read;
use super::settings::CAPACITY;
use super::status::Condition;
use super::stream::Failure;
use super::sync::lock;
use super::{connection, journal};
use crate::{Code, Data, Refusal};

/// After this many beats a worker has its share, and deletes what earlier runs left of the rest.
const SETTLED: u64 = 60;

struct Held {
    task: Id,
    command: watch::Sender<Command>,
    condition: watch::Receiver<Condition>,
}

impl Held {
    fn raise(&self, to: Command) {
        self.command
            .send_modify(|command| *command = to.max(*command));
    }
}

pub(super) struct Coordinator<Out> {
    context: Arc<WorkerContext<Out>>,
    roster: Roster,
    held: BTreeMap<u32, Held>,
    owners: JoinSet<Result<(), ClusterError>>,
    /// Writes to the leases, none of which the beat may wait for.
    lease_writes: JoinSet<()>,
    /// The revisions that it has tried to replace since its last beat.
    tried: HashMap<u32, u64>,
    beats: u64,
    command: Command,
    failure: Option<ClusterError>,
}

impl<Out: Data> Coordinator<Out> {
    pub fn new(context: WorkerContext<Out>) -> Self {
        let cluster = &context.cluster;
        Self {
            roster: Roster::new(context.leases.me, cluster.partitions, cluster.lease),
            context: Arc::new(context),
            held: BTreeMap::new(),
            owners: JoinSet::new(),
            lease_writes: JoinSet::new(),
            tried: HashMap::new(),
            beats: 0,
            command: Command::Run,
            failure: None,
        }
    }

    /// Runs until it is told to stop, or fails, and every partition has stopped.
    pub async fn run(
        mut self,
        mut commands: watch::Receiver<Command>,
        failure: impl Future<Output = ClusterError>,
    ) -> Result<(), ClusterError> {
        let mut failure = std::pin::pin!(failure);
        let mut changes = self.context.leases.watch();
        let mut beats = interval(self.beat_time());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.command == Command::Run || !self.held.is_empty() {
            tokio::select! {
                _ = beats.tick() => self.beat(),
                reads = changes.next() => self.note(&reads),
                Some(ended) = self.owners.join_next_with_id() => self.conclude(ended),
                Some(_) = self.lease_writes.join_next() => {}
                error = &mut failure, if self.failure.is_none() => self.fail(error),
                changed = commands.changed(), if self.command < Command::Abandon => {
                    self.stop(changed.map_or(Command::Abandon, |()| *commands.borrow()));
                }
            }
        }
        if self.command < Command::Abandon {
            let farewell = self.own_beat();
            // Without it the others wait for the lease to run out, and no more.
            let _ = (self.context.leases.beat(&farewell, self.beat_time())).await;
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn beat_time(&self) -> Duration {
        self.context.cluster.lease / BEATS_PER_LEASE
    }

    fn own_beat(&self) -> Beat {
        let condition = |(&number, held): (_, &Held)| (number, held.condition.borrow().clone());
        Beat {
            name: self.context.state.name.clone(),
            lease: self.context.cluster.lease,
            is_leaving: self.command > Command::Run,
            partitions: self.held.iter().map(condition).collect(),
        }
    }

    fn beat(&mut self) {
        // The client moves to another server when it loses its own.
        if let Err(error) = connection::check_version(&self.context.streams.context.client()) {
            self.fail(error);
        }
        self.tried.clear();
        self.beats += 1;
        if self.beats == SETTLED {
            (0..=self.context.cluster.partitions).for_each(|it| self.discard_unless_held(it));
        }
        if self.beats % SETTLED == u64::from(BEATS_PER_LEASE) {
            self.warn_if_too_few();
        }
        let (leases, beat) = (self.context.leases.clone(), self.own_beat());
        let patience = self.context.cluster.lease;
        self.write_lease(async move { leases.beat(&beat, patience).await });
    }

    fn warn_if_too_few(&self) {
        let status = self.context.state.status.borrow();
        let mut unowned = status.partitions.iter().filter(|it| it.owner.is_none());
        if let Some(cause) = unowned.find_map(|it| it.problem.as_ref()) {
            tracing::warn!(%cause, "the cluster waits for more workers");
        }
    }

    fn write_lease(&mut self, work: impl Future<Output = Result<(), Failure>> + Send + 'static) {
        self.lease_writes.spawn(async {
            if let Err(cause) = work.await {
                tracing::debug!(%cause, "a write to the leases failed");
            }
        });
    }

    fn note(&mut self, reads: &[Read]) {
        for read in reads {
            for worker in self.context.leases.note(read, &mut self.roster) {
                let (leases, revision) = (self.context.leases.clone(), read.sequence);
                self.write_lease(async move { leases.forget(worker, revision).await });
            }
        }
        if !self.roster.is_current() {
            return;
        }
        *lock(&self.context.state.alive_until) = self.roster.alive_until();
        for (&number, held) in &self.held {
            if !self.roster.is_mine(number) {
                held.raise(Command::Abandon);
            }
        }
        if self.command == Command::Run {
            self.even_out();
        }
        self.context
            .state
            .status
            .send_replace(self.roster.status(CAPACITY));
    }

    fn even_out(&mut self) {
        for number in 0..=self.context.cluster.partitions {
            if self.roster.is_mine(number) && !self.held.contains_key(&number) {
                self.begin(number);
            }
        }
        let moves = (self.roster).moves(CAPACITY, self.context.layout.borrow().readers());
        for held in moves.give_up.iter().filter_map(|it| self.held.get(it)) {
            held.raise(Command::HandBack);
        }
        for (number, revision) in moves.take {
            if self.tried.insert(number, revision) != Some(revision) {
                let leases = self.context.leases.clone();
                self.write_lease(async move { leases.take(number, revision).await });
            }
        }
    }

    fn begin(&mut self, number: u32) {
        let (command, condition) = (watch::Sender::new(Command::Run), watch::Sender::default());
        let reports = condition.subscribe();
        let owner = PartitionOwner {
            number,
            context: self.context.clone(),
            command: command.subscribe(),
            condition,
        };
        // At this level it also shows in warnings when nothing less is logged.
        let span = tracing::error_span!("partition", number);
        let held = Held {
            task: self.owners.spawn(owner.run().instrument(span)).id(),
            command,
            condition: reports,
        };
        self.held.insert(number, held);
    }

    fn conclude(&mut self, ended: Result<(Id, Result<(), ClusterError>), JoinError>) {
        let (task, outcome) = ended.unwrap_or_else(|panic| {
            let refusal = Refusal::new(Code::Panic, panic.to_string());
            (panic.id(), Err(crate::Error::from(refusal).into()))
        });
        let ended = self.held.extract_if(.., |_, held| held.task == task).next();
        if let Err(error) = outcome {
            self.fail(error);
        }
        if let Some((number, _)) = ended {
            self.discard_unless_held(number);
        }
    }

    /// A worker that stops keeps its copies, which may spare it reading them again.
    fn discard_unless_held(&mut self, number: u32) {
        if self.command == Command::Run
            && !self.held.contains_key(&number)
            && let Some(copy) = self.context.copy_of(number)
            && let Err(error) = block_in_place(|| journal::discard(&copy))
        {
            self.fail(error.into());
        }
    }

    fn fail(&mut self, error: ClusterError) {
        self.failure.get_or_insert(error);
        self.stop(Command::HandBack);
    }

    fn stop(&mut self, command: Command) {
        self.command = command.max(self.command);
        self.held.values().for_each(|held| held.raise(command));
    }
}
