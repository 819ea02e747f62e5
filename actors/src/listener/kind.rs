//! The kinds of result that a listener can subscribe to.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Complete = 1,
    Partial = 2,
    Incremental = 4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);

    pub fn with(self, kind: Kind) -> Self {
        Self(self.0 | kind as u8)
    }

    pub fn has(self, kind: Kind) -> bool {
        self.0 & kind as u8 != 0
    }
}
