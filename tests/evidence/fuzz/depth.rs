//! Text that nests or chains far too deep for a parser that recurses. An overflow ends the process.

use gatherer::Time;
use gatherer::expression::{Expression, Scope};
use gatherer::flow::Flow;
use gatherer::message::{Json, JsonPath, Message};
use gatherer::rules::Node;
use gatherer::xml::{Document, Namespaces, XPath};
use serde_json::json;

use super::rules::node;

/// Gives `accepts` each shape at rising depths. It must take the shallowest, and may refuse the rest.
fn deepen(shapes: &[[&str; 3]], accepts: impl Fn(&str) -> bool) {
    for [open, middle, close] in shapes {
        let accepted = [1, 30, 120, 500, 10_000].map(|depth| {
            println!("{open}{middle}{close} at {depth}");
            accepts(&[&open.repeat(depth), *middle, &close.repeat(depth)].concat())
        });
        assert!(accepted[0], "{open}{middle}{close}");
    }
}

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
        let expression = Expression::parse(text, &Namespaces::new());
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

#[test]
fn flows_and_nodes() {
    let filter = "[[step]]\nname = 's'\ntype = 'filter'\nwhen = 'true'\n";
    deepen(&[["[", "1", "]"], ["{a=", "1", "}"]], |text| {
        let error = Flow::parse(&format!("{filter}extra = {text}"), "flow.toml").unwrap_err();
        error.to_string().contains("extra")
    });
    let plain = node(json!({ "Extra": 0 }));
    deepen(&[["[", "1", "]"], ["{\"a\":", "1", "}"]], |text| {
        Node::load(&plain.replace(":0", &format!(":{text}"))).is_ok()
    });
    deepen(&[["(", "a", ")"], ["(?=", "a", ")"]], |text| {
        Node::load(&node(json!({ "KeySubstitution": format!("s/{text}/b/") }))).is_ok()
    });
    deepen(
        &[["(", "1", ")"], ["", "1", "+1"], ["1>0?", "1", ":1"]],
        |text| {
            let merge = json!({ "Operation": "merge", "JSONPath": format!(".a[{text}]") });
            Node::load(&node(json!({ "BodyAggregation": merge }))).is_ok()
        },
    );
}

#[test]
fn imports() {
    let validator = |id: &str| format!("<idempotent-message-validator idExpression=\"#[{id}]\"/>");
    let shapes = [
        ["(", "payload", ")"],
        ["", "payload", ".a"],
        ["", "payload", " ++ payload"],
        ["!", "payload", ""],
    ];
    deepen(&shapes, |text| {
        gatherer::import::translate(&validator(text)).is_ok()
    });
    deepen(
        &[["<foreach>", &validator("payload"), "</foreach>"]],
        |text| gatherer::import::translate(text).is_ok(),
    );
}
