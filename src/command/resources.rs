//! The flags that size an engine.

use clap::Args;
use gatherer::{Engine, EngineBuilder};

use super::sizes::{LIMITS, parse_large_size};

#[derive(Debug, Args)]
pub struct Resources {
    /// Keep about this much of the open groups and remembered ids in memory, and the rest only
    /// in the state [default: 1GiB]
    #[arg(long, value_name = "SIZE", requires = "state", value_parser = parse_large_size)]
    #[arg(help_heading = LIMITS)]
    pub memory_budget: Option<u64>,
    /// Spread each step's keys over this many shards, 1 to 1024 [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(help_heading = LIMITS)]
    pub shards: Option<u16>,
}

impl Resources {
    pub fn engine(&self) -> EngineBuilder {
        let mut engine = Engine::builder();
        if let Some(bytes) = self.memory_budget {
            engine = engine.memory_budget(bytes.try_into().unwrap_or(usize::MAX));
        }
        if let Some(shards) = self.shards {
            engine = engine.shards(shards.into());
        }
        engine
    }
}
