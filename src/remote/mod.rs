//! Other programs on the network: how to reach them, and the protocols that they speak.
//!
//! Nothing here knows of flows. The public part is exported by [`crate::connectors`].

// What the connectors share is all used only when they are all built.
#![cfg_attr(
    not(all(feature = "http", feature = "nats", feature = "rabbitmq")),
    allow(unused)
)]

#[cfg(any(feature = "nats", feature = "rabbitmq"))]
mod consume;
mod content;
mod credentials;
#[cfg(any(feature = "nats", feature = "rabbitmq"))]
mod ends;
mod error;
#[cfg(feature = "http")]
mod http;
mod incoming;
mod input;
#[cfg(feature = "nats")]
mod nats;
mod outgoing;
mod output;
mod patience;
#[cfg(any(feature = "nats", feature = "rabbitmq"))]
mod publish;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod secret;
mod template;
mod tls;

pub(crate) use content::{bytes_as_json, declared_as_utf8, declared_encoding};
pub(crate) use credentials::marks_a_secret;
pub use error::ConnectorError;
#[cfg(feature = "http")]
pub(crate) use http::{Acceptor, Share};
#[cfg(feature = "http")]
pub use http::{HttpClient, HttpEndpoint, HttpInput, Method, ReplyError};
pub use incoming::Incoming;
pub use input::{InputConnector, Readiness, Receiver};
#[cfg(feature = "nats")]
pub use nats::{NatsConsumer, NatsServer, NatsSubject};
#[cfg(feature = "cluster")]
pub(crate) use nats::{Stored, incoming as incoming_from_nats};
pub use outgoing::Outgoing;
pub(crate) use outgoing::order_key;
pub use output::OutputConnector;
pub(crate) use output::Persistence;
#[cfg(feature = "rabbitmq")]
pub use rabbitmq::{RabbitMqExchange, RabbitMqQueue, RabbitMqServer};
pub use secret::Secret;
pub use template::Template;
pub use tls::Tls;
#[cfg(feature = "cluster")]
pub(crate) use {credentials::HeaderFilter, incoming::DEFAULT_MAX_SIZE};
