//! Who owns what, and how far behind each partition is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::operator::Partition;

/// The whole cluster as one worker sees it, about a fifth of a lease ago.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The names of the workers that are alive, in order.
    pub workers: Vec<String>,
    /// Partition 0, which reads the first input, and then those that keys hash to.
    pub partitions: Vec<Partition>,
    /// The id of each one's owner. Two workers may have one name.
    #[serde(skip)]
    pub(crate) owners: Vec<Option<uuid::Uuid>>,
}

/// What an owner says of a partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Condition {
    pub lag: Option<u64>,
    pub problem: Option<String>,
}

/// What has waited this long for another partition says so.
pub(super) const STALLED: Duration = Duration::from_secs(10);

pub(super) fn waiting_for(partition: u32) -> String {
    format!("waiting for partition {partition}")
}
