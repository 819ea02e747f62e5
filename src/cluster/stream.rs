//! One JetStream stream, and the few things that a worker does to it.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::jetstream::Context;
use async_nats::jetstream::context::PublishError;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, State};

use super::sync::lock;

/// Room for the subject and the headers, which count against the server's message size.
const ENVELOPE: usize = 512;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(5);

pub(super) type Failure = async_nats::Error;

#[derive(Clone)]
pub(super) struct Stream {
    pub context: Context,
    pub name: String,
    pub subject: String,
    pub warnings: Warnings,
}

/// When a worker last warned. All of its streams fail together, and for the same cause.
#[derive(Clone, Default)]
pub(super) struct Warnings(Arc<Mutex<Option<Instant>>>);

impl Warnings {
    fn is_due(&self) -> bool {
        let mut last = lock(&self.0);
        let is_due = last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

/// The most bytes that one message can carry.
pub(super) fn capacity(client: &Client) -> usize {
    client.max_payload().saturating_sub(ENVELOPE).max(ENVELOPE)
}

impl Stream {
    pub async fn api(&self) -> Result<stream::Stream<()>, Failure> {
        Ok(self.context.get_stream_no_info(&self.name).await?)
    }

    pub fn capacity(&self) -> usize {
        capacity(&self.context.client())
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
        match self.warnings.is_due() {
            true => tracing::warn!(stream = self.name, %cause, "cannot {doing} yet; trying again"),
            false => tracing::debug!(stream = self.name, %cause, "cannot {doing} yet"),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
