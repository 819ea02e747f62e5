//! Each input is in exactly one output, whoever is killed.

use std::time::Duration;

use super::*;

const ROUNDS: u64 = 16;
const A_ROUND: u64 = 3000;
/// No output may hold it: it is aborted, or compacted away.
const POISON: i64 = -1;

/// Sends a round's numbers: some plainly, and some in a transaction that overlaps an aborted one.
fn send_round(kafka: &Kafka, round: u64) {
    let keyed = |number: u64| json!({"key": number.to_string(), "value": number.to_string()});
    let poison =
        || (0..50).map(|it| json!({"key": format!("poison {it}"), "value": POISON.to_string()}));
    let (start, middle) = (round * A_ROUND, round * A_ROUND + A_ROUND / 2);
    kafka.send_in("aborted", "numbers", poison());
    kafka.send_in("committed", "numbers", (start..middle).map(keyed));
    kafka.send("numbers", (middle..start + A_ROUND).map(keyed));
    kafka.send_in("aborted", "numbers", poison());
    kafka.end("aborted", "abort");
    kafka.end("committed", "commit");
}

/// A flow from `numbers` to `batches`, at the brokers that this key names.
fn gathering(brokers: &str) -> String {
    format!(
        "[input]\n{brokers}\ntopics = ['numbers']\n\
         [[step]]\nname = 'live'\ntype = 'filter'\nwhen = 'not headers.tombstone'\n\
         [[step]]\nname = 'batches'\ntype = 'batch'\ngroup_by = 'body % 11'\nsize = 7\ntimeout = '300ms'\n\
         route = {{ done = 'far', partial = 'far' }}\n\
         [output.far]\n{brokers}\ntopic = 'batches'\nformat = 'body'\nmax_backoff = '1s'"
    )
}

/// The numbers in all the batches that are committed, in order.
fn gathered(kafka: &Kafka) -> Vec<i64> {
    let batches = kafka.read("batches");
    let lists = values(&batches)
        .into_iter()
        .map(|it| serde_json::from_str::<Vec<i64>>(it).unwrap());
    let mut numbers = Vec::from_iter(lists.flatten());
    numbers.sort_unstable();
    numbers
}

#[test]
#[ignore = "needs Kafka"]
fn each_input_is_in_one_output_while_we_are_killed_and_while_the_broker_is() {
    let (kafka, mut random) = (Kafka::start(|_| Vec::new()), fastrand::Rng::with_seed(19));
    let compacted =
        json!({"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0"});
    kafka.create_with("numbers", 3, &compacted);
    kafka.create("batches", 2);
    let stale = (0..A_ROUND)
        .step_by(7)
        .map(|it| json!({"key": it.to_string(), "value": POISON.to_string()}));
    kafka.send("numbers", stale);
    send_round(&kafka, 0);
    wait_until("the input is compacted", || {
        // Only a segment that a later record has closed is compacted.
        kafka.send(
            "numbers",
            (0..3).map(|it| json!({"partition": it, "key": "tombstone"})),
        );
        !values(&kafka.read("numbers")).contains(&&*POISON.to_string())
    });
    let folder = Folder::with(&gathering(&kafka.setting()));
    for round in 1..ROUNDS {
        let mut run = Running::start(&folder, "--console 0");
        let console = run.console();
        wait_for_readiness(&console, 200);
        send_round(&kafka, round);
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        if round % 7 == 0 {
            kafka.kill();
            wait_for_readiness(&console, 503);
            kafka.revive();
            let sent = ((round + 1) * A_ROUND) as usize;
            wait_until("it goes on by itself", || gathered(&kafka).len() >= sent);
        }
        drop(run);
        let _run = Running::start(&folder, "");
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
    }
    let run = Running::start(&folder, "--grace 1h");
    let all = Vec::from_iter(0..(ROUNDS * A_ROUND) as i64);
    wait_until("all are out", || gathered(&kafka).len() >= all.len());
    assert_eq!(run.stop().expect(0, "").stdout, "");
    assert!(gathered(&kafka) == all);
}

/// Each broker fails in turn, so every leader and both coordinators move.
#[test]
#[ignore = "needs Kafka"]
fn each_input_is_in_one_output_while_one_of_three_brokers_is_killed_or_hangs() {
    let (kafka, mut random) = (Kafka::replicated(), fastrand::Rng::with_seed(19));
    kafka.create("numbers", 6);
    kafka.create("batches", 6);
    let (folder, mut rounds) = (Folder::with(""), 0);
    let mut send_during = |fault: &dyn Fn()| {
        std::thread::scope(|scope| {
            scope.spawn(|| (rounds..rounds + 2).for_each(|it| send_round(&kafka, it)));
            std::thread::sleep(Duration::from_millis(random.u64(200..700)));
            fault();
        });
        send_round(&kafka, rounds + 2);
        rounds += 3;
        let all = Vec::from_iter(0..(rounds * A_ROUND) as i64);
        wait_until("it goes on by itself", || {
            gathered(&kafka).len() >= all.len()
        });
        assert!(gathered(&kafka) == all, "{}", folder.read("log"));
    };
    for broker in &kafka.brokers {
        // The run must find the others by itself.
        let named = format!("kafka = '{}'", broker.address());
        folder.write("flow.toml", gathering(&named));
        let mut run = Running::start(&folder, "--console 0");
        wait_for_readiness(&run.console(), 200);
        send_during(&|| kafka.rebalance());
        send_during(&|| broker.kill());
        broker.revive();
    }
    folder.write("flow.toml", gathering(&kafka.setting()));
    let mut run = Running::start(&folder, "--console 0");
    wait_for_readiness(&run.console(), 200);
    send_during(&|| kafka.rebalance());
    send_during(&|| kafka.brokers[0].signal("STOP"));
    // It wakes as the leader that it was, with our old requests waiting.
    send_during(&|| kafka.brokers[0].signal("CONT"));
    assert_eq!(run.stop().expect(0, "").stdout, "");
}

/// As after a power cut with one replica, or an unclean election.
#[test]
#[ignore = "needs Kafka"]
fn a_log_that_was_cut_and_has_grown_again_is_not_skipped() {
    let kafka = Kafka::start(|_| Vec::new());
    kafka.create("cut", 1);
    kafka.send("cut", [value(1)]);
    let kept = kafka.segment("cut").metadata().unwrap().len();
    kafka.send("cut", [2, 3].map(value));
    let folder = reading(&kafka, "cut", PASS);
    Running::start(&folder, "").writes(3);
    kafka.kill();
    kafka.segment("cut").set_len(kept).unwrap();
    kafka.revive();
    kafka.send("cut", [11, 12, 13].map(value));
    let ended = Running::start(&folder, "").finish();
    ended.expect(1, "has lost its records from offset 1 on");
    folder.write(
        "flow.toml",
        flow_reading(&kafka, "cut", &format!("accept_loss = true\n{PASS}")),
    );
    let mut run = Running::start(&folder, "");
    run.writes(6);
    assert_eq!(run.stop().bodies(), "1 2 3 11 12 13");
}
