//! What an operator asks for.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::wire;
use crate::Time;

const DEFAULT_LIMIT: usize = 50;

/// Which open groups to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroupFilter {
    /// Only this step's.
    pub step: Option<String>,
    /// Only those with this key, as JSON or as plain text. `A, 1` finds a compound key.
    pub key: Option<String>,
    /// Only those that opened at this time or before.
    #[serde(with = "wire")]
    pub opened_until: Option<Time>,
    /// At most this many; 50 by default. A running chain lists at most 10,000 of each step.
    pub limit: usize,
    /// In a cluster, leave out partitions that cannot be reached, and do not wait or fail.
    #[serde(skip_serializing_if = "Not::not")]
    pub partial: bool,
}

impl Default for GroupFilter {
    fn default() -> Self {
        Self {
            step: None,
            key: None,
            opened_until: None,
            limit: DEFAULT_LIMIT,
            partial: false,
        }
    }
}

/// The open groups that a bulk action is for: those that meet every condition given. At least one
/// must be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroupSet {
    /// Only this step's.
    pub step: Option<String>,
    /// Only those with this key, written as for [`Action::Forget`].
    pub key: Option<String>,
    /// Only those that opened at this time or before.
    #[serde(with = "wire")]
    pub opened_until: Option<Time>,
}

/// Which dead letters to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LetterFilter {
    /// The lowest id.
    pub from: u64,
    /// Only those with this text in their place, cause or item, in upper or lower case.
    pub text: Option<String>,
    /// Whether each comes with its item, as it does by default.
    pub items: bool,
    /// At most this many; 50 by default.
    pub limit: usize,
    /// In a cluster, leave out partitions that cannot be reached, and do not wait or fail.
    #[serde(skip_serializing_if = "Not::not")]
    pub partial: bool,
}

impl Default for LetterFilter {
    fn default() -> Self {
        Self {
            from: 0,
            text: None,
            items: true,
            limit: DEFAULT_LIMIT,
            partial: false,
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
    /// Releases many open groups, oldest first.
    ReleaseGroups(GroupSet),
    /// Deletes many open groups and their items.
    DiscardGroups(GroupSet),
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
