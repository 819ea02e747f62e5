//! The engine of gatherer: durable aggregator actors over your own types.

mod time;

pub use time::Time;
