//! A node over time: edits between runs, long sessions, listeners and logs.

use std::fmt::Write;

use serde_json::json;
use tracing::span::{Attributes, Id, Record};

use super::*;
use crate::rules::pending;
use crate::{Code, Retry};

fn folding(operation: &str, more: Value) -> Value {
    rule(with(
        json!({"Aggregation": [{"FieldName": "v", "Operation": operation}]}),
        more,
    ))
}

/// Gives each node its lines in turn, on one store, and then lets the last one's timers fire.
fn run_edits(runs: &[(Value, &[&str])]) -> Output {
    let (state, mut output) = (tempfile::tempdir().unwrap(), Output::default());
    for (number, (node, lines)) in (1..).zip(runs) {
        let until = if number == runs.len() { END } else { 0 };
        output.extend(
            Engine::open(&state).unwrap(),
            &load(node),
            &messages(*lines),
            until,
        );
    }
    output
}

#[test]
fn a_session_goes_on_when_its_rule_moves() {
    let before = folding("sum", json!({}));
    let other = json!({"Name": "other", "JMSPropertyGroup": [{"x": "."}], "Aggregation": [{"FieldName": "x", "Operation": "last"}]});
    let after = node(json!([
        other,
        with(before["Ruleset"][0].clone(), json!({"TimeToLive": 1}))
    ]));
    assert_eq!(
        run_edits(&[(before, &["v=1"]), (after, &["v=2"])]).done(),
        ["v=3"]
    );
}

#[test]
fn a_session_leaves_as_it_stands_when_its_fold_changes_or_its_rule_goes() {
    let (sum, append) = (folding("sum", json!({})), folding("append", json!({})));
    let out = run_edits(&[
        (sum.clone(), &["k=a v=1", "k=a v=2", "k=b v=9"]),
        (append, &["k=a v=x", "k=a v=y"]),
    ]);
    assert_eq!(out.done(), ["v=3", "v=9", "v=xy"]);
    assert_eq!(
        run_edits(&[(sum, &["v=1"]), (node(json!([])), &["v=2"])]).done(),
        ["v=1"]
    );
}

#[test]
fn every_kind_of_state_comes_back_from_a_snapshot() {
    let operations = ["count", "sum", "uniqc", "max", "last"];
    let mut fields = operations
        .map(|name| json!({"FieldName": name, "Operation": name}))
        .to_vec();
    fields.push(json!({"FieldName": "v", "Operation": "avg", "AveragedOver": "count"}));
    let merge = json!({"Operation": "merge", "JSONPath": "."});
    let node = load(&rule(
        json!({"DynamicSession": false, "Aggregation": fields, "BodyAggregation": merge}),
    ));
    let line = |n| {
        format!(
            r#"k={} sum=1 uniqc={} max={n} last=x v=2 |{{"{}":0}}"#,
            n % 2,
            n % 6,
            n % 4
        )
    };
    let inputs = messages((0..600).map(line));
    let (state, mut output) = (tempfile::tempdir().unwrap(), Output::default());
    output.extend(Engine::open(&state).unwrap(), &node, &inputs[..500], 0);
    output.extend(Engine::open(&state).unwrap(), &node, &inputs[500..], END);
    assert_eq!(
        output.done(),
        [
            r#"count=300 sum=300 uniqc=3 max=598 last=x v=2.0 |{"0":0,"2":0}"#,
            r#"count=300 sum=300 uniqc=3 max=599 last=x v=2.0 |{"1":0,"3":0}"#,
        ]
    );
}

#[test]
fn pending_counts_follow_the_sessions_across_a_restart() {
    for dynamic in [true, false] {
        let (source, state) = (
            folding("sum", json!({"DynamicSession": dynamic})),
            tempfile::tempdir().unwrap(),
        );
        Output::default().extend(
            Engine::open(&state).unwrap(),
            &load(&source),
            &messages(["k=a", "k=b", "k=a"]),
            0,
        );
        let (node, engine) = (load(&source), Engine::open(&state).unwrap());
        let pending = || node.pending().collect::<Vec<_>>();
        block_on(async {
            let keep = Listener::from_fn("keep", |_| async {});
            let handle = node
                .extend(Chain::new("test"), "rules")
                .replay(|message| message.at)
                .listener(keep)
                .start(&engine)
                .await
                .unwrap();
            assert_eq!(pending(), [("r", 2)]);
            handle
                .send_all(messages(["k=c", "k=d v=bad"]))
                .await
                .into_result()
                .unwrap();
            assert_eq!(pending(), [("r", 3)]);
            handle.flush().await.unwrap();
            assert_eq!(pending(), [("r", 0)]);
            engine.shutdown().await.unwrap();
        });
    }
}

#[test]
fn listeners_take_their_links_and_the_unheard_become_dead_letters() {
    let node = load(&with(
        folding("sum", json!({})),
        json!({"OutLink": ["OUT", "b", "c", "d"]}),
    ));
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = |name: &'static str| {
        let heard = Arc::clone(&heard);
        Listener::from_fn(name, move |message: Delivery<Message>| {
            heard.lock().unwrap().push(format!(
                "{name} {}",
                message.headers.get("v").unwrap().to_text()
            ));
            async {}
        })
    };
    let engine = Engine::in_memory();
    block_on(async {
        assert!(
            node.actor()
                .listener("nowhere", listener("x"))
                .start(&engine)
                .await
                .is_err()
        );
        let handle = node
            .actor()
            .listener("OUT", listener("one"))
            .listener("done", listener("two"))
            .start(&engine)
            .await
            .unwrap();
        handle
            .send_all(messages(["v=bad", "n=2 v=1", "v=2"]))
            .await
            .into_result()
            .unwrap();
        engine.settle().await.unwrap();
        let letters = handle.dead_letters(.., 10).await.unwrap();
        let unheard: Vec<_> = letters
            .iter()
            .map(|letter| (letter.refusal.code(), letter.item::<Message>().unwrap().id))
            .collect();
        assert_eq!(unheard, [(Code::NoListener, "0".into())]);
        engine.shutdown().await.unwrap();
    });
    heard.lock().unwrap().sort();
    assert_eq!(*heard.lock().unwrap(), ["one 3", "two 3"]);
}

/// QBroker drops an aggregate once its done link has been full for about 50 seconds.
#[test]
fn an_aggregate_waits_for_a_done_link_that_is_stuck() {
    let clock = crate::ManualClock::new(Time::EPOCH);
    let engine = Engine::builder().clock(&clock).in_memory();
    let taken = Arc::new(Mutex::new(None::<Output>));
    let link = Arc::clone(&taken);
    let take = move |message: Delivery<Message>| {
        let mut open = link.lock().unwrap();
        std::future::ready(
            open.as_mut()
                .map(|output| output.0.push(("done".into(), message.into_owned())))
                .ok_or("full"),
        )
    };
    block_on(async {
        let node = load(&folding("sum", json!({"TimeToLive": 1})));
        let listener = Listener::from_fn("slow", take).retry(Retry::forever());
        let handle = node
            .actor()
            .listener("done", listener)
            .start(&engine)
            .await
            .unwrap();
        handle
            .send_all(messages(["v=7"]))
            .await
            .into_result()
            .unwrap();
        for minute in 1..=5 {
            if minute == 5 {
                *taken.lock().unwrap() = Some(Output::default());
            }
            clock.advance(std::time::Duration::from_secs(60));
            engine.settle().await.unwrap();
        }
        engine.shutdown().await.unwrap();
    });
    assert_eq!(taken.lock().unwrap().take().unwrap().done(), ["v=7"]);
}

/// Keeps the fields of each event as a line.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == crate::rules::LOG
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(
            &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                write!(line, "[{field} {value:?}]").unwrap()
            },
        );
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn masks_and_the_heartbeat_are_logged() {
    let selective = json!({"DisplayMask": 4096 + 64 + 1, "StringProperty": {"v": ""}, "JMSPropertyGroup": [{"v": "."}]});
    let node = load(&with(folding("sum", selective), json!({"DisplayMask": 64})));
    let log = Log::default();
    tracing::subscriber::with_default(log.clone(), || {
        for message in messages(["v=1 w=2 JMSType=t |a\nb", "w=2 JMSType=t |c"]) {
            node.ruleset.classify(&message, crate::Time::EPOCH);
        }
        pending::log(&node.ruleset);
    });
    assert_eq!(
        *log.0.lock().unwrap(),
        [
            r#"[message input: v="1" JMSType="t" body="a\nb"][node "n"][rule "r"]"#,
            r#"[message input: w="2"][node "n"][rule "nohit"]"#,
            r#"[message heartbeat][node "n"][rule "r"][pending 0]"#,
        ]
    );
}
