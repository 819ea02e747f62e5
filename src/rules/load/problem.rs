//! What is wrong with a node file.

use std::fmt;
use std::ops::Range;

/// Whether a [`Problem`] stops the node from loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The node cannot run.
    Error,
    /// The node runs, but this part of it is unknown or does nothing.
    Warning,
}

/// One finding in a node file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// The rule that it is in.
    pub rule: Option<String>,
    /// The property that it concerns.
    pub property: Option<String>,
    /// The bytes of the file to point at.
    pub span: Range<usize>,
    /// The line on which `span` starts, counted from 1.
    pub line: usize,
}

impl Problem {
    /// The rule, the property and the message, for a report that shows the place by itself.
    pub fn headline(&self) -> String {
        let rule = self.rule.iter().map(|rule| format!("rule {rule}"));
        rule.chain(self.property.clone())
            .chain([self.message.clone()])
            .collect::<Vec<_>>()
            .join(": ")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warning = if self.severity == Severity::Warning {
            "warning: "
        } else {
            ""
        };
        write!(f, "line {}: {warning}{}", self.line, self.headline())
    }
}

/// A node file with at least one error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
#[non_exhaustive]
pub struct LoadError {
    /// Every error and warning, in the order of the file.
    pub problems: Vec<Problem>,
}
