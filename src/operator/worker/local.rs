//! Answers a question from the partitions that run on this worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::protocol::{Answer, Question, Request, ids_on, letter_id};
use super::total;
use crate::cluster::Parcel;
use crate::cluster::peers::{Respond, Running};
use crate::flow::{Flow, Tally};
use crate::operator::decoder::ViewDecoder;
use crate::operator::groups::{self, Selection};
use crate::operator::{Action, ControlError, LetterFilter, LetterView, Status, letters};
use crate::{Data, Handle, Stats};

/// A partition that takes longer to give its counts is left out of a status. It is waiting for
/// NATS, and that is when the owners and the lag are wanted most.
pub(super) const STATUS_WITHIN: Duration = Duration::from_secs(2);
/// Any other question waits this long for the counts, which show that the partition is committing.
const COMMITS_WITHIN: Duration = Duration::from_secs(10);

/// Knows how to show a worker's steps. The default is for steps of a program's own.
#[derive(Clone, Default)]
pub(crate) struct Responder {
    pub(super) decoder: ViewDecoder,
    tally: Option<Tally>,
}

impl Responder {
    pub fn of_flow(flow: &Flow, tally: &Tally) -> Self {
        Self {
            decoder: ViewDecoder::of(flow),
            tally: Some(tally.clone()),
        }
    }

    /// How a worker answers the others. To a request that it cannot read, it gives no bytes.
    pub fn for_peers<Out: Data>(self) -> Respond<Out> {
        Arc::new(move |request, running| {
            let responder = self.clone();
            Box::pin(async move {
                let Ok(request) = serde_json::from_slice(&request) else {
                    return Vec::new();
                };
                let answer = responder.answer(&request, running).await;
                serde_json::to_vec(&answer).unwrap_or_default()
            })
        })
    }

    pub(super) async fn answer<Out: Data>(
        &self,
        request: &Request,
        mut running: Running<Out>,
    ) -> Answer {
        let mut answer = Answer::default();
        let stats = keep_ready(request, &mut running, &mut answer).await;
        match &request.question {
            Question::Status => {
                let steps = self.decoder.steps(self.tally.as_ref());
                let outline = Status::of(Stats::default(), steps, true);
                let parts = stats.into_iter().map(|it| Status::of(it, Vec::new(), true));
                answer.status = Some(parts.fold(outline, total::add));
            }
            Question::Groups(filter) => {
                let selection = &Selection::of(filter, &self.decoder);
                let fetch = |_, handle| async move { Ok(selection.fetch(&handle).await?) };
                let found = ask_each(running, &mut answer, fetch).await;
                let mut groups = Vec::from_iter(found.into_iter().flatten());
                groups.sort_by_key(|group| group.aggregation.first_arrival);
                answer.groups = selection.list(&groups);
            }
            Question::Count(filter) => {
                let selection = &Selection::of(filter, &self.decoder);
                let pick = |_, handle| async move { Ok(selection.pick(&handle).await?) };
                let picked = ask_each(running, &mut answer, pick).await;
                answer.count = groups::count(&Vec::from_iter(picked.into_iter().flatten()));
            }
            &Question::Group(id) => {
                let find = |_, it: Handle<Parcel, Out>| async move { Ok(it.group(id).await?) };
                let found = ask_each(running, &mut answer, find).await;
                let views = found.iter().flatten().map(|it| self.decoder.group(it));
                answer.groups = views.collect();
            }
            Question::Letters(filter) => {
                for (number, handle) in running {
                    let most = filter.limit - answer.letters.len();
                    match self.letters(number, &handle, filter, most).await {
                        Ok(letters) => answer.letters.extend(letters),
                        Err(cause) => answer.miss(number, cause, true),
                    }
                }
            }
            Question::Act(action) => {
                let act = |number, handle| self.act(action, number, handle);
                let affected = ask_each(running, &mut answer, act).await.into_iter().sum();
                if affected > 0 {
                    let action = serde_json::json!(action);
                    tracing::info!(%action, affected, "an operator's action was carried out here");
                }
                answer.affected = affected;
            }
        }
        answer
    }

    async fn letters<Out: Data>(
        &self,
        partition: u32,
        handle: &Handle<Parcel, Out>,
        filter: &LetterFilter,
        most: usize,
    ) -> Result<Vec<LetterView>, ControlError> {
        let own = LetterFilter {
            from: filter.from.saturating_sub(letter_id(partition, 0)),
            limit: most,
            ..filter.clone()
        };
        let read = |from, most| handle.dead_letters(from.., most);
        let mut letters = letters::list(&own, &self.decoder, read).await?;
        (letters.iter_mut()).for_each(|it| it.id = letter_id(partition, it.id));
        Ok(letters)
    }

    async fn act<Out: Data>(
        &self,
        action: &Action,
        partition: u32,
        handle: Handle<Parcel, Out>,
    ) -> Result<u64, ControlError> {
        if let Some(selection) = Selection::of_action(action, &self.decoder)? {
            return Ok(selection.act(action, &handle).await?);
        }
        Ok(match *action {
            Action::ReplayDeadLetters { from, to } => match ids_on(partition, from, to) {
                Some(ids) => handle.replay_dead_letters(ids).await?,
                None => 0,
            },
            Action::DiscardDeadLetters { from, to } => match ids_on(partition, from, to) {
                Some(ids) => handle.discard_dead_letters(ids).await?,
                None => 0,
            },
            _ => handle.intervene(self.decoder.intervention(action)?).await?,
        })
    }
}

/// Leaves in `running` the partitions of the request that give their counts in time, and returns
/// those counts. The rest are absent from the answer, and have been asked nothing else.
async fn keep_ready<Out: Data>(
    request: &Request,
    running: &mut Running<Out>,
    answer: &mut Answer,
) -> Vec<Stats> {
    let patience = match request.question {
        Question::Status => STATUS_WITHIN,
        _ => COMMITS_WITHIN,
    };
    let here = &*running;
    let counts = request.partitions.iter().map(|number| async move {
        let handle = here.get(number).ok_or("starting or stopping")?;
        let stats = timeout(patience, handle.stats()).await;
        (stats.map_err(|_| "waiting for a commit")?).map_err(|_| "stopping")
    });
    let counts: Vec<Result<Stats, &str>> = join_all(counts).await;
    let mut stats = Vec::new();
    for (&number, counts) in request.partitions.iter().zip(counts) {
        match counts {
            Ok(counts) => stats.push(counts),
            Err(cause) => answer.miss(number, cause, false),
        }
    }
    running.retain(|it, _| request.partitions.contains(it) && !answer.absent.contains_key(it));
    stats
}

/// Asks the partitions side by side. One that fails, as when it moves away, is absent.
async fn ask_each<Out: Data, V, Asking: Future<Output = Result<V, ControlError>>>(
    running: Running<Out>,
    answer: &mut Answer,
    ask: impl Fn(u32, Handle<Parcel, Out>) -> Asking,
) -> Vec<V> {
    let numbers = Vec::from_iter(running.keys().copied());
    let asked = Vec::from_iter(running.into_iter().map(|(number, it)| ask(number, it)));
    let mut values = Vec::new();
    for (number, result) in numbers.into_iter().zip(join_all(asked).await) {
        match result {
            Ok(value) => values.push(value),
            Err(cause) => answer.miss(number, cause, true),
        }
    }
    values
}
