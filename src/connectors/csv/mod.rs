//! CSV, as RFC 4180 has it and as spreadsheets save it.

mod cells;
mod header;
mod numbers;
mod rows;
#[cfg(test)]
mod tests;
mod write;

pub(super) use cells::{Dialect, RowScanner};
pub(super) use header::{HEAD_BYTES, Header};
pub(super) use rows::Rows;
pub(super) use write::{Table, write_header};
