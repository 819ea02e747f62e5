//! `rules`, `call` and an edit of the flow, on workers that come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::command::{ORDERS, ask, open_groups, publish, total};
use crate::fleet::{Fleet, others, table};
use crate::nats::wait_until;
use crate::servers::Servers;
use crate::web::http::Endpoint;

const ALL: [&str; 3] = ["a", "b", "c"];

fn leaving_by(fleet: &Fleet, step: &str, outlet: &str) -> Vec<Value> {
    let mut records = fleet.records();
    records.retain(|it| it["step"] == step && it["outlet"] == outlet);
    records
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_rulesets_sessions_outlive_their_worker() {
    let node = json!({
        "Name": "traffic",
        "OutLink": ["totals", "seen", "failed", "other"],
        "Ruleset": [{
            "Name": "hosts",
            "JMSPropertyGroup": [{ "bytes": "^\\d+$" }],
            "KeyTemplate": "##host##",
            "DynamicSession": "true",
            "CountField": "parts",
            "Aggregation": [
                { "FieldName": "host", "Operation": "first" },
                { "FieldName": "bytes", "Operation": "sum" },
            ],
        }],
    });
    let servers = Servers::start();
    let mut fleet = Fleet::of(&format!(
        "{}lease = '3s'\n[input]\nformat = 'envelope'\n\
         [[step]]\nname = 'traffic'\ntype = 'rules'\nconfig = 'node.json'",
        table(&servers.urls())
    ));
    fs::write(fleet.path("node.json"), node.to_string()).unwrap();
    fleet.join(&ALL);
    let hits = |times: u64| {
        for host in 1..=10 {
            let bytes = (host * times).to_string();
            let headers = json!({ "host": format!("h{host}"), "parts": "3", "bytes": bytes });
            (servers.client).publish(json!({ "headers": headers }).to_string());
        }
    };
    hits(1);
    hits(10);
    servers.client.publish(r#"{"body":"no rule takes this"}"#);
    wait_until("all have passed", || fleet.records().len() == 21);
    let mut owner = None;
    wait_until("one worker has every session", || {
        owner = ALL.into_iter().find(|it| open_groups(&fleet, &[it]) == 10);
        owner.is_some()
    });
    let other = others(owner.unwrap())[0];
    assert_eq!(ask(&fleet, &format!("groups {other}")).len(), 10);
    fleet.destroy(owner.unwrap());
    hits(100);

    wait_until("the sessions have closed", || fleet.records().len() >= 41);
    let sum = |it: Value| format!("{} {}", it["headers"]["host"], it["headers"]["bytes"]);
    assert_eq!(
        BTreeSet::from_iter(leaving_by(&fleet, "traffic", "done").into_iter().map(sum)),
        BTreeSet::from_iter((1..=10).map(|it| format!("\"h{it}\" \"{}\"", it * 111)))
    );
    assert_eq!(leaving_by(&fleet, "traffic", "bypass").len(), 30);
    assert_eq!(leaving_by(&fleet, "traffic", "nohit").len(), 1);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn calls_that_a_killed_worker_had_under_way_are_repeated_under_their_keys_and_count_once() {
    let gate = Arc::new(OnceLock::new());
    let opened = gate.clone();
    let endpoint = Endpoint::start(move |request| {
        opened.wait();
        (200, (request.body.parse::<u64>().unwrap() * 2).to_string())
    });
    let steps = format!(
        "[[step]]\nname = 'parts'\ntype = 'split'\njson = '$[*]'\n\
         [[step]]\nname = 'once'\ntype = 'dedupe'\nid = 'body'\n\
         [[step]]\nname = 'double'\ntype = 'call'\nhttp = '{}'\ntimeout = '10m'\nconcurrency = 30\n\
         [[step]]\nname = 'wholes'\ntype = 'group'\n",
        endpoint.url
    );
    let servers = Servers::start();
    let mut fleet = Fleet::start(&servers.urls(), &steps);
    let lists = |times| (0..10).map(move |it| json!([0, 1, 2].map(|part| (it * 3 + part) * times)));
    lists(1).for_each(|list| servers.client.publish(list.to_string()));
    endpoint.gets(30);
    let waiting = |name| {
        total(&fleet, &[name], |it| {
            it.listeners.iter().map(|it| it.backlog).sum()
        })
    };
    let busiest = ALL.into_iter().max_by_key(|it| waiting(it)).unwrap();
    fleet.destroy(busiest);
    gate.set(()).unwrap();

    wait_until("all have rejoined", || fleet.records().len() >= 10);
    let mut wholes = Vec::from_iter(fleet.records().iter().map(|it| it["body"].clone()));
    wholes.sort_by_key(|body| body[0].as_u64());
    assert_eq!(wholes, Vec::from_iter(lists(2)));
    let (requests, mut keys) = (endpoint.requests(), BTreeMap::new());
    assert!(requests.len() > 30);
    for request in requests {
        let key = &request.headers["idempotency-key"];
        assert_eq!(keys.entry(request.body).or_insert(key.clone()), key);
    }
    assert_eq!(BTreeSet::from_iter(keys.values()).len(), 30);
}

/// Stops a worker, and starts it on the flow file as it is now.
fn restart(fleet: &mut Fleet, name: &str, printed: &mut Vec<Value>) {
    fleet.signal(name, "TERM");
    assert_eq!(fleet.await_exit(name), Some(0));
    printed.extend(fleet.printed_by(name));
    fleet.add(name);
    fleet.await_sharing(&ALL);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_step_is_added_one_worker_at_a_time_and_nothing_is_lost() {
    let servers = Servers::start();
    let mut fleet = Fleet::start(&servers.urls(), ORDERS);
    publish(&servers, 0..120);
    wait_until("all are open", || open_groups(&fleet, &ALL) == 120);

    let added = "[[step]]\nname = 'once'\ntype = 'dedupe'\nid = \"'order ' ~ body[0].order\"\n";
    let flow = fs::read_to_string(fleet.path("flow.toml")).unwrap();
    fs::write(fleet.path("flow.toml"), flow + added).unwrap();
    let mut earlier = Vec::new();
    let printed = |fleet: &Fleet, earlier: &[Value]| {
        let records = [&fleet.records(), earlier].concat().into_iter();
        BTreeMap::from_iter(records.map(|it| (it["body"][0]["order"].as_u64().unwrap(), it)))
    };
    // A new worker sends a complete order to the new step, which an old worker lacks.
    let mut letters = Vec::new();
    for (name, first) in ALL.into_iter().zip([0, 40, 80]) {
        restart(&mut fleet, name, &mut earlier);
        publish(&servers, first..first + 40);
        wait_until("each order is out or a dead letter", || {
            letters = ask(&fleet, &format!("dead-letters list {name} --limit 200"));
            printed(&fleet, &earlier).len() + letters.len() == first as usize + 40
        });
    }
    assert!(!letters.is_empty());
    for letter in &letters {
        assert_eq!(letter["step"], "once");
        assert!(letter["item"]["body"][0]["order"].is_u64(), "{letter}");
        assert!(
            letter["message"].as_str().unwrap().contains("`once`"),
            "{letter}"
        );
    }
    let replayed = ask(&fleet, "dead-letters replay a all");
    assert_eq!(replayed[0]["affected"], letters.len());

    wait_until("all are out", || printed(&fleet, &earlier).len() == 120);
    for (order, record) in printed(&fleet, &earlier) {
        assert_eq!(
            record["body"],
            json!([{ "order": order }, { "order": order }])
        );
        assert_eq!(record["outlet"], "done");
        assert!(order < 80 || record["step"] == "once", "{record}");
    }
    assert_eq!(ask(&fleet, "dead-letters list b").len(), 0);
}
