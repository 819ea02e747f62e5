//! Reads `Aggregation` and `BodyAggregation`.

use std::cmp::Ordering;

use super::reader::{Item, Map};
use crate::rules::field::{Field, is_jms};
use crate::rules::fold::{BodyOperation, Entry, JsonMerge, Operation, Path, Scale, XmlMerge};
use crate::rules::text::number::{Kind, parse_double};
use crate::rules::text::{DateFormat, Ranges, quoted};

const OPERATIONS: [&str; 24] = [
    "count",
    "sum",
    "min",
    "max",
    "dsum",
    "dmin",
    "dmax",
    "first",
    "last",
    "append",
    "avg",
    "average",
    "std",
    "standard_deviation",
    "uniqc",
    "unique_count",
    "tmin",
    "earliest",
    "tmax",
    "latest",
    "merge",
    "union",
    "xunion",
    "exclusive_union",
];
const FIELD_OPTIONS: [&str; 9] = [
    "DefaultValue",
    "Condition",
    "Delimiter",
    "AveragedOver",
    "VarianceOf",
    "TimePattern",
    "MinOf",
    "MaxOf",
    "FirstOf",
];
const BODY_OPTIONS: [&str; 8] = [
    "DefaultValue",
    "Delimiter",
    "JSONPath",
    "TargetJSONPath",
    "FieldName",
    "XPath",
    "TargetXPath",
    "DataType",
];

pub(super) fn fields(list: Item<'_>) -> Vec<Entry> {
    let items = list.list();
    if items.is_empty() && list.is_list() {
        list.error::<()>("needs at least one entry");
    }
    let mut entries = Vec::new();
    for map in items.into_iter().filter_map(Item::map) {
        if let Some(entry) = entry(&map, &mut entries) {
            entries.push(entry);
            map.unused(&FIELD_OPTIONS, "on this operation");
            map.warn_of_unknown();
        }
    }
    entries
}

/// The operation's name in lower case.
fn operation_name(map: &Map<'_>) -> Option<String> {
    let Some(item) = map.filled("Operation") else {
        return skip(map.item, "has no Operation");
    };
    item.compile(|name| match name.to_ascii_lowercase() {
        known if OPERATIONS.contains(&&*known) => Ok(known),
        _ => Err(format!(
            "{} is not supported; use one of {}",
            quoted(name),
            OPERATIONS.join(", ")
        )),
    })
}

fn skip<T>(item: Item<'_>, why: &str) -> Option<T> {
    item.warn(format!("{why}, so the entry is skipped"));
    None
}

fn entry(map: &Map<'_>, earlier: &mut [Entry]) -> Option<Entry> {
    let operation = operation_name(map)?;
    let Some(field_name) = map.filled("FieldName") else {
        return skip(map.item, "has no FieldName");
    };
    let field = Field::new(field_name.text()?, map.item.report.zone);
    let name = match field.header() {
        None => return skip(field_name, "is neither a property nor a JMS field"),
        Some("body") => return skip(field_name, "the body is for BodyAggregation"),
        Some(name) if earlier.iter().any(|entry| entry.name == name) => {
            return skip(field_name, "is already aggregated");
        }
        Some(name) => name.to_owned(),
    };
    let (operation, default) = read_operation(&operation, map, earlier)?;
    Some(Entry {
        name,
        field,
        operation,
        default,
    })
}

/// The operation and its default value.
fn read_operation(name: &str, map: &Map<'_>, earlier: &mut [Entry]) -> Option<(Operation, String)> {
    let given = map.filled("DefaultValue");
    let default = given.and_then(Item::text).unwrap_or_default();
    let wanted = if name.ends_with("min") || name == "earliest" {
        Ordering::Less
    } else {
        Ordering::Greater
    };
    let best = |scale, of| Operation::Best { wanted, scale, of };
    if let Some(given) = given
        && matches!(name, "sum" | "dsum" | "min" | "max" | "avg" | "average")
        && parse_double(default).is_none()
    {
        given.warn("is not a number, so it counts as 0");
    }
    let operation = match name {
        "count" => {
            let condition = map
                .filled("Condition")
                .and_then(|range| range.compile(|range| Ranges::new(&[range])));
            return Some((
                Operation::Count(condition),
                given.map_or("0", |_| default).to_owned(),
            ));
        }
        "sum" => {
            let (kind, default) = typed(default);
            return Some((Operation::Sum(kind), default));
        }
        "min" | "max" => {
            let of =
                optional_reference(map, if name == "min" { "MinOf" } else { "MaxOf" }, earlier);
            let (kind, default) = typed(of.map_or(default, |of| &earlier[of].default));
            return Some((best(Scale::Number(kind), of), default));
        }
        "avg" | "average" => {
            let over = reference(map, "AveragedOver", earlier)?;
            match earlier[over].operation {
                Operation::Sum(kind) => earlier[over].default = kind.cast(0.0).to_string(),
                Operation::Count(_) => earlier[over].default = "1".into(),
                _ => {}
            }
            let default = Kind::Double.cast(parse_double(default).unwrap_or(0.0));
            return Some((Operation::Mean { over }, default.to_string()));
        }
        "std" | "standard_deviation" => {
            let of = reference(map, "VarianceOf", earlier)?;
            let Operation::Mean { over } = earlier[of].operation else {
                return skip(map.get("VarianceOf")?, "names no average");
            };
            return Some((
                Operation::Deviation { of, over },
                earlier[of].default.clone(),
            ));
        }
        "dsum" => Operation::Sum(Kind::Double),
        "dmin" | "dmax" => best(Scale::Number(Kind::Double), None),
        "tmin" | "earliest" | "tmax" | "latest" => {
            let pattern = map.required("TimePattern")?;
            best(
                Scale::Time(
                    pattern.compile(|source| DateFormat::new(source, pattern.report.zone))?,
                ),
                None,
            )
        }
        "first" => {
            given.inspect(|given| {
                given.warn(
                    "is never used by first: a field that the opening message lacks stays unset",
                )
            });
            Operation::First {
                of: optional_reference(map, "FirstOf", earlier),
            }
        }
        "last" => Operation::Last,
        "append" => Operation::Append {
            delimiter: delimiter(map),
        },
        "uniqc" | "unique_count" => Operation::Distinct,
        _ => {
            map.get("Operation")?
                .warn("only keeps the opening value of a field");
            Operation::Opening
        }
    };
    Some((operation, default.to_owned()))
}

/// The kind of number that a default value asks for, and its normal form.
fn typed(default: &str) -> (Kind, String) {
    let (kind, number) = match (Kind::Integer.parse(default), parse_double(default)) {
        (Some(exact), _) => (Kind::Integer, exact),
        (None, Some(value)) => (Kind::of(default), Kind::of(default).cast(value)),
        (None, None) => (Kind::Integer, 0.into()),
    };
    (kind, number.to_string())
}

fn delimiter(map: &Map<'_>) -> String {
    map.get("Delimiter")
        .and_then(Item::text)
        .unwrap_or_default()
        .to_owned()
}

fn position(name: Item<'_>, earlier: &[Entry]) -> Option<usize> {
    let name = name.text().filter(|name| !is_jms(name))?;
    earlier.iter().position(|entry| entry.name == name)
}

fn reference(map: &Map<'_>, property: &'static str, earlier: &[Entry]) -> Option<usize> {
    match map.filled(property) {
        Some(name) => position(name, earlier).or_else(|| skip(name, "names no earlier entry")),
        None => skip(map.item, &format!("has no {property}")),
    }
}

fn optional_reference(map: &Map<'_>, property: &'static str, earlier: &[Entry]) -> Option<usize> {
    let name = map.filled(property)?;
    let found = position(name, earlier);
    if found.is_none() {
        name.warn("names no earlier entry, and is ignored");
    }
    found
}

pub(super) fn body(item: Item<'_>) -> Option<BodyOperation> {
    let map = item.map()?;
    let operation = match &*operation_name(&map)? {
        "first" => BodyOperation::First,
        "last" => BodyOperation::Last,
        "append" => BodyOperation::Append {
            delimiter: delimiter(&map),
        },
        "merge" if let Some(source) = map.filled("XPath") => {
            let source = source.compile(XmlMerge::path);
            let target = map
                .filled("TargetXPath")
                .and_then(|target| target.compile(XmlMerge::path));
            BodyOperation::Xml(
                XmlMerge {
                    source: source?,
                    target,
                }
                .into(),
            )
        }
        "merge" if let Some(source) = map.filled("JSONPath") => {
            let source = source.compile(Path::new);
            let target = map
                .filled("TargetJSONPath")
                .and_then(|target| target.compile(Path::new));
            let member = map
                .filled("FieldName")
                .map_or(Field::Missing, super::rule::property);
            BodyOperation::Json(JsonMerge {
                source: source?,
                target,
                member,
            })
        }
        "merge" => return skip(item, "has neither XPath nor JSONPath"),
        _ => return skip(map.get("Operation")?, "does nothing to a body"),
    };
    map.unused(&BODY_OPTIONS, "on this operation");
    map.warn_of_unknown();
    Some(operation)
}
