//! Single groups and dead letters, as an operator is shown them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Action, ControlError, wire};
use crate::message::Json;
use crate::{Code, Time};

/// An open group. What cannot be decoded without its program is none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupView {
    /// What actions name it by.
    pub id: Uuid,
    /// The step that holds it.
    pub step: String,
    /// Its key.
    #[serde(with = "wire")]
    pub key: Option<Json>,
    /// How many items it holds.
    pub count: u64,
    /// How many would complete it, if that is known.
    pub size: Option<u64>,
    /// When its first item came.
    #[serde(with = "wire")]
    pub first_arrival: Time,
    /// When its latest item came.
    #[serde(with = "wire")]
    pub last_arrival: Time,
    /// When it closes by itself.
    #[serde(with = "wire")]
    pub deadline: Option<Time>,
    /// In place of a deadline, the time that its step's watermark must reach.
    #[serde(with = "wire", default, skip_serializing_if = "Option::is_none")]
    pub window_end: Option<Time>,
    /// The list of sequence indexes or expected values that it awaits. A list of groups has it only
    /// from a running chain, and for a size of at most 32.
    #[serde(with = "wire", default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Json>,
    /// What it would be released with now. Not in a list of groups.
    #[serde(with = "wire", default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Json>,
    /// In place of a body that takes the program's code to merge: the `state` that was last
    /// stored, and the `parts` since.
    #[serde(with = "wire", default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Json>,
}

/// How many open groups pass a filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupCount {
    /// The groups.
    pub groups: u64,
    /// The items in them.
    pub items: u64,
}

/// A dead letter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LetterView {
    /// What actions name it by.
    pub id: u64,
    /// Where it stopped: `entrance`, `step`, `merge`, `group`, `unclaimed` or `listener`.
    pub origin: String,
    /// The step, unless that was the entrance.
    pub step: Option<String>,
    /// The listener that failed.
    pub listener: Option<String>,
    /// The kind of failure.
    pub code: Code,
    /// The failure, in words.
    pub message: String,
    /// How many deliveries failed.
    pub attempts: u32,
    /// When it stopped.
    #[serde(with = "wire")]
    pub at: Time,
    /// What it holds, unless that was not asked for or cannot be decoded without its program.
    #[serde(with = "wire")]
    pub item: Option<Json>,
}

/// What came of an [`Action`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effect {
    /// How many groups, ids or dead letters it changed.
    pub affected: u64,
    /// Whether it waits in the store for the chain's next start, and has changed nothing yet.
    pub queued: bool,
}

impl Effect {
    /// Of an action that was carried out. One that names a single thing fails if that was not there.
    pub(super) fn of(action: &Action, affected: u64) -> Result<Self, ControlError> {
        match action {
            Action::Release { group } | Action::Discard { group } if affected == 0 => {
                Err(ControlError::no_group(*group))
            }
            Action::Forget { step, key } if affected == 0 => {
                let cause = format!("step `{step}` does not remember `{key}`");
                Err(ControlError::NotFound(cause))
            }
            _ => Ok(Self {
                affected,
                queued: false,
            }),
        }
    }
}
