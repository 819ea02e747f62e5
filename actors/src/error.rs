//! Failures of the engine itself, as opposed to refusals of single items.

use crate::{Code, Refusal, StoreError};

/// Why the engine could not start something or carry out a request.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings are impossible.
    #[error("`{name}` is set up wrongly: {}", problems.join("; "))]
    Config {
        /// The aggregator, chain or listener.
        name: String,
        /// Everything that is wrong with it.
        problems: Vec<String>,
    },
    /// The store cannot be opened, read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store holds data that this program would misread or leave behind. Nothing was changed.
    #[error("`{name}` does not fit what is stored: {cause}")]
    #[non_exhaustive]
    Mismatch {
        /// The aggregator, chain or listener.
        name: String,
        /// What differs, and the way out.
        cause: String,
    },
    /// The store holds items of a step that the chain no longer has. Nothing was changed; see
    /// [`Chain::abandon`](crate::Chain::abandon).
    #[error(
        "`{name}` does not fit what is stored: step `{step}` has {held} in the store, and is now \
         renamed, removed or in memory. Put it back until it is empty, or abandon it to delete them"
    )]
    #[non_exhaustive]
    Orphaned {
        /// The aggregator or chain.
        name: String,
        /// The step's name in the store.
        step: String,
        /// What it has there, in words.
        held: String,
    },
    /// The request names something that does not exist.
    #[error("there is no {0}")]
    NotFound(String),
    /// A value cannot be stored, or the engine's own work failed. Nothing of that work was kept.
    #[error(transparent)]
    Failed(#[from] Refusal),
    /// The engine has been shut down, or the chain stopped.
    #[error("the engine has been shut down, or the chain stopped")]
    Stopped,
    /// The engine has shut down, and some of what it held only in memory reached nobody.
    #[error("lost at shutdown, being only in memory: {}", losses.join("; "))]
    #[non_exhaustive]
    Lost {
        /// How many releases, items and queued events.
        count: u64,
        /// What they were and where, in words.
        losses: Vec<String>,
    },
}

/// Whether a rule about settings is broken, and what to say if it is.
pub(crate) type Rule = (bool, &'static str);

pub(crate) fn broken(rules: impl IntoIterator<Item = Rule>) -> impl Iterator<Item = String> {
    rules
        .into_iter()
        .filter(|(broken, _)| *broken)
        .map(|(_, problem)| problem.into())
}

impl Error {
    /// The code that records use for it.
    pub fn code(&self) -> Code {
        match self {
            Self::Config { .. } | Self::NotFound(_) => Code::AggregatorConfig,
            Self::Store(_) | Self::Mismatch { .. } | Self::Orphaned { .. } => {
                Code::ObjectStoreAccess
            }
            Self::Failed(refusal) => refusal.code(),
            Self::Stopped | Self::Lost { .. } => Code::Stopped,
        }
    }

    pub(crate) fn config(name: &str, problem: impl Into<String>) -> Self {
        Self::Config {
            name: name.into(),
            problems: vec![problem.into()],
        }
    }

    pub(crate) fn unless_broken(
        name: &str,
        rules: impl IntoIterator<Item = Rule>,
    ) -> Result<(), Self> {
        let problems: Vec<_> = broken(rules).collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self::Config {
                name: name.into(),
                problems,
            })
        }
    }

    /// Stored values of `name` do not decode as the types that the program has now.
    pub(crate) fn undecodable(name: &str, what: &str, cause: impl std::fmt::Display) -> Self {
        let cause = format!(
            "its {what} cannot be read as the present types ({cause}). Make the types read the old \
             form, or run the earlier program until it has none left"
        );
        Self::Mismatch {
            name: name.into(),
            cause,
        }
    }

    /// Fails if there are any of `what`.
    pub(crate) fn unless_none_lost(count: u64, what: std::fmt::Arguments<'_>) -> Result<(), Self> {
        match count {
            0 => Ok(()),
            _ => Err(Self::Lost {
                count,
                losses: vec![format!("{count} {what}")],
            }),
        }
    }

    /// The outcome of two parts of a shutdown. Losses add up, and no other failure hides them.
    pub(crate) fn combine(first: Result<(), Self>, second: Result<(), Self>) -> Result<(), Self> {
        match (first, second) {
            (
                Err(Self::Lost { count, losses }),
                Err(Self::Lost {
                    count: more,
                    losses: others,
                }),
            ) => Err(Self::Lost {
                count: count + more,
                losses: [losses, others].concat(),
            }),
            (Err(other), lost @ Err(Self::Lost { .. }))
            | (lost @ Err(Self::Lost { .. }), Err(other)) => {
                tracing::error!(cause = %other, "a part of the shutdown failed");
                lost
            }
            (first, second) => first.and(second),
        }
    }

    /// An actor of the engine ended while it had work.
    pub(crate) fn lost(actor: &str) -> Self {
        Refusal::new(Code::Panic, format!("the {actor} stopped unexpectedly")).into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(refusal) => refusal,
            other => Self::new(other.code(), other.to_string()),
        }
    }
}
