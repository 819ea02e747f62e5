//! Reading and changing a store without its program.

mod description;
mod inspector;
mod queued;
mod stats;

pub use inspector::Inspector;
