//! A message at the door of a step, and the time there.

use std::hint::black_box;
use std::sync::Arc;

use gatherer_actors::Time;
use serde::{Deserialize, Serialize};

use crate::expression::Scope;
use crate::message::Message;

/// The bytes in a line of the processor's cache, and how many of a body's lines are prefetched.
const CACHE_LINE: usize = 64;
const PREFETCHED_LINES: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    /// Shared, since it is handed on several times and a message is large.
    pub message: Arc<Message>,
    now: Time,
}

impl Arrival {
    pub fn new(message: Arc<Message>, now: Time) -> Self {
        Self { message, now }
    }

    pub fn to_message(&self) -> Message {
        Message::clone(&self.message)
    }

    /// When the message says that it happened.
    pub fn own_time(&self) -> Option<Time> {
        self.message.at
    }

    /// Reads what a step is about to. Another thread wrote it, so none of it is in the cache.
    #[inline]
    pub fn prefetch(&self) {
        let (message, body) = (&self.message, self.message.body.as_str().as_bytes());
        let lines = body.iter().step_by(CACHE_LINE).take(PREFETCHED_LINES);
        let bytes = lines.chain(body.last()).fold(0, |all, byte| all ^ byte);
        black_box((
            bytes,
            message.sequence.is_some(),
            Arc::strong_count(message),
        ));
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::of(&self.message, self.now)
    }
}
