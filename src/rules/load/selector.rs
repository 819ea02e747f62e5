//! Reads a rule's four groups of tests.

use super::reader::{Item, Map};
use crate::rules::field::Field;
use crate::rules::selector::{Group, Selector, Test};
use crate::rules::text::{Pattern, Ranges};

type ReadEntry = fn(&Map<'_>) -> Vec<(Field, Test)>;

pub(super) fn read(rule: &Map<'_>) -> Selector {
    let groups: [(_, _, ReadEntry); 4] = [
        ("JMSPropertyGroup", false, properties),
        ("XJMSPropertyGroup", true, properties),
        ("PatternGroup", false, body),
        ("XPatternGroup", true, body),
    ];
    let read_group = |(property, excludes, read_entry): (_, _, ReadEntry)| {
        let group = rule.get(property)?;
        if !group.is_list() {
            group.warn("is not a list, so the rule never matches");
            return Some(Group {
                property,
                excludes: false,
                entries: Vec::new(),
            });
        }
        let entries: Vec<_> = group
            .list()
            .into_iter()
            .filter_map(Item::map)
            .map(|entry| read_entry(&entry))
            .collect();
        (!entries.is_empty()).then_some(Group {
            property,
            excludes,
            entries,
        })
    };
    Selector(groups.into_iter().filter_map(read_group).collect())
}

fn properties(entry: &Map<'_>) -> Vec<(Field, Test)> {
    let read_test = |(name, test): (&str, Item<'_>)| {
        let field = Field::new(name, test.report.zone);
        if matches!(field, Field::Missing) {
            test.warn("is no JMS field, so this test never holds");
        }
        Some((
            field,
            if test.is_list() {
                ranges(test)?
            } else {
                pattern(test)?
            },
        ))
    };
    entry.members().filter_map(read_test).collect()
}

fn body(entry: &Map<'_>) -> Vec<(Field, Test)> {
    let patterns = entry
        .get("Pattern")
        .map(Item::one_or_more)
        .unwrap_or_default();
    entry.warn_of_unknown();
    patterns
        .into_iter()
        .filter_map(pattern)
        .map(|test| (Field::Body, test))
        .collect()
}

fn pattern(test: Item<'_>) -> Option<Test> {
    test.compile(Pattern::new)
        .map(|pattern| Test::Pattern(pattern.into()))
}

fn ranges(test: Item<'_>) -> Option<Test> {
    let texts: Vec<_> = test
        .list()
        .into_iter()
        .map(Item::text)
        .collect::<Option<_>>()?;
    Ranges::new(&texts).map_or_else(|why| test.error(why), |ranges| Some(Test::Ranges(ranges)))
}
