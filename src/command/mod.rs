//! The subcommands, and the exit status that each outcome gets.

mod arguments;
mod ending;
mod files;
mod import;
mod intake;
mod outputs;
mod reading;
mod run;
mod signals;
mod summary;
mod terminal;

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use gatherer::flow::{Flow, FlowError};

use self::arguments::Command;
use self::terminal::Terminal;

/// Why the exit status is not 0.
#[derive(Debug)]
enum Failure {
    Running(String),
    Call(String),
    Flow(FlowError),
    /// Records left by an outlet that `--fail-on` names.
    Outlets(String),
}

impl Failure {
    fn running(cause: impl Display) -> Self {
        Self::Running(cause.to_string())
    }

    fn call(cause: impl Display) -> Self {
        Self::Call(cause.to_string())
    }

    fn status(&self) -> u8 {
        match self {
            Self::Running(_) => 1,
            Self::Call(_) | Self::Flow(_) => 2,
            Self::Outlets(_) => 3,
        }
    }

    fn show(&self, terminal: &Terminal) {
        match self {
            Self::Flow(FlowError::Invalid(report)) => terminal.report(report),
            Self::Flow(cause) => terminal.say(format_args!("error: {cause}")),
            Self::Running(cause) | Self::Call(cause) | Self::Outlets(cause) => {
                terminal.say(format_args!("error: {cause}"));
            }
        }
    }
}

impl From<gatherer::Error> for Failure {
    fn from(error: gatherer::Error) -> Self {
        match error {
            gatherer::Error::Orphaned { step, held, .. } => Self::Running(format!(
                "the state does not fit this run: step `{step}` has {held} in the store, and is \
                 now renamed, removed or in memory. Put it back until it is empty, or give its \
                 name to `--abandon` to delete them"
            )),
            gatherer::Error::Mismatch { cause, .. } => {
                Self::Running(format!("the state does not fit this run: {cause}"))
            }
            other => Self::running(other),
        }
    }
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let terminal = Terminal::start();
    let outcome = match command {
        Command::Run(arguments) => run::run(&arguments, &terminal),
        Command::Check { flow } => check(&flow, &terminal),
        Command::Import { file } => import::import(&file, &terminal),
    };
    let Err(failure) = outcome else {
        return ExitCode::SUCCESS;
    };
    failure.show(&terminal);
    failure.status().into()
}

fn check(path: &Path, terminal: &Terminal) -> Result<(), Failure> {
    load(path, terminal)?;
    terminal.say(format_args!("{} has no errors", path.display()));
    Ok(())
}

fn load(path: &Path, terminal: &Terminal) -> Result<Flow, Failure> {
    let flow = Flow::load(path).map_err(Failure::Flow)?;
    if !flow.warnings().is_empty() {
        terminal.report(flow.warnings());
    }
    Ok(flow)
}
