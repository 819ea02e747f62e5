//! The subcommands.

mod arguments;
mod backlog;
mod bench;
mod bookmarks;
mod context;
mod courier;
mod ending;
mod eval;
mod failure;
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
mod running;
mod samples;
mod screen;
#[cfg(feature = "http")]
mod serving;
mod signals;
mod sizes;
mod stdout;
mod subcommands;
mod summary;
mod table;
mod terminal;
mod testing;
mod trial;
mod watching;
mod window;
#[cfg(feature = "cluster")]
mod worker;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use gatherer::testing::Suite;
use tracing::Level;

use self::failure::Failure;
use self::stdout::print;
use self::subcommands::Command;
use self::terminal::Terminal;

pub fn main() -> ExitCode {
    let command = Command::parse();
    let terminal = Terminal::start(match &command {
        Command::Run(arguments) => Some(arguments),
        _ => None,
    });
    let outcome = match command {
        Command::Run(arguments) => run::run(&arguments, &terminal),
        Command::Check { flow } => check(&flow, &terminal),
        Command::Test(arguments) => testing::test(&arguments, &terminal),
        Command::Try(arguments) => trial::try_flow(&arguments, &terminal),
        Command::Eval(arguments) => eval::eval(&arguments, &terminal),
        Command::Schema => print(&gatherer::flow::schema()),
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

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "gatherer", &mut script);
    print(&String::from_utf8_lossy(&script))
}
