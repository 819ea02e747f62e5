//! The configuration as a tree that remembers what was read, so that the rest can be reported.

use std::cell::Cell;
use std::fmt;

use super::Note;
use super::print::one_line;
use super::values::pattern;
use crate::xml::{Document, Kind, NodeId, Scope, XmlError};

/// Holds a fragment's elements. An unclosed tag is then reported as meeting `</end-of-file>`.
const OPEN: &str = "<end-of-file>";
const CLOSE: &str = "</end-of-file>";

/// An element, or a run of text, which has no name.
pub(super) struct Element {
    name: String,
    pub line: usize,
    pub children: Vec<Element>,
    /// The namespaces in scope, where there is an XPath to need them.
    pub scope: Scope,
    text: String,
    attributes: Vec<Attribute>,
    read: Cell<bool>,
}

pub(super) struct Attribute {
    name: String,
    pub value: String,
    pub line: usize,
    read: Cell<bool>,
}

pub(super) fn read(xml: &str) -> Result<Element, XmlError> {
    let xml = xml.strip_prefix('\u{feff}').unwrap_or(xml);
    if let Err(XmlError::Dtd) = Document::parse_as_written(xml) {
        return Err(XmlError::Dtd);
    }
    // To XML each of these is a line ending, so lines are counted by them too.
    let xml = close_listeners(&xml.replace("\r\n", "\n").replace('\r', "\n"));
    let start = xml
        .find("?>")
        .filter(|_| xml.starts_with("<?xml"))
        .map_or(0, |at| at + 2);
    let (declaration, content) = xml.split_at(start);
    let source = [declaration, OPEN, content, CLOSE].concat();
    let document = Document::parse_as_written(&source).map_err(|mut error| {
        if let XmlError::Malformed {
            line: 1, column, ..
        } = &mut error
            && *column > start + OPEN.len()
        {
            *column -= OPEN.len();
        }
        error
    })?;
    let breaks: Vec<_> = source.match_indices('\n').map(|(at, _)| at).collect();
    Ok(Element::new(&document, document.root_element(), &breaks))
}

/// Mule's reference prints the listener as a start tag with no end.
fn close_listeners(xml: &str) -> String {
    if pattern(r"</([\w.-]+:)?aggregator-listener\s*>").is_match(xml) {
        return xml.to_owned();
    }
    let start_tag =
        pattern(r#"(<([\w.-]+:)?aggregator-listener(\s+[\w:.-]+\s*=\s*("[^"]*"|'[^']*'))*\s*)>"#);
    start_tag.replace_all(xml, "$1/>").into_owned()
}

impl Element {
    fn new(document: &Document, id: NodeId, breaks: &[usize]) -> Self {
        let line = |id: NodeId| {
            let span = &document.nodes[id].span;
            let start = span.end - document.source[span.clone()].trim_ascii_start().len();
            breaks.partition_point(|&at| at < start) + 1
        };
        let attributes: Vec<_> = (document.attributes(id))
            .map(|id| Attribute {
                name: document.nodes[id].name.to_string(),
                value: document.nodes[id].value.clone(),
                line: line(id),
                read: Cell::new(false),
            })
            .collect();
        let matters = |&id: &NodeId| match document.nodes[id].kind {
            Kind::Text => !document.nodes[id].value.trim().is_empty(),
            kind => kind == Kind::Element,
        };
        let has_xpath = attributes
            .iter()
            .any(|attribute| attribute.name == "expression");
        Self {
            name: document.nodes[id].name.to_string(),
            line: line(id),
            children: document
                .children(id)
                .filter(matters)
                .map(|id| Self::new(document, id, breaks))
                .collect(),
            scope: if has_xpath {
                document.scope(id)
            } else {
                Scope::new()
            },
            text: document.nodes[id].value.trim().to_owned(),
            attributes,
            read: Cell::new(false),
        }
    }

    /// The name without its prefix, which a fragment does not declare and a file may choose.
    pub fn kind(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }

    pub fn mark_read(&self) {
        self.read.set(true);
    }

    pub fn is_read(&self) -> bool {
        self.read.get()
    }

    /// An attribute's value, without counting it as translated.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.find(name).map(|attribute| attribute.value.as_str())
    }

    /// An attribute, which the caller now answers for.
    pub fn take(&self, name: &str) -> Option<&Attribute> {
        self.find(name)
            .inspect(|attribute| attribute.read.set(true))
    }

    fn find(&self, name: &str) -> Option<&Attribute> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name == name)
    }

    /// The children of one kind, each counted as translated when it is reached.
    pub fn take_children(&self, kind: &str) -> impl Iterator<Item = &Self> {
        self.children
            .iter()
            .filter(move |child| child.kind() == kind)
            .inspect(|child| child.mark_read())
    }

    pub fn take_child(&self, kind: &str) -> Option<&Self> {
        self.take_children(kind).next()
    }

    /// The element's text, read as if it were an attribute.
    pub fn take_text(&self) -> Attribute {
        Attribute {
            name: self.kind().to_owned(),
            value: self
                .take_children("")
                .map(|text| text.text.as_str())
                .collect(),
            line: self.take_child("").map_or(self.line, |text| text.line),
            read: Cell::new(true),
        }
    }

    /// This element and everything in it, in the order written.
    pub fn subtree(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.children.iter().rev());
            Some(next)
        })
    }

    pub fn report_unread(&self, notes: &mut Vec<Note>) {
        for attribute in &self.attributes {
            let inert =
                attribute.name.starts_with("doc:") || attribute.name.ends_with(":schemaLocation");
            if !attribute.read.get() && !inert {
                notes.push(Note::new(
                    attribute.line,
                    format!("{attribute} of {self} is not translated"),
                ));
            }
        }
        for child in &self.children {
            if child.is_read() {
                child.report_unread(notes);
            } else {
                notes.push(Note::new(child.line, format!("{child} is not translated")));
            }
        }
    }
}

impl Note {
    pub(super) fn new(line: usize, message: impl AsRef<str>) -> Self {
        Self {
            line,
            message: one_line(message.as_ref()),
            blocking: false,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peek("name").or(self.peek("key")) {
            _ if self.name.is_empty() => write!(f, "the text \"{}\"", self.text),
            Some(name) => write!(f, "<{}> \"{name}\"", self.name),
            None => write!(f, "<{}>", self.name),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=\"{}\"", self.name, self.value.trim())
    }
}
