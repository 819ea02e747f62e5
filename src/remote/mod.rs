//! Other programs on the network: how to reach them, and the protocols that they speak.
//!
//! Nothing here knows of flows. The public part is exported by [`crate::connectors`].

// What the connectors share is all used only when they are all built.
#![allow(dead_code, unused_imports)]

mod error;
#[cfg(feature = "nats")]
mod nats;
mod secret;
mod tls;

pub use error::ConnectorError;
#[cfg(feature = "nats")]
pub use nats::NatsServer;
pub use secret::Secret;
pub use tls::Tls;
