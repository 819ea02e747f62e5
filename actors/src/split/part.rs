//! A part of a message, and what leads it back to the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Aggregator, Data, Release, Standard};

/// Where a part is meant to go. The engine carries it, and your listener acts on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// Synapse's `to`.
    pub address: Option<String>,
    /// Synapse's `soapAction`.
    pub action: Option<String>,
}

impl Target {
    /// A target with this address. Its action is inherited.
    pub fn to(address: impl Into<String>) -> Self {
        Self {
            address: Some(address.into()),
            action: None,
        }
    }

    /// This target with this action.
    pub fn action(self, action: impl Into<String>) -> Self {
        Self {
            action: Some(action.into()),
            ..self
        }
    }

    /// This target, with what it leaves open taken from `inherited`.
    pub(super) fn or(self, inherited: &Self) -> Self {
        Self {
            address: self.address.or_else(|| inherited.address.clone()),
            action: self.action.or_else(|| inherited.action.clone()),
        }
    }
}

/// What the parts of one split have in common, and the key that they rejoin under.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Correlation {
    /// The id of the message that was split.
    pub id: String,
    /// That message's own place and target, if it was itself a part.
    pub parent: Option<(Sequence, Target)>,
}

/// A part's place in its split.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sequence {
    /// Which split.
    pub correlation: Arc<Correlation>,
    /// Its place, from 0.
    pub index: u64,
    /// How many parts there are.
    pub size: u64,
}

/// One part of a message that was split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part<T> {
    /// The part itself.
    pub body: T,
    /// Its place.
    pub sequence: Sequence,
    /// Where it is meant to go.
    pub target: Target,
}

impl<T> Part<T> {
    /// `<parent id>/<index>`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.sequence.correlation.id, self.sequence.index)
    }

    /// The same part with another body, such as the reply to it.
    pub fn with<B>(&self, body: B) -> Part<B> {
        Part {
            body,
            sequence: self.sequence.clone(),
            target: self.target.clone(),
        }
    }
}

impl<B: Clone> Release<Arc<Correlation>, B> {
    /// The rejoined parts as the part of an outer split that they came from, if they did.
    pub fn to_part(&self) -> Option<Part<B>> {
        let (sequence, target) = self.key.parent.clone()?;
        Some(Part {
            body: self.body.clone(),
            sequence,
            target,
        })
    }
}

impl<T: Data> Aggregator<Standard<Part<T>, Arc<Correlation>>> {
    /// Groups that rejoin the parts of each split, in sequence order. A part that comes twice
    /// counts once.
    pub fn parts(name: impl Into<String>) -> Self {
        Self::groups(name, |part| part.sequence.correlation.clone())
            .size(|part| part.sequence.size)
            .sequence(|part| part.sequence.index)
            .distinct_by(|part| part.sequence.index)
    }
}
