//! What an operator reads and does, with keys and contents as JSON whatever their types.
//!
//! [`Controls`] is the whole of it. An [`Operator`] has them over a running chain, and a
//! [`StateDirectory`] over a stored one.

mod decoder;
mod groups;
mod letters;
mod request;
mod running;
mod status;
mod stored;
mod view;
mod wire;
#[cfg(feature = "cluster")]
mod worker;

use uuid::Uuid;

pub use request::{Action, GroupFilter, GroupSet, LetterFilter};
pub use running::Operator;
pub use status::{
    InputStatus, ListenerStatus, OutletStatus, Partition, Status, StepStatus, StoreStatus,
};
pub use stored::{StateDirectory, remember};
pub use view::{Effect, GroupCount, GroupView, LetterView};
#[cfg(feature = "cluster")]
pub(crate) use worker::Responder;
#[cfg(feature = "cluster")]
pub use worker::WorkerOperator;

/// An operator's reads and actions on one chain.
pub trait Controls: Send + Sync {
    /// What each step holds and has done.
    fn status(&self) -> impl Future<Output = Result<Status, ControlError>> + Send;

    /// The part of the [`status`](Self::status) that is this process's, for metrics and health
    /// checks. It differs only on a cluster's worker, where it counts the partitions that run there.
    fn local_status(&self) -> impl Future<Output = Result<Status, ControlError>> + Send {
        self.status()
    }

    /// Open groups, oldest first, without their contents.
    fn groups(
        &self,
        filter: GroupFilter,
    ) -> impl Future<Output = Result<Vec<GroupView>, ControlError>> + Send;

    /// How many open groups pass the filter, whatever its limit, and how many items they hold.
    fn count_groups(
        &self,
        filter: GroupFilter,
    ) -> impl Future<Output = Result<GroupCount, ControlError>> + Send {
        async move {
            let limit = usize::MAX;
            let groups = self.groups(GroupFilter { limit, ..filter }).await?;
            Ok(GroupCount {
                groups: groups.len() as u64,
                items: groups.iter().map(|group| group.count).sum(),
            })
        }
    }

    /// One open group, with what it holds and what it awaits.
    fn group(&self, id: Uuid) -> impl Future<Output = Result<GroupView, ControlError>> + Send;

    /// Dead letters, by id. That is oldest first, within each partition of a cluster.
    fn dead_letters(
        &self,
        filter: LetterFilter,
    ) -> impl Future<Output = Result<Vec<LetterView>, ControlError>> + Send;

    /// Carries an action out, or queues it. Either is committed when this returns.
    fn act(&self, action: Action) -> impl Future<Output = Result<Effect, ControlError>> + Send;
}

/// Why a read or an action of [`Controls`] failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The chain, step, group or id is not there. The text says which.
    #[error("{0}")]
    NotFound(String),
    /// The request makes no sense. The text says why.
    #[error("{0}")]
    Invalid(String),
    /// The engine or its store failed.
    #[error(transparent)]
    Engine(#[from] crate::Error),
    /// The answer depends on a cluster's partition that cannot be reached now. The text says which
    /// and why, and what an action did on the others.
    #[error("{0}")]
    Unavailable(String),
    /// A service wants a token, or another one.
    #[error("the service's token is missing or wrong")]
    Unauthorized,
    /// A service could not be reached, or refused the request.
    #[error("{0}")]
    Remote(String),
}

impl ControlError {
    fn no_group(id: Uuid) -> Self {
        Self::NotFound(format!("no open group has the id {id}"))
    }
}

/// A misspelt step would look like one that holds nothing.
async fn check_step(controls: &impl Controls, step: Option<&str>) -> Result<(), ControlError> {
    match step {
        Some(step) => controls.status().await?.check_step(step),
        None => Ok(()),
    }
}
