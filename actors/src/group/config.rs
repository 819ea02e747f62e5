//! What does not change about an aggregator while it runs.

use std::sync::Arc;

use crate::Codec;
use crate::persistence::Space;

pub(crate) struct GroupConfig<P> {
    pub name: String,
    pub policy: Arc<P>,
    pub codec: Codec,
    /// Where open groups are stored, unless they are in memory.
    pub space: Option<Space>,
    pub incremental: bool,
    pub pass_through: bool,
    /// A refused input goes back as its sender's own copy, so the policy may keep this one.
    pub keeps_inputs: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub open_groups: Option<usize>,
    pub group_bytes: Option<usize>,
}
