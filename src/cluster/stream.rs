//! One JetStream stream, and the few things that a worker does to it.

use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::context::PublishError;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, State};

/// Room for the subject and the headers, which count against the server's message size.
const ENVELOPE: usize = 512;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Failure = async_nats::Error;

#[derive(Clone)]
pub(super) struct Stream {
    pub context: Context,
    pub name: String,
    pub subject: String,
}

impl Stream {
    pub async fn api(&self) -> Result<stream::Stream<()>, Failure> {
        Ok(self.context.get_stream_no_info(&self.name).await?)
    }

    /// The most bytes that one message can carry.
    pub fn capacity(&self) -> usize {
        (self.context.client().max_payload().saturating_sub(ENVELOPE)).max(ENVELOPE)
    }

    /// Returns the message's sequence once a majority has it. After `Err` it may still be stored.
    pub async fn publish(&self, message: PublishMessage) -> Result<u64, PublishError> {
        let sent = self.context.send_publish(self.subject.clone(), message);
        Ok(sent.await?.await?.sequence)
    }

    pub async fn state(&self) -> Result<State, Failure> {
        Ok(self.api().await?.get_info().await?.state)
    }

    /// Deletes the messages before `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<(), Failure> {
        // To the server, 0 and 1 both mean everything.
        if sequence > 1 {
            self.api().await?.purge().sequence(sequence).await?;
        }
        Ok(())
    }

    /// The pause before another attempt.
    pub async fn back_off(&self, doing: &str, cause: impl Display) {
        tracing::warn!(stream = self.name, %cause, "cannot {doing} yet; trying again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
