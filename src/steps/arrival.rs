//! A message at the door of a step, and the time there.

use gatherer_actors::Time;
use serde::{Deserialize, Serialize};

use crate::expression::Scope;
use crate::message::Message;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub message: Message,
    now: Time,
}

impl Arrival {
    pub fn new(message: Message, now: Time) -> Self {
        Self { message, now }
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::of(&self.message, self.now)
    }
}
