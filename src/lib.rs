//! Crash-safe aggregator actors: turn many messages into one and lose none.
//!
//! Open an [`Engine`], start an [`Aggregator`] or a [`Chain`] on it, send through the [`Handle`],
//! and take the releases in routes or [`Listener`]s. [`gatherer_actors`] has a map of the engine,
//! all of which is re-exported here.

pub use gatherer_actors::*;

#[cfg(feature = "cluster")]
pub mod cluster;
#[cfg(feature = "flow")]
mod comparison;
#[cfg(feature = "flow")]
pub mod connectors;
#[cfg(feature = "cron")]
pub mod cron;
#[cfg(feature = "flow")]
mod decimal;
#[cfg(feature = "flow")]
mod expression;
#[cfg(feature = "flow")]
pub mod flow;
#[cfg(all(test, feature = "flow"))]
mod fuzz;
#[cfg(feature = "flow")]
pub mod import;
#[cfg(feature = "flow")]
pub mod message;
#[cfg(feature = "flow")]
pub mod operator;
#[cfg(feature = "flow")]
mod options;
#[cfg(feature = "flow")]
pub mod rules;
#[cfg(feature = "http")]
pub mod service;
#[cfg(feature = "flow")]
mod steps;
#[cfg(feature = "flow")]
pub mod testing;
#[cfg(feature = "flow")]
mod untrusted_regex;
#[cfg(feature = "flow")]
mod xml;
#[cfg(feature = "cron")]
mod zone;

// A module for each, so that a failure names its page and line.
#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/library.md")]
    mod library {}
    #[doc = include_str!("../docs/queue.md")]
    mod queue {}
    #[doc = include_str!("../docs/split-and-dedupe.md")]
    mod split_and_dedupe {}
    #[cfg(feature = "cluster")]
    #[doc = include_str!("../docs/cluster.md")]
    mod cluster {}
}
