//! Where messages come from, and where results go.
//!
//! A [`Source`] reads a file or a pipe, a [`FileSink`] writes one, and a [`FolderSink`] writes a
//! file for each record. An [`InputConnector`] and an [`OutputConnector`]
//! do so over the network, for a flow or for your own types: each of the cargo
//! features `http`, `rabbitmq` and `nats` adds its variants.

mod csv;
mod input;
mod output;

pub use input::{Batch, Position, Reader, Source, Unparsed};
pub use output::{FileSink, FolderSink, Progress};

pub use crate::remote::*;

use std::{fmt, io};

/// Adds what was being done to an error, which otherwise names no file.
fn explain(doing: &str, name: impl fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {doing} {name}: {cause}"))
}
