use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{XmlError, parse};

/// A node's position in document order.
pub(crate) type NodeId = usize;
pub(crate) const ROOT: NodeId = 0;

/// Namespace URIs by prefix. The default namespace has the empty prefix.
pub(crate) type Scope = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Kind {
    #[default]
    Root,
    Element,
    Attribute,
    Text,
    Comment,
    Instruction,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    pub kind: Kind,
    /// As written, with its prefix.
    pub name: Box<str>,
    pub namespace: Option<Arc<str>>,
    /// Empty for the root and for elements.
    pub value: String,
    pub declarations: Box<[(String, String)]>,
    pub parent: Option<NodeId>,
    pub previous_sibling: Option<NodeId>,
    /// The first node after this one's attributes and descendants.
    pub after: NodeId,
    /// Where it is in the source. An attribute's span includes the white space before it.
    pub span: Range<usize>,
    /// Where an element's start tag ends.
    pub content_start: usize,
}

impl Node {
    pub fn local_name(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }
}

/// A parsed XML document.
#[derive(Debug, Clone)]
pub struct Document {
    pub(crate) source: String,
    /// In document order: an element, its attributes, then its descendants.
    pub(crate) nodes: Vec<Node>,
    /// What stands in for the source's byte-order mark and XML declaration in any output.
    pub(super) declaration: String,
    pub(super) namespace_aware: bool,
}

impl Document {
    /// The deepest nesting of elements that is read.
    pub const MAX_DEPTH: u32 = 256;

    /// Reads a document, and refuses one with a DTD or an undeclared prefix.
    ///
    /// The text is already decoded, so an encoding named in its declaration is ignored.
    pub fn parse(text: &str) -> Result<Self, XmlError> {
        parse::document(text, true)
    }

    /// Reads a document with namespaces off, for [`XPath::as_written`](super::XPath::as_written):
    /// its prefixes need no declaration.
    pub fn parse_as_written(text: &str) -> Result<Self, XmlError> {
        parse::document(text, false)
    }

    /// The node's string-value, as XPath defines it.
    pub(super) fn text(&self, id: NodeId) -> Cow<'_, str> {
        let node = &self.nodes[id];
        if !matches!(node.kind, Kind::Root | Kind::Element) {
            return Cow::Borrowed(&node.value);
        }
        let mut text = Cow::Borrowed("");
        for inner in &self.nodes[id..node.after] {
            if inner.kind == Kind::Text {
                text += inner.value.as_str();
            }
        }
        text
    }

    pub(crate) fn root_element(&self) -> NodeId {
        self.nodes
            .iter()
            .position(|node| node.kind == Kind::Element)
            .unwrap_or(ROOT)
    }

    /// What lies between an element's tags. None if it is written as one tag.
    pub(super) fn content(&self, id: NodeId) -> Option<Range<usize>> {
        let Node {
            span,
            content_start,
            ..
        } = &self.nodes[id];
        let end_tag = self.source[*content_start..span.end].rfind('<')?;
        Some(*content_start..content_start + end_tag)
    }

    /// Where the white space that ends this range of the source begins.
    pub(super) fn trimmed_end(&self, range: Range<usize>) -> usize {
        range.start + self.source[range].trim_ascii_end().len()
    }

    /// Drops the nodes that lie inside another of them. They must be in document order.
    pub(super) fn keep_outermost(&self, nodes: &mut Vec<NodeId>) {
        nodes.dedup_by(|later, outer| *later < self.nodes[*outer].after);
    }

    pub(super) fn ancestors_or_self(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent)
    }

    pub(crate) fn attributes(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        (id + 1..self.nodes[id].after).take_while(|&id| self.nodes[id].kind == Kind::Attribute)
    }

    pub(crate) fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let first = id + 1 + self.attributes(id).count();
        self.siblings_in(first..self.nodes[id].after)
    }

    /// The node at the start of the range, and its later siblings there.
    pub(super) fn siblings_in(&self, range: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        let within = move |id: NodeId| (id < range.end).then_some(id);
        std::iter::successors(within(range.start), move |&id| within(self.nodes[id].after))
    }

    /// The namespaces in force inside a node. No default namespace reads as an empty one.
    pub(crate) fn scope(&self, id: NodeId) -> Scope {
        let mut scope = Scope::new();
        for id in self.ancestors_or_self(id) {
            for (prefix, uri) in &self.nodes[id].declarations {
                scope.entry(prefix.clone()).or_insert_with(|| uri.clone());
            }
        }
        scope.entry(String::new()).or_default();
        scope
    }
}
