//! XML that is written in the configuration, as text that means the same on its own.

use crate::import::context::Variable;
use crate::import::element::Element;
use crate::xml::Scope;

/// A piece of a document.
pub(super) enum Markup<'a> {
    /// It is written as it is.
    Tag(String),
    /// The text of an element, not yet escaped.
    Content(&'a str),
    /// The value of an attribute, likewise.
    Value(&'a str),
}

pub(super) fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    text.replace('>', "&gt;").replace('"', "&quot;")
}

/// `outer` has the namespaces that are in force where it is written.
pub(super) fn markup<'a>(element: &'a Element, outer: &Scope, pieces: &mut Vec<Markup<'a>>) {
    if element.name.is_empty() {
        return pieces.push(Markup::Content(&element.text));
    }
    let mut tag = format!("<{}", element.name);
    for (prefix, uri) in &*element.scope {
        // A prefix may also be used in a value, as by `xsi:type`.
        let is_used = || {
            let used = format!("{prefix}:");
            element.subtree().any(|it| it.mentions(&used))
        };
        let is_default_used = || {
            element
                .subtree()
                .any(|it| !it.name.is_empty() && !it.name.contains(':'))
        };
        let is_needed = outer.get(prefix).map_or("", String::as_str) != uri
            && if prefix.is_empty() {
                is_default_used()
            } else {
                is_used()
            };
        if is_needed {
            let colon = if prefix.is_empty() { "" } else { ":" };
            tag.push_str(&format!(" xmlns{colon}{prefix}=\"{}\"", escape(uri)));
        }
    }
    for attribute in &element.attributes {
        tag.push_str(&format!(" {}=\"", attribute.name));
        pieces.extend([Markup::Tag(tag), Markup::Value(&attribute.value)]);
        tag = "\"".into();
    }
    pieces.push(Markup::Tag(tag + ">"));
    for child in &element.children {
        markup(child, &element.scope, pieces);
    }
    pieces.push(Markup::Tag(format!("</{}>", element.name)));
}

/// An element in which nothing is filled in.
pub(super) fn literal(element: &Element) -> String {
    let mut pieces = Vec::new();
    markup(element, &Scope::new(), &mut pieces);
    let written = pieces.into_iter().map(|piece| match piece {
        Markup::Tag(tag) => tag,
        Markup::Content(text) | Markup::Value(text) => escape(text),
    });
    written.collect()
}

/// An empty element that is to hold others. Its namespace gets a prefix, since a default one would
/// also take in those that have none.
pub(super) fn enclosing(element: &Element) -> Variable {
    if !element.children.is_empty() || !element.attributes.is_empty() {
        return Variable::Unknown;
    }
    let (prefix, local_name) = element.name.split_once(':').unwrap_or(("", &element.name));
    let (name, declaration) = match element.scope.get(prefix).filter(|uri| !uri.is_empty()) {
        Some(uri) => {
            let prefix = if prefix.is_empty() { "ns" } else { prefix };
            let declaration = format!(" xmlns:{prefix}=\"{}\"", escape(uri));
            (format!("{prefix}:{local_name}"), declaration)
        }
        None => (local_name.to_owned(), String::new()),
    };
    Variable::Element {
        local_name: local_name.to_owned(),
        start_tag: format!("<{name}{declaration}>"),
        end_tag: format!("</{name}>"),
    }
}
