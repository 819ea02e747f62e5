//! Results recorded from QBroker itself.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;

/// JSON and XML without their layout.
fn structure(body: &str) -> Value {
    if body.starts_with('<') {
        let lines = body.lines().filter(|line| !line.starts_with("<?xml"));
        return lines.map(str::trim).collect::<String>().into();
    }
    serde_json::from_str(body)
        .ok()
        .filter(|_| body.starts_with(['{', '[']))
        .unwrap_or_else(|| body.into())
}

#[test]
fn every_recorded_case_gives_its_result() {
    let cases: Vec<_> =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/qbroker"))
            .unwrap()
            .collect();
    assert!(!cases.is_empty());
    for path in cases.into_iter().map(|entry| entry.unwrap().path()) {
        let case = parse(&fs::read_to_string(&path).unwrap());
        let inputs = case["input"].as_array().unwrap().iter().enumerate();
        let envelopes =
            inputs.map(|(id, input)| with(json!({"id": id}), input.clone()).to_string());
        let inputs: Vec<_> = envelopes
            .map(|envelope| Message::from_envelope(&envelope).unwrap())
            .collect();
        let out = run_loaded(
            &load(&case["node"]),
            &inputs,
            case["until"].as_i64().unwrap(),
        );

        let done = out.on("done").zip(out.bodies()).map(|(message, body)| {
            let mut headers = parse(message.headers.as_str());
            headers.as_object_mut().unwrap().remove("JMSTimestamp");
            json!({"headers": headers, "body": structure(&body)})
        });
        let got = json!({"done": done.collect::<Vec<_>>(), "bypass": out.ids("bypass"), "failure": out.ids("failure"), "nohit": out.ids("nohit")});
        let mut expected = case["expect"].clone();
        for done in expected["done"].as_array_mut().unwrap() {
            done["body"] = structure(done["body"].as_str().unwrap());
        }
        assert_eq!(got, expected, "{}", path.display());
    }
}
