//! The operator's part of the command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use gatherer::operator::{GroupFilter, LetterFilter};

#[derive(Debug, Subcommand)]
pub enum Operation {
    /// Count what each step holds and has done
    #[command(
        after_help = "Examples:\n  gatherer status state\n  gatherer status http://127.0.0.1:9464 --json"
    )]
    Status(Target),
    /// List open groups, oldest first
    #[command(after_help = "Example:\n  gatherer groups state --step orders --key A-103")]
    Groups {
        #[command(flatten)]
        target: Target,
        /// Only this step's
        #[arg(long)]
        step: Option<String>,
        /// Only those with this key
        #[arg(long, allow_negative_numbers = true)]
        key: Option<String>,
        /// Only those that have been open for this long, such as 1h
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = GroupFilter::default().limit)]
        limit: usize,
        /// In a cluster, leave out partitions that cannot be reached
        #[arg(long)]
        partial: bool,
    },
    /// Show what an open group holds and awaits
    #[command(after_help = "Example:\n  gatherer show state A-103")]
    Show {
        #[command(flatten)]
        target: Target,
        /// The group's key or id, as `groups` lists them
        #[arg(allow_negative_numbers = true)]
        group: String,
        /// Only in this step
        #[arg(long)]
        step: Option<String>,
    },
    /// Release open groups now, as a flush would
    #[command(
        after_help = "Examples:\n  gatherer release state A-103\n  gatherer release state --step orders --older-than 1h"
    )]
    Release(SomeGroups),
    /// Delete open groups and their messages
    #[command(
        after_help = "Examples:\n  gatherer discard state A-103\n  gatherer discard state --step orders --older-than 7d"
    )]
    Discard(SomeGroups),
    /// Forget a closed key or a seen id, so that it can come again
    #[command(after_help = "Example:\n  gatherer forget state orders A-103")]
    Forget {
        #[command(flatten)]
        target: Target,
        /// The step that remembers it
        step: String,
        /// Read as JSON if it is that, and otherwise as a string
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
    /// List, replay or discard what could not be processed or delivered
    #[command(subcommand)]
    DeadLetters(LetterOperation),
}

#[derive(Debug, Subcommand)]
pub enum LetterOperation {
    /// List them, oldest first
    List {
        #[command(flatten)]
        target: Target,
        /// Start at this id
        #[arg(long, value_name = "ID", default_value_t = 0)]
        from: u64,
        /// Only those with this text in their place, cause or message
        #[arg(long)]
        text: Option<String>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = LetterFilter::default().limit)]
        limit: usize,
        /// In a cluster, leave out partitions that cannot be reached
        #[arg(long)]
        partial: bool,
    },
    /// Show one, with its whole cause and what it holds
    Show {
        #[command(flatten)]
        target: Target,
        /// Its id
        id: u64,
    },
    /// Put them back where they stopped
    #[command(after_help = "Example:\n  gatherer dead-letters replay state 7-12")]
    Replay(SomeLetters),
    /// Delete them
    #[command(visible_alias = "drop")]
    Discard(SomeLetters),
}

#[derive(Debug, Args)]
pub struct Target {
    /// A state directory, or the URL of a running service
    #[arg(value_name = "STATE")]
    pub place: PathBuf,
    /// Which chain, if the store has several
    #[arg(long, value_name = "NAME")]
    pub chain: Option<String>,
    /// Print JSON, one value a line
    #[arg(long)]
    pub json: bool,
}

/// `--step` alone is not enough, so that a key left out by mistake does not empty a step.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct SomeGroups {
    #[command(flatten)]
    pub target: Target,
    /// One group's key or id, as `groups` lists them
    #[arg(group = "which", allow_negative_numbers = true)]
    pub group: Option<String>,
    /// Every group that has been open for this long, such as 1h
    #[arg(group = "which", long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    /// Every group
    #[arg(group = "which", long)]
    pub all: bool,
    /// Only in this step
    #[arg(long)]
    pub step: Option<String>,
}

#[derive(Debug, Args)]
pub struct SomeLetters {
    #[command(flatten)]
    pub target: Target,
    /// An id, a range such as 7-12, or `all`
    #[arg(value_parser = parse_ids)]
    pub ids: (u64, u64),
}

impl Operation {
    pub fn target(&self) -> &Target {
        match self {
            Self::Status(target)
            | Self::Groups { target, .. }
            | Self::Show { target, .. }
            | Self::Forget { target, .. }
            | Self::DeadLetters(
                LetterOperation::List { target, .. } | LetterOperation::Show { target, .. },
            ) => target,
            Self::Release(some) | Self::Discard(some) => &some.target,
            Self::DeadLetters(LetterOperation::Replay(some) | LetterOperation::Discard(some)) => {
                &some.target
            }
        }
    }
}

fn parse_ids(text: &str) -> Result<(u64, u64), &'static str> {
    if text == "all" {
        return Ok((0, u64::MAX));
    }
    let (from, to) = text.split_once('-').unwrap_or((text, text));
    (from.parse().ok().zip(to.parse().ok()))
        .filter(|(from, to)| from <= to)
        .ok_or("write an id, a rising range such as 7-12, or `all`")
}
