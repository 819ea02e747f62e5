//! How far the input is ahead of the outputs. The window slides, so the engine always has work.

use std::collections::VecDeque;

/// It stands in for the engine's own bounds, since a push that waits for those could be cancelled.
const WINDOW_BYTES: u64 = 32 << 20;
/// The outputs are asked about once for this much input.
const STEP_BYTES: u64 = WINDOW_BYTES / 4;
/// What a message takes besides its text.
const MESSAGE_BYTES: usize = 256;

/// Totals of bytes, each no less than the next.
#[derive(Default)]
pub struct Window {
    pushed: u64,
    answered: u64,
    /// Answered, and with their records written.
    cleared: u64,
    /// For each unanswered batch, how many messages it has and the total at its end.
    batches: VecDeque<(u64, u64)>,
}

impl Window {
    pub fn is_full(&self) -> bool {
        self.pushed - self.cleared >= WINDOW_BYTES
    }

    /// Whether any message waits for its answer.
    pub fn has_unanswered(&self) -> bool {
        !self.batches.is_empty()
    }

    pub fn push(&mut self, messages: usize, bytes: usize) {
        self.pushed += (bytes + MESSAGE_BYTES * messages.max(1)) as u64;
        self.batches.push_back((messages as u64, self.pushed));
        self.answer(0);
    }

    /// Batches are answered whole, and in order.
    pub fn answer(&mut self, mut messages: u64) {
        while let Some((count, end)) = self.batches.pop_front_if(|(count, _)| *count <= messages) {
            (messages, self.answered) = (messages - count, end);
        }
    }

    /// What to [clear](Self::clear) once the outputs have caught up, if that is worth asking.
    pub fn next_mark(&self) -> Option<u64> {
        (self.answered - self.cleared >= STEP_BYTES).then_some(self.answered)
    }

    pub fn clear(&mut self, mark: u64) {
        self.cleared = mark;
    }
}
