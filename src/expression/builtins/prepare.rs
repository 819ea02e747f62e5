//! Checks the arguments of a call, and compiles the patterns that it spells out.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::format::StrftimeItems;
use fancy_regex::{Expander, Regex};

use super::{Builtin, Family};
use crate::expression::CheckError;
use crate::expression::path::{Attribute, PathUsage};
use crate::expression::tree::{Argument, Node};
use crate::message::{Json, JsonPath};
use crate::xml::{Action, Namespaces, XPath};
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
    /// What it reads from each item of its list.
    Attributes(Vec<Attribute>),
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
    let attributes = || {
        let place = builtin.parameters.iter().position(|it| *it == "attribute");
        let names = match (place, named.iter().find(|(name, _)| *name == "attribute")) {
            (Some(place), _) => literal(place),
            (None, Some((_, Node::Constant(name)))) if builtin.name == "map" => name.as_text(),
            _ => None,
        };
        names.map_or(Prepared::Nothing, |names| {
            let list = positional.first().map_or("", |list| path_of(list));
            let names = names.split(',').map(str::trim);
            Prepared::Attributes(names.map(|name| Attribute::new(list, name)).collect())
        })
    };
    let exists = |family: Family, name: Option<Cow<'_, str>>| {
        name.map(|name| family.find(&name))
            .transpose()
            .map(|_| attributes())
    };
    match (builtin.name, literal(0), literal(1)) {
        ("capture", _, Some(source)) => regex(&source).map(Prepared::Regex),
        ("regex_replace", _, Some(source)) => {
            let regex = regex(&source)?;
            literal(2).map_or(Ok(()), |new| check_replacement(&new, &regex))?;
            Ok(Prepared::Regex(regex))
        }
        ("jsonpath", Some(source), _) => {
            let path = JsonPath::parse(&source).map_err(CheckError::new)?;
            Ok(Prepared::JsonPath(path, usage(&source)))
        }
        ("xpath" | "xml" | "xml_text", Some(source), _) => {
            let path = XPath::new(&source, namespaces).map_err(CheckError::new)?;
            Ok(Prepared::XPath(path, usage(&source)))
        }
        ("xml_edit", _, source) => {
            let action = literal(2).map(|name| name.parse::<Action>());
            action.transpose().map_err(CheckError::new)?;
            let Some(source) = source else {
                return Ok(Prepared::Namespaces(namespaces.clone()));
            };
            let path = XPath::new(&source, namespaces).map_err(CheckError::new)?;
            Ok(Prepared::XPath(path, usage(&source)))
        }
        ("xpath" | "xml" | "xml_text", ..) => Ok(Prepared::Namespaces(namespaces.clone())),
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
        _ => Ok(attributes()),
    }
}

/// The path that the items of `list` come from, or else nothing.
fn path_of(list: &Node) -> &str {
    match list {
        Node::Path(path) => path.usage.path(),
        Node::Call(call) => match (call.builtin.name, call.arguments.first()) {
            (
                "select" | "reject" | "selectattr" | "rejectattr" | "sort" | "unique" | "reverse"
                | "list",
                Some(Argument::Positional(list)),
            ) => path_of(list),
            _ => "",
        },
        _ => "",
    }
}

/// A group that is not there would silently stand for nothing.
fn check_replacement(new: &str, regex: &Regex) -> Result<(), CheckError> {
    let is_backslashed = |pair: &[u8]| pair[0] == b'\\' && pair[1].is_ascii_digit();
    let has_backslashes =
        new.contains(['\u{1}', '\u{2}']) || new.as_bytes().windows(2).any(is_backslashed);
    let cause = match Expander::default().check(new, regex) {
        Err(cause) => format!("`{new}` does not fit the regex: {cause}"),
        Ok(()) if has_backslashes => "a backslash does not refer to a group".into(),
        Ok(()) => return Ok(()),
    };
    let help = "write `$1`, `${1}` or `${name}` for a group, and `$$` for a dollar sign";
    let help = Some(help.into());
    Err(CheckError { cause, help })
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
