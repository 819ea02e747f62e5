//! What goes on a queue, and when two of them can become one.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Codec, Data, Release};

/// The 24 bytes that a queue can be searched by.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CorrelationId(pub [u8; 24]);

impl CorrelationId {
    /// All zeros: an event that cannot be searched for.
    pub const NONE: Self = Self([0; 24]);

    /// A hash of `bytes`, which is never [`NONE`](Self::NONE).
    pub fn hash(bytes: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::digest(bytes);
        let mut id = Self(std::array::from_fn(|place| hash[place]));
        id.0[23] |= 1;
        id
    }
}

impl fmt::Debug for CorrelationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// An event that a [`Queue`](crate::Queue) can merge with others. [`Event`] is a ready-made one.
pub trait Mergeable: Data {
    /// A hash of what must be equal for two events to merge. It must not change between runs.
    fn tag(&self) -> CorrelationId;

    /// Higher is read first. Only events of equal priority merge.
    fn priority(&self) -> i32 {
        0
    }

    /// How many values it holds, which counts against the threshold.
    fn count(&self) -> u64;

    /// Whether a later event can be merged into this one. It is asked after their tags have
    /// matched, and must compare the real fields, since hashes can collide.
    fn merges_with(&self, later: &Self) -> bool;

    /// Takes in a later event's values.
    fn merge(&mut self, later: Self);
}

/// An event as IBM FTM has them. Two merge when their type, priority and fixed context are equal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event<C, V> {
    /// Its type.
    pub kind: String,
    /// Higher is read first.
    pub priority: i32,
    /// What all of its values have in common. Equal contexts must serialize alike, which a
    /// `HashMap` does not.
    pub context: C,
    /// Its values, oldest first.
    pub values: Vec<V>,
}

impl<C, V> Event<C, V> {
    /// An event of priority 0.
    pub fn new(kind: impl Into<String>, context: C, values: impl IntoIterator<Item = V>) -> Self {
        Self {
            kind: kind.into(),
            priority: 0,
            context,
            values: values.into_iter().collect(),
        }
    }

    /// This event with another priority.
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

impl<C: Data + PartialEq, V: Data> Mergeable for Event<C, V> {
    fn tag(&self) -> CorrelationId {
        // A context that does not encode cannot be queued either, so its tag does not matter.
        CorrelationId::hash(
            Codec::SelfDescribing
                .to_bytes(&(&self.kind, &self.context))
                .unwrap_or_default(),
        )
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn count(&self) -> u64 {
        self.values.len() as u64
    }

    fn merges_with(&self, later: &Self) -> bool {
        self.kind == later.kind && self.priority == later.priority && self.context == later.context
    }

    fn merge(&mut self, later: Self) {
        self.values.extend(later.values);
    }
}

/// What a merging reader gives: the oldest event, with the waiting ones merged into it.
///
/// The key is its tag, and the aggregation's count is its number of values. The id is that of its
/// members together, so a retry that merges other members has another.
pub type Merged<E> = Release<CorrelationId, E>;
