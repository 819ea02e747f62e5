//! Why a worker cannot start, or has stopped.

use crate::StoreError;

/// Why a worker cannot start, or has stopped. Its partitions lose nothing: other workers take them.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// The settings are impossible.
    #[error("the cluster is set up wrongly: {}", .0.join("; "))]
    Config(Vec<String>),
    /// The server is older than 2.10.
    #[error(
        "the NATS server `{name}` is version {version}, and a cluster needs 2.10 or later: \
         an older one lets a worker that has lost its lease go on writing"
    )]
    #[non_exhaustive]
    OldServer {
        /// What the server calls itself.
        name: String,
        /// Its version.
        version: String,
    },
    /// NATS cannot be reached, or refuses what the cluster needs.
    #[error("{0}")]
    Nats(String),
    /// The flow's connector cannot be reached, or does not have what the flow reads.
    #[error("{0}")]
    Input(String),
    /// The cluster exists already, with other settings. Nothing was changed.
    #[error("{0}")]
    Mismatch(String),
    /// This worker's disk has failed, or its steps do not fit what a partition holds.
    #[error(transparent)]
    Engine(#[from] crate::Error),
}

impl From<StoreError> for ClusterError {
    fn from(error: StoreError) -> Self {
        Self::Engine(error.into())
    }
}

pub(super) fn no_thread(cause: std::io::Error) -> ClusterError {
    let message = format!("cannot start a thread: {cause}");
    crate::Error::from(crate::Refusal::new(crate::Code::LimitExceeded, message)).into()
}
