//! Finds the connector that `[input]` or `[output.NAME]` names.

use crate::connectors::{InputConnector, REGISTRY};
use crate::options::{Setting, Table};

/// The keys that name a network connector, whether or not it is in this build.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().map(|entry| entry.name)
}

/// The connector that the table names, which is the first if it names several.
pub(super) fn kind_in(
    table: &mut Table<'_>,
    kinds: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    let named = kinds.filter_map(|kind| Some((kind, table.get(kind)?)));
    let named: Vec<_> = named.collect();
    let (first, _) = named.first()?;
    for (kind, setting) in &named[1..] {
        setting.key_error(format!("`{kind}` and `{first}` cannot go together"), None);
    }
    Some(first)
}

/// `keep_headers`, which is also for a cluster's input.
pub(super) fn read_kept_headers(table: &mut Table<'_>) -> Vec<String> {
    let read = |setting: Setting<'_>| {
        let names = (setting.as_list()).or_else(|| setting.must_be("a list of names"))?;
        names
            .into_iter()
            .map(|it| it.text().map(Into::into))
            .collect()
    };
    table.read("keep_headers", read).unwrap_or_default()
}

pub(super) fn read_input(table: &mut Table<'_>, kept: &[String]) -> Option<InputConnector> {
    InputConnector::read(kind_in(table, names())?, table, kept)
}
