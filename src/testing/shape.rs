//! Values without their layout: the order of members, trailing zeros, and XML's prefixes and
//! white space.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::decimal::Decimal;
use crate::message::{Json, Kind};
use crate::xml::{self, Document, NodeId};

/// Whether two values that are not both lists, nor both objects, are the same.
pub(super) fn are_alike(one: &Json, other: &Json) -> bool {
    let number = |it: &Json| it.as_str().parse::<Decimal>().ok();
    match (one.kind(), other.kind()) {
        _ if one.as_str() == other.as_str() => true,
        (Kind::Number, Kind::Number) => number(one).is_some_and(|it| Some(it) == number(other)),
        (Kind::String, Kind::String) => {
            let (one, other) = (one.to_text(), other.to_text());
            one == other || Node::parse(&one).is_some_and(|it| Some(it) == Node::parse(&other))
        }
        _ => false,
    }
}

/// A namespace, and a local name.
type Name = (Option<Arc<str>>, String);

#[derive(PartialEq)]
enum Node {
    Text(String),
    Element(Name, BTreeMap<Name, String>, Vec<Node>),
}

impl Node {
    fn parse(text: &str) -> Option<Self> {
        let document = Document::parse(text.trim()).ok()?;
        Self::of(&document, document.root_element())
    }

    fn of(document: &Document, id: NodeId) -> Option<Self> {
        let name = |id: NodeId| {
            let node = &document.nodes[id];
            (node.namespace.clone(), node.local_name().to_owned())
        };
        let node = &document.nodes[id];
        match node.kind {
            xml::Kind::Element => {
                let attributes = document.attributes(id);
                let attributes = attributes.map(|it| (name(it), document.nodes[it].value.clone()));
                let children = (document.children(id)).filter_map(|it| Self::of(document, it));
                Some(Self::Element(
                    name(id),
                    attributes.collect(),
                    children.collect(),
                ))
            }
            xml::Kind::Text if !node.value.trim().is_empty() => {
                Some(Self::Text(node.value.trim().to_owned()))
            }
            _ => None,
        }
    }
}
