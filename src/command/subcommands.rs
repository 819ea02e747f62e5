//! The command line.

use std::path::PathBuf;

use clap::Parser;

use super::arguments::Run;
use super::bench::Bench;
use super::eval::Eval;
use super::operate::Operation;
use super::testing::Tests;
use super::trial::Try;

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
