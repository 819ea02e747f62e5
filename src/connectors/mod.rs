//! Files and standard streams as the input and the output of a flow.

mod input;
mod output;

pub use input::{Batch, Position, Reader, Source};
pub use output::{FileSink, Progress};

#[cfg(feature = "nats")]
pub use crate::remote::NatsServer;
pub use crate::remote::{ConnectorError, Secret, Tls};

use std::{fmt, io};

/// Adds what was being done to an error, which otherwise names no file.
fn explain(doing: &str, name: impl fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {doing} {name}: {cause}"))
}
