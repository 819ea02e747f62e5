//! A part's place in the whole that it was split from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Json;
use super::write::Object;

/// The `sequence` member of a message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sequence {
    /// This part's position, from 0.
    pub index: Option<u64>,
    /// How many parts there are.
    pub size: Option<u64>,
    /// What the whole gets back when its parts are rejoined.
    pub parent: Option<Arc<Parent>>,
}

/// The correlation of a message before it was split.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parent {
    /// Its correlation id.
    pub correlation_id: Arc<str>,
    /// Its sequence, if it was a part itself.
    pub sequence: Option<Sequence>,
}

impl Sequence {
    /// The part at `index`, of `size` parts if that is known.
    pub fn new(index: u64, size: Option<u64>) -> Self {
        let (index, parent) = (Some(index), None);
        Self {
            index,
            size,
            parent,
        }
    }

    /// The object that a record shows.
    pub fn to_json(&self) -> Json {
        Json::written(|out| self.write(out))
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let mut object = Object::begin(out);
        if let Some(index) = self.index {
            object.scalar("index", &index);
        }
        if let Some(size) = self.size {
            object.scalar("size", &size);
        }
        if let Some(parent) = &self.parent {
            let mut inner = Object::begin(object.member("parent"));
            inner.scalar("correlation_id", &*parent.correlation_id);
            if let Some(sequence) = &parent.sequence {
                sequence.write(inner.member("sequence"));
            }
            inner.end();
        }
        object.end();
    }
}
