//! Who owns what, and how far behind each partition is.

use serde::{Deserialize, Serialize};

use crate::operator::Partition;

/// The whole cluster as one worker sees it, about a fifth of a lease ago.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The names of the workers that are alive, in order.
    pub workers: Vec<String>,
    /// Partition 0, which reads the subject, and then those that keys hash to.
    pub partitions: Vec<Partition>,
}

/// What an owner says of a partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Condition {
    pub lag: Option<u64>,
    pub problem: Option<String>,
}
