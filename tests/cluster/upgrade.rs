//! A cluster that 0.1.0 made, taken through the changelog's steps.
//! `tests/fixtures/cluster-v1/make` says what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use async_nats::ConnectOptions;
use async_nats::jetstream::stream;
use serde_json::{Value, json};

use crate::command::{ask, total};
use crate::fleet::Fleet;
use crate::nats::wait_until;
use crate::operator::keys;
use crate::servers::{SUBJECT, Servers};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cluster-v1");

/// The bodies in the stream `results`, by their subject and their order.
fn results(servers: &Servers) -> BTreeMap<(String, u64), Value> {
    let stream = (servers.client).retry(async |it| it.get_stream("results").await);
    let read = |sequence| {
        let message = (servers.client).retry(async |_| stream.get_raw_message(sequence).await);
        let record: Value = serde_json::from_slice(&message.payload).unwrap();
        let order = record["aggregation"]["key"]
            .as_u64()
            .or(record["body"]["order"].as_u64());
        (
            (message.subject.to_string(), order.unwrap()),
            record["body"].clone(),
        )
    };
    (1..=stream.cached_info().state.messages)
        .map(read)
        .collect()
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_cluster_of_the_first_release_carries_on_with_its_state_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xzf", &format!("{FIXTURE}/cluster.tar.gz")]);
    assert!(tar.current_dir(&folder).status().unwrap().success());
    let store = format!(
        "jetstream {{ store_dir: {:?} }}",
        folder.path().join("nats")
    );
    let servers = Servers::one(&store, ConnectOptions::new());
    let flow = std::fs::read_to_string(format!("{FIXTURE}/flow.toml")).unwrap();
    let url = format!("'{}'", servers.urls());
    let mut fleet = Fleet::of(&flow.replace("{ env = \"NATS_URL\" }", &url));
    let publish = |order: u64, letter: char| {
        let line = json!({ "id": format!("{order}{letter}"), "order": order }).to_string();
        (servers.client).retry(async |it| it.publish(SUBJECT, line.clone().into()).await?.await);
    };

    // The old workers have stopped. One new worker has an old one's directory, and one has none.
    std::fs::rename(folder.path().join("a"), fleet.path("a")).unwrap();
    ["a", "b"].into_iter().for_each(|name| fleet.add(name));
    let open = |fleet: &Fleet| {
        let of_orders = |it: gatherer::operator::Status| it.steps[2].open_groups;
        total(fleet, &["a", "b"], of_orders)
    };
    wait_until("what was unread has joined the open groups", || {
        open(&fleet) == 30
    });
    assert_eq!(keys(&ask(&fleet, "groups b")), BTreeSet::from_iter(10..40));

    // The old inboxes may go once they are empty. What takes over afterwards must not need them.
    fleet.await_sharing(&["a", "b"]);
    for inbox in (1..=3).map(|it| format!("gatherer_shop_inbox_{it}")) {
        wait_until("the old inbox is empty", || {
            servers.client.state_of(&inbox).messages == 0
        });
        (servers.client).retry(async |it| it.delete_stream(&inbox).await);
    }
    for name in ["a", "b"] {
        fleet.signal(name, "TERM");
        assert_eq!(fleet.await_exit(name), Some(0));
    }
    std::fs::remove_dir_all(fleet.path("a")).unwrap();
    fleet.join(&["a", "b"]);

    let config = stream::Config {
        name: "results".into(),
        subjects: vec!["results.*".into()],
        ..stream::Config::default()
    };
    (servers.client).retry(async |it| it.create_stream(config.clone()).await);
    assert_eq!(ask(&fleet, "dead-letters replay a all")[0]["affected"], 1);
    (1..40).for_each(|order| publish(order, 'a'));
    (0..10).for_each(|order| publish(order, 'c'));
    (10..40).for_each(|order| publish(order, 'b'));

    let mut expected = BTreeMap::new();
    for order in 0..40 {
        let [a, b] = ['a', 'b'].map(|letter| format!("{order}{letter}"));
        expected.insert(("results.shipping".into(), order), json!([a, b]));
        expected.insert(
            ("results.audit".into(), order),
            json!({ "id": a, "order": order }),
        );
    }
    wait_until("all is delivered", || {
        servers.client.state_of("results").messages >= 80
    });
    assert_eq!(results(&servers), expected);
    wait_until("the closed keys have refused their third lines", || {
        let is_late = |it: &&Value| it["error"]["code"] == "GROUP_COMPLETED";
        fleet.records().iter().filter(is_late).count() == 10
    });
    assert_eq!(open(&fleet), 0);
}
