//! A flow that is edited between runs: what it holds carries on, or the start is refused.

use std::path::Path;

use gatherer::flow::Flow;
use gatherer::store::MemoryStore;
use gatherer::{Engine, Error};

use crate::support::{read, replay, shown};

/// One of each way to hold a message's `body.word`.
const HOLDERS: [&str; 12] = [
    "type = 'batch'\nsize = 9",
    "type = 'batch'\nsize = 5\nidle = '1h'\ngroup_by = 'body.key'\ncontent = 'body.word'",
    "type = 'batch'\nsize = 9\nmerge.join = '+'",
    "type = 'batch'\nsize = 9\nmerge.by = 'body.word'",
    "type = 'batch'\nsize = 9\nmerge.json = '$.list'",
    "type = 'batch'\nsize = 9\ncontent = 'body.xml'\nmerge.xml = '//b'",
    "type = 'batch'\nsize = 9\nmerge.fields.all.list = 'body.word'",
    "type = 'group'\nsize = 9\ngroup_by = 'body.key'",
    "type = 'group'\ngroup_by = 'body.key'\ndistinct_by = 'body.word'\nquorum = 7\ntimeout = '1h'",
    "type = 'group'\nsize = 9\ngroup_by = 'body.key'\nmerge.fields.all.list = 'body.word'",
    "type = 'rules'\nconfig = 'node.json'\nroute.bypass = 'drop'",
    "type = 'coalesce'\ngroup_by = 'body.key'\npace = '1h'",
];
const OTHERS: [&str; 4] = [
    "type = 'dedupe'\nid = 'body.word'",
    "type = 'split'\njson = '$.list[*]'",
    "type = 'set'\nbody = 'body.word'",
    "type = 'filter'\nwhen = 'true'",
];
const NODE: &str = r#"{ "Name": "node", "OutLink": ["done", "bypass", "failure", "nohit"],
  "Ruleset": [{ "Name": "all", "PatternGroup": [{ "Pattern": ["."] }], "KeyTemplate": "one",
    "Aggregation": [{ "FieldName": "count", "Operation": "count" }],
    "BodyAggregation": { "Operation": "append", "Delimiter": "+" } }] }"#;

fn flow(name: &str, options: &str, folder: &Path) -> Flow {
    std::fs::write(folder.join("node.json"), NODE).unwrap();
    let text = format!("[[step]]\nname = '{name}'\n{options}");
    Flow::parse(&text, folder.join("flow.toml")).unwrap_or_else(|error| panic!("{error}"))
}

/// One run. It gives the records, and leaves nothing undelivered.
async fn run(
    store: &MemoryStore,
    flow: &Flow,
    words: &[&str],
    flush: bool,
) -> Result<String, Error> {
    let engine = Engine::builder().store(store.clone());
    let (running, records) = replay(flow, "flow", &engine).await?;
    for word in words {
        let line = format!(
            r#"{{"key":1,"word":"{word}","list":["{word}"],"xml":"<a><b>{word}</b></a>"}}"#
        );
        running
            .send_all(read(flow, [&*line]))
            .await
            .into_result()
            .unwrap();
    }
    if flush {
        running.flush().await?;
    }
    assert_eq!(running.stats().await?.dead_letters, 0);
    engine.shutdown().await?;
    Ok(shown(&records).join("\n"))
}

/// A store in which the flow holds `middle`. A paced reader lets the first word through.
async fn holding(flow: &Flow) -> MemoryStore {
    let store = MemoryStore::default();
    let left = run(&store, flow, &["first", "middle"], false)
        .await
        .unwrap();
    assert!(!left.contains("middle"), "{left}");
    store
}

#[tokio::test]
async fn any_edit_of_a_step_carries_its_messages_on_or_is_refused_with_the_way_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut faults = Vec::new();
    for before in HOLDERS {
        let original = flow("step", before, folder.path());
        for after in HOLDERS.iter().chain(&OTHERS) {
            let (store, edited) = (holding(&original).await, flow("step", after, folder.path()));
            let (left, wanted) = match run(&store, &edited, &["last"], true).await {
                Ok(left) => (left, ["middle", "last"].as_slice()),
                Err(cause @ (Error::Mismatch { .. } | Error::Orphaned { .. })) => {
                    if before == *after || !cause.to_string().contains("until it") {
                        faults.push(format!("{before:?} to {after:?}: {cause}"));
                    }
                    (
                        run(&store, &original, &[], true).await.unwrap(),
                        ["middle"].as_slice(),
                    )
                }
                Err(other) => panic!("{before:?} to {after:?}: {other}"),
            };
            if !wanted.iter().all(|word| left.contains(word)) || left.contains("failure") {
                faults.push(format!("{before:?} to {after:?}: {left}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn a_step_that_is_renamed_or_moved_to_memory_is_refused_and_keeps_its_messages() {
    let folder = tempfile::tempdir().unwrap();
    for options in HOLDERS {
        let original = flow("step", options, folder.path());
        let store = holding(&original).await;
        for edited in [
            flow("renamed", options, folder.path()),
            flow(
                "step",
                &format!("durable = false\n{options}"),
                folder.path(),
            ),
        ] {
            let error = run(&store, &edited, &[], true)
                .await
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("step `step` has 1 ") && error.contains("abandon"),
                "{error}"
            );
        }
        let left = run(&store, &original, &[], true).await.unwrap();
        assert!(left.contains("middle"), "{options}: {left}");
    }
}

#[tokio::test]
async fn steps_can_be_added_around_one_that_holds_messages() {
    let folder = tempfile::tempdir().unwrap();
    for options in HOLDERS {
        let store = holding(&flow("step", options, folder.path())).await;
        let around = format!(
            "{}\n[[step]]\nname = 'step'\n{options}\n[[step]]\nname = 'after'\ntype = 'batch'\nsize = 1",
            OTHERS[0]
        );
        let left = run(
            &store,
            &flow("before", &around, folder.path()),
            &["last"],
            true,
        )
        .await
        .unwrap();
        assert!(
            left.contains("middle") && left.contains("last"),
            "{options}: {left}"
        );
    }
}
