//! `gatherer try`.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clap::Args;
use gatherer::Time;
use gatherer::message::parse_time;
use gatherer::testing::{self, Ending, Suite};
use tracing::Level;

use super::failure::Failure;
use super::samples::{self, Samples};
use super::stdout::print_if_wanted;
use super::summary;
use super::terminal::Terminal;

#[derive(Debug, Args)]
pub struct Try {
    /// The flow file
    flow: PathBuf,
    /// Sample files in the flow's format; none, or -, is standard input
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Read each line as a whole message, with its headers and ids, whatever the flow's format
    #[arg(long)]
    envelopes: bool,
    /// Take the clock from the messages
    #[arg(long)]
    replay: bool,
    /// Move the clock there once the input ends: epoch milliseconds or RFC 3339
    #[arg(long, value_name = "TIME", requires = "replay", value_parser = parse_time)]
    until: Option<Time>,
}

pub fn try_flow(arguments: &Try, terminal: &Terminal) -> Result<(), Failure> {
    let suite = Suite::load(&arguments.flow).map_err(Failure::Flow)?;
    terminal.report(Level::WARN, &suite.flow().run_warnings());
    let mut trial = (suite.trial(suite.tests(), arguments.replay)).map_err(Failure::Flow)?;
    let input = match arguments.envelopes {
        true => trial.flow().input().as_envelopes(),
        false => trial.flow().input().clone(),
    };
    let batches = Samples::open(&arguments.inputs, input)?;
    if batches.are_named_files() {
        trial.read_whole_files();
    }
    // Set once nothing more can be printed, with the cause unless the reader has seen enough.
    let closed = Arc::new(OnceLock::<Option<String>>::new());
    let close = Arc::clone(&closed);
    let (tally, stats) = samples::run(
        &trial,
        batches.take_while(|_| closed.get().is_none()),
        (arguments.until, Ending::Flush),
        move |record| match print_if_wanted(&format!("{}\n", testing::record(record))) {
            Ok(true) => {}
            Err(Failure::Running(cause)) => _ = close.set(Some(cause)),
            _ => _ = close.set(None),
        },
    )?;
    if let Some(Some(cause)) = closed.get() {
        return Err(Failure::running(cause));
    }
    terminal.say(summary::tally(tally.read(), &tally, &stats, None));
    if let Some(call) = trial.unanswered() {
        terminal.say(format_args!("no call was sent, and {call}"));
    }
    Ok(())
}
