//! A node lifted out of its document, to be written anywhere with its meaning unchanged.

use serde::{Deserialize, Serialize};

use super::document::{Document, Kind, NodeId, ROOT, Scope};

/// A node's markup, with the namespaces that it inherited.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    /// An element's `<name`, after which declarations go.
    opening: String,
    inherited: Scope,
    rest: String,
}

impl Fragment {
    pub(super) fn of(document: &Document, id: NodeId) -> Self {
        Self::without(document, id, &[])
    }

    /// The node less these nodes inside it, which are in order and apart.
    pub(super) fn without(document: &Document, id: NodeId, inner: &[NodeId]) -> Self {
        let node = &document.nodes[id];
        let mut inherited = Scope::new();
        let mut opening = 0;
        if node.kind == Kind::Element {
            opening = 1 + node.name.len();
            inherited = document.scope(node.parent.unwrap_or(ROOT));
            for (prefix, _) in &node.declarations {
                inherited.remove(prefix);
            }
            if !document.namespace_aware {
                inherited.remove("");
            }
        }
        let (source, mut rest) = (&document.source, String::new());
        let mut copied = node.span.start + opening;
        let opening = source[node.span.start..copied].to_owned();
        for span in inner.iter().map(|&id| &document.nodes[id].span) {
            push_markup(&mut rest, &source[copied..span.start]);
            copied = span.end;
        }
        rest.push_str(&source[copied..node.span.end]);
        Self {
            opening,
            inherited,
            rest,
        }
    }

    /// Writes the fragment where `scope` is in force, declaring only what differs there.
    pub(super) fn write(&self, scope: &Scope, out: &mut String) {
        out.push_str(&self.opening);
        for (prefix, uri) in &self.inherited {
            if scope.get(prefix).map_or("", String::as_str) != uri {
                declare(prefix, uri, out);
            }
        }
        push_markup(out, &self.rest);
    }
}

fn declare(prefix: &str, uri: &str, out: &mut String) {
    out.push_str(if prefix.is_empty() {
        " xmlns"
    } else {
        " xmlns:"
    });
    out.push_str(prefix);
    out.push_str("=\"");
    for c in uri.chars() {
        match c {
            '&' | '<' | '"' | '\t' | '\n' | '\r' => out.push_str(&format!("&#{};", u32::from(c))),
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// Appends markup that ends between two nodes.
pub(super) fn push_markup(out: &mut String, markup: &str) {
    out.push_str(markup);
    escape_bracket(out);
}

/// Text that ends in `]` could meet other text and spell the forbidden `]]>`, so that bracket
/// becomes a reference.
pub(super) fn escape_bracket(out: &mut String) {
    if out.ends_with(']') {
        out.pop();
        out.push_str("&#93;");
    }
}
