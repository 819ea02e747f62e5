//! The options of `gatherer bench`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::command::resources::Resources;

const EXAMPLES: &str = "\
Examples:
  The standard workload, with every message synced before its acknowledgement:
    gatherer bench --state .
  Latency at a steady rate:
    gatherer bench --state . --rate 100000 --messages 1000000
  One awaited send at a time:
    gatherer bench --state . --in-flight 1 --messages 10000
  How late 100,000 timers fire that are due within a second:
    gatherer bench --open-groups 100000 --messages 100000 --rate 100000 --timeout 3s --then wait";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// How many messages to send
    #[arg(long, value_name = "N", default_value = "5000000")]
    pub messages: NonZeroU64,
    /// Messages in a complete group
    #[arg(long, value_name = "N", default_value = "10")]
    pub group_size: NonZeroU64,
    /// Groups that are open at once. They take turns, so neighbouring messages share none
    #[arg(long, value_name = "N", default_value = "1000")]
    pub open_groups: NonZeroU64,
    /// Bytes of text in each message
    #[arg(long, value_name = "BYTES", default_value = "100")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=16 << 20))]
    pub payload: u32,
    /// What the groups' keys are
    #[arg(long, value_name = "KIND", default_value = "counter")]
    pub keys: Keys,
    /// Each group's timeout
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// How long a closed group's key is remembered
    #[arg(long, value_name = "DURATION", default_value = "180s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub eviction: Duration,
    /// Threads that send, each to groups of its own
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1024))]
    pub senders: u64,
    /// Messages a second, from all senders [default: as fast as they are taken]
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU64>,
    /// The most messages that are sent in one call
    #[arg(long, value_name = "N", default_value = "1000")]
    pub batch: NonZeroU64,
    /// The most messages that await their acknowledgement, from all senders
    #[arg(long, value_name = "N", default_value = "65536")]
    pub in_flight: NonZeroUsize,
    /// Sync every message to a temporary store in this directory [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Store messages as bincode, and not with the self-describing codec
    #[arg(long, requires = "state")]
    pub bincode: bool,
    #[command(flatten)]
    pub resources: Resources,
    /// What else to measure once all is sent
    #[arg(long, value_name = "WHAT", requires_if("restart", "state"))]
    pub then: Option<Then>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Keys {
    /// Whole numbers, counted up
    Counter,
    /// 128 random bits, as in a UUID
    Uuid,
    /// One key for all messages, whose group opens again and again
    Hot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Then {
    /// Let the open groups time out: how late their releases come
    Wait,
    /// Stop as a crash would, and start again: how soon a message is acknowledged
    Restart,
}
