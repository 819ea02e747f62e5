//! Keeps a worker's beat going, and runs exactly the partitions whose leases it has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{Id, JoinError, JoinSet, block_in_place};
use tokio::time::{MissedTickBehavior, interval};
use tracing::Instrument;

use super::lease::{BEATS_PER_LEASE, Beat, Roster};
use super::reader::Read;
use super::settings::CAPACITY;
use super::status::Condition;
use super::stream::Failure;
use super::tenure::{Order, Tenure, Workplace};
use super::{ClusterError, connection, journal};
use crate::{Code, Data, Refusal};

/// After this many beats a worker has its share, and deletes what earlier runs left of the rest.
const SETTLED: u64 = 60;

struct Held {
    task: Id,
    order: watch::Sender<Order>,
    condition: watch::Receiver<Condition>,
}

impl Held {
    fn raise(&self, to: Order) {
        self.order.send_modify(|order| *order = to.max(*order));
    }
}

pub(super) struct Coordinator<Out> {
    workplace: Arc<Workplace<Out>>,
    roster: Roster,
    held: BTreeMap<u32, Held>,
    tenures: JoinSet<Result<(), ClusterError>>,
    /// Writes to the leases, none of which the beat may wait for.
    errands: JoinSet<()>,
    /// The revisions that it has tried to replace since its last beat.
    tried: HashMap<u32, u64>,
    beats: u64,
    order: Order,
    failure: Option<ClusterError>,
}

impl<Out: Data> Coordinator<Out> {
    pub fn new(workplace: Workplace<Out>) -> Self {
        let cluster = &workplace.cluster;
        Self {
            roster: Roster::new(workplace.leases.me, cluster.partitions, cluster.lease),
            workplace: Arc::new(workplace),
            held: BTreeMap::new(),
            tenures: JoinSet::new(),
            errands: JoinSet::new(),
            tried: HashMap::new(),
            beats: 0,
            order: Order::Run,
            failure: None,
        }
    }

    /// Runs until it is ordered to stop, or fails, and every partition has stopped.
    pub async fn run(mut self, mut orders: watch::Receiver<Order>) -> Result<(), ClusterError> {
        let mut changes = self.workplace.leases.watch();
        let mut beats = interval(self.beat_time());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.order == Order::Run || !self.held.is_empty() {
            tokio::select! {
                _ = beats.tick() => self.beat(),
                reads = changes.next() => self.note(&reads),
                Some(ended) = self.tenures.join_next_with_id() => self.conclude(ended),
                Some(_) = self.errands.join_next() => {}
                changed = orders.changed(), if self.order < Order::Abandon => {
                    self.stop(changed.map_or(Order::Abandon, |()| *orders.borrow()));
                }
            }
        }
        if self.order < Order::Abandon {
            let farewell = self.own_beat();
            // Without it the others wait for the lease to run out, and no more.
            let _ = (self.workplace.leases.beat(&farewell, self.beat_time())).await;
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn beat_time(&self) -> Duration {
        self.workplace.cluster.lease / BEATS_PER_LEASE
    }

    fn own_beat(&self) -> Beat {
        let condition = |(&number, held): (_, &Held)| (number, held.condition.borrow().clone());
        Beat {
            name: self.workplace.shared.name.clone(),
            lease: self.workplace.cluster.lease,
            is_leaving: self.order > Order::Run,
            partitions: self.held.iter().map(condition).collect(),
        }
    }

    fn beat(&mut self) {
        // The client moves to another server when it loses its own.
        if let Err(error) = connection::check_version(&self.workplace.streams.context.client()) {
            self.fail(error);
        }
        self.tried.clear();
        self.beats += 1;
        if self.beats == SETTLED {
            (0..=self.workplace.cluster.partitions).for_each(|it| self.discard_unless_held(it));
        }
        let (leases, beat) = (self.workplace.leases.clone(), self.own_beat());
        let patience = self.workplace.cluster.lease;
        self.errand(async move { leases.beat(&beat, patience).await });
    }

    fn errand(&mut self, work: impl Future<Output = Result<(), Failure>> + Send + 'static) {
        self.errands.spawn(async {
            if let Err(cause) = work.await {
                tracing::debug!(%cause, "a write to the leases failed");
            }
        });
    }

    fn note(&mut self, reads: &[Read]) {
        for read in reads {
            for worker in self.workplace.leases.note(read, &mut self.roster) {
                let (leases, revision) = (self.workplace.leases.clone(), read.sequence);
                self.errand(async move { leases.forget(worker, revision).await });
            }
        }
        if !self.roster.is_current() {
            return;
        }
        *super::lock(&self.workplace.shared.alive_until) = self.roster.alive_until();
        for (&number, held) in &self.held {
            if !self.roster.is_mine(number) {
                held.raise(Order::Abandon);
            }
        }
        if self.order == Order::Run {
            self.even_out();
        }
        self.workplace
            .shared
            .status
            .send_replace(self.roster.status(CAPACITY));
    }

    fn even_out(&mut self) {
        for number in 0..=self.workplace.cluster.partitions {
            if self.roster.is_mine(number) && !self.held.contains_key(&number) {
                self.begin(number);
            }
        }
        let moves = self.roster.moves(CAPACITY);
        for held in moves.give_up.iter().filter_map(|it| self.held.get(it)) {
            held.raise(Order::HandBack);
        }
        for (number, revision) in moves.take {
            if self.tried.insert(number, revision) != Some(revision) {
                let leases = self.workplace.leases.clone();
                self.errand(async move { leases.take(number, revision).await });
            }
        }
    }

    fn begin(&mut self, number: u32) {
        let (order, condition) = (watch::Sender::new(Order::Run), watch::Sender::default());
        let reports = condition.subscribe();
        let tenure = Tenure {
            number,
            workplace: self.workplace.clone(),
            order: order.subscribe(),
            condition,
        };
        let span = tracing::info_span!("partition", number);
        let held = Held {
            task: self.tenures.spawn(tenure.run().instrument(span)).id(),
            order,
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
        if self.order == Order::Run
            && !self.held.contains_key(&number)
            && let Some(copy) = self.workplace.copy_of(number)
            && let Err(error) = block_in_place(|| journal::discard(&copy))
        {
            self.fail(error.into());
        }
    }

    fn fail(&mut self, error: ClusterError) {
        self.failure.get_or_insert(error);
        self.stop(Order::HandBack);
    }

    fn stop(&mut self, order: Order) {
        self.order = order.max(self.order);
        self.held.values().for_each(|held| held.raise(order));
    }
}
