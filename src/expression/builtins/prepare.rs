//! Checks the arguments of a call, and compiles the patterns that it spells out.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::format::StrftimeItems;
use fancy_regex::Regex;

use super::{Builtin, Family};
use crate::expression::CheckError;
use crate::expression::path::PathUsage;
use crate::expression::tree::{Argument, Node};
use crate::message::{Json, JsonPath};
use crate::xml::{Namespaces, XPath};
use crate::zone::Zone;

/// What a call needs that is the same for every message.
pub(in crate::expression) enum Prepared {
    Nothing,
    Regex(Regex),
    JsonPath(JsonPath, Arc<PathUsage>),
    XPath(XPath, Arc<PathUsage>),
    /// For an XPath that is computed.
    Namespaces(Namespaces),
    Zone(Zone),
}

pub(in crate::expression) fn prepare(
    builtin: &Builtin,
    arguments: &[Argument],
    namespaces: &Namespaces,
) -> Result<Prepared, CheckError> {
    let (mut positional, mut named, mut is_spread) = (Vec::new(), Vec::new(), false);
    for argument in arguments {
        match argument {
            Argument::Positional(node) => positional.push(node),
            Argument::Named(name, node) => named.push((&**name, node)),
            Argument::Elements(_) | Argument::Members(_) => is_spread = true,
        }
    }
    if !is_spread {
        let names = named.iter().map(|(name, _)| *name);
        builtin
            .check(positional.len(), names)
            .map_err(CheckError::new)?;
    }
    let literal = |index: usize| {
        let by_name = || {
            named
                .iter()
                .find(|(name, _)| builtin.parameters.get(index) == Some(name))
        };
        match positional.get(index).or_else(|| Some(&by_name()?.1))? {
            Node::Constant(value) if !is_spread => value.as_text(),
            _ => None,
        }
    };
    let usage = |path: &str| {
        Arc::new(PathUsage::new(format!(
            "{}({})",
            builtin.name,
            Json::string(path)
        )))
    };
    let exists = |family: Family, name: Option<Cow<'_, str>>| {
        name.map(|name| family.find(&name))
            .transpose()
            .map(|_| Prepared::Nothing)
    };
    match (builtin.name, literal(0), literal(1)) {
        ("capture", _, Some(source)) => regex(&source).map(Prepared::Regex),
        ("jsonpath", Some(source), _) => {
            let path = JsonPath::parse(&source).map_err(CheckError::new)?;
            Ok(Prepared::JsonPath(path, usage(&source)))
        }
        ("xpath", Some(source), _) => {
            let path = XPath::new(&source, namespaces).map_err(CheckError::new)?;
            Ok(Prepared::XPath(path, usage(&source)))
        }
        ("xpath", ..) => Ok(Prepared::Namespaces(namespaces.clone())),
        ("parse_time" | "format_time", _, Some(format))
            if StrftimeItems::new(&format).parse().is_err() =>
        {
            Err(CheckError::new(format!(
                "`{format}` is not a strftime format"
            )))
        }
        ("parse_time" | "format_time", ..) => literal(2).map_or(Ok(Prepared::Nothing), |zone| {
            zone.parse().map(Prepared::Zone).map_err(CheckError::new)
        }),
        ("map", _, filter) => exists(Family::Filter, filter),
        ("select" | "reject", _, test) => exists(Family::Test, test),
        ("selectattr" | "rejectattr", ..) => exists(Family::Test, literal(2)),
        _ => Ok(Prepared::Nothing),
    }
}

fn regex(source: &str) -> Result<Regex, CheckError> {
    if source.contains('\u{8}') {
        return Err(CheckError {
            cause: r"in a Jinja string, `\b` is a backspace".into(),
            help: Some(r"for a word boundary, Jinja must see `\\b`".into()),
        });
    }
    Regex::new(source)
        .map_err(|error| CheckError::new(format!("`{source}` is not a regex: {error}")))
}
