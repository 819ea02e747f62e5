//! Limits that keep the work on a document in proportion to its length.
//!
//! The parser compares each attribute with all before it, searches the declarations in scope for
//! each prefix, and copies a namespace's name for each node in it.

use std::borrow::Cow;

use super::XmlError;
use super::document::{Document, NodeId};

/// On one element, with its namespace declarations.
const MAX_ATTRIBUTES: usize = 1024;
/// On one element and its ancestors together.
const MAX_NAMESPACES: usize = 512;
const MAX_NAMESPACE_BYTES: usize = 1024;
/// For the namespaces that a merge keeps with the matches of one document.
const MAX_INHERITED_BYTES: usize = 256 << 20;
/// The memory of one of those, besides its text.
const DECLARATION_BYTES: usize = 64;

/// Counts the attributes of each tag, before the parser sees it. Malformed text is left to the parser.
pub(super) fn check_attributes(source: &str) -> Result<(), XmlError> {
    const NOT_TAGS: [(&str, &str); 3] = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
    let mut rest = source;
    while let Some((_, markup)) = rest.split_once('<') {
        let other =
            (NOT_TAGS.iter()).find_map(|(start, end)| Some((markup.strip_prefix(start)?, end)));
        rest = match other {
            Some((inside, end)) => after(inside, end),
            None => after_tag(markup)?,
        };
    }
    Ok(())
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

fn after_tag(mut rest: &str) -> Result<&str, XmlError> {
    for _ in 0..=MAX_ATTRIBUTES {
        let at = rest.bytes().position(|byte| b"\"'>".contains(&byte));
        let Some(at) = at else { return Ok("") };
        let (mark, following) = (char::from(rest.as_bytes()[at]), &rest[at + 1..]);
        if mark == '>' {
            return Ok(following);
        }
        rest = following.split_once(mark).map_or("", |(_, rest)| rest);
    }
    Err(XmlError::TooManyAttributes(MAX_ATTRIBUTES))
}

/// Checks an element's `declarations`, which bring the number in scope to `in_scope`.
pub(super) fn check_namespaces(
    declarations: &[(Cow<'_, str>, Cow<'_, str>)],
    in_scope: usize,
) -> Result<(), XmlError> {
    if in_scope > MAX_NAMESPACES {
        return Err(XmlError::TooManyNamespaces(MAX_NAMESPACES));
    }
    let is_too_long = |text: &str| text.len() > MAX_NAMESPACE_BYTES;
    match (declarations.iter()).any(|(prefix, uri)| is_too_long(prefix) || is_too_long(uri)) {
        true => Err(XmlError::NamespaceTooLong(MAX_NAMESPACE_BYTES)),
        false => Ok(()),
    }
}

/// Refuses to copy so many nodes with so many namespaces each that memory would run out.
pub(super) fn check_inherited(document: &Document, nodes: &[NodeId]) -> Result<(), XmlError> {
    let mut in_scope: Vec<usize> = Vec::with_capacity(document.nodes.len());
    for node in &document.nodes {
        let own = (node.declarations.iter())
            .map(|(prefix, uri)| DECLARATION_BYTES + prefix.len() + uri.len());
        in_scope.push(node.parent.map_or(0, |parent| in_scope[parent]) + own.sum::<usize>());
    }
    (nodes.iter())
        .try_fold(MAX_INHERITED_BYTES, |room, &id| {
            room.checked_sub(in_scope[id])
        })
        .map(drop)
        .ok_or(XmlError::TooLarge(MAX_INHERITED_BYTES))
}
