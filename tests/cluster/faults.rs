//! Each input is in exactly one release, whatever befalls the workers or the servers under load.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fleet::{Fleet, PARTITIONS, others};
use crate::nats::wait_until;
use crate::servers::{CLUSTER, Client, Servers, journal};

/// Three keys in a row, the last of them none. A release of `tens` is larger than a NATS message.
const STEPS: &str = r#"
[[step]]
name = "once"
type = "dedupe"
id = "body.line"
ttl = "forever"

[[step]]
name = "orders"
type = "group"
group_by = "body.order"
size = "body.of"
eviction = "forever"
route = { done = ["output", "tens"] }

[[step]]
name = "tens"
type = "batch"
size = 10
"#;

const ORDERS_A_ROUND: u64 = 10;
const PADDING: usize = 650;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

/// An even order is whole after two rounds. An odd one stays open until the load has ended.
fn size_of(order: u64) -> u64 {
    2 + order % 2
}

fn orders_of(round: u64) -> Range<u64> {
    round * ORDERS_A_ROUND..(round + 1) * ORDERS_A_ROUND
}

fn name_of(order: u64, index: u64) -> String {
    format!("{order}/{index}")
}

fn publish(client: &Client, orders: impl Iterator<Item = u64>, index: u64) {
    let line = |order| {
        // Random, so that the journal cannot compress it.
        let (line, mut random) = (
            name_of(order, index),
            fastrand::Rng::with_seed(order ^ index),
        );
        let padding = String::from_iter((0..PADDING).map(|_| random.alphanumeric()));
        json!({ "line": line, "order": order, "of": size_of(order), "padding": padding })
            .to_string()
    };
    client.publish(Vec::from_iter(orders.map(line)).join("\n"));
}

#[derive(Default)]
struct Load {
    rounds: AtomicU64,
    is_over: AtomicBool,
}

impl Load {
    fn run(&self, client: &Client) {
        publish(client, orders_of(0), 0);
        while !self.is_over.load(SeqCst) {
            let round = self.rounds.load(SeqCst);
            publish(client, orders_of(round + 1), 0);
            publish(client, orders_of(round), 1);
            self.rounds.fetch_add(1, SeqCst);
            thread::sleep(BETWEEN_ROUNDS);
        }
        publish(client, orders_of(self.rounds.fetch_add(1, SeqCst)), 1);
    }

    /// Waits until orders that are not yet published have come out.
    fn await_progress(&self, fleet: &Fleet) {
        let first = orders_of(self.rounds.load(SeqCst) + 2).start;
        wait_until("new orders are released", || {
            let records = fleet.records();
            let keys = records.iter().map(|it| it["aggregation"]["key"].as_u64());
            keys.flatten().filter(|key| *key >= first).count() >= 20
        });
    }
}

/// Ends the load, also when a test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// The names of the lines in these bodies, however deep.
fn lines_in(body: &Value) -> Vec<&str> {
    match body.as_array() {
        Some(items) => items.iter().flat_map(lines_in).collect(),
        None => vec![body["line"].as_str().unwrap()],
    }
}

fn lines_by_outlet(fleet: &Fleet) -> BTreeMap<String, Vec<String>> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for record in fleet.records() {
        let outlet = ["step", "outlet"].map(|it| record[it].as_str().unwrap());
        let own = lines_in(&record["body"]).into_iter().map(String::from);
        lines.entry(outlet.join(".")).or_default().extend(own);
    }
    lines.values_mut().for_each(|lines| lines.sort());
    lines
}

fn survives(fault: impl FnOnce(&mut Servers, &mut Fleet, &Load)) {
    let (mut servers, load) = (Servers::start(), Load::default());
    let (mut fleet, client) = (Fleet::start(&servers.urls(), STEPS), servers.client.clone());
    thread::scope(|scope| {
        scope.spawn(|| load.run(&client));
        let _ending = Ending(&load);
        load.await_progress(&fleet);
        // So whoever takes a partition over must start from a snapshot.
        wait_until("every journal and the input have been trimmed", || {
            let mut streams = (0..=PARTITIONS)
                .map(journal)
                .chain([format!("gatherer_{CLUSTER}_input_0")]);
            streams.all(|stream| client.state_of(&stream).first_sequence > 1)
        });
        fault(&mut servers, &mut fleet, &load);
        load.await_progress(&fleet);
    });

    let rounds = load.rounds.load(SeqCst);
    let is_odd = |order: &u64| order % 2 == 1;
    (0..rounds).for_each(|round| publish(&client, orders_of(round).filter(is_odd), 2));
    // The first rounds were done before the fault. Their marks and closed ids must have come through.
    let early = || (0..2).flat_map(orders_of);
    publish(&client, early(), 0);
    publish(&client, early().filter(|it| !is_odd(it)), 9);

    let sorted = |lines: &mut dyn Iterator<Item = (u64, u64)>| {
        let mut names = Vec::from_iter(lines.map(|(order, index)| name_of(order, index)));
        names.sort();
        names
    };
    let orders = 0..rounds * ORDERS_A_ROUND;
    let all = sorted(&mut orders.flat_map(|it| (0..size_of(it)).map(move |index| (it, index))));
    let wanted = BTreeMap::from([
        ("once.duplicate", sorted(&mut early().map(|it| (it, 0)))),
        ("orders.done", all.clone()),
        (
            "orders.late",
            sorted(&mut early().step_by(2).map(|it| (it, 9))),
        ),
        ("tens.done", all),
    ]);
    wait_until("all is released", || {
        let found = lines_by_outlet(&fleet);
        (wanted.iter()).all(|(outlet, lines)| found.get(*outlet).map(Vec::len) >= Some(lines.len()))
    });
    let found = lines_by_outlet(&fleet);
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(wanted.keys()));
    for (outlet, lines) in wanted {
        assert_eq!(found[outlet], lines, "{outlet}");
    }
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_worker_is_killed_and_its_disk_deleted() {
    survives(|_, fleet, load| {
        // It has a partition of keys too.
        let victim = fleet.owner_of(0);
        fleet.destroy(&victim);
        let left = others(&victim);
        fleet.await_sharing(&left);
        load.await_progress(fleet);
        fleet.destroy(left[0]);
        fleet.await_sharing(&left[1..]);
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_worker_is_stopped_past_its_lease_and_resumed() {
    survives(|_, fleet, load| {
        for victim in [fleet.owner_of(0), fleet.owner_of(PARTITIONS as usize)] {
            fleet.signal(&victim, "STOP");
            fleet.await_sharing(&others(&victim));
            load.await_progress(fleet);
            fleet.signal(&victim, "CONT");
            fleet.await_sharing(&["a", "b", "c"]);
        }
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_server_is_killed() {
    survives(|servers, fleet, load| {
        let leader = servers.leader_of(&journal(0));
        leader.kill();
        load.await_progress(fleet);
        // The two that are left must have all of the state.
        let victim = fleet.owner_of(1);
        fleet.destroy(&victim);
        fleet.await_sharing(&others(&victim));
        load.await_progress(fleet);
        leader.revive();
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_worker_is_added_and_another_leaves() {
    survives(|_, fleet, load| {
        fleet.add("d");
        fleet.await_sharing(&["a", "b", "c", "d"]);
        load.await_progress(fleet);
        fleet.signal("b", "TERM");
        assert_eq!(fleet.await_exit("b"), Some(0));
        fleet.await_sharing(&["a", "c", "d"]);
        wait_until("the new worker releases", || {
            !fleet.printed_by("d").is_empty()
        });
    });
}
