//! Merging by concatenation: only strings are kept.

use serde::{Deserialize, Serialize};

use super::document::{Document, Kind, NodeId, ROOT, Scope};
use super::fragment::{Fragment, escape_bracket};
use super::{XPath, XmlError, limits};

/// A document cut in two at the end of the parent of its first match.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    head: String,
    tail: String,
    scope: Scope,
}

impl Base {
    /// Cuts a document. It needs a match with an element for a parent.
    pub fn read(document: &Document, path: &XPath) -> Result<Self, XmlError> {
        Self::of(document, &path.select(document)?, path)
    }

    pub(super) fn of(
        document: &Document,
        nodes: &[NodeId],
        path: &XPath,
    ) -> Result<Self, XmlError> {
        let first = nodes
            .first()
            .ok_or_else(|| XmlError::NoMatch(path.to_string()))?;
        let first = &document.nodes[*first];
        if first.kind == Kind::Attribute {
            return Err(XmlError::Attribute(path.to_string()));
        }
        let parent = first.parent.filter(|&parent| parent != ROOT);
        let parent = parent.ok_or_else(|| XmlError::NoParent(path.to_string()))?;
        let cut = document.content(parent).map_or(0, |content| content.end);
        let head = &document.source[document.nodes[ROOT].span.start..cut];
        Ok(Self {
            head: [&document.declaration, head].concat(),
            tail: document.source[cut..].to_owned(),
            scope: document.scope(parent),
        })
    }

    /// Adds matches at the cut, in time proportional to their size alone.
    pub fn append(&mut self, matches: &Matches) {
        for fragment in &matches.0 {
            escape_bracket(&mut self.head);
            fragment.write(&self.scope, &mut self.head);
        }
    }

    /// The document with everything appended so far.
    pub fn to_xml(&self) -> String {
        [self.head.as_str(), &self.tail].concat()
    }
}

/// Copies of the nodes that a path matches, to append to a [`Base`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matches(pub(super) Vec<Fragment>);

impl Matches {
    /// Copies every match: there may be none, and the root element may be one.
    pub fn read(document: &Document, path: &XPath) -> Result<Self, XmlError> {
        Self::of(document, &path.select(document)?, path)
    }

    pub(super) fn of(
        document: &Document,
        nodes: &[NodeId],
        path: &XPath,
    ) -> Result<Self, XmlError> {
        limits::check_inherited(document, nodes)?;
        let copy = |&id: &NodeId| match document.nodes[id].kind {
            Kind::Attribute => Err(XmlError::Attribute(path.to_string())),
            _ => Ok(Fragment::of(document, id)),
        };
        nodes.iter().map(copy).collect::<Result<_, _>>().map(Self)
    }

    /// Whether nothing matched.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
