//! QBroker's small languages. Each is compiled once, when the node loads.
//!
//! An `Err` here is the cause in words; the caller adds the rule and the property.

mod date;
mod formula;
mod function;
pub(super) mod number;
mod pattern;
mod range;
mod substitution;
#[cfg(test)]
mod tests;

pub(super) use date::DateFormat;
pub(super) use formula::Formula;
pub(super) use number::Number;
pub(super) use pattern::Pattern;
pub(super) use range::Ranges;
pub(super) use substitution::Substitution;

/// The start of `text` in quotes, so that an error about a huge value stays readable.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
