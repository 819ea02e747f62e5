//! What a subcommand needs to run a chain.

use gatherer::Handle;
use gatherer::flow::{Addressed, Intake};
use tokio::runtime::Runtime;

use super::failure::Failure;

pub type Running = Handle<Intake, Addressed>;

pub fn runtime() -> Result<Runtime, Failure> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().map_err(Failure::running)
}
