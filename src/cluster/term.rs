//! The work of a partition whose chain is running: its inputs, its intake and its upkeep.
//!
//! All of it stops when the future is dropped, which is before the chain stops. From then on the
//! partition announces nothing and no deadline fires, and the next owner goes on from the journal.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::context::WorkerContext;
use super::exchange::{Position, Sender};
use super::input::{Ingest, Start};
use super::intake::Intake;
use super::journal::Journal;
use super::parcel::Parcel;
use super::partition::Partition;
use super::status::Condition;
use super::stream::Failure;
use crate::{Data, Handle, SourceProgress};

const UPGRADING: &str = "finishing the hand-overs of the first release";
const REPORT_EVERY: Duration = Duration::from_millis(200);
const DELETE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Term<'a, Out> {
    pub context: &'a WorkerContext<Out>,
    pub partition: &'a Partition,
    pub journal: &'a Journal,
    pub running: &'a Handle<Parcel, Out>,
    pub progress: &'a SourceProgress,
    pub condition: &'a watch::Sender<Condition>,
}

/// The inputs that a partition reads.
#[derive(Default)]
struct Inputs {
    /// How many of the cluster's inputs have been looked at.
    known: u32,
    /// Where the first release had got to in the first.
    old_offset: Option<u64>,
    conditions: Vec<watch::Receiver<Condition>>,
    tasks: JoinSet<Result<Infallible, Failure>>,
}

impl<Out: Data> Term<'_, Out> {
    pub async fn run(&self) -> Result<Infallible, Failure> {
        let (context, Partition { links, upgrade, .. }) = (self.context, self.partition);
        let mut inputs = Inputs::default();
        if let Some(upgrade) = upgrade {
            upgrade.await_old_outbox(self.running).await?;
            inputs.old_offset = upgrade.old_offset(self.running).await?;
        }
        // Before the first announcement, or the others would not wait for them.
        self.start_inputs(&mut inputs);
        let _serving = context.transport.serve(links.outboxes.clone());
        let hold_up = watch::Sender::new(upgrade.as_ref().map(|_| UPGRADING.to_owned()));
        let intake = Intake {
            running: self.running,
            links,
            transport: &context.transport,
            layout: &context.layout,
            stages: context.program.stages,
            inputs: self.progress,
            hold_up: &hold_up,
        };
        let feed = async {
            if let Some(upgrade) = upgrade {
                let news = context.transport.announcements();
                upgrade.read_old_inbox(self.running, news).await?;
            }
            intake.run().await
        };
        tokio::select! {
            failure = feed => failure,
            failure = self.watch_inputs(inputs, &hold_up) => failure,
            failure = self.delete_acknowledged() => failure,
            never = self.journal.keep_short(context.cluster.snapshot_after) => match never {},
        }
    }

    /// Starts to read those of the cluster's new inputs that are this partition's.
    fn start_inputs(&self, inputs: &mut Inputs) {
        let (context, Partition { place, links, .. }) = (self.context, self.partition);
        let layout = context.layout.borrow();
        let heard = context.transport.announcements().borrow().clone();
        let new = (0..).zip(&layout.inputs).skip(inputs.known as usize);
        for (number, log) in new.filter(|(number, _)| place.reads(*number)) {
            let sender = Sender::Input(number);
            let announced = heard
                .get(&place.number)
                .and_then(|it| it.frontier_of(sender));
            let start = Start {
                offset: inputs.old_offset.filter(|_| number == 0),
                nanos: announced.unwrap_or(Position::MIN).nanos,
                is_addition: number >= layout.first_inputs,
            };
            links.outboxes.add(sender, [], Position::MIN);
            let ingest = Ingest {
                number,
                log: log.clone(),
                source: context.source.clone(),
                route: context.program.route.clone(),
                place: *place,
                journal: self.journal.clone(),
                outboxes: links.outboxes.clone(),
                pace: layout.pace(),
                inputs: layout.inputs.len(),
                condition: watch::Sender::default(),
            };
            inputs.conditions.push(ingest.condition.subscribe());
            inputs.tasks.spawn(ingest.run(start).in_current_span());
        }
        inputs.known = layout.inputs.len() as u32;
        self.progress.set_partitions(inputs.known);
    }

    /// Starts new inputs, and reports the partition's lag and what holds it up.
    async fn watch_inputs(
        &self,
        mut inputs: Inputs,
        hold_up: &watch::Sender<Option<String>>,
    ) -> Result<Infallible, Failure> {
        let (news, number) = (
            self.context.transport.announcements(),
            self.partition.place.number,
        );
        loop {
            self.start_inputs(&mut inputs);
            let heard = news.borrow().clone();
            let backlogs = heard.values().flat_map(|it| it.backlogs_for(number));
            let (mut lag, mut problem) = (backlogs.map(|(_, it)| it.count).sum(), None);
            for input in inputs.conditions.iter().map(|it| it.borrow().clone()) {
                lag += input.lag.unwrap_or(0);
                problem = problem.or(input.problem);
            }
            self.condition.send_replace(Condition {
                lag: Some(lag),
                problem: problem.or(hold_up.borrow().clone()),
            });
            tokio::select! {
                Some(ended) = inputs.tasks.join_next() => return ended?,
                () = sleep(REPORT_EVERY) => {}
            }
        }
    }

    async fn delete_acknowledged(&self) -> Result<Infallible, Failure> {
        loop {
            sleep(DELETE_EVERY).await;
            self.journal
                .commit(self.partition.links.deletions())
                .await?;
        }
    }
}
