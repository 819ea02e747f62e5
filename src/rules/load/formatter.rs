//! Reads templates, substitutions and `FormatterArgument`.

use super::reader::{Item, Map};
use crate::rules::field::Field;
use crate::rules::formatter::{DataType, Format};
use crate::rules::template::Template;
use crate::rules::text::{Substitution, quoted};

/// QBroker's flow loader fills these in before a node sees its configuration.
const PREDEFINED: [&str; 4] = ["##hostname##", "##HOSTNAME##", "##owner##", "##pid##"];

pub(super) fn template(item: Item<'_>) -> Option<Template> {
    let source = item.text()?;
    if let Some(variable) = PREDEFINED
        .iter()
        .find(|variable| source.contains(**variable))
    {
        item.warn(format!(
            "{variable} is read from the message; it is not a global variable here"
        ));
    }
    Some(Template::new(source, item.report.zone))
}

pub(super) fn substitution(item: Item<'_>) -> Option<Substitution> {
    let substitution = item.compile(|source| Substitution::new(source, item.report.zone))?;
    if item.text().is_some_and(Substitution::asks_to_ignore_case) {
        item.warn("the flag i has no effect; start the pattern with (?i)");
    }
    Some(substitution)
}

pub(super) fn read(list: Item<'_>) -> Vec<Format> {
    list.list()
        .into_iter()
        .filter_map(Item::map)
        .filter_map(|entry| format(&entry))
        .collect()
}

fn format(entry: &Map<'_>) -> Option<Format> {
    let mut templates = each(entry, "Template", template);
    let mut substitutions = each(entry, "Substitution", substitution);
    let named = |name: &str| {
        DataType::named(name).ok_or_else(|| format!("there is no type {}", quoted(name)))
    };
    let data_type = entry
        .filled("DataType")
        .and_then(|item| item.compile(named))
        .unwrap_or(DataType::String);
    let field_name = entry.required("FieldName");
    entry.unused(&["MapKey"], "on a text message");
    entry.warn_of_unknown();

    let field_name = field_name?;
    let field = match field_name.text()? {
        "body" => Field::Body,
        name => Field::new(name, field_name.report.zone),
    };
    let header = field.header().map(str::to_owned);
    let length = templates.len().max(substitutions.len());
    if length == 0 || header.is_none() && !matches!(field, Field::Body) {
        field_name.warn("the entry is skipped: it needs a field that can be written, and a Template or a Substitution");
        return None;
    }
    templates.resize_with(length, || None);
    substitutions.resize_with(length, || None);
    templates[0].get_or_insert(Template::of(field));
    Some(Format {
        header,
        steps: templates.into_iter().zip(substitutions).collect(),
        data_type,
    })
}

/// A list in which blanks keep their places.
fn each<T>(
    entry: &Map<'_>,
    property: &'static str,
    read: fn(Item<'_>) -> Option<T>,
) -> Vec<Option<T>> {
    let items = entry
        .get(property)
        .map(Item::one_or_more)
        .unwrap_or_default();
    items
        .into_iter()
        .map(|item| if item.is_blank() { None } else { read(item) })
        .collect()
}
