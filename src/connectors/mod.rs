//! Files and standard streams as the input and the output of a flow.

mod input;
mod output;

pub use input::{Batch, Position, Reader, Source};
pub use output::{FileSink, Progress};

use std::{fmt, io};

/// Adds what was being done to an error, which otherwise names no file.
fn explain(doing: &str, name: impl fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {doing} {name}: {cause}"))
}
