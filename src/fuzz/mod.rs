//! Fuzzers for the parsers that are not public. `tests/evidence/fuzz` has the others.

mod depth;
#[path = "../../tests/evidence/support/mutation.rs"]
mod mutation;
mod text;
