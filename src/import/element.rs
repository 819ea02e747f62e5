//! The configuration as a tree that remembers what was read, so that the rest can be reported.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use super::Note;
use super::text::{one_line, pattern};
use crate::xml::{Document, Kind, NodeId, Scope, XmlError};

/// Holds a fragment's elements. An unclosed tag is then reported as meeting `</end-of-file>`.
const OPEN: &str = "<end-of-file>";
const CLOSE: &str = "</end-of-file>";

/// An element, or a run of text, which has no name.
pub(super) struct Element {
    /// As written, with its prefix.
    pub name: String,
    pub line: usize,
    pub children: Vec<Element>,
    /// The namespaces in scope.
    pub scope: Rc<Scope>,
    pub text: String,
    pub attributes: Vec<Attribute>,
    state: Cell<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unread,
    /// Its attributes and children are still to be accounted for.
    Read,
    /// It has a note of its own, which covers all that is in it.
    Explained,
}

pub(super) struct Attribute {
    pub name: String,
    pub value: String,
    pub line: usize,
    read: Cell<bool>,
}

/// Its lines are numbered on from `lines_before`.
pub(super) fn read(xml: &str, lines_before: usize) -> Result<Element, XmlError> {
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
    let line_at = |offset| lines_before + 1 + breaks.partition_point(|&at| at < offset);
    let root = document.root_element();
    Ok(Element::new(&document, root, &line_at, &Rc::default()))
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
    fn new(
        document: &Document,
        id: NodeId,
        line_at: &dyn Fn(usize) -> usize,
        outer: &Rc<Scope>,
    ) -> Self {
        let line = |id: NodeId| {
            let span = &document.nodes[id].span;
            let start = span.end - document.source[span.clone()].trim_ascii_start().len();
            line_at(start)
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
        let scope = match document.nodes[id].declarations.is_empty() {
            true => Rc::clone(outer),
            false => Rc::new(document.scope(id)),
        };
        Self {
            name: document.nodes[id].name.to_string(),
            line: line(id),
            children: document
                .children(id)
                .filter(matters)
                .map(|id| Self::new(document, id, line_at, &scope))
                .collect(),
            scope,
            text: document.nodes[id].value.clone(),
            attributes,
            state: Cell::new(State::Unread),
        }
    }

    /// The name without its prefix, which a fragment does not declare and a file may choose.
    pub fn kind(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }

    pub fn mark_read(&self) {
        self.state.set(State::Read);
    }

    pub fn mark_explained(&self) {
        self.state.set(State::Explained);
    }

    pub fn is_read(&self) -> bool {
        self.state.get() != State::Unread
    }

    /// Counts it and all its attributes as translated.
    pub fn take_all(&self) {
        self.mark_read();
        self.attributes.iter().for_each(|it| it.read.set(true));
    }

    /// The first child of this kind, without counting it as translated.
    pub fn child(&self, kind: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.kind() == kind)
    }

    /// Its text, and the values of its attributes.
    pub fn values(&self) -> impl Iterator<Item = &str> {
        let attributes = self.attributes.iter().map(|it| it.value.as_str());
        attributes.chain([self.text.as_str()])
    }

    /// Whether any of its names or values has this text.
    pub fn mentions(&self, text: &str) -> bool {
        let names = self.attributes.iter().map(|it| it.name.as_str());
        (names.chain([self.name.as_str()]).chain(self.values())).any(|it| it.contains(text))
    }

    /// An attribute's value, without counting it as translated.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.attribute(name)
            .map(|attribute| attribute.value.as_str())
    }

    /// An attribute, which the caller now answers for.
    pub fn take(&self, name: &str) -> Option<&Attribute> {
        self.attribute(name)
            .inspect(|attribute| attribute.read.set(true))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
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
                .map(|text| text.text.trim())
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
            match child.state.get() {
                State::Read => child.report_unread(notes),
                State::Explained => {}
                State::Unread => {
                    notes.push(Note::new(child.line, format!("{child} is not translated")));
                }
            }
        }
    }
}

impl Attribute {
    /// The same attribute, with the value that its expression has.
    pub fn with_value(&self, value: &str) -> Self {
        Self {
            name: self.name.clone(),
            value: value.to_owned(),
            line: self.line,
            read: Cell::new(true),
        }
    }
}

impl Note {
    pub(super) fn new(line: usize, message: impl AsRef<str>) -> Self {
        Self {
            file: None,
            line,
            message: one_line(message.as_ref()),
            blocking: false,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peek("name").or(self.peek("key")) {
            _ if self.name.is_empty() => write!(f, "the text \"{}\"", self.text.trim()),
            Some(name) => write!(f, "<{}> \"{name}\"", self.name),
            None => write!(f, "<{}>", self.name),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value.trim();
        let more = if value.chars().nth(200).is_some() {
            "…"
        } else {
            ""
        };
        write!(f, "{}=\"{value:.200}{more}\"", self.name)
    }
}
