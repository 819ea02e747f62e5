//! What the network connectors share. Nothing here knows of flows.

// It is all used only when they are all built.
#![cfg_attr(
    not(all(
        feature = "http",
        feature = "kafka",
        feature = "nats",
        feature = "postgres",
        feature = "rabbitmq"
    )),
    allow(unused)
)]

#[cfg(feature = "network")]
pub(crate) mod consume;
pub(crate) mod content;
pub(crate) mod credentials;
#[cfg(feature = "network")]
pub(crate) mod ends;
pub(crate) mod error;
pub(crate) mod inbound;
pub(crate) mod incoming;
pub(crate) mod options;
pub(crate) mod outbound;
pub(crate) mod outgoing;
#[cfg(feature = "cluster")]
pub(crate) mod partitioned;
pub(crate) mod patience;
#[cfg(feature = "network")]
pub(crate) mod publish;
mod readiness;
pub(crate) mod runtime;
mod secret;
pub(crate) mod template;
mod tls;

pub use error::ConnectorError;
pub use incoming::Incoming;
pub use outgoing::Outgoing;
pub(crate) use outgoing::order_key;
pub use readiness::Readiness;
pub use secret::Secret;
pub use template::Template;
pub use tls::Tls;
