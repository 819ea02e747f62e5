//! Where messages come from, and where results go.
//!
//! A [`Source`] reads a file or a pipe, a [`FileSink`] writes one, and a [`FolderSink`] writes a
//! file for each record. An [`InputConnector`] and an [`OutputConnector`] do so over the network,
//! for a flow or for your own types. Each of their variants has a cargo feature of its name.

mod common;
mod csv;
#[cfg(feature = "http")]
mod http;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
mod listener;
#[cfg(feature = "nats")]
mod nats;
mod output;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod receiver;
mod registry;

use std::{fmt, io};

pub(crate) use common::content::{bytes_as_json, declared_as_utf8, declared_encoding};
pub(crate) use common::options::Sending;
#[cfg(feature = "cluster")]
pub(crate) use common::partitioned::{LogOffset, LogReader, LogRecord, PartitionedSource};
pub use common::{ConnectorError, Incoming, Outgoing, Readiness, Secret, Template, Tls};
#[cfg(feature = "cluster")]
pub(crate) use common::{credentials::HeaderFilter, incoming::DEFAULT_MAX_SIZE};
pub use input::{Batch, Position, Reader, Source, Unparsed};
pub use output::{AbsentColumn, FileSink, FolderSink, Progress};
pub use receiver::Receiver;

registry::register! {
    "http" => Http(http::{HttpInput, HttpEndpoint}),
    "rabbitmq" => RabbitMq(rabbitmq::{RabbitMqQueue, RabbitMqExchange}),
    "nats" => Nats(nats::{NatsConsumer, NatsSubject}),
    "kafka" => Kafka(kafka::{KafkaTopics, KafkaTopic}),
    "postgres" => Postgres(postgres::{PostgresOutbox, PostgresTable}),
}

/// Adds what was being done to an error, which otherwise names no file.
fn explain(doing: &str, name: impl fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {doing} {name}: {cause}"))
}
