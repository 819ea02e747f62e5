//! What could not be processed or delivered, kept until somebody replays or discards it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{self, DecodeError};
use crate::{Codec, Refusal, Time};

/// Where a dead letter came from, which is also where a replay puts it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
// Stored by position: new origins go at the end.
pub enum Origin {
    /// An item that was refused with no sender to hand it back to, as after `do_send`.
    Entrance,
    /// An item that a later step of a chain refused.
    Step(String),
    /// A group whose merge failed. It holds a [`Release`](crate::Release) of the fold's state.
    Merge(String),
    /// A release of this step that nothing subscribed to.
    Unclaimed(String),
    /// A release that a listener or a route failed to handle.
    Listener {
        /// The step that released it.
        step: String,
        /// The listener's name.
        listener: String,
    },
    /// An open group that this step's types could not read back. It holds the group as it was
    /// stored, which only a replay can read.
    Group(String),
}

/// An item or a release that got no further, with the reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its number within its chain, counting up from 1.
    pub id: u64,
    /// Where it stopped.
    pub origin: Origin,
    /// Why.
    pub refusal: Refusal,
    /// How many deliveries failed.
    pub attempts: u32,
    /// When it stopped.
    pub at: Time,
    #[serde(skip)]
    pub(crate) payload: Vec<u8>,
}

impl DeadLetter {
    /// What it holds, read as the type that its [`origin`](Self::origin) handles.
    pub fn item<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        codec::decode(&self.payload)
    }

    pub(crate) fn new(origin: Origin, refusal: Refusal, at: Time, payload: Vec<u8>) -> Self {
        Self {
            id: 0,
            origin,
            refusal,
            attempts: 0,
            at,
            payload,
        }
    }

    pub(crate) fn payload_of(item: &impl Serialize, codec: Codec) -> Vec<u8> {
        codec.to_bytes(item).unwrap_or_else(|cause| {
            tracing::error!(%cause, "a dead letter is kept without its item");
            Vec::new()
        })
    }
}
