//! An open group in memory.

use serde::Serialize;

use super::stored::{self, Progress};
use crate::weight::weigh;
use crate::{Code, Codec, Refusal};

/// An undo log starts afresh once its changes outweigh both its copy of the state and this.
const LEAST_UNDO_BYTES: usize = 4096;

pub(super) struct Group<S> {
    /// Its place in the order of opening, and its entry's id.
    pub number: u64,
    pub progress: Progress,
    pub state: S,
    /// The bytes of its entry, and how many of them it began with. Zero until it has one.
    pub stored: usize,
    pub snapshot: usize,
    pub unsaved: Unsaved,
    /// The encoded bytes of its state and its changes, kept up while there is a limit on them.
    pub weight: usize,
    /// Its state alone is near that limit, so measuring it again would not make room.
    pub full: bool,
    /// The memory of its latest incremental release.
    pub copied: u32,
    pub undo: Option<Box<UndoLog<S>>>,
}

/// How a group differs from its entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    Nothing,
    Changes,
    SizeOrDeadline,
}

/// What brings a state back after a panic has left it half changed. Copying the state for each
/// change would be quadratic, so it is copied each time that the changes have doubled it.
pub(super) struct UndoLog<S> {
    pub base: S,
    /// Frames of the changes that have been applied since.
    pub changes: Vec<u8>,
    limit: usize,
}

impl<S: Clone + Serialize> Group<S> {
    pub fn new(number: u64, progress: Progress, state: S) -> Self {
        Self {
            number,
            progress,
            state,
            stored: 0,
            snapshot: 0,
            unsaved: Unsaved::Nothing,
            weight: 0,
            full: false,
            copied: 0,
            undo: None,
        }
    }

    /// Counts a change of this many bytes, unless that would pass the limit. `folds` says that the
    /// state may be far smaller than its changes were, so that measuring it again can make room.
    pub fn weigh(
        &mut self,
        bytes: usize,
        limit: usize,
        codec: Codec,
        folds: bool,
    ) -> Result<(), Refusal> {
        if self.weight + bytes > limit && bytes <= limit && folds && !self.full {
            self.weight = codec.to_bytes(&self.state)?.len();
            self.full = self.weight > limit - limit / 8;
        }
        if self.weight + bytes > limit {
            return Err(too_heavy(limit));
        }
        self.weight += bytes;
        Ok(())
    }

    /// Logs a change that is about to be applied, and returns the length of the log without it.
    pub fn prepare_undo(&mut self, change: &impl Serialize) -> usize {
        self.undo.take_if(|undo| undo.changes.len() >= undo.limit);
        let undo = self.undo.get_or_insert_with(|| {
            Box::new(UndoLog {
                base: self.state.clone(),
                changes: Vec::new(),
                limit: weigh(&self.state).max(LEAST_UNDO_BYTES),
            })
        });
        let before = undo.changes.len();
        if (Codec::SelfDescribing.frame(stored::CHANGE, change, &mut undo.changes)).is_err() {
            // The log will lack this change, so the next one needs a new copy.
            undo.limit = 0;
        }
        before
    }
}

pub(super) fn too_heavy(limit: usize) -> Refusal {
    Refusal::new(
        Code::LimitExceeded,
        format!("the item would take its group past the limit of {limit} bytes"),
    )
}
