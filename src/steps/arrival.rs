//! A message at the door of a step, and the time there.

use std::sync::Arc;

use gatherer_actors::Time;
use serde::{Deserialize, Serialize};

use crate::expression::Scope;
use crate::message::Message;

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

    pub fn scope(&self) -> Scope<'_> {
        Scope::of(&self.message, self.now)
    }
}
