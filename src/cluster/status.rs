//! Who owns what, and how far behind each partition is.

use serde::{Deserialize, Serialize};

/// The whole cluster as one worker sees it, about a fifth of a lease ago.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The names of the workers that are alive, in order.
    pub workers: Vec<String>,
    /// Partition 0, which reads the subject, and then those that keys hash to.
    pub partitions: Vec<PartitionStatus>,
}

/// One partition's owner and lag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its number.
    pub number: u32,
    /// The name of the worker that has its lease.
    pub owner: Option<String>,
    /// How many NATS messages wait for it; none unless it is running. One message between
    /// partitions carries many items.
    pub lag: Option<u64>,
    /// What holds it up.
    pub problem: Option<String>,
}

/// What an owner says of a partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Condition {
    pub lag: Option<u64>,
    pub problem: Option<String>,
}
