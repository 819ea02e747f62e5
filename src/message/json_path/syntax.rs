//! A parsed query, in the terms of RFC 9535.

use regex::Regex;

use crate::comparison::Comparison;
use crate::message::Json;

#[derive(Debug)]
pub(super) struct Query {
    /// It starts at `$`, and not at `@`.
    pub is_absolute: bool,
    pub steps: Vec<Step>,
}

/// What the RFC calls a segment.
#[derive(Debug)]
pub(super) struct Step {
    /// It is written with `..`.
    pub descends: bool,
    pub selectors: Vec<Selector>,
}

#[derive(Debug)]
pub(super) enum Selector {
    Name(String),
    Wildcard,
    Index(i64),
    /// The start, the end and the step.
    Slice(Option<i64>, Option<i64>, i64),
    Filter(Condition),
}

#[derive(Debug)]
pub(super) enum Condition {
    Any(Vec<Self>),
    All(Vec<Self>),
    Not(Box<Self>),
    Exists(Query),
    Compare(Operand, Comparison, Operand),
    /// `match` or `search`.
    Matches(Operand, Pattern),
}

#[derive(Debug)]
pub(super) enum Operand {
    Literal(Json),
    /// The match of a query, if it has exactly one.
    Value(Query),
    Length(Box<Self>),
    Count(Query),
}

#[derive(Debug)]
pub(super) enum Pattern {
    Compiled(Regex),
    FromDocument { source: Operand, is_whole: bool },
}

impl Query {
    /// Whether it can have no more than one match in any document.
    pub fn is_singular(&self) -> bool {
        self.steps.iter().all(|step| {
            !step.descends && matches!(step.selectors[..], [Selector::Name(_) | Selector::Index(_)])
        })
    }
}

/// The RFC's `.` matches neither CR nor LF, which is what the flag `R` asks for.
pub(super) fn regex_source(pattern: &str, is_whole: bool) -> String {
    if is_whole {
        format!("(?R)^(?:{pattern})$")
    } else {
        format!("(?R){pattern}")
    }
}
