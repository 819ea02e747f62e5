//! Merging by concatenation: each message is parsed once, and only strings are kept.

use serde::{Deserialize, Serialize};

use super::document::{Document, Kind, NodeId, ROOT, Scope};
use super::fragment::{Fragment, push_markup};
use super::{XPath, XmlError};

/// One message's share of a merge, ready to come first or later.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    base: Base,
    matches: Matches,
}

impl Piece {
    /// Reads a message, and refuses one that could not take every place in the merge.
    ///
    /// A match inside another match travels with it, and is not appended a second time.
    pub fn read(document: &Document, path: &XPath) -> Result<Self, XmlError> {
        let mut nodes = path.select(document)?;
        nodes.dedup_by(|later, outer| *later < document.nodes[*outer].after);
        Ok(Self {
            matches: Matches::of(document, &nodes, path)?,
            base: Base::of(document, &nodes, path)?,
        })
    }

    /// What it gives if it comes first, and what it gives if it comes later.
    pub fn into_halves(self) -> (Base, Matches) {
        (self.base, self.matches)
    }

    /// The first piece's document with the later pieces' matches appended; none without pieces.
    #[cfg(test)]
    pub fn merge<'a>(pieces: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let mut pieces = pieces.into_iter();
        let mut base = pieces.next()?.base.clone();
        for piece in pieces {
            base.append(&piece.matches);
        }
        base.head.push_str(&base.tail);
        Some(base.head)
    }
}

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

    fn of(document: &Document, nodes: &[NodeId], path: &XPath) -> Result<Self, XmlError> {
        let first = nodes
            .first()
            .ok_or_else(|| XmlError::NoMatch(path.to_string()))?;
        let first = &document.nodes[*first];
        if first.kind == Kind::Attribute {
            return Err(XmlError::Attribute(path.to_string()));
        }
        let parent = first.parent.filter(|&parent| parent != ROOT);
        let parent = parent.ok_or_else(|| XmlError::NoParent(path.to_string()))?;
        // The parent has a child, so it has an end tag, and that holds its last `<`.
        let cut =
            document.nodes[parent].span.start + document.markup(parent).rfind('<').unwrap_or(0);
        let mut head = document.declaration.clone();
        push_markup(
            &mut head,
            &document.source[document.nodes[ROOT].span.start..cut],
        );
        Ok(Self {
            head,
            tail: document.source[cut..].to_owned(),
            scope: document.scope(parent),
        })
    }

    /// Adds matches at the cut, in time proportional to their size alone.
    pub fn append(&mut self, matches: &Matches) {
        for fragment in &matches.0 {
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
pub struct Matches(Vec<Fragment>);

impl Matches {
    /// Copies every match: there may be none, and the root element may be one.
    pub fn read(document: &Document, path: &XPath) -> Result<Self, XmlError> {
        Self::of(document, &path.select(document)?, path)
    }

    fn of(document: &Document, nodes: &[NodeId], path: &XPath) -> Result<Self, XmlError> {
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
