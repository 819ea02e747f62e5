//! Text that nests or chains far too deep for a parser that recurses. An overflow ends the process.

use gatherer::flow::Flow;
use gatherer::rules::Node;
use serde_json::json;

use super::rules::node;
use crate::support::mutation::deepen;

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
