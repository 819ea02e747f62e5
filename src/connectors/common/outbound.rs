//! What a connector provides to be an output.

use std::pin::Pin;
use std::time::Duration;

use gatherer_actors::Sink;

use super::options::Sending;
use super::patience::Failed;
use super::{ConnectorError, Outgoing, Template};
use crate::options::Table;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of an output.
pub(crate) trait Outbound: Sized {
    /// Asks the table for its own keys. After an error it carries on, with any stand-in value.
    fn read(table: &mut Table<'_>) -> Self;

    /// Asks the table what to send of a record, and how hard to try.
    fn sending(table: &mut Table<'_>) -> Sending {
        table.sending(true)
    }

    /// Reads its secrets and certificates for the listener of this name. It contacts nobody yet.
    fn open(&self, listener: &str) -> Result<Sender, ConnectorError>;

    /// Asks the destination for what can never work, such as a table that is missing.
    async fn verify(&self) -> Result<(), ConnectorError> {
        Ok(())
    }
}

pub(crate) enum Sender {
    /// Each result is sent by itself, with an idempotency key, and at least once.
    Each(Attempts),
    /// Results are written in order and in transactions, each exactly once.
    Bulk(Box<dyn Sink<Outgoing>>),
}

pub(crate) type Attempt = Pin<Box<dyn Future<Output = Result<(), Failed>>>>;

pub(crate) struct Attempts {
    /// Makes one attempt. Its flag says that there may have been an earlier one.
    pub send: Box<dyn Fn(Outgoing, bool) -> Attempt + Send + Sync>,
    /// All that are filled in, since their values are part of the idempotency key.
    pub templates: Vec<Template>,
    /// How many may be under way, unless the user says otherwise.
    pub concurrency: usize,
}
