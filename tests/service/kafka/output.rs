//! A topic as an output.

use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::support::running::run_over;

fn letters(folder: &Folder) -> String {
    folder.ask("dead-letters list state --json")
}

/// Another folder with the same flow and the same state.
fn copy_of(folder: &Folder) -> Folder {
    let copy = Folder::with(&folder.read("flow.toml"));
    fs::create_dir(copy.path("state")).unwrap();
    for file in fs::read_dir(folder.path("state"))
        .unwrap()
        .map(Result::unwrap)
    {
        if file.file_type().unwrap().is_file() {
            fs::copy(file.path(), copy.path("state").join(file.file_name())).unwrap();
        }
    }
    copy
}

#[test]
#[ignore = "needs Kafka"]
fn a_key_goes_to_the_partition_that_java_gives_it() {
    let kafka = Kafka::shared();
    let keys = Vec::from_iter((0..300).map(|it| format!("{}{it}", "é-".repeat(it % 5))));
    kafka.create("by-java", 7);
    kafka.create("by-us", 7);
    kafka.send(
        "by-java",
        keys.iter().map(|key| json!({"key": key, "value": "1"})),
    );
    kafka.send(
        "by-java",
        [json!({"key": {"hex": "00000080"}, "value": "1"})],
    );
    let folder = reading(kafka, "by-java", &passing_to(kafka, "topic = 'by-us'"));
    let _run = Running::start(&folder, "");
    let places = |records: Vec<Value>| {
        BTreeMap::from_iter(
            records
                .iter()
                .map(|it| (it["key"].to_string(), it["partition"].as_u64())),
        )
    };
    assert_eq!(
        places(kafka.read_at_least("by-us", keys.len() + 1)),
        places(kafka.read("by-java"))
    );
}

#[test]
#[ignore = "needs Kafka"]
fn templates_give_the_topic_the_key_and_the_headers() {
    let kafka = Kafka::shared();
    kafka.create("region.eu", 1);
    kafka.create("region.us", 1);
    let keys = "topic = 'region.{{ headers.region }}'\nkey = '{{ headers.key }}'\nformat = 'body'\n\
                headers = { note = '{{ headers.note }}', 'content-type' = 'x/y' }";
    let folder = Folder::with(&format!(
        "[input]\nformat = 'envelope'\n{}",
        passing_to(kafka, keys)
    ));
    let lines = [
        json!({"id": "a", "headers": {"region": "eu", "key": "k", "note": "two\nlines"}, "body": {"n": 1}}),
        json!({"id": "b", "headers": {"region": "mars"}, "body": 2}),
        json!({"id": "c", "headers": {"region": "a/b"}, "body": 3}),
        json!({"id": "d", "headers": {"region": "us"}, "body": "text"}),
        json!({"id": "e", "headers": {"region": "us", "key": "gone"}, "body": null}),
    ];
    run_over(&folder, &lines.map(|it| format!("{it}\n")).concat());
    let headers = json!({"Message-Id": "a", "Correlation-Id": "a", "note": "two\nlines", "content-type": "x/y"});
    let expected =
        json!({"partition": 0, "offset": 0, "key": "k", "value": r#"{"n":1}"#, "headers": headers});
    assert_eq!(kafka.read_at_least("region.eu", 1), [expected]);
    let us = kafka.read_at_least("region.us", 2);
    assert_eq!(
        (values(&us), &us[0]["key"]),
        (vec!["text", "(null)"], &Value::Null)
    );
    let letters = letters(&folder);
    assert!(
        letters.contains("Kafka has no topic `region.mars`"),
        "{letters}"
    );
    assert!(
        letters.contains("`region.a/b` is not a topic's name"),
        "{letters}"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_that_is_too_large_or_has_no_key_is_a_dead_letter_and_the_rest_keep_their_order() {
    let kafka = Kafka::shared();
    let settings = json!({"max.message.bytes": "5000", "cleanup.policy": "compact"});
    kafka.create_with("narrow", 1, &settings);
    let folder = Folder::with(&passing_to(
        kafka,
        "topic = 'narrow'\nformat = 'body'\nkey = '{{ body.key }}'",
    ));
    let line = |number: usize| match number {
        100 => json!({"key": number, "pad": "x".repeat(6000)}),
        200 => json!({"key": number, "pad": "x".repeat(2 << 20)}),
        300 => json!({}),
        _ => json!({"key": number}),
    };
    run_over(
        &folder,
        &String::from_iter((0..400).map(|it| format!("{}\n", line(it)))),
    );
    let taken = (0..400).filter(|it| ![100, 200, 300].contains(it));
    let expected = Vec::from_iter(taken.map(|it| line(it).to_string()));
    assert_eq!(values(&kafka.read_at_least("narrow", 397)), expected);
    let letters = letters(&folder);
    assert_eq!(
        letters
            .matches("too many for Kafka's topic `narrow`")
            .count(),
        2
    );
    assert_eq!(letters.matches("refused it: Compacted topic").count(), 1);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_missing_is_named_at_the_start() {
    let folder = Folder::with(&passing_to(Kafka::shared(), "topic = 'absent'"));
    let ended = run_over(&folder, "1\n");
    assert!(
        ended.status != Some(0) && ended.stderr.contains("Kafka has no topic `absent`"),
        "{}",
        ended.stderr
    );
}

#[test]
#[ignore = "needs Kafka"]
fn an_output_that_was_a_file_can_become_a_topic() {
    let kafka = Kafka::shared();
    kafka.create("after-a-file", 1);
    let to_a_file = format!("{PASS}route = {{ done = 'far' }}\n[output.far]\nfile = 'far.jsonl'");
    let folder = Folder::with(&to_a_file);
    folder.run("--state state", "1\n").expect(0, "");
    let to_a_topic = passing_to(kafka, "topic = 'after-a-file'\nformat = 'body'");
    folder.write("flow.toml", to_a_topic);
    folder.run("--state state", "2\n").expect(0, "");
    assert_eq!(values(&kafka.read_at_least("after-a-file", 1)), ["2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_a_record_once_chose_can_be_deleted() {
    let kafka = Kafka::shared();
    kafka.create("chosen.1", 1);
    kafka.create("chosen.2", 1);
    let folder = Folder::with(&passing_to(
        kafka,
        "topic = 'chosen.{{ body }}'\nformat = 'body'",
    ));
    folder.run("--state state", "1\n").expect(0, "");
    kafka.ask(&json!({"do": "delete", "name": "chosen.1"}));
    folder.run("--state state", "2\n").expect(0, "");
    assert_eq!(values(&kafka.read_at_least("chosen.2", 1)), ["2"]);
}

/// A copy of the state from before a transaction is what a crash just after that transaction leaves.
#[test]
#[ignore = "needs Kafka"]
fn the_last_transaction_is_not_repeated_and_an_older_state_is_refused() {
    let kafka = Kafka::shared();
    kafka.create_with("once", 1, &json!({"max.message.bytes": "1000"}));
    let rest = passing_to(kafka, "topic = 'once'\nformat = 'body'");
    let folder = Folder::with(&format!("[input]\nid = 'body'\n{rest}"));
    run_over(&folder, "1\n").expect(0, "");
    let [crashed, recent, backup] = [(); 3].map(|()| copy_of(&folder));
    let input = format!("2\n\"{}\"\n3\n", "x".repeat(2000));
    folder.run("--state state", &input);
    // It is as far behind as a crash leaves a state, but its next results are others.
    recent.write("more", "101\n102\n103\n104\n");
    Running::start(&recent, "more").says("it is a backup or an old copy");
    crashed.write("more", &input);
    Running::start(&crashed, "more").finish();
    crashed.run("--state state", "4\n");
    assert_eq!(
        values(&kafka.read_at_least("once", 4)),
        ["1", "2", "3", "4"]
    );
    assert!(letters(&crashed).contains("Kafka refused it"));

    backup.write("more", "5\n");
    Running::start(&backup, "more").says("it is a backup or an old copy");
    backup.append("flow.toml", "transactional_id = 'restored'\n");
    Running::start(&backup, "more").finish().expect(0, "");
    assert_eq!(
        values(&kafka.read_at_least("once", 5)),
        ["1", "2", "3", "4", "5"]
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_second_copy_of_a_flow_fences_the_first() {
    let kafka = Kafka::shared();
    kafka.create("fence-in", 1);
    kafka.create("fence-out", 1);
    let rest = passing_to(kafka, "topic = 'fence-out'\nformat = 'body'");
    let old = reading(kafka, "fence-in", &rest);
    let new = reading(kafka, "fence-in", &format!("since = 'latest'\n{rest}"));
    let mut old_run = Running::start(&old, "--console 0");
    let old_console = old_run.console();
    kafka.send("fence-in", [value(1)]);
    kafka.read_at_least("fence-out", 1);
    crate::support::signal(&old_run.child, "STOP");
    let mut new_run = Running::start(&new, "--console 0");
    wait_for_readiness(&new_run.console(), 200);
    kafka.send("fence-in", [value(2)]);
    kafka.read_at_least("fence-out", 2);
    crate::support::signal(&old_run.child, "CONT");
    old_run.says("fenced: another process now writes");
    wait_for_readiness(&old_console, 503);
    kafka.send("fence-in", [value(3)]);
    assert_eq!(
        values(&kafka.read_at_least("fence-out", 3)),
        ["1", "2", "3"]
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_backlog_that_a_quota_keeps_from_going_in_time_goes_in_smaller_transactions() {
    let kafka = Kafka::start(|_| vec!["quota.window.num=2".into()]);
    kafka.create("slow", 1);
    kafka.ask(&json!({"do": "quota", "name": "gatherer", "number": 200_000}));
    let keys = "topic = 'slow'\nformat = 'body'\ntimeout = '8s'\nmax_backoff = '1s'";
    let folder = Folder::with(&passing_to(&kafka, keys));
    let lines = Vec::from_iter((0..300).map(|it| format!("[{it},\"{}\"]", "x".repeat(10_000))));
    folder.write("in", lines.join("\n"));
    let _run = Running::start(&folder, "in");
    assert!(values(&kafka.read_at_least("slow", lines.len())) == lines);
}
