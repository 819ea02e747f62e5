//! The controls of the partitions that run on one worker of a cluster.

mod total;

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;

use super::decoder::ViewDecoder;
use super::groups::{self, Selection};
use super::{
    Action, ControlError, Controls, Effect, GroupCount, GroupFilter, GroupView, LetterFilter,
    LetterView, Status, check_step, letters,
};
use crate::cluster::{Parcel, Worker};
use crate::flow::{Addressed, Flow, Tally};
use crate::{Data, DeadLetter, Error, Handle};

/// A partition that takes longer is left out of a status. It is waiting for NATS, and that is when
/// the owners and the lag are wanted most.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A dead letter's id is its partition times this, plus its id there.
const LETTER_IDS: u64 = 1_000_000_000_000;

/// The [`Controls`] of a cluster's worker.
///
/// Its status has the owner and lag of every partition in the cluster. All else covers only the
/// partitions that run on this worker at the moment.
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
    decoder: ViewDecoder,
    tally: Option<Tally>,
}

impl<Out: Data> WorkerOperator<Out> {
    /// For steps of your own. Keys and contents are shown if they use the default codec.
    pub fn new(worker: &Worker<Out>) -> Self {
        Self {
            worker: worker.clone(),
            decoder: ViewDecoder::default(),
            tally: None,
        }
    }

    /// Asks each partition that runs here. One that moves away meanwhile gives no answer.
    async fn ask<V, Asking: Future<Output = Result<V, Error>>>(
        &self,
        ask: impl Fn(u32, Handle<Parcel, Out>) -> Asking,
    ) -> Result<Vec<V>, Error> {
        let partitions = self.worker.partitions().into_iter();
        let answers = join_all(partitions.map(|(number, handle)| ask(number, handle))).await;
        (answers.into_iter())
            .filter(|answer| !matches!(answer, Err(Error::Stopped)))
            .collect()
    }

    /// The first `most` dead letters from an id on, under the ids that the worker gives them.
    async fn letters(&self, from: u64, most: usize) -> Result<Vec<DeadLetter>, Error> {
        let letters = self.ask(|number, handle| async move {
            let Some(ids) = ids_on(number, from, u64::MAX) else {
                return Ok(Vec::new());
            };
            let mut letters = handle.dead_letters(ids, most).await?;
            (letters.iter_mut()).for_each(|it| it.id += u64::from(number) * LETTER_IDS);
            Ok(letters)
        });
        Ok(letters.await?.into_iter().flatten().take(most).collect())
    }

    fn not_here(&self, what: String) -> ControlError {
        let name = self.worker.name();
        ControlError::NotFound(format!(
            "{what} on the worker `{name}`; another may have it"
        ))
    }
}

impl WorkerOperator<Addressed> {
    /// For the worker and the tally of [`Flow::start_worker`].
    pub fn of_flow(flow: &Flow, worker: &Worker<Addressed>, tally: &Tally) -> Self {
        Self {
            worker: worker.clone(),
            decoder: ViewDecoder::of(flow),
            tally: Some(tally.clone()),
        }
    }
}

impl<Out: Data> Controls for WorkerOperator<Out> {
    async fn status(&self) -> Result<Status, ControlError> {
        let stats = self.ask(|_, handle| async move {
            let stats = timeout(ANSWER_WITHIN, handle.stats()).await;
            Ok(stats.ok().and_then(Result::ok))
        });
        let total = total::of(stats.await?.into_iter().flatten());
        let mut status = Status::of(total, self.decoder.steps(self.tally.as_ref()), true);
        status.partitions = self.worker.status().partitions;
        Ok(status)
    }

    async fn groups(&self, filter: GroupFilter) -> Result<Vec<GroupView>, ControlError> {
        let selection = Selection::of(&filter, &self.decoder);
        check_step(self, selection.step()).await?;
        let selection = &selection;
        let groups = self.ask(|_, handle| async move { selection.fetch(&handle).await });
        let mut groups = Vec::from_iter(groups.await?.into_iter().flatten());
        groups.sort_by_key(|group| group.aggregation.first_arrival);
        Ok(selection.list(&groups))
    }

    async fn count_groups(&self, filter: GroupFilter) -> Result<GroupCount, ControlError> {
        let selection = Selection::of(&filter, &self.decoder);
        check_step(self, selection.step()).await?;
        let selection = &selection;
        let picked = self.ask(|_, handle| async move { selection.pick(&handle).await });
        Ok(groups::count(&Vec::from_iter(
            picked.await?.into_iter().flatten(),
        )))
    }

    async fn group(&self, id: Uuid) -> Result<GroupView, ControlError> {
        let found = self.ask(|_, handle| async move { handle.group(id).await });
        let found = found.await?.into_iter().flatten().next();
        (found.map(|group| self.decoder.group(&group)))
            .ok_or_else(|| self.not_here(format!("no open group has the id {id}")))
    }

    async fn dead_letters(&self, filter: LetterFilter) -> Result<Vec<LetterView>, ControlError> {
        let read = |from, most| self.letters(from, most);
        Ok(letters::list(&filter, &self.decoder, read).await?)
    }

    async fn act(&self, action: Action) -> Result<Effect, ControlError> {
        if let Some(selection) = &Selection::of_action(&action, &self.decoder)? {
            check_step(self, selection.step()).await?;
            let action = &action;
            let affected =
                self.ask(|_, handle| async move { selection.act(action, &handle).await });
            let affected = affected.await?.into_iter().sum();
            tracing::info!(?action, affected, "an operator acted");
            return Ok(Effect {
                affected,
                queued: false,
            });
        }
        let (action, intervention) = (&action, &self.decoder.intervention(&action)?);
        let affected = self.ask(|number, handle| async move {
            match *action {
                Action::ReplayDeadLetters { from, to } => match ids_on(number, from, to) {
                    Some(ids) => handle.replay_dead_letters(ids).await,
                    None => Ok(0),
                },
                Action::DiscardDeadLetters { from, to } => match ids_on(number, from, to) {
                    Some(ids) => handle.discard_dead_letters(ids).await,
                    None => Ok(0),
                },
                _ => handle.intervene(intervention.clone()).await,
            }
        });
        let affected = affected.await?.into_iter().sum();
        tracing::info!(?action, affected, "an operator acted");
        match action {
            Action::Release { group } | Action::Discard { group } if affected == 0 => {
                Err(self.not_here(format!("no open group has the id {group}")))
            }
            Action::Forget { step, key } if affected == 0 => {
                self.status().await?.check_step(step)?;
                Err(self.not_here(format!("step `{step}` does not remember `{key}`")))
            }
            _ => Ok(Effect {
                affected,
                queued: false,
            }),
        }
    }
}

/// A partition's own ids for those of its dead letters that lie in a range of the worker's.
fn ids_on(partition: u32, from: u64, to: u64) -> Option<RangeInclusive<u64>> {
    let first = u64::from(partition) * LETTER_IDS;
    let ids = from.saturating_sub(first)..=to.checked_sub(first)?.min(LETTER_IDS - 1);
    (!ids.is_empty()).then_some(ids)
}

impl<Out> fmt::Debug for WorkerOperator<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WorkerOperator").field(&self.worker).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_dead_letters_is_cut_at_each_partition() {
        let (from, to) = (LETTER_IDS + 7, 3 * LETTER_IDS + 2);
        let all = LETTER_IDS - 1;
        let parts = [None, Some(7..=all), Some(0..=all), Some(0..=2), None];
        assert_eq!([0, 1, 2, 3, 4].map(|it| ids_on(it, from, to)), parts);
    }
}
