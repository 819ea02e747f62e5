//! Evidence for docs/guarantees.md, on flows with every type of step.
//!
//! `GATHERER_SEEDS` says how many seeds the random tests try, and `GATHERER_SEED` which is first.

mod edits;
mod failing_store;
mod fixture;
mod fuzz;
mod schedules;
mod support;
