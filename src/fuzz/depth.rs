//! Text that nests or chains far too deep for a parser that recurses. An overflow ends the process.

use super::mutation::deepen;
use crate::Time;
use crate::expression::{Expression, Scope};
use crate::message::{Json, JsonPath, Message};
use crate::xml::{Document, Namespaces, XPath};

#[test]
fn expressions() {
    let message = Message::new(Json::NULL);
    let shapes = [
        ["(", "id", ")"],
        ["[", "id", "]"],
        ["{'a':", "id", "}"],
        ["md5(", "id", ")"],
        ["not ", "id", ""],
        ["- ", "now", ""],
        ["", "now", "+1"],
        ["", "now", "<1"],
        ["", "id", " or id"],
        ["", "body", ".a"],
        ["", "body", "[0]"],
        ["", "id", "|upper"],
        ["1 if body else ", "id", ""],
    ];
    deepen(&shapes, |text| {
        let expression = Expression::parse(text, &Namespaces::default());
        (expression.map(|expression| expression.value(Scope::of(&message, Time::EPOCH)))).is_ok()
    });
}

#[test]
fn xml_and_its_paths() {
    let document = Document::parse("<a><a/></a>").unwrap();
    let shapes = [
        ["(", "a", ")"],
        ["a[", "a", "]"],
        ["not(", "a", ")"],
        ["-", "1", ""],
        ["", "1", "+1"],
        ["", "a", "|a"],
        ["", "a", " or a"],
        ["", "a", "/a"],
        ["", "a", "[1]"],
    ];
    deepen(&shapes, |text| {
        (XPath::as_written(text).map(|path| path.first(&document))).is_ok()
    });
    let path = XPath::as_written("string(/*)").unwrap();
    deepen(&[["<a>", "x", "</a>"]], |text| {
        (Document::parse(text).map(|document| path.first(&document))).is_ok()
    });
}

#[test]
fn json_paths() {
    let root = Json::parse(r#"{"a":{"a":1}}"#).unwrap();
    let shapes = [
        ["(", "@", ")"],
        ["@[?", "@", "]"],
        ["!(", "@", ")"],
        ["", "@", "||@"],
        ["", "@", ".a"],
    ];
    deepen(&shapes, |text| {
        (JsonPath::parse(&format!("$[?{text}]")).map(|path| path.find(&root))).is_ok()
    });
}
