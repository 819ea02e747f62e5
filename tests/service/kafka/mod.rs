//! Apache Kafka, checked with Apache's own clients.

#[cfg(feature = "cluster")]
mod cluster;
mod crashes;
mod input;
mod output;
mod security;

use serde_json::{Value, json};

use crate::command::Folder;
use crate::support::http::request;
use crate::support::kafka::{Kafka, value};
use crate::support::running::{PASS, Running, records, written};
use crate::support::wait_until;

/// A flow that reads `topic`. `rest` may begin with further keys of `[input]`.
fn reading(kafka: &Kafka, topic: &str, rest: &str) -> Folder {
    Folder::with(&flow_reading(kafka, topic, rest))
}

fn flow_reading(kafka: &Kafka, topic: &str, rest: &str) -> String {
    format!("[input]\n{}\ntopics = ['{topic}']\n{rest}", kafka.setting())
}

/// A step that passes all to the output `far`, which has these further keys.
fn passing_to(kafka: &Kafka, keys: &str) -> String {
    format!(
        "{PASS}route = {{ done = 'far' }}\n[output.far]\n{}\n{keys}\n",
        kafka.setting()
    )
}

fn in_partition(partition: u32, body: impl ToString) -> Value {
    json!({"partition": partition, "value": body.to_string()})
}

fn values(records: &[Value]) -> Vec<&str> {
    Vec::from_iter(
        records
            .iter()
            .map(|it| it["value"].as_str().unwrap_or("(null)")),
    )
}

/// The host and port of a run's console.
fn wait_for_readiness(console: &str, status: u16) {
    wait_until(&format!("/readyz gives {status}"), || {
        request(console, "GET /readyz", &[], "").unwrap().status() == status
    });
}

#[test]
fn every_flow_in_the_manual_passes_the_check() {
    let manual = include_str!("../../../docs/kafka.md").replace('\r', "");
    let flows = Vec::from_iter(manual.split("```toml\n").skip(1));
    assert!(flows.len() > 1);
    for flow in flows {
        let checked = Folder::with(flow.split_once("```").unwrap().0).call("check flow.toml", "");
        assert!(
            !checked.expect(0, "").stderr.contains("warning"),
            "{}",
            checked.stderr
        );
    }
}

#[test]
fn settings_that_cannot_work_are_named() {
    let output = "[output.far]\nkafka = 'a'\n";
    for (input, rest, words) in [
        ("kafka = 'a'", "", "`topics` or `topic_pattern` is missing"),
        (
            "kafka = 'http://a'\ntopics = 'a'",
            "",
            "host:port or tls://host:port",
        ),
        ("kafka = 'a'\ntopics = ['a b']", "", "a topic's name"),
        ("kafka = 'a'\ntopic_pattern = 'a)('", "", "unopened group"),
        (
            "kafka = 'a'\ntopics = 'a'\nsince = 'now'",
            "",
            r#""earliest", "latest" or a time"#,
        ),
        (
            "kafka = 'a'\ntopics = 'a'",
            "[[step]]\nname = 'once'\ntype = 'dedupe'",
            "records that share a key",
        ),
        ("", output, "`topic`"),
        (
            "",
            &format!("{output}topic = 'a/{{{{ id }}}}'"),
            "a topic's name",
        ),
    ] {
        let folder = Folder::with(&format!("[input]\n{input}\n{PASS}{rest}"));
        folder.call("check flow.toml", "").expect(2, words);
    }
}
