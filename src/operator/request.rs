//! What an operator asks for.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

const DEFAULT_LIMIT: usize = 50;

/// Which open groups to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroupFilter {
    /// Only this step's.
    pub step: Option<String>,
    /// Only those with this key, written as for [`Action::Forget`].
    pub key: Option<String>,
    /// At most this many; 50 by default. A running chain lists at most 10,000 of each step.
    pub limit: usize,
}

impl Default for GroupFilter {
    fn default() -> Self {
        Self {
            step: None,
            key: None,
            limit: DEFAULT_LIMIT,
        }
    }
}

impl GroupFilter {
    /// How many of each step's oldest groups it has to see.
    pub(super) fn reach(&self) -> usize {
        self.key.as_ref().map_or(self.limit, |_| usize::MAX)
    }
}

/// Which dead letters to list.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LetterFilter {
    /// The lowest id.
    pub from: u64,
    /// At most this many; 50 by default.
    pub limit: usize,
}

impl Default for LetterFilter {
    fn default() -> Self {
        Self {
            from: 0,
            limit: DEFAULT_LIMIT,
        }
    }
}

/// An [`Intervention`](crate::Intervention), as JSON can write it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Action {
    /// Releases an open group, as a flush would.
    Release {
        /// Its id.
        group: Uuid,
    },
    /// Deletes an open group and its items.
    Discard {
        /// Its id.
        group: Uuid,
    },
    /// Forgets a closed key or a seen id.
    Forget {
        /// The step that remembers it.
        step: String,
        /// Read as JSON if it is that, and otherwise as a string.
        key: String,
    },
    /// Puts dead letters back where they stopped.
    ReplayDeadLetters {
        /// The lowest id.
        from: u64,
        /// The highest.
        to: u64,
    },
    /// Deletes dead letters.
    DiscardDeadLetters {
        /// The lowest id.
        from: u64,
        /// The highest.
        to: u64,
    },
}
