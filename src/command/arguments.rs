//! The arguments of `gatherer run`.

#[cfg(feature = "http")]
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use gatherer::flow::OutputFormat;
use gatherer::message::parse_time;
use gatherer::{EngineBuilder, Time};

use super::resources::Resources;
use super::sizes::{DEFAULT_MESSAGE_SIZE, LIMITS, parse_large_size, parse_size};

/// The variable that holds a service's token.
pub const TOKEN: &str = "GATHERER_TOKEN";
const SERVICE: &str = "Operations";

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

#[cfg(feature = "http")]
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text);
    let on_loopback = port.parse().map(|port: u16| ([127, 0, 0, 1], port).into());
    (on_loopback.or_else(|_| text.parse()))
        .map_err(|_| "write a port, or an IP address and a port, such as 9464 or 0.0.0.0:9464")
}
