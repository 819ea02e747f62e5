//! The controls of a whole cluster, from one of its workers.

mod gather;
mod local;
mod protocol;
mod total;

use std::fmt;
use std::time::Duration;

use uuid::Uuid;

use self::gather::{Gathering, PATIENCE};
pub(crate) use self::local::Responder;
use self::protocol::{Answer, Question, Request, letter_id};
use super::groups::{Selection, has_one_reading};
use super::{
    Action, ControlError, Controls, Effect, GroupCount, GroupFilter, GroupView, LetterFilter,
    LetterView, Status,
};
use crate::cluster::Worker;
use crate::flow::{Addressed, Flow, Tally};
use crate::{Data, Error};

/// The [`Controls`] of a cluster, from any of its workers. It needs a tokio runtime.
///
/// It asks the owner of each partition, and waits up to 15 seconds for one that is changing hands.
/// If the answer still depends on such a partition, it is [`ControlError::Unavailable`]. A status
/// does not wait, and names the partitions that it has [left out](Status::left_out).
///
/// ```no_run
/// use gatherer::operator::{Controls, WorkerOperator};
///
/// # async fn show(worker: gatherer::cluster::Worker<u32>) -> Result<(), Box<dyn std::error::Error>> {
/// for partition in WorkerOperator::new(&worker).status().await?.partitions {
///     println!("{}: {:?}", partition.number, partition.owner);
/// }
/// # Ok(()) }
/// ```
pub struct WorkerOperator<Out> {
    worker: Worker<Out>,
    responder: Responder,
}

impl<Out: Data> WorkerOperator<Out> {
    /// For steps of your own. Keys and contents are shown if they use the default codec.
    pub fn new(worker: &Worker<Out>) -> Self {
        Self {
            worker: worker.clone(),
            responder: Responder::default(),
        }
    }

    async fn gather(
        &self,
        question: Question,
        patience: Duration,
        is_enough: impl Fn(&Answer) -> bool,
    ) -> Answer {
        let gathering = Gathering {
            worker: &self.worker,
            responder: &self.responder,
            question,
        };
        gathering.run(patience, is_enough).await
    }

    /// The answer for a list or a count, which lacks no partition unless it may be `partial`.
    async fn list(
        &self,
        question: Question,
        partial: bool,
        is_enough: impl Fn(&Answer) -> bool,
    ) -> Result<Answer, ControlError> {
        let patience = if partial { Duration::ZERO } else { PATIENCE };
        let answer = self.gather(question, patience, is_enough).await;
        match answer.absences().filter(|_| !partial) {
            Some(absences) => Err(ControlError::Unavailable(format!(
                "the list would be incomplete ({absences}); try again, or ask for a partial one"
            ))),
            None => Ok(answer),
        }
    }

    /// A misspelt step would look like one that holds nothing.
    async fn check_step(&self, step: Option<&str>) -> Result<(), ControlError> {
        let Some(step) = step else {
            return Ok(());
        };
        let status = self.status().await?;
        match status.left_out.len() < status.partitions.len() {
            true => status.check_step(step),
            false => Ok(()),
        }
    }

    fn status_of(&self, answer: Answer) -> Result<Status, ControlError> {
        let mut status = answer.status.ok_or(Error::Stopped)?;
        status.now = chrono::Utc::now().into();
        status.partitions = self.worker.status().partitions;
        for partition in &mut status.partitions {
            if let Some(absence) = answer.absent.get(&partition.number) {
                status.left_out.push(partition.number);
                partition.problem.get_or_insert(absence.cause.clone());
            }
        }
        Ok(status)
    }
}

impl WorkerOperator<Addressed> {
    /// For the worker and the tally of [`Flow::start_worker`].
    pub fn of_flow(flow: &Flow, worker: &Worker<Addressed>, tally: &Tally) -> Self {
        Self {
            worker: worker.clone(),
            responder: Responder::of_flow(flow, tally),
        }
    }
}

impl<Out: Data> Controls for WorkerOperator<Out> {
    async fn status(&self) -> Result<Status, ControlError> {
        let answer = self.gather(Question::Status, Duration::ZERO, |_| false);
        self.status_of(answer.await)
    }

    async fn local_status(&self) -> Result<Status, ControlError> {
        let running = self.worker.partitions();
        let request = Request {
            partitions: running.keys().copied().collect(),
            question: Question::Status,
        };
        self.status_of(self.responder.answer(&request, running).await)
    }

    async fn groups(&self, filter: GroupFilter) -> Result<Vec<GroupView>, ControlError> {
        // A step has a key on one partition, so the absence of others does not hide a match.
        let is_one_step =
            filter.step.is_some() || self.responder.decoder.has_one_step_with_groups();
        let is_one_key = is_one_step && filter.key.as_deref().is_some_and(has_one_reading);
        let is_enough = |answer: &Answer| is_one_key && !answer.groups.is_empty();
        let question = Question::Groups(filter.clone());
        let mut groups = self.list(question, filter.partial, is_enough).await?.groups;
        if groups.is_empty() {
            self.check_step(filter.step.as_deref()).await?;
        }
        groups.sort_by_key(|group| (group.first_arrival, group.id));
        groups.truncate(filter.limit);
        Ok(groups)
    }

    async fn count_groups(&self, filter: GroupFilter) -> Result<GroupCount, ControlError> {
        let question = Question::Count(filter.clone());
        let count = self.list(question, filter.partial, |_| false).await?.count;
        if count.groups == 0 {
            self.check_step(filter.step.as_deref()).await?;
        }
        Ok(count)
    }

    async fn group(&self, id: Uuid) -> Result<GroupView, ControlError> {
        let is_found = |answer: &Answer| !answer.groups.is_empty();
        let mut answer = self.gather(Question::Group(id), PATIENCE, is_found).await;
        answer.groups.pop().ok_or_else(|| match answer.absences() {
            Some(absences) => ControlError::Unavailable(format!(
                "the group {id} may be on a partition that is away ({absences}); try again"
            )),
            None => ControlError::no_group(id),
        })
    }

    async fn dead_letters(&self, filter: LetterFilter) -> Result<Vec<LetterView>, ControlError> {
        let (limit, partial) = (filter.limit, filter.partial);
        // They are listed by id, so a full page is whole if no partition before its end is absent.
        let is_full = |answer: &Answer| {
            let end = (answer.absent.keys().next()).map_or(u64::MAX, |&it| letter_id(it, 0));
            answer.letters.iter().filter(|it| it.id < end).count() >= limit
        };
        let mut answer = (self.list(Question::Letters(filter), partial, is_full)).await?;
        answer.letters.sort_by_key(|letter| letter.id);
        answer.letters.truncate(limit);
        Ok(answer.letters)
    }

    async fn act(&self, action: Action) -> Result<Effect, ControlError> {
        let selection = Selection::of_action(&action, &self.responder.decoder)?;
        if selection.is_none() {
            self.responder.decoder.intervention(&action)?;
        }
        let is_single = matches!(
            action,
            Action::Release { .. } | Action::Discard { .. } | Action::Forget { .. }
        );
        let is_done = |answer: &Answer| is_single && answer.affected > 0;
        let answer = (self.gather(Question::Act(action.clone()), PATIENCE, is_done)).await;
        let affected = answer.affected;
        if let Some(absences) = answer.absences() {
            let there = match answer.absent.values().any(|it| it.was_reached) {
                true => "may or may not have been",
                false => "was not",
            };
            return Err(ControlError::Unavailable(format!(
                "the action {there} carried out on some partitions ({absences}), \
                 and affected {affected} on the others; try again"
            )));
        }
        if affected == 0 {
            let step = match &action {
                Action::Forget { step, .. } => Some(&**step),
                _ => selection.as_ref().and_then(Selection::step),
            };
            self.check_step(step).await?;
        }
        Effect::of(&action, affected)
    }
}

impl<Out> fmt::Debug for WorkerOperator<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WorkerOperator").field(&self.worker).finish()
    }
}
