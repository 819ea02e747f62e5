//! Topics as the input.

use std::time::Duration;

use gatherer::connectors::{Incoming, InputConnector, KafkaServer, KafkaTopics};
use gatherer::{Aggregator, Engine};

use super::*;
use crate::support::broker::block_on;
use crate::support::http::Gate;

#[test]
#[ignore = "needs Kafka"]
fn all_of_a_record_reaches_the_message() {
    let kafka = Kafka::shared();
    kafka.create_with("parts", 2, &json!({"retention.ms": "-1"}));
    let headers = json!([
        ["a", "1"],
        ["a", "2"],
        ["none", null],
        ["offset", "x"],
        ["X-Auth-Token", "t"]
    ]);
    kafka.send("parts", [
        json!({"partition": 1, "key": "k", "value": "{\"n\": 1}", "timestamp": 1000, "headers": headers}),
        json!({"partition": 1, "key": {"hex": "ff00"}, "timestamp": 2000}),
        json!({"partition": 1, "value": ""}),
        json!({"partition": 1, "value": {"hex": "c3"}}),
        json!({"partition": 1, "value": "5", "headers": [["Message-Id", "m"], ["Correlation-Id", "c"]]}),
    ]);
    let folder = reading(kafka, "parts", PASS);
    let mut run = Running::start(&folder, "");
    run.writes(5);
    let found = records(&run.stop().expect(0, "").stdout);
    let headers = json!({
        "a": "1, 2", "none": null, "topic": "parts", "partition": 1, "offset": 0, "timestamp": 1000, "key": "k"
    });
    let first = json!({
        "step": "pass", "outlet": "done", "id": "parts:1:0", "correlation_id": "k", "headers": headers,
        "body": {"n": 1}, "at": "1970-01-01T00:00:01.000Z"
    });
    assert_eq!(found[0], first);
    let tombstone = [
        &found[1]["body"],
        &found[1]["headers"]["tombstone"],
        &found[1]["headers"]["key"],
    ];
    assert_eq!(tombstone, [&json!(null), &json!(true), &json!("hex:ff00")]);
    assert_eq!(
        [&found[2]["error"]["code"], &found[3]["error"]["code"]],
        ["BAD_INPUT"; 2]
    );
    assert_eq!(found[3]["body"], json!({"base64": "ww=="}));
    assert_eq!([&found[4]["id"], &found[4]["correlation_id"]], ["m", "c"]);
}

#[test]
#[ignore = "needs Kafka"]
fn every_compression_is_read_and_a_run_goes_on_inside_a_batch() {
    let kafka = Kafka::shared();
    kafka.create_with("packed", 1, &json!({"retention.ms": "-1"}));
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for (round, codec) in codecs.iter().enumerate() {
        let numbers = round * 3000..(round + 1) * 3000;
        let all =
            Vec::from_iter(numbers.map(|it| json!({"value": it.to_string(), "timestamp": it})));
        kafka.ask(&json!({"do": "send", "name": "packed", "records": all, "compression": codec}));
    }
    let folder = reading(
        kafka,
        "packed",
        &format!("since = '1970-01-01T00:00:00.007Z'\n{PASS}"),
    );
    let mut run = Running::start(&folder, "");
    run.writes(15_000 - 7);
    let expected = Vec::from_iter((7..15_000).map(|it| it.to_string()));
    assert!(run.stop().bodies() == expected.join(" "));
}

#[test]
#[ignore = "needs Kafka"]
fn only_committed_records_are_read_and_the_group_is_told_how_far() {
    let kafka = Kafka::shared();
    kafka.create("mixed", 1);
    kafka.send_in("mixed-aborted", "mixed", [value(-1)]);
    kafka.send_in("mixed-committed", "mixed", [value(1)]);
    kafka.send("mixed", [value(2)]);
    kafka.send_in("mixed-aborted", "mixed", [value(-2)]);
    kafka.end("mixed-committed", "commit");
    let folder = reading(kafka, "mixed", &format!("group = 'monitored'\n{PASS}"));
    let mut run = Running::start(&folder, "--console 0");
    let console = run.console();
    let shows_lag = |lag: &str| {
        let metrics = request(&console, "GET /metrics", &[], "").unwrap().body;
        metrics
            .lines()
            .any(|it| it.contains(r#""mixed:0""#) && it.ends_with(lag))
    };
    wait_until("the open transaction shows as lag", || shows_lag(" 5"));
    assert_eq!(written(&folder), "");
    kafka.end("mixed-aborted", "abort");
    kafka.send_in("mixed-aborted", "mixed", [value(3)]);
    kafka.end("mixed-aborted", "commit");
    wait_until("the group is past the last marker", || {
        kafka.offsets("monitored") == json!({"mixed-0": 8})
    });
    wait_until("there is no lag", || shows_lag(" 0"));
    assert_eq!(run.stop().bodies(), "1 2 3");
}

#[test]
#[ignore = "needs Kafka"]
fn latest_holds_from_the_first_start_and_what_appears_later_is_read_whole() {
    let kafka = Kafka::shared();
    kafka.create("grow.a", 1);
    kafka.create("not.grow.a", 1);
    kafka.send("grow.a", [value(0)]);
    let input = format!(
        "{}\ntopic_pattern = 'grow\\..*'\nsince = 'latest'\ngroup = 'grow'",
        kafka.setting()
    );
    let folder = Folder::with(&format!("[input]\n{input}\n{PASS}"));
    let run = Running::start(&folder, "");
    wait_until("it has stored the end", || {
        kafka.offsets("grow") == json!({"grow.a-0": 1})
    });
    drop(run);
    kafka.send("grow.a", [value(1)]);
    kafka.create("grow.b", 1);
    kafka.send("grow.b", [value(2)]);
    let mut run = Running::start(&folder, "");
    run.writes(2);
    kafka.send("not.grow.a", [value(-1)]);
    kafka.ask(&json!({"do": "grow", "name": "grow.a", "number": 2}));
    kafka.send("grow.a", [in_partition(1, 3)]);
    run.writes(3);
    kafka.create("grow.c", 1);
    kafka.send("grow.c", [value(4)]);
    run.writes(4);
    assert_eq!(run.stop().bodies(), "1 2 3 4");
}

#[test]
#[ignore = "needs Kafka"]
fn a_missing_topic_lost_records_and_a_topic_made_again_each_stop_it_with_the_cause() {
    let kafka = Kafka::shared();
    let folder = reading(kafka, "lossy", PASS);
    let ended = || Running::start(&folder, "").finish();
    ended().expect(1, "Kafka has no topic `lossy`");
    let reads = |count, accept_loss| {
        folder.write(
            "flow.toml",
            flow_reading(
                kafka,
                "lossy",
                &format!("accept_loss = {accept_loss}\n{PASS}"),
            ),
        );
        let mut run = Running::start(&folder, "");
        run.writes(count);
        let bodies = run.stop().bodies();
        folder.write("flow.toml", flow_reading(kafka, "lossy", PASS));
        bodies
    };
    kafka.create("lossy", 1);
    kafka.send("lossy", [value(0)]);
    reads(1, false);
    kafka.send("lossy", (1..4).map(value));
    kafka.ask(&json!({"do": "trim", "name": "lossy", "number": 3}));
    ended().expect(1, "has deleted offsets 1 to 2, which were not read");
    assert_eq!(reads(2, true), "0 3");

    let mut run = Running::start(&folder, "--console 0");
    wait_for_readiness(&run.console(), 200);
    kafka.ask(&json!({"do": "delete", "name": "lossy"}));
    kafka.create("lossy", 1);
    kafka.send("lossy", (10..16).map(value));
    run.finish().expect(1, "was deleted and made again");
    ended().expect(1, "was deleted and made again");
    assert_eq!(reads(8, true), "0 3 10 11 12 13 14 15");
}

/// Partition 1 was written last, with the earliest times, and partition 2 stays empty.
#[test]
#[ignore = "needs Kafka"]
fn a_partition_that_is_read_later_is_not_late_and_an_idle_one_holds_no_window_for_ever() {
    let kafka = Kafka::shared();
    kafka.create("timed", 3);
    let seconds = |partition| (0..=6000).map(move |it| in_partition(partition, it * 1000));
    kafka.send("timed", seconds(0));
    kafka.send("timed", seconds(1));
    let window = "time_unit = 'ms'\n[[step]]\nname = 'minutes'\ntype = 'window'\ntime = 'body'\nlength = '1m'\n\
                  quiet = '1s'\nmerge = { fields = { n = { count = 'body' } } }";
    let folder = reading(kafka, "timed", window);
    let mut run = Running::start(&folder, "");
    run.writes(100);
    assert_eq!(
        run.stop()
            .at("/body/n")
            .split(' ')
            .take(100)
            .collect::<Vec<_>>(),
        ["120"; 100]
    );
}

#[test]
#[ignore = "needs Kafka"]
fn deadlines_wait_for_what_is_in_any_partition() {
    let (kafka, gate) = (Kafka::shared(), Gate::default());
    let far = gate.endpoint();
    kafka.create("halves", 2);
    let rest = format!(
        "[[step]]\nname = 'first'\ntype = 'filter'\nwhen = 'body < 10'\nroute = {{ done = ['pairs', 'far'] }}\n\
         [[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body'\nsize = 2\ntimeout = '1s'\n\
         [output.far]\nhttp = '{}'\ntimeout = '1h'\nbacklog = 5",
        far.url
    );
    kafka.send("halves", (0..10).map(|it| in_partition(0, it)));
    kafka.send("halves", (0..20_000).map(|_| in_partition(0, 10)));
    kafka.send("halves", (0..9).map(|it| in_partition(1, it)));
    let folder = reading(kafka, "halves", &rest);
    let mut run = Running::start(&folder, "");
    far.gets(1);
    std::thread::sleep(Duration::from_secs(2));
    gate.open();
    run.writes(10);
    let pairs = Vec::from_iter((0..9).map(|it| format!("[{it},{it}]")));
    assert_eq!(run.stop().bodies(), format!("{} [9]", pairs.join(" ")));
}

#[test]
#[ignore = "needs Kafka"]
fn a_chain_of_the_library_takes_each_record_once_and_keeps_what_it_refuses() {
    let (kafka, state) = (Kafka::shared(), tempfile::tempdir().unwrap());
    kafka.create("library", 1);
    let server = KafkaServer::new(kafka.brokers[0].address());
    let input = InputConnector::Kafka(KafkaTopics::new(server, ["library"]));
    // Runs until the chain has this many open items and dead letters.
    let run_until = |expected: (u64, usize)| {
        block_on(async {
            let (engine, mut receiver) = (Engine::open(&state).unwrap(), input.open().unwrap());
            let pairs = Aggregator::groups("pairs", |number: &u32| number / 10).max_size(2);
            let pairs = pairs
                .on_complete(|_| async {})
                .into_chain()
                .wait_for(&receiver.progress());
            let pairs = pairs.start(&engine).await.unwrap();
            let counts = async || {
                let letters = pairs.dead_letters(.., 100).await.unwrap().len();
                (pairs.stats().await.unwrap().steps[0].open_items, letters)
            };
            let reached = async {
                while counts().await != expected {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            let read = |it: &Incoming| Ok(vec![it.text()?.parse().unwrap()]);
            receiver.run(&pairs, read, reached).await.unwrap();
            assert_eq!(counts().await, expected);
            engine.shutdown().await.unwrap();
        });
    };
    kafka.send("library", [11, 12, 13, 21].map(value));
    run_until((1, 1));
    kafka.send("library", [value(31)]);
    run_until((2, 1));
}
