//! JSONPath (RFC 9535) over [`Json`].

use std::collections::HashMap;
use std::fmt;

use serde_json::Value;
use serde_json_path::PathElement;

use super::{Json, Kind};

/// A compiled JSONPath query.
#[derive(Clone, Debug)]
pub struct JsonPath {
    source: String,
    query: serde_json_path::JsonPath,
    in_written_order: bool,
}

/// Why some text is not a [`JsonPath`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a JSONPath: {0}")]
pub struct JsonPathError(String);

/// One match of a [`JsonPath`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// The way to it from the root.
    pub location: Vec<Segment>,
    /// The value, as written.
    pub value: Json,
}

/// One move into a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// To an object's member.
    Name(String),
    /// To a list's element.
    Index(usize),
}

impl JsonPath {
    /// The parser recurses, and takes exponential time over nested filters.
    const MAX_NESTING: usize = 10;

    /// Compiles a query such as `$.lines[*]`.
    pub fn parse(source: &str) -> Result<Self, JsonPathError> {
        let shape = without_strings(source);
        if nesting(&shape) > Self::MAX_NESTING {
            let cause = format!("its brackets nest more than {} deep", Self::MAX_NESTING);
            return Err(JsonPathError(cause));
        }
        let query = serde_json_path::JsonPath::parse(source)
            .map_err(|error| JsonPathError(error.to_string()))?;
        let descends_midway = shape
            .split_once("..")
            .is_some_and(|(_, rest)| rest.contains(['.', '[']));
        Ok(Self {
            source: source.to_owned(),
            query,
            in_written_order: !descends_midway && !shape.contains([',', ':']),
        })
    }

    /// Every match in `root`.
    pub fn find(&self, root: &Json) -> Vec<Found> {
        let tree = to_tree(root);
        let mut children = Children::default();
        let mut matches: Vec<_> = (self.query.query_located(&tree).iter())
            .filter_map(|node| children.follow(root, node.location().iter().map(segment).collect()))
            .collect();
        // The library visits members by name. Where the query sets no order, the document's stands.
        if self.in_written_order {
            matches.sort_by_key(|(parent, found)| (*parent, found.value.offset()));
        }
        matches.into_iter().map(|(_, found)| found).collect()
    }

    /// The matches that lie inside no other, each once, in the order of the document.
    pub(crate) fn outermost(&self, root: &Json) -> Vec<Json> {
        let mut matches: Vec<_> = self
            .find(root)
            .into_iter()
            .map(|found| found.value)
            .collect();
        matches.sort_by_key(Json::offset);
        matches.dedup_by(|later, outer| later.offset() < outer.offset() + outer.as_str().len());
        matches
    }

    /// The first match in `root`.
    pub fn first(&self, root: &Json) -> Option<Json> {
        self.find(root).into_iter().next().map(|found| found.value)
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

fn without_strings(source: &str) -> String {
    let mut shape = String::new();
    let mut quote = None;
    let mut chars = source.chars();
    while let Some(next) = chars.next() {
        match (quote, next) {
            (None, '\'' | '"') => quote = Some(next),
            (None, _) => shape.push(next),
            (Some(_), '\\') => drop(chars.next()),
            (Some(open), _) if open == next => quote = None,
            (Some(_), _) => {}
        }
    }
    shape
}

fn nesting(shape: &str) -> usize {
    let depths = shape.chars().scan(0_usize, |depth, next| {
        match next {
            '(' | '[' => *depth += 1,
            ')' | ']' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

fn segment(element: &PathElement<'_>) -> Segment {
    match element {
        PathElement::Name(name) => Segment::Name((*name).to_owned()),
        PathElement::Index(index) => Segment::Index(*index),
    }
}

fn to_tree(json: &Json) -> Value {
    match json.kind() {
        Kind::Array => json.elements().map(|element| to_tree(&element)).collect(),
        Kind::Object => (json.members())
            .map(|(name, value)| (name, to_tree(&value)))
            .collect(),
        Kind::String => json.to_text().into(),
        // Only a number beyond a float's range fails here, and no filter can compare it.
        _ => json.as_str().parse().unwrap_or(Value::Null),
    }
}

/// The children of each container visited, by its offset, so that many matches cost one scan.
#[derive(Default)]
struct Children(HashMap<usize, HashMap<Segment, Json>>);

impl Children {
    /// The value at `location`, after the offset of its parent.
    fn follow(&mut self, root: &Json, location: Vec<Segment>) -> Option<(usize, Found)> {
        let (mut parent, mut value) = (0, root.clone());
        for segment in &location {
            parent = value.offset();
            let children = self.0.entry(parent).or_insert_with(|| {
                let named = (value.members()).map(|(name, v)| (Segment::Name(name.into()), v));
                let numbered = (0..).map(Segment::Index).zip(value.elements());
                named.chain(numbered).collect()
            });
            value = children.get(segment)?.clone();
        }
        Some((parent, Found { location, value }))
    }
}
