//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use gatherer::Time;
use gatherer::message::parse_time;

const STATUSES: &str = "Exit status: 0 when every input was accounted for, 1 for a failure while \
    running, 2 for a wrong call or flow, 3 for --fail-on.";

/// Turns many messages into one, and loses none.
#[derive(Debug, Parser)]
#[command(name = "gatherer", version, after_help = STATUSES)]
pub enum Command {
    /// Run a flow over files or standard input
    #[command(after_help = STATUSES)]
    Run(Run),
    /// Report every error in a flow, each with its line
    Check {
        /// The flow file
        flow: PathBuf,
    },
    /// Translate a Mule or Synapse configuration, and print the flow
    Import {
        /// The XML file
        file: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct Run {
    /// The flow file
    pub flow: PathBuf,
    /// Files to read in order; none, or -, is standard input
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Keep state on disk there, and resume from it [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Append the default output there [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Take the clock from the messages, and never sleep
    #[arg(long)]
    pub replay: bool,
    /// Move the clock there once the input ends: epoch milliseconds or RFC 3339
    #[arg(long, value_name = "TIME", requires = "replay", value_parser = parse_time)]
    pub until: Option<Time>,
    /// What becomes of open groups when the input ends [default: keep with --state, else flush]
    #[arg(long, value_name = "WHAT")]
    pub at_end: Option<AtEnd>,
    /// Exit with 3 at the end if any record left by one of these outlets
    #[arg(long, value_name = "OUTLET,...", value_delimiter = ',')]
    pub fail_on: Vec<String>,
    /// Delete what the state holds for a step that the flow no longer has
    #[arg(long, value_name = "STEP", requires = "state")]
    pub abandon: Vec<String>,
    /// Fail a line or document that is longer: bytes, or with KiB, MiB or GiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = parse_size)]
    pub max_message_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AtEnd {
    /// Leave them for the next run
    Keep,
    /// Release them now, upstream steps first
    Flush,
    /// Let their timers fire, then do the default
    Wait,
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)];
    let (number, unit) = (units.into_iter())
        .find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))
        .unwrap_or((text, 1));
    let number = number.trim().parse::<usize>().ok();
    (number.and_then(|number| number.checked_mul(unit)))
        .filter(|size| (1..=1 << 30).contains(size))
        .ok_or("write a size from 1 byte to 1GiB, such as 4096, 512KiB or 64MiB")
}
