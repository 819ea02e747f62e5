//! The command line.

#[cfg(feature = "http")]
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use gatherer::flow::OutputFormat;
use gatherer::message::parse_time;
use gatherer::{EngineBuilder, Time};

use super::bench::Bench;
use super::eval::Eval;
use super::operate::Operation;
use super::resources::Resources;
use super::testing::Tests;
use super::trial::Try;

pub const DEFAULT_MESSAGE_SIZE: usize = 16 << 20;
pub const LIMITS: &str = "Limits";
const SERVICE: &str = "Operations";

const EXAMPLES: &str = "\
Examples:
  gatherer check flow.toml
  gatherer run flow.toml events.jsonl --state state --output out.jsonl
  gatherer groups state
  gatherer dead-letters replay state all";

const RUN_EXAMPLES: &str = "\
Examples:
  Filter a pipe, in memory:
    tail -f app.log | gatherer run flow.toml
  Write each record exactly once, however often this is killed and run again:
    gatherer run flow.toml events.jsonl --state state --output out.jsonl
  Run history on its own clock, and fail if a group stays incomplete:
    gatherer run flow.toml history.jsonl --replay --at-end wait --fail-on partial
  Watch it at http://127.0.0.1:9464, with logs for a collector:
    gatherer run flow.toml --state state --console 9464 --log-format json

Exit status: 0 when every input was accounted for, 1 for a failure while running, 2 for a wrong \
call or flow, 3 for --fail-on.";

/// Turns many messages into one, and loses none.
#[derive(Debug, Parser)]
#[command(name = "gatherer", version, after_help = EXAMPLES)]
pub enum Command {
    /// Run a flow over files or standard input
    #[command(after_help = RUN_EXAMPLES)]
    Run(Box<Run>),
    /// Report every error in a flow, each with its line
    Check {
        /// The flow file
        flow: PathBuf,
    },
    /// Run a flow's [[test]] tables, with no network and no waiting
    Test(Tests),
    /// Run a flow on sample files, and print what its outputs would get without sending anything
    Try(Try),
    /// Print an expression's value for each sample message
    #[command(after_help = "Example:\n  gatherer eval 'body.price * body.qty' order-lines.jsonl")]
    Eval(Eval),
    /// Print the JSON Schema of a flow file, for an editor's completion
    Schema,
    /// Translate a Mule or Synapse configuration, and print the flow
    Import {
        /// XML files that refer to one another, and .properties files for Mule's ${...}
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    #[command(flatten)]
    Operate(Operation),
    /// Copy a state directory as it stands at one commit, even while it is in use
    Backup {
        /// The state directory
        state: PathBuf,
        /// A new or empty directory
        to: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give the free space in a state directory back to the system
    Compact {
        /// The state directory, which must not be in use
        state: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Put an aggregator under load, and print its throughput, latency and memory
    Bench(Box<Bench>),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(gatherer completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub struct Run {
    /// The flow file
    pub flow: PathBuf,
    /// Files, folders or globs to read in order, plain or in gzip or Zstandard; none, or -, is standard input
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Keep reading the last input: a file as it grows and is rotated, or all the files of a
    /// folder or a glob, new ones too
    #[arg(long)]
    pub follow: bool,
    /// Keep state on disk there, and resume from it [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Acknowledge requests and a broker's messages without storing them, so a crash loses them
    #[arg(long, conflicts_with = "state")]
    pub in_memory: bool,
    /// Append the default output there [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What the default output gets. With body or csv, refused messages go to standard error
    /// [default: record]
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<OutputFormat>,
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
    /// After a signal, how long to wait for requests, calls and network outputs [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub grace: Option<Duration>,
    /// Delete what the state holds for a step that the flow no longer has
    #[arg(long, value_name = "STEP", requires = "state")]
    pub abandon: Vec<String>,
    /// Fail a line or document that is longer: bytes, or with KiB, MiB or GiB [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[arg(help_heading = LIMITS)]
    pub max_message_size: Option<usize>,
    /// Take no more input while this many records wait for one output [default: 100000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pub max_backlog: Option<NonZeroUsize>,
    /// Refuse input while the state holds more [default: no limit]
    #[arg(long, value_name = "SIZE", requires = "state", value_parser = parse_large_size)]
    #[arg(help_heading = LIMITS)]
    pub max_store_size: Option<u64>,
    #[command(flatten)]
    pub resources: Resources,
    /// Serve the console, metrics, health checks and API there. A bare port is on loopback;
    /// any other address needs a token in GATHERER_TOKEN
    #[cfg(feature = "http")]
    #[arg(long, value_name = "[IP:]PORT", value_parser = parse_address, help_heading = SERVICE)]
    pub console: Option<SocketAddr>,
    /// Serve the console over TLS, with the certificate and its chain in this PEM file
    #[cfg(feature = "http")]
    #[arg(long, value_name = "FILE", requires_all = ["console", "console_key"], help_heading = SERVICE)]
    pub console_certificate: Option<PathBuf>,
    /// The PEM file with that certificate's key
    #[cfg(feature = "http")]
    #[arg(long, value_name = "FILE", requires = "console_certificate", help_heading = SERVICE)]
    pub console_key: Option<PathBuf>,
    /// What the console and the metrics call this worker of a cluster [default: a random name]
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(help_heading = SERVICE)]
    pub worker: Option<String>,
    /// How to write logs and messages to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = SERVICE)]
    pub log_format: LogFormat,
}

impl Run {
    pub fn grace(&self) -> Duration {
        self.grace.unwrap_or(Duration::from_secs(20))
    }

    pub fn max_message_size(&self) -> usize {
        self.max_message_size.unwrap_or(DEFAULT_MESSAGE_SIZE)
    }

    /// With the limits that the flags set.
    pub fn engine(&self) -> EngineBuilder {
        let engine = self.resources.engine();
        match self.max_store_size {
            Some(bytes) => engine.store_limit(bytes),
            None => engine,
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

fn bytes(text: &str) -> Option<u64> {
    let units = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)];
    let (number, shift) = (units.into_iter())
        .find_map(|(name, shift)| Some((text.strip_suffix(name)?, shift)))
        .unwrap_or((text, 0));
    let number = number.trim().parse::<u64>().ok()?;
    number.checked_mul(1 << shift).filter(|size| *size > 0)
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = bytes(text).filter(|size| *size <= 1 << 30);
    (size.map(|size| size as usize))
        .ok_or("write a size from 1 byte to 1GiB, such as 4096, 512KiB or 64MiB")
}

/// A bare `512` is more likely a forgotten unit than a wish for no room at all.
pub fn parse_large_size(text: &str) -> Result<u64, &'static str> {
    let size = bytes(text).filter(|size| *size >= 1 << 20);
    size.ok_or("write a size of 1MiB or more, such as 512MiB or 20GiB")
}

#[cfg(feature = "http")]
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text);
    let on_loopback = port.parse().map(|port: u16| ([127, 0, 0, 1], port).into());
    (on_loopback.or_else(|_| text.parse()))
        .map_err(|_| "write a port, or an IP address and a port, such as 9464 or 0.0.0.0:9464")
}
