//! One expression, evaluated on messages outside any flow's steps.

use gatherer_actors::Time;

use crate::expression::{Expression, Scope};
use crate::flow::Flow;
use crate::message::{Json, Message};
use crate::xml::Namespaces;

/// An expression to try on sample messages.
#[derive(Clone, Debug)]
pub struct Probe(Expression);

/// Why an expression is wrong, or has no value for a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProbeError(String);

impl Probe {
    /// Checks an expression. It may use the XPath prefixes of `flow`.
    pub fn new(source: &str, flow: Option<&Flow>) -> Result<Self, ProbeError> {
        let none = Namespaces::default();
        let parsed = Expression::parse(source, flow.map_or(&none, Flow::namespaces));
        let expression = parsed.map_err(|error| match &error.help {
            Some(help) => ProbeError(format!("{error}; {help}")),
            None => ProbeError(error.to_string()),
        })?;
        let years = flow.and_then(|flow| flow.input().years());
        Ok(Self(expression.with_years(years)))
    }

    /// Its value, if that depends on no message.
    pub fn constant(&self) -> Option<&Json> {
        self.0.as_constant()
    }

    /// Its value for a message, when the clock shows `now`.
    pub fn value(&self, message: &Message, now: Time) -> Result<Json, ProbeError> {
        let value = self.0.value(Scope::of(message, now));
        value.map_err(|error| ProbeError(error.cause))
    }

    /// Each path that no message has had so far, with the most similar member that they did have.
    pub fn absent_paths(&self) -> impl Iterator<Item = (&str, Option<String>)> {
        let absent = self.0.paths().iter().filter(|usage| usage.is_absent());
        absent.map(|usage| (usage.path(), usage.nearest()))
    }
}
