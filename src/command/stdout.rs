//! What a subcommand prints.

use std::io::{self, Write};

use super::failure::Failure;

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> Result<(), Failure> {
    print_if_wanted(text).map(drop)
}

/// False once the reader has gone.
pub fn print_if_wanted(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout();
    match (stdout.write_all(text.as_bytes())).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Failure::Running(format!(
            "cannot write to standard output: {cause}"
        ))),
        written => Ok(written.is_ok()),
    }
}
