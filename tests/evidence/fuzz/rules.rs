//! QBroker's small languages, each in a node that then runs on mutated values.

use gatherer::Engine;
use gatherer::flow::Flow;
use gatherer::rules::Node;
use serde_json::{Value, json};

use crate::support::mutation::{fuzz, mutant};
use crate::support::{read, replay};

const VALUES: &[&str] = &[
    "12",
    "-0.5e1",
    "0x1.8p1",
    "(1 + 2) * 3 > 4 ? 5 % 2 : 6 / 7",
    "a.b!\\.!é",
    "a%20b+c\nline",
    "2024-02-29 13:14:15.678 EST",
    "Thu, 1 Feb 24 1:02 PM +0100",
    r#"{"a":[{"id":2},{"id":3}],"b":{"c":1}}"#,
];

pub fn node(options: Value) -> String {
    let mut rule = json!({
        "Name": "rule",
        "PatternGroup": [{ "Pattern": ["^"] }],
        "KeyTemplate": "key",
        "Aggregation": [{ "FieldName": "count", "Operation": "count" }],
    });
    rule.as_object_mut()
        .unwrap()
        .extend(options.as_object().unwrap().clone());
    json!({ "Name": "node", "OutLink": ["a", "b", "c", "d"], "Ruleset": [rule] }).to_string()
}

/// The engine would turn a panic into a failure or a dead letter, so those are looked for.
fn fuzz_option(samples: &[&str], tries: usize, options: impl Fn(&str) -> Value) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    fuzz(samples, tries, |text, random| {
        let Ok(flow) = Flow::parse(&node(options(text)), "node.json") else {
            return false;
        };
        let envelope = |value| json!({ "headers": { "v": value }, "body": value }).to_string();
        let lines: Vec<_> = (0..24).map(|_| envelope(mutant(VALUES, random))).collect();
        runtime.block_on(async {
            let engine = Engine::in_memory();
            let (running, records) = replay(&flow, "flow", &engine).await.unwrap();
            let messages = read(&flow, lines.iter().map(String::as_str));
            running.send_all(messages).await.into_result().unwrap();
            running.flush().await.unwrap();
            let letters = running.dead_letters(.., 1).await.unwrap();
            assert!(letters.is_empty(), "{letters:?} from {lines:?}");
            engine.shutdown().await.unwrap();
            for message in records.try_iter().map(|addressed| addressed.record.message) {
                let panicked = message
                    .error
                    .as_ref()
                    .is_some_and(|error| error.code == "PANIC");
                assert!(!panicked, "{message:?}");
            }
        });
        true
    });
}

#[test]
fn substitutions() {
    let samples = [
        r"s/^(\w+)\.(?=b)(.)\1?$/\U$1\E-\u$2$&/gm",
        r"s/[^\d\s]{2,}|\//é/g",
        "s//*=-3/e",
        "s//%=1.5/e",
        "s///=7/e",
        "s//~=yyyy-MM-dd HH:mm:ss.SSS zz/e",
        "s//#=EEE, d MMM ''yy h:mm a Z 'at' D w/e",
        "s//?=[0,100]15/e",
        "s//:=eval/e",
        "s//:=pow 2.5/e",
        "s//:=gsub !/e",
        "s//:=decode/e",
        "s//:=chop/e",
        "s//:=abs/e",
    ];
    fuzz_option(
        &samples,
        300,
        |text| json!({ "KeyTemplate": "##v##", "KeySubstitution": text }),
    );
}

#[test]
fn selectors_and_templates() {
    let samples = [
        "[10,20)",
        "(-9.5,)",
        r"(?i)^[a-z\]]+\d{1,2}$",
        "##v##-##JMSDate####body##",
    ];
    fuzz_option(&samples, 100, |text| {
        let test = if text.starts_with(['[', '(']) && text.contains(',') {
            json!([text])
        } else {
            json!(text)
        };
        json!({ "JMSPropertyGroup": [{ "v": test }], "KeyTemplate": text })
    });
}

#[test]
fn time_patterns_and_numbers() {
    let samples = [
        "yyyy-MM-dd HH:mm:ss.SSS zz",
        "EEE, d MMM yy h:mm a Z",
        "yyyyDDDkkKKuFWG'x'X",
    ];
    fuzz_option(&samples, 100, |text| {
        let operation = ["tmax", "sum", "dmin"][text.len() % 3];
        json!({ "Aggregation": [{ "FieldName": "v", "Operation": operation, "TimePattern": text }] })
    });
}

#[test]
fn json_paths() {
    let samples = [".a", ".b.c", ".a[-1]", ".a[1+1]", ".a[#{id} == 2]", "."];
    fuzz_option(
        &samples,
        100,
        |text| json!({ "BodyAggregation": { "Operation": "merge", "JSONPath": text } }),
    );
}

#[test]
fn whole_nodes() {
    let formatter =
        json!([{ "FieldName": "v", "Template": ["##v##"], "Substitution": ["s/a/b/"] }]);
    let text =
        node(json!({ "TimeToLive": "60", "SessionSize": "2", "FormatterArgument": formatter }));
    fuzz(&[&text], 1000, |text, _| {
        Node::load(text).map_err(|error| error.to_string()).is_ok()
    });
}
