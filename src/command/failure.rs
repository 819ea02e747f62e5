//! What went wrong, and the exit status that it gets.

use std::fmt::Display;

use gatherer::flow::FlowError;
use tracing::Level;

use super::terminal::Terminal;

/// Why the exit status is not 0.
#[derive(Debug)]
pub enum Failure {
    Running(String),
    Call(String),
    Flow(FlowError),
    /// Records left by an outlet that `--fail-on` names.
    Outlets(String),
}

impl Failure {
    pub fn running(cause: impl Display) -> Self {
        Self::Running(cause.to_string())
    }

    pub fn call(cause: impl Display) -> Self {
        Self::Call(cause.to_string())
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Running(_) => 1,
            Self::Call(_) | Self::Flow(_) => 2,
            Self::Outlets(_) => 3,
        }
    }

    pub fn show(&self, terminal: &Terminal) {
        match self {
            Self::Flow(FlowError::Invalid(report)) => terminal.report(Level::ERROR, report),
            Self::Flow(cause) => terminal.error(cause),
            Self::Running(cause) | Self::Call(cause) | Self::Outlets(cause) => {
                terminal.error(cause);
            }
        }
    }
}

impl From<gatherer::Error> for Failure {
    fn from(error: gatherer::Error) -> Self {
        match error {
            gatherer::Error::Orphaned { step, held, .. } => Self::Running(format!(
                "the state does not fit this run: step `{step}` has {held} in the store, and is \
                 now renamed, removed or in memory. Put it back until it is empty, or give its \
                 name to `--abandon` to delete them"
            )),
            gatherer::Error::Mismatch { cause, .. } => {
                Self::Running(format!("the state does not fit this run: {cause}"))
            }
            other => Self::running(other),
        }
    }
}
