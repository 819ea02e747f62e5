//! The controls of a chain that runs in this process.

use std::fmt;

use uuid::Uuid;

use super::decoder::ViewDecoder;
use super::groups::{self, Selection};
use super::{
    Action, ControlError, Controls, Effect, GroupCount, GroupFilter, GroupView, LetterFilter,
    LetterView, Status, check_step, letters,
};
use crate::connectors::Readiness;
use crate::flow::{Addressed, Flow, Intake, Tally};
use crate::{Data, Handle};

/// The [`Controls`] of a running chain.
///
/// ```
/// use gatherer::operator::{Action, Controls, GroupFilter, Operator};
/// use gatherer::{Aggregator, Engine};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let engine = Engine::in_memory();
/// let orders = Aggregator::groups("orders", |order: &u32| *order).max_size(2).start(&engine).await?;
/// orders.send(7).await?;
///
/// let operator = Operator::new(&orders);
/// let group = operator.groups(GroupFilter::default()).await?[0].id;
/// assert_eq!(operator.group(group).await?.body.unwrap().as_str(), "[7]");
/// assert_eq!(operator.act(Action::Discard { group }).await?.affected, 1);
/// # Ok(()) }
/// ```
pub struct Operator<In: Data, Out> {
    handle: Handle<In, Out>,
    decoder: ViewDecoder,
    tally: Option<Tally>,
    input: Option<Readiness>,
}

impl<In: Data, Out: Data> Operator<In, Out> {
    /// For a chain of your own. Keys and contents are shown if it uses the default codec.
    pub fn new(handle: &Handle<In, Out>) -> Self {
        Self {
            handle: handle.clone(),
            decoder: ViewDecoder::default(),
            tally: None,
            input: None,
        }
    }

    /// Also shows the lag and the failures of the chain's input.
    #[must_use]
    pub fn with_input(self, input: impl Into<Option<Readiness>>) -> Self {
        let input = input.into();
        Self { input, ..self }
    }
}

impl Operator<Intake, Addressed> {
    /// For the chain and the tally of [`Flow::chain`].
    pub fn of_flow(flow: &Flow, handle: &Handle<Intake, Addressed>, tally: &Tally) -> Self {
        Self {
            decoder: ViewDecoder::of(flow),
            tally: Some(tally.clone()),
            ..Self::new(handle)
        }
    }
}

impl<In: Data, Out: Data> Controls for Operator<In, Out> {
    async fn status(&self) -> Result<Status, ControlError> {
        let stats = self.handle.stats().await?;
        Ok(Status {
            input: self.input.as_ref().map(Into::into),
            ..Status::of(stats, self.decoder.steps(self.tally.as_ref()), true)
        })
    }

    async fn groups(&self, filter: GroupFilter) -> Result<Vec<GroupView>, ControlError> {
        let selection = Selection::of(&filter, &self.decoder);
        check_step(self, selection.step()).await?;
        Ok(selection.list(&selection.fetch(&self.handle).await?))
    }

    async fn count_groups(&self, filter: GroupFilter) -> Result<GroupCount, ControlError> {
        let selection = Selection::of(&filter, &self.decoder);
        check_step(self, selection.step()).await?;
        Ok(groups::count(&selection.pick(&self.handle).await?))
    }

    async fn group(&self, id: Uuid) -> Result<GroupView, ControlError> {
        let group = self.handle.group(id).await?;
        (group.map(|group| self.decoder.group(&group))).ok_or_else(|| ControlError::no_group(id))
    }

    async fn dead_letters(&self, filter: LetterFilter) -> Result<Vec<LetterView>, ControlError> {
        let read = |from, most| self.handle.dead_letters(from.., most);
        Ok(letters::list(&filter, &self.decoder, read).await?)
    }

    async fn act(&self, action: Action) -> Result<Effect, ControlError> {
        let affected = match Selection::of_action(&action, &self.decoder)? {
            Some(selection) => {
                check_step(self, selection.step()).await?;
                selection.act(&action, &self.handle).await?
            }
            None => {
                let intervention = self.decoder.intervention(&action)?;
                self.handle.intervene(intervention).await?
            }
        };
        if let (Action::Forget { step, .. }, 0) = (&action, affected) {
            check_step(self, Some(step)).await?;
        }
        Effect::of(&action, affected)
    }
}

impl<In: Data, Out> fmt::Debug for Operator<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(&self.handle).finish()
    }
}
