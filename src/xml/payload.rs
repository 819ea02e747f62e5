//! Copies of a document's nodes, and a new payload for a SOAP envelope.

use super::document::{Document, Kind, Scope};
use super::fragment::{Fragment, push_markup};
use super::{XPath, XmlError, limits};

/// Those of SOAP 1.1 and 1.2.
pub(crate) const SOAP_NAMESPACES: [&str; 2] = [
    "http://schemas.xmlsoap.org/soap/envelope/",
    "http://www.w3.org/2003/05/soap-envelope",
];

/// The markup of all the matches, fit to go inside an element that has no default namespace. An
/// attribute gives its value. None if nothing matches.
pub(crate) fn markup(document: &Document, path: &XPath) -> Result<Option<String>, XmlError> {
    let mut nodes = path.select(document)?;
    document.keep_outermost(&mut nodes);
    limits::check_inherited(document, &nodes)?;
    let mut markup = String::new();
    for &id in &nodes {
        let node = &document.nodes[id];
        match node.kind {
            Kind::Attribute => {
                let value = node.value.replace('&', "&amp;").replace('<', "&lt;");
                push_markup(&mut markup, &value.replace('>', "&gt;"));
            }
            _ => Fragment::of(document, id).write(&Scope::new(), &mut markup),
        }
    }
    Ok((!nodes.is_empty()).then_some(markup))
}

/// For each match its own text, or the markup of an element that has none.
pub(crate) fn texts<'a>(
    document: &'a Document,
    path: &XPath,
) -> Result<impl Iterator<Item = String> + use<'a>, XmlError> {
    let nodes = path.select(document)?;
    limits::check_inherited(document, &nodes)?;
    Ok(nodes.into_iter().map(|id| {
        if document.nodes[id].kind != Kind::Element {
            return document.nodes[id].value.clone();
        }
        let children = document.children(id).map(|it| &document.nodes[it]);
        let mut text = String::from_iter(
            children
                .filter(|it| it.kind == Kind::Text)
                .map(|it| &*it.value),
        );
        if text.trim_ascii().is_empty() {
            text.clear();
            Fragment::of(document, id).write(&Scope::new(), &mut text);
        }
        text
    }))
}

/// The document with `payload`, if any, as all that its SOAP Body holds. None unless it is an envelope.
pub(crate) fn with_payload(document: &Document, payload: Option<&Document>) -> Option<String> {
    let is_soap = |id: usize, name| {
        let node = &document.nodes[id];
        let namespace = node.namespace.as_deref().unwrap_or_default();
        node.local_name() == name && SOAP_NAMESPACES.contains(&namespace)
    };
    let envelope = Some(document.root_element()).filter(|&id| is_soap(id, "Envelope"))?;
    let body = document
        .children(envelope)
        .find(|&id| is_soap(id, "Body"))?;
    let (source, node) = (&document.source, &document.nodes[body]);
    let start_tag = &source[document.nodes[envelope].span.start..node.content_start];
    let mut text = match start_tag.strip_suffix("/>") {
        Some(unclosed) => format!("{unclosed}>"),
        None => start_tag.to_owned(),
    };
    if let Some(payload) = payload {
        Fragment::of(payload, payload.root_element()).write(&document.scope(body), &mut text);
    }
    let rest = &source[node.span.end..document.nodes[envelope].span.end];
    Some(format!("{text}</{}>{rest}", node.name))
}
