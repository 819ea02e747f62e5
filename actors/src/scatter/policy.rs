//! A gather as a group: it opens when the parts are sent out, and the replies fill it.

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Closing, Code, Data, Policy, Reason, Refusal, Slot};

pub(super) type Answer<R> = (usize, Result<R, Refusal>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step<R> {
    pub gather: Uuid,
    pub event: Event<R>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Event<R> {
    /// It counts as an item, so a gather that gets no reply is still released.
    Scattered {
        parts: usize,
    },
    Answered(Answer<R>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Answers<R> {
    pub parts: usize,
    pub replies: usize,
    pub answers: Vec<Answer<R>>,
}

pub(super) struct Gathering<R> {
    pub timeout: Duration,
    pub quorum: Option<usize>,
    pub eviction: Duration,
    pub replies: PhantomData<fn(R)>,
}

impl<R: Data> Policy for Gathering<R> {
    type Item = Step<R>;
    type Key = Uuid;
    type State = Answers<R>;
    type Change = Option<Answer<R>>;
    type Output = Answers<R>;

    // It runs in memory only, where nothing is encoded.
    const FINISHES_SAFELY: bool = true;
    const APPLIES_SAFELY: bool = true;

    fn key(&self, step: &Step<R>) -> Result<Uuid, Refusal> {
        Ok(step.gather)
    }

    fn receive(&self, gather: &mut Slot<'_, Self>, step: &mut Step<R>) -> Result<(), Refusal> {
        match &step.event {
            Event::Scattered { parts } => {
                gather.open(Answers {
                    parts: *parts,
                    replies: 0,
                    answers: Vec::new(),
                })?;
                gather.add(None)?;
                gather.set_deadline(Some((gather.now() + self.timeout, Reason::Timeout)));
            }
            Event::Answered(_) if gather.state().is_none() => {
                return Err(Refusal::new(Code::NoGroupId, "the gather has been evicted"));
            }
            Event::Answered(answer) => gather.add(Some(answer.clone()))?,
        }
        match gather.state() {
            Some(state) if state.answers.len() >= state.parts => gather.close(Reason::Size),
            Some(state) if self.quorum.is_some_and(|quorum| state.replies >= quorum) => {
                gather.close(Reason::Quorum)
            }
            _ => {}
        }
        Ok(())
    }

    fn apply(&self, state: &mut Answers<R>, answer: Option<Answer<R>>) {
        state.replies += usize::from(matches!(answer, Some((_, Ok(_)))));
        state.answers.extend(answer);
    }

    fn closing(&self, state: &Answers<R>, _: Option<u64>, _: Reason) -> Closing {
        let enough = state.replies >= self.quorum.unwrap_or(usize::MAX).min(state.parts);
        Closing {
            remember: self.eviction,
            ..if enough {
                Closing::complete()
            } else {
                Closing::partial()
            }
        }
    }

    fn finish(&self, state: Answers<R>) -> Answers<R> {
        state
    }
}
