//! The conditions of `[?…]`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::TooCostly;
use super::search::{Repeats, Search};
use super::syntax::{Condition, Operand, Pattern, regex_source};
use crate::comparison::Comparison;
use crate::decimal::Decimal;
use crate::message::{Json, Kind};
use crate::untrusted_regex::{self, RegexError};

/// What trying a condition costs besides the bytes that it reads.
const CONDITION_BYTES: usize = 4;

impl Search<'_> {
    pub fn holds(&self, condition: &Condition, current: &Json) -> Result<bool, TooCostly> {
        self.spend(0, CONDITION_BYTES)?;
        let any_is = |conditions: &[Condition], wanted: bool| {
            let mut answers = conditions.iter().map(|it| self.holds(it, current));
            let decisive = answers.find(|answer| *answer != Ok(!wanted));
            decisive.transpose().map(|found| found.is_some())
        };
        Ok(match condition {
            Condition::Any(conditions) => any_is(conditions, true)?,
            Condition::All(conditions) => !any_is(conditions, false)?,
            Condition::Not(condition) => !self.holds(condition, current)?,
            Condition::Exists(query) => !self.matches(query, current, Repeats::Drop)?.is_empty(),
            Condition::Compare(left, comparison, right) => {
                let [left, right] = [self.operand(left, current)?, self.operand(right, current)?];
                compare(left.as_ref(), *comparison, right.as_ref())
            }
            Condition::Matches(text, pattern) => {
                match self.operand(text, current)?.as_ref().and_then(Json::text) {
                    Some(text) => self.is_match(&text, pattern, current)?,
                    None => false,
                }
            }
        })
    }

    fn is_match(&self, text: &str, pattern: &Pattern, current: &Json) -> Result<bool, TooCostly> {
        let (source, is_whole) = match pattern {
            Pattern::Compiled(regex) => return Ok(regex.is_match(text)),
            Pattern::FromDocument { source, is_whole } => {
                (self.operand(source, current)?, *is_whole)
            }
        };
        let Some(source) = source.as_ref().and_then(Json::text) else {
            return Ok(false);
        };
        match untrusted_regex::compile(&regex_source(&source, is_whole), text.len()) {
            Ok((regex, steps)) => {
                self.spend(0, steps)?;
                regex.is_match(text).map_err(|_| TooCostly)
            }
            Err(RegexError::Invalid(_)) => Ok(false),
            Err(_) => Err(TooCostly),
        }
    }

    /// `None` is the RFC's Nothing. The cost of reading the value once is paid here.
    fn operand(&self, operand: &Operand, current: &Json) -> Result<Option<Json>, TooCostly> {
        let value = match operand {
            Operand::Literal(literal) => return Ok(Some(literal.clone())),
            Operand::Value(query) => match &*self.matches(query, current, Repeats::Keep)? {
                [only] => Some(only.clone()),
                _ => None,
            },
            Operand::Count(query) => {
                Some(self.matches(query, current, Repeats::Keep)?.len().into())
            }
            Operand::Length(of) => self
                .operand(of, current)?
                .and_then(|of| length(&of))
                .map(Json::from),
        };
        self.spend(0, value.as_ref().map_or(0, |value| value.as_str().len()))?;
        Ok(value)
    }
}

fn length(value: &Json) -> Option<usize> {
    match value.kind() {
        Kind::Array => Some(value.elements().count()),
        Kind::Object => Some(value.members().count()),
        _ => Some(value.text()?.chars().count()),
    }
}

fn compare(left: Option<&Json>, comparison: Comparison, right: Option<&Json>) -> bool {
    let is_equal = || match (left, right) {
        (Some(left), Some(right)) => equal(left, right),
        _ => left == right,
    };
    let is = |wanted| left.zip(right).and_then(|(left, right)| order(left, right)) == Some(wanted);
    match comparison {
        Comparison::Equal => is_equal(),
        Comparison::NotEqual => !is_equal(),
        Comparison::Less => is(Ordering::Less),
        Comparison::Greater => is(Ordering::Greater),
        Comparison::AtMost => is(Ordering::Less) || is_equal(),
        Comparison::AtLeast => is(Ordering::Greater) || is_equal(),
    }
}

fn order(left: &Json, right: &Json) -> Option<Ordering> {
    match (left.kind(), right.kind()) {
        (Kind::String, Kind::String) => Some(left.text().cmp(&right.text())),
        (Kind::Number, Kind::Number) => {
            match [left, right].map(|it| it.as_str().parse::<Decimal>()) {
                [Ok(left), Ok(right)] => Some(left.cmp(&right)),
                _ => left.as_f64().partial_cmp(&right.as_f64()),
            }
        }
        _ => None,
    }
}

fn equal(left: &Json, right: &Json) -> bool {
    match (left.kind(), right.kind()) {
        _ if left == right => true,
        (Kind::Array, Kind::Array) => {
            length(left) == length(right)
                && left
                    .elements()
                    .zip(right.elements())
                    .all(|(a, b)| equal(&a, &b))
        }
        (Kind::Object, Kind::Object) => {
            let [left, right] = [left, right].map(|it| it.members().collect::<BTreeMap<_, _>>());
            left.keys().eq(right.keys())
                && left.values().zip(right.values()).all(|(a, b)| equal(a, b))
        }
        _ => order(left, right) == Some(Ordering::Equal),
    }
}
