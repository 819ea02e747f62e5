//! Takes a question to the owners of the partitions, and adds up their answers.
//!
//! Each partition is asked of one worker at a time, and only until it has answered. So nothing is
//! counted twice while partitions move, and every partition is either in the answer or named as absent.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::local::{Responder, STATUS_WITHIN};
use super::protocol::{Answer, Question, Request};
use crate::Data;
use crate::cluster::Worker;
use crate::cluster::peers::Unanswered;

/// How long a partition is waited for. With the default lease, a takeover is over by then.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(200);
/// What a status allows for the way to another worker and back. The console waits three seconds.
const ROUND_TRIP: Duration = Duration::from_millis(500);

pub(super) struct Gathering<'a, Out> {
    pub worker: &'a Worker<Out>,
    pub responder: &'a Responder,
    pub question: Question,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Me,
    Peer { id: Uuid, name: String },
    Nobody,
}

impl<Out: Data> Gathering<'_, Out> {
    /// Asks absent partitions again until `patience` has passed. If the answer `is_enough` without
    /// them, it names none as absent.
    pub async fn run(&self, patience: Duration, is_enough: impl Fn(&Answer) -> bool) -> Answer {
        let (end, is_action) = (Instant::now() + patience, self.is_action());
        let all = self.worker.status().partitions.into_iter();
        let mut wanted = Vec::from_iter(all.map(|it| it.number));
        wanted.retain(|&number| self.question.concerns(number));
        let mut answer = Answer::default();
        loop {
            let mut asking = Vec::new();
            for (owner, partitions) in self.owners(&wanted) {
                asking.push(self.ask(owner, partitions));
            }
            (join_all(asking).await.into_iter()).for_each(|part| answer.add(part));
            if is_enough(&answer) {
                answer.absent.clear();
            }
            if Instant::now() >= end {
                break;
            }
            let again = (answer.absent).extract_if(.., |_, it| !(is_action && it.was_reached));
            wanted = again.map(|(number, _)| number).collect();
            if wanted.is_empty() {
                break;
            }
            sleep(PAUSE).await;
        }
        // The roster may know why a partition is not running.
        for partition in self.worker.status().partitions {
            if let Some(absence) = answer.absent.get_mut(&partition.number)
                && let (None, Some(problem)) = (partition.lag, partition.problem)
            {
                absence.cause = problem;
            }
        }
        answer
    }

    fn is_action(&self) -> bool {
        matches!(self.question, Question::Act(_))
    }

    /// This worker is always among them, since a status takes the flow's outline from it.
    fn owners(&self, wanted: &[u32]) -> BTreeMap<Owner, Vec<u32>> {
        let status = self.worker.status();
        let mut owners = BTreeMap::from([(Owner::Me, Vec::new())]);
        let partitions = status.partitions.into_iter().zip(status.owners);
        for (partition, id) in partitions.filter(|(it, _)| wanted.contains(&it.number)) {
            let owner = match id.zip(partition.owner) {
                None => Owner::Nobody,
                Some((id, _)) if id == self.worker.id() => Owner::Me,
                Some((id, name)) => Owner::Peer { id, name },
            };
            owners.entry(owner).or_default().push(partition.number);
        }
        owners
    }

    async fn ask(&self, owner: Owner, partitions: Vec<u32>) -> Answer {
        let (id, name) = match owner {
            Owner::Me => {
                let request = self.request(&partitions);
                return (self.responder.answer(&request, self.worker.partitions())).await;
            }
            Owner::Nobody => return Answer::lacking(&partitions, "no owner", false),
            Owner::Peer { id, name } => (id, name),
        };
        let lacking = |failure, was_sent| {
            let silent = || format!("the worker `{name}` does not answer");
            let (cause, was_reached) = match failure {
                Unanswered::Unsent(cause) => (cause, false),
                Unanswered::Gone => (silent(), false),
                Unanswered::Silent => (silent(), was_sent),
            };
            Answer::lacking(&partitions, &cause, was_reached)
        };
        // A worker that is paused would carry an action out when it wakes, long after the operator
        // was told of a failure. So it first has to answer for no partitions.
        if self.is_action()
            && let Err(failure) = self.send(id, &[]).await
        {
            return lacking(failure, false);
        }
        (self.send(id, &partitions).await).unwrap_or_else(|failure| lacking(failure, true))
    }

    fn request(&self, partitions: &[u32]) -> Request {
        Request {
            partitions: partitions.into(),
            question: self.question.clone(),
        }
    }

    async fn send(&self, worker: Uuid, partitions: &[u32]) -> Result<Answer, Unanswered> {
        let request = serde_json::to_vec(&self.request(partitions));
        let request = request.map_err(|cause| Unanswered::Unsent(cause.to_string()))?;
        let peers = self.worker.peers().ok_or(Unanswered::Gone)?;
        let asking = peers.ask(worker, request);
        let answer = match self.question {
            Question::Status => (timeout(STATUS_WITHIN + ROUND_TRIP, asking).await)
                .unwrap_or(Err(Unanswered::Silent))?,
            _ => asking.await?,
        };
        serde_json::from_slice(&answer).map_err(|_| Unanswered::Silent)
    }
}
