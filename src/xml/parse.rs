//! Builds XPath's tree, with the source span of every node, from the parser's events.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use uppsala::{PullEvent, PullParser, QName};

use super::document::{Document, Kind, Node, NodeId, ROOT};
use super::{XmlError, limits};

pub(super) fn document(text: &str, namespace_aware: bool) -> Result<Document, XmlError> {
    let source = text.strip_prefix('\u{feff}').unwrap_or(text);
    limits::check_attributes(source)?;
    let events = PullParser::with_namespace_aware(source, namespace_aware)
        .with_forbid_dtd(true)
        .with_max_depth(Document::MAX_DEPTH);
    let mut tree = Builder::new(source);
    for event in events {
        tree.read(event.map_err(|error| explain(error, source))?)?;
    }
    tree.close(source.len());
    Ok(Document {
        source: source.to_owned(),
        nodes: tree.nodes,
        declaration: tree.declaration,
        namespace_aware,
    })
}

struct Builder<'a> {
    source: &'a str,
    nodes: Vec<Node>,
    declaration: String,
    open: NodeId,
    last_child: Option<NodeId>,
    namespaces: HashSet<Arc<str>>,
    /// How many namespaces the open elements declare.
    in_scope: usize,
}

impl<'a> Builder<'a> {
    fn new(source: &'a str) -> Self {
        Self {
            source,
            nodes: vec![Node::default()],
            declaration: String::new(),
            open: ROOT,
            last_child: None,
            namespaces: HashSet::new(),
            in_scope: 0,
        }
    }

    fn read(&mut self, event: PullEvent) -> Result<(), XmlError> {
        match event {
            PullEvent::XmlDeclaration(declaration) => {
                let end = self.source.find("?>").map_or(0, |at| at + 2);
                self.nodes[ROOT].span.start = end;
                // Output is UTF-8, whatever the text was decoded from.
                self.declaration = match declaration.encoding {
                    Some(name) if !name.eq_ignore_ascii_case("UTF-8") => {
                        self.source[..end].replacen(&*name, "UTF-8", 1)
                    }
                    _ => self.source[..end].to_owned(),
                };
            }
            PullEvent::StartElement {
                name,
                attributes,
                namespace_declarations,
                byte_start,
                byte_end,
                ..
            } => {
                self.in_scope += namespace_declarations.len();
                limits::check_namespaces(&namespace_declarations, self.in_scope)?;
                let element = Node {
                    content_start: byte_end,
                    declarations: namespace_declarations
                        .into_iter()
                        .map(|(prefix, uri)| (prefix.into_owned(), uri.into_owned()))
                        .collect(),
                    ..self.named(Kind::Element, &name)
                };
                self.open = self.add(element, byte_start..byte_end);
                let spans = attribute_spans(self.source, byte_start..byte_end);
                for (attribute, span) in attributes.into_iter().zip(spans) {
                    let node = Node {
                        value: attribute.value.into_owned(),
                        ..self.named(Kind::Attribute, &attribute.name)
                    };
                    self.last_child = None;
                    self.add(node, span);
                }
                self.last_child = None;
            }
            PullEvent::EndElement { byte_end, .. } => self.close(byte_end),
            PullEvent::Text {
                content,
                byte_start,
                byte_end,
            }
            | PullEvent::CData {
                content,
                byte_start,
                byte_end,
            } => self.text(&content, byte_start..byte_end),
            PullEvent::Comment {
                content,
                byte_start,
                byte_end,
            } => {
                self.add(leaf(Kind::Comment, "", &content), byte_start..byte_end);
            }
            PullEvent::ProcessingInstruction {
                pi,
                byte_start,
                byte_end,
            } => {
                let node = leaf(Kind::Instruction, &pi.target, &pi.data.unwrap_or_default());
                self.add(node, byte_start..byte_end);
            }
            PullEvent::Doctype(_) | PullEvent::StartNamespace { .. } | PullEvent::EndNamespace => {}
        }
        Ok(())
    }

    fn named(&mut self, kind: Kind, name: &QName) -> Node {
        let uri = name.namespace_uri.as_deref().filter(|uri| !uri.is_empty());
        let namespace = uri.map(|uri| {
            self.namespaces.get(uri).cloned().unwrap_or_else(|| {
                let shared = Arc::<str>::from(uri);
                self.namespaces.insert(shared.clone());
                shared
            })
        });
        Node {
            namespace,
            ..leaf(kind, &name.prefixed_name(), "")
        }
    }

    fn add(&mut self, node: Node, span: Range<usize>) -> NodeId {
        let id = self.nodes.len();
        self.nodes.push(Node {
            parent: Some(self.open),
            previous_sibling: self.last_child.replace(id),
            after: id + 1,
            span,
            ..node
        });
        id
    }

    /// Adjacent text and CDATA sections are one node to XPath.
    fn text(&mut self, content: &str, span: Range<usize>) {
        match self.last_child.map(|id| &mut self.nodes[id]) {
            _ if content.is_empty() || self.open == ROOT => {}
            Some(last) if last.kind == Kind::Text => {
                last.value.push_str(content);
                last.span.end = span.end;
            }
            _ => {
                self.add(leaf(Kind::Text, "", content), span);
            }
        }
    }

    fn close(&mut self, end: usize) {
        let after = self.nodes.len();
        let node = &mut self.nodes[self.open];
        node.after = after;
        node.span.end = end;
        self.in_scope -= node.declarations.len();
        self.last_child = Some(self.open);
        self.open = node.parent.unwrap_or(ROOT);
    }
}

fn leaf(kind: Kind, name: &str, value: &str) -> Node {
    Node {
        kind,
        name: name.into(),
        value: value.to_owned(),
        ..Node::default()
    }
}

/// The attributes of a well-formed start tag, less its namespace declarations.
fn attribute_spans(source: &str, tag: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let name_length = source[tag.clone()].find([' ', '\t', '\r', '\n']);
    let mut at = name_length.map_or(tag.end, |length| tag.start + length);
    std::iter::from_fn(move || {
        let rest = &source[at..tag.end];
        let value = rest.find(['"', '\''])? + 1;
        let length = value + rest[value..].find(&rest[value - 1..value])? + 1;
        at += length;
        Some(at - length..at)
    })
    .filter(|span| {
        source[span.clone()]
            .split([':', '='])
            .next()
            .map(str::trim_ascii)
            != Some("xmlns")
    })
}

fn explain(error: uppsala::XmlError, source: &str) -> XmlError {
    use uppsala::XmlError::{Namespace, Parse, WellFormedness};
    let (cause, line, column) = match error {
        Parse(error) => (error.message, error.line, error.column),
        WellFormedness(error) => (error.message, error.line, error.column),
        Namespace(error) => (error.message, error.line, error.column),
        other => {
            let last = source.lines().last().unwrap_or_default();
            (
                other.to_string(),
                source.lines().count().max(1),
                last.chars().count() + 1,
            )
        }
    };
    // The parser tells its two refusals from malformed text only by their wording.
    if cause.starts_with("DOCTYPE declarations are not allowed") {
        XmlError::Dtd
    } else if cause.starts_with("Element nesting exceeds") {
        XmlError::TooDeep(Document::MAX_DEPTH)
    } else {
        XmlError::Malformed {
            line,
            column,
            cause,
        }
    }
}
