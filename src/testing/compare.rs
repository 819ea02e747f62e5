//! How the records of a run differ from those that a test expects.

use std::collections::BTreeMap;
use std::fmt;

use super::shape::are_alike;
use crate::flow::Output;
use crate::message::{Json, Kind, parse_time};

/// The most members of one record that are shown.
const MOST_MEMBERS: usize = 8;

/// A record that is missing, unexpected, or not as expected. It prints as a few lines.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    series: Series,
    /// The record's place in its series, from 1.
    number: usize,
    kind: DifferenceKind,
}

#[derive(Clone, Debug, PartialEq)]
enum DifferenceKind {
    Missing(Json),
    Unexpected(Json),
    Members(Vec<Mismatch>),
}

#[derive(Clone, Debug, PartialEq)]
struct Mismatch {
    path: String,
    expected: Option<Json>,
    got: Option<Json>,
}

/// The records whose order matters: those of one outlet, and of one output if the test names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    outlet: String,
    output: Option<String>,
}

pub(super) fn differences(expected: &[Json], records: &[Json]) -> Vec<Difference> {
    let text = |record: &Json, name| Some(record.get(name)?.to_text().into_owned());
    let outlet = |record: &Json| text(record, "outlet").unwrap_or_else(|| "done".into());
    let mut all = BTreeMap::<Series, (Vec<&Json>, Vec<&Json>)>::new();
    for record in expected {
        let (outlet, output) = (outlet(record), text(record, "output"));
        let (wanted, _) = all.entry(Series { outlet, output }).or_default();
        wanted.push(record);
    }
    for record in records {
        let mut series = Series {
            outlet: outlet(record),
            output: text(record, "output").or_else(|| Some(Output::DEFAULT.into())),
        };
        if !all.contains_key(&series) {
            series.output = None;
        }
        all.entry(series).or_default().1.push(record);
    }
    (all.iter())
        .flat_map(|(series, (expected, got))| compare_series(series, expected, got))
        .collect()
}

/// Records that agree at either end are set aside, so that one record too many or too few does not
/// make all the later ones differ.
fn compare_series(series: &Series, expected: &[&Json], got: &[&Json]) -> Vec<Difference> {
    let agree = |(expected, got): &(&&Json, &&Json)| mismatches(expected, got).is_empty();
    let start = expected.iter().zip(got).take_while(agree).count();
    let (expected, got) = (&expected[start..], &got[start..]);
    let from_end = expected.iter().rev().zip(got.iter().rev());
    let end = from_end.take_while(agree).count();
    let (expected, got) = (&expected[..expected.len() - end], &got[..got.len() - end]);
    let differences = (0..expected.len().max(got.len())).filter_map(|index| {
        let kind = match (expected.get(index), got.get(index)) {
            (Some(expected), Some(got)) => DifferenceKind::Members(
                Some(mismatches(expected, got)).filter(|it| !it.is_empty())?,
            ),
            (Some(&expected), None) => DifferenceKind::Missing(expected.clone()),
            (None, got) => DifferenceKind::Unexpected(without_noise(got?)),
        };
        let (series, number) = (series.clone(), start + index + 1);
        Some(Difference {
            series,
            number,
            kind,
        })
    });
    differences.collect()
}

/// What tells a record from its neighbours.
fn without_noise(record: &Json) -> Json {
    let reason = record.get("aggregation").and_then(|it| it.get("reason"));
    let reason = reason.map(|it| ("aggregation", Json::object([("reason", it)])));
    let members = ["output", "step", "error", "body"].into_iter();
    let members = members.filter_map(|name| Some((name, record.get(name)?)));
    Json::object(members.chain(reason))
}

fn mismatches(expected: &Json, record: &Json) -> Vec<Mismatch> {
    let mut found = Vec::new();
    for (name, expected) in expected.members() {
        let got = record.get(&name);
        let time = |it: &Json| parse_time(&it.to_text()).ok();
        match &*name {
            // These put the record in its series.
            "outlet" | "output" => {}
            "at" if time(&expected).is_some() && time(&expected) == got.as_ref().and_then(time) => {
            }
            name => compare(name, Some(expected), got, name == "body", &mut found),
        }
    }
    found
}

/// Unless it is to match `whole`, an object may have more members than those expected.
fn compare(
    path: &str,
    expected: Option<Json>,
    got: Option<Json>,
    whole: bool,
    found: &mut Vec<Mismatch>,
) {
    match (&expected, &got) {
        (Some(one), Some(other)) if one.kind() == Kind::Object && other.kind() == Kind::Object => {
            let mut others: BTreeMap<_, _> = other.members().collect();
            for (name, value) in one.members() {
                let got = others.remove(&name);
                compare(&member(path, &name), Some(value), got, whole, found);
            }
            for (name, value) in others.into_iter().filter(|_| whole) {
                compare(&member(path, &name), None, Some(value), whole, found);
            }
        }
        (Some(one), Some(other))
            if one.kind() == Kind::Array
                && other.kind() == Kind::Array
                && one.elements().count() == other.elements().count() =>
        {
            for (index, (one, other)) in one.elements().zip(other.elements()).enumerate() {
                let path = format!("{path}[{index}]");
                compare(&path, Some(one), Some(other), true, found);
            }
        }
        (Some(one), Some(other)) if are_alike(one, other) => {}
        (Some(one), None) if one.is_null() && !whole => {}
        _ => found.push(Mismatch {
            path: path.to_owned(),
            expected,
            got,
        }),
    }
}

fn member(path: &str, name: &str) -> String {
    match !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_') {
        true => format!("{path}.{name}"),
        false => format!("{path}[{}]", Json::string(name)),
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of `{}`", self.number, self.series.outlet)?;
        if let Some(output) = &self.series.output {
            write!(f, " to `{output}`")?;
        }
        let mismatches = match &self.kind {
            DifferenceKind::Missing(record) => return write!(f, " did not come:\n  {record}"),
            DifferenceKind::Unexpected(record) => {
                return write!(f, " was not expected:\n  {record}");
            }
            DifferenceKind::Members(mismatches) => mismatches,
        };
        f.write_str(" differs:")?;
        for mismatch in mismatches.iter().take(MOST_MEMBERS) {
            let [expected, got] = [&mismatch.expected, &mismatch.got]
                .map(|value| value.as_ref().map_or("nothing", Json::as_str));
            let path = &mismatch.path;
            write!(f, "\n  {path}\n    expected {expected}\n    got      {got}")?;
        }
        match mismatches.len().saturating_sub(MOST_MEMBERS) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(expected: &str, records: &str) -> String {
        let [expected, records] = [expected, records]
            .map(|text| Vec::from_iter(text.lines().map(|line| Json::parse(line).unwrap())));
        let found = differences(&expected, &records);
        Vec::from_iter(found.iter().map(ToString::to_string)).join("\n")
    }

    #[test]
    fn only_layout_and_unnamed_members_are_ignored() {
        let xml = r#"{"body":"<a xmlns='u'> <b c='1'/></a>"}"#;
        for (expected, got, is_same) in [
            (
                r#"{"headers":{"b":1.50}}"#,
                r#"{"headers":{"c":0,"b":1.5}}"#,
                true,
            ),
            (
                r#"{"body":{"a":1,"b":2}}"#,
                r#"{"id":"x","body":{"b":2,"a":1}}"#,
                true,
            ),
            (r#"{"error":null}"#, "{}", true),
            (r#"{"at":1000}"#, r#"{"at":"1970-01-01T00:00:01Z"}"#, true),
            (
                xml,
                r#"{"body":"<p:a xmlns:p='u'><p:b c=\"1\"/></p:a>"}"#,
                true,
            ),
            (
                xml,
                r#"{"body":"<p:a xmlns:p='u'><b c='1'/></p:a>"}"#,
                false,
            ),
            (xml, r#"{"body":"<a xmlns='u'><b c='2'/></a>"}"#, false),
            (r#"{"at":"soon"}"#, "{}", false),
            (r#"{"body":1}"#, r#"{"body":"1"}"#, false),
            (r#"{"body":"a"}"#, r#"{"body":"a "}"#, false),
            (
                r#"{"body":9007199254740993}"#,
                r#"{"body":9007199254740992}"#,
                false,
            ),
            (r#"{"body":{"b":1}}"#, r#"{"body":{"b":1,"c":0}}"#, false),
            (r#"{"body":{"b":null}}"#, r#"{"body":{}}"#, false),
            (r#"{"body":[1,2]}"#, r#"{"body":[2,1]}"#, false),
            (r#"{"body":[1]}"#, r#"{"body":[1,1]}"#, false),
            (r#"{"body":1}"#, r#"{"outlet":"partial","body":1}"#, false),
            (r#"{"output":"a"}"#, "{}", false),
            (r#"{"output":"output"}"#, "{}", true),
        ] {
            assert_eq!(shown(expected, got).is_empty(), is_same, "{expected} {got}");
        }
    }

    #[test]
    fn order_matters_within_an_outlet_and_a_named_output() {
        let (one, two) = (r#"{"body":1}"#, r#"{"body":2}"#);
        let (late, aside) = (r#"{"outlet":"late"}"#, r#"{"output":"a","body":3}"#);
        let expected = [one, two, late, aside].join("\n");
        assert_eq!(shown(&expected, &[aside, late, one, two].join("\n")), "");
        assert_ne!(shown(&expected, &[two, one, late, aside].join("\n")), "");
    }

    #[test]
    fn one_missing_record_is_one_difference() {
        assert_eq!(
            shown(
                "{\"body\":1}\n{\"body\":2}\n{\"body\":3}",
                "{\"body\":1}\n{\"body\":3}"
            ),
            "record 2 of `done` did not come:\n  {\"body\":2}"
        );
    }

    #[test]
    fn a_difference_names_the_member() {
        assert_eq!(
            shown(
                r#"{"body":[{"a b":1,"c":2}]}"#,
                r#"{"body":[{"a b":3,"c":2}]}"#
            ),
            "record 1 of `done` differs:\n  body[0][\"a b\"]\n    expected 1\n    got      3"
        );
    }
}
