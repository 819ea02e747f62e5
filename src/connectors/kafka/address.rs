//! Where a broker is.

use std::fmt;
use std::sync::Arc;

/// A broker's host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// As a broker names another.
    pub fn of(host: &str, port: i32) -> Self {
        Self {
            host: host.into(),
            port: port.try_into().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kafka at {}:{}", self.host, self.port)
    }
}
