//! The engine, through its public API.

mod calls;
mod chains;
mod controls;
mod dead_letters;
mod failing_store;
mod folds;
mod limits;
mod listeners;
mod model;
mod mule;
mod operators;
mod options;
mod panics;
mod pitfalls;
mod promises;
mod queue;
mod scatter;
mod sending;
mod shards;
mod sinks;
mod sleeping;
mod split;
mod store;
mod support;
mod surface;
mod validator;
