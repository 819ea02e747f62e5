//! Records compared by structure: without layout, member order or XML prefixes.

use std::collections::BTreeMap;

use gatherer::message::{Json, Kind};
use rust_decimal::Decimal;
use uppsala::{Document, NodeId, NodeKind, QName};

#[derive(Debug, PartialEq)]
enum Shape {
    Other(String),
    Number(Decimal),
    Text(String),
    List(Vec<Shape>),
    Object(BTreeMap<String, Shape>),
    JsonText(Box<Shape>),
    Element(String, BTreeMap<String, String>, Vec<Shape>),
}

/// Whether `got` has each member of `wanted`. A `body` must match whole.
pub fn holds(wanted: &Json, got: &Json) -> bool {
    if wanted.kind() != Kind::Object {
        return of_json(wanted) == of_json(got);
    }
    got.kind() == Kind::Object
        && wanted.members().all(|(name, wanted)| {
            let got = got.get(&name).unwrap_or(Json::NULL);
            match &*name {
                "body" => of_body(&wanted) == of_body(&got),
                _ => holds(&wanted, &got),
            }
        })
}

fn of_json(json: &Json) -> Shape {
    let written = json.as_str();
    match json.kind() {
        Kind::Object => Shape::Object(
            (json.members())
                .map(|(name, value)| (name.to_string(), of_json(&value)))
                .collect(),
        ),
        Kind::Array => Shape::List(json.elements().map(|value| of_json(&value)).collect()),
        Kind::String => Shape::Text(json.to_text().into()),
        _ => (Decimal::from_str_exact(written).or_else(|_| Decimal::from_scientific(written)))
            .map_or_else(|_| Shape::Other(written.into()), Shape::Number),
    }
}

fn of_body(body: &Json) -> Shape {
    let within = |text: &str| {
        if text.trim_start().starts_with(['{', '[']) {
            return Some(Shape::JsonText(of_json(&Json::parse(text).ok()?).into()));
        }
        let document = uppsala::parse(text).ok()?;
        of_node(&document, document.document_element()?)
    };
    (body.text().and_then(|text| within(&text))).unwrap_or_else(|| of_json(body))
}

fn of_node(document: &Document<'_>, node: NodeId) -> Option<Shape> {
    let expand = |name: &QName<'_>| format!("{:?} {}", name.namespace_uri, name.local_name);
    match document.node_kind(node)? {
        NodeKind::Element(element) => Some(Shape::Element(
            expand(&element.name),
            (element.attributes.iter())
                .map(|attribute| (expand(&attribute.name), attribute.value.to_string()))
                .collect(),
            (document.children_iter(node))
                .filter_map(|child| of_node(document, child))
                .collect(),
        )),
        NodeKind::Text(text) | NodeKind::CData(text) if !text.trim().is_empty() => {
            Some(Shape::Text(text.trim().into()))
        }
        _ => None,
    }
}

#[test]
fn only_layout_is_ignored() {
    let check = |wanted, got| holds(&Json::parse(wanted).unwrap(), &Json::parse(got).unwrap());
    assert!(check(r#"{"a":{"b":1.50}}"#, r#"{"a":{"c":0,"b":1.5}}"#));
    assert!(!check(r#"{"a":1}"#, r#"{"a":"1"}"#));
    assert!(!check(r#"{"body":{"b":1}}"#, r#"{"body":{"b":1,"c":0}}"#));
    let xml = r#"{"body":"<a xmlns='u'> <b/></a>"}"#;
    assert!(check(xml, r#"{"body":"<p:a xmlns:p='u'><p:b/></p:a>"}"#));
    assert!(!check(xml, r#"{"body":"<p:a xmlns:p='u'><b/></p:a>"}"#));
}
