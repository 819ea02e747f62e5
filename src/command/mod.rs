//! The subcommands, and the exit status that each outcome gets.

mod arguments;
mod backlog;
mod bench;
mod bookmarks;
mod courier;
mod ending;
mod eval;
mod files;
mod import;
mod inflow;
mod intake;
mod operate;
mod outputs;
mod pattern;
mod reading;
mod resources;
mod run;
mod samples;
mod screen;
#[cfg(feature = "http")]
mod serving;
mod signals;
mod summary;
mod table;
mod terminal;
mod testing;
mod trial;
mod watching;
mod window;
#[cfg(feature = "cluster")]
mod worker;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use gatherer::flow::{Flow, FlowError};
use gatherer::testing::Suite;
use tokio::runtime::Runtime;
use tracing::Level;

use self::arguments::Command;
use self::terminal::Terminal;

/// The variable that holds a service's token.
const TOKEN: &str = "GATHERER_TOKEN";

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
            Self::Flow(FlowError::Invalid(report)) => terminal.report(Level::ERROR, report),
            Self::Flow(cause) => terminal.error(cause),
            Self::Running(cause) | Self::Call(cause) | Self::Outlets(cause) => {
                terminal.error(cause);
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
    let terminal = Terminal::start(&command);
    let outcome = match command {
        Command::Run(arguments) => run::run(&arguments, &terminal),
        Command::Check { flow } => check(&flow, &terminal),
        Command::Test(arguments) => testing::test(&arguments, &terminal),
        Command::Try(arguments) => trial::try_flow(&arguments, &terminal),
        Command::Eval(arguments) => eval::eval(&arguments, &terminal),
        Command::Schema => print(include_str!("../../docs/flow.schema.json")),
        Command::Import { files } => import::import(&files, &terminal),
        Command::Operate(operation) => operate::operate(&operation),
        Command::Backup { state, to, json } => operate::copies::back_up(&state, &to, json),
        Command::Compact { state, json } => operate::copies::compact(&state, json),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Completions { shell } => completions(shell),
    };
    let Err(failure) = outcome else {
        return ExitCode::SUCCESS;
    };
    failure.show(&terminal);
    failure.status().into()
}

fn check(path: &Path, terminal: &Terminal) -> Result<(), Failure> {
    let suite = Suite::load(path).map_err(Failure::Flow)?;
    terminal.report(Level::WARN, suite.flow().warnings());
    terminal.say(format_args!("{} has no errors", path.display()));
    Ok(())
}

fn load(path: &Path, terminal: &Terminal) -> Result<Flow, Failure> {
    let flow = Flow::load(path).map_err(Failure::Flow)?;
    terminal.report(Level::WARN, &flow.run_warnings());
    Ok(flow)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "gatherer", &mut script);
    print(&String::from_utf8_lossy(&script))
}

fn runtime() -> Result<Runtime, Failure> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().map_err(Failure::running)
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    print_if_wanted(text).map(drop)
}

/// False once the reader has gone.
fn print_if_wanted(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout();
    match (stdout.write_all(text.as_bytes())).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Failure::Running(format!(
            "cannot write to standard output: {cause}"
        ))),
        written => Ok(written.is_ok()),
    }
}
