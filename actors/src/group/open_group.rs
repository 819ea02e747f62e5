//! An open group as an operator sees it, whatever its types.

use serde::de::DeserializeOwned;

use super::stored::{self, Progress};
use crate::codec::{self, DecodeError};
use crate::{Aggregation, Reason, StoreError, Time};

/// The reason of a deadline whose time means something only to its step.
pub(crate) const UNSHOWN: Reason = Reason::Update;

/// An open group. Its key and its contents are read as whatever type you name; with the default
/// codec, `serde_json::Value` reads most.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenGroup {
    /// The aggregator that holds it.
    pub step: String,
    /// Its attributes. `missing` is what it awaits, where one group was asked for, or a running
    /// chain lists one whose size is at most 32.
    pub aggregation: Aggregation,
    /// When it closes by itself.
    pub deadline: Option<Time>,
    /// In place of a deadline, the time that the step's watermark must reach to release its next window.
    pub window_end: Option<Time>,
    /// Its place in the order of opening.
    pub(crate) number: u64,
    /// Such a group is shown to nobody.
    pub(crate) is_resting: bool,
    pub(crate) key: Vec<u8>,
    pub(super) body: Vec<u8>,
    pub(crate) state: Vec<u8>,
    pub(crate) changes: Vec<Vec<u8>>,
}

impl OpenGroup {
    /// Its key.
    pub fn key<K: DeserializeOwned>(&self) -> Result<K, DecodeError> {
        codec::decode(&self.key)
    }

    /// The body that it would be released with now. Only [`Handle::group`](crate::Handle::group)
    /// has it, since merging takes the aggregator's code.
    pub fn body<B: DeserializeOwned>(&self) -> Result<B, DecodeError> {
        codec::decode(&self.body)
    }

    pub(super) fn new(step: &str, number: u64, progress: &Progress, key: Vec<u8>) -> Self {
        let deadline = progress
            .extended_deadline()
            .filter(|(time, _)| *time != Time::NEVER);
        let (deadline, window_end) = match deadline {
            None | Some((_, UNSHOWN)) => (None, None),
            Some((end, Reason::Window)) => (None, Some(end)),
            Some((time, _)) => (Some(time), None),
        };
        Self {
            step: step.into(),
            aggregation: progress.aggregation(),
            deadline,
            window_end,
            number,
            is_resting: progress.is_resting,
            key,
            body: Vec::new(),
            state: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub(crate) fn read(
        step: &str,
        number: u64,
        entry: &[u8],
        with_contents: bool,
    ) -> Result<Self, StoreError> {
        let parts = stored::Parts::of(entry)?;
        let mut group = Self::new(step, number, &parts.progress, parts.key.to_vec());
        if with_contents {
            group.state = parts.state.to_vec();
            group.changes = parts.changes().map(<[u8]>::to_vec).collect();
        }
        Ok(group)
    }
}
