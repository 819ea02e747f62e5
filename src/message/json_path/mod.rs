//! JSONPath (RFC 9535) over [`Json`], in time and memory that grow no faster than the document.

mod filter;
mod parse;
mod search;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use super::Json;
use search::{Repeats, Search};
use syntax::Query;

/// A compiled JSONPath query.
#[derive(Clone, Debug)]
pub struct JsonPath {
    source: String,
    query: Arc<Query>,
}

/// Why some text is not a [`JsonPath`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a JSONPath: {0}")]
pub struct JsonPathError(String);

/// A search was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the JSONPath takes too much work: it goes over the same values again and again")]
pub struct TooCostly;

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
    /// Compiles a query such as `$.lines[*]`.
    pub fn parse(source: &str) -> Result<Self, JsonPathError> {
        Self::compile(source, true)
    }

    /// Compiles a query that a message supplied.
    pub fn parse_untrusted(source: &str) -> Result<Self, JsonPathError> {
        Self::compile(source, false)
    }

    fn compile(source: &str, is_trusted: bool) -> Result<Self, JsonPathError> {
        Ok(Self {
            source: source.to_owned(),
            query: Arc::new(parse::query(source, is_trusted).map_err(JsonPathError)?),
        })
    }

    /// Every match in `root`. A value that the query reaches in two ways is there twice.
    pub fn find(&self, root: &Json) -> Result<Vec<Found>, TooCostly> {
        Search::new(root).locate(&self.query)
    }

    /// The matches that lie inside no other, each once, in the order of the document.
    pub(crate) fn outermost(&self, root: &Json) -> Result<Vec<Json>, TooCostly> {
        let mut matches = Search::new(root).values(&self.query, root, Repeats::Drop)?;
        matches.sort_by_key(Json::offset);
        matches.dedup_by(|later, outer| later.offset() < outer.offset() + outer.as_str().len());
        Ok(matches)
    }

    /// The first match in `root`.
    pub fn first(&self, root: &Json) -> Result<Option<Json>, TooCostly> {
        let matches = Search::new(root).values(&self.query, root, Repeats::Drop)?;
        Ok(matches.into_iter().next())
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
