//! The JSON Schema of flows, with each connector's part put in.

use crate::connectors::REGISTRY;

/// The JSON Schema of flows and their test files. It has every connector, built or not.
pub fn schema() -> String {
    // The parts are joined as text, which keeps the order and the layout of their members.
    let mut schema = include_str!("schema.json").to_owned();
    for side in ["input", "output"] {
        let to = |name| format!(r##"{{ "$ref": "#/definitions/{side}.{name}" }}"##);
        let all = Vec::from_iter(REGISTRY.iter().map(|entry| to(entry.name)));
        schema = schema.replace(&to("CONNECTOR"), &all.join(", "));
    }
    let definitions = REGISTRY.iter().map(|entry| {
        let object = entry.schema.trim();
        object[1..object.len() - 1].trim().replace('\n', "\n  ")
    });
    schema.replace(
        r#""CONNECTOR": {}"#,
        &Vec::from_iter(definitions).join(",\n    "),
    )
}
