//! One worker's console and subcommands, on the whole cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use gatherer::Aggregator;
use gatherer::cluster::Cluster;
use gatherer::connectors::NatsServer;
use gatherer::operator::{Action, Controls, GroupFilter, WorkerOperator};
use serde_json::{Value, json};

use crate::command::{ORDERS, ask, open_groups, publish, run, total};
use crate::fleet::{Fleet, PARTITIONS, others, table};
use crate::nats::wait_until;
use crate::servers::{CLUSTER, MAX_PAYLOAD, SUBJECT, Servers};
use crate::web::browser::Browser;
use crate::web::http::{Endpoint, Exchange, request};

const ALL: [&str; 3] = ["a", "b", "c"];

fn get(fleet: &Fleet, worker: &str, path: &str) -> Exchange {
    let address = fleet.url(worker).replace("http://", "");
    request(&address, &format!("GET {path}"), &[], "").unwrap()
}

/// A status that has every partition in it.
fn whole_status(fleet: &Fleet, worker: &str) -> Value {
    let mut status = Value::Null;
    wait_until("no partition is left out", || {
        status = ask(fleet, &format!("status {worker}")).remove(0);
        status["left_out"].is_null()
    });
    status
}

fn key(group: &Value) -> u64 {
    group["key"].as_str().unwrap().parse().unwrap()
}

pub fn keys(groups: &[Value]) -> BTreeSet<u64> {
    groups.iter().map(key).collect()
}

/// Workers that hold the orders 0 to 39, each with one of its two lines.
/// `lease` is b's. With a long one, its partitions stay with it while it is paused.
fn with_open_orders(servers: &Servers, lease: &str) -> Fleet {
    let flow = |lease| format!("{}lease = '{lease}'\n{ORDERS}", table(&servers.urls()));
    let mut fleet = Fleet::of(&flow(lease));
    fleet.add("b");
    wait_until("b has joined", || fleet.status("b").is_some());
    std::fs::write(fleet.path("flow.toml"), flow("3s")).unwrap();
    ["a", "c"].into_iter().for_each(|name| fleet.add(name));
    // Its lag would show that a partition runs, but comes only with its owner's next beat.
    wait_until("all have joined", || {
        ALL.iter().all(|it| fleet.status(it).is_some())
    });
    wait_until("each runs two partitions", || {
        let status = whole_status(&fleet, "a");
        let partitions = status["partitions"].as_array().unwrap();
        (ALL.iter()).all(|name| partitions.iter().filter(|it| it["owner"] == *name).count() == 2)
    });
    publish(servers, 0..40);
    wait_until("all are open", || open_groups(&fleet, &ALL) == 40);
    fleet
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn any_worker_finds_and_acts_on_a_group_anywhere() {
    let servers = Servers::start();
    let fleet = with_open_orders(&servers, "3s");
    let listed = ask(&fleet, "groups a");
    assert_eq!(keys(&listed), BTreeSet::from_iter(0..40));
    assert!(listed.is_sorted_by_key(|it| it["first_arrival"].as_str()));
    for worker in ALL {
        assert_eq!(ask(&fleet, &format!("groups {worker}")), listed);
        assert_eq!(whole_status(&fleet, worker)["steps"][1]["open_groups"], 40);
        let count = get(&fleet, worker, "/api/groups/count").json();
        assert_eq!(count, json!({ "groups": 40, "items": 40 }));
    }
    let (_, page) = run(fleet.command("groups b --limit 7"));
    assert!(page.contains("the oldest of 40;"), "{page}");
    assert!(
        run(fleet.command("status a"))
            .1
            .contains("PARTITION  OWNER  LAG")
    );

    // Each worker is asked about the same groups, so two of the three are not their owner.
    let id = listed[0]["id"].as_str().unwrap();
    for worker in ALL {
        let by_id = ask(&fleet, &format!("show {worker} {id}"));
        assert_eq!(by_id[0]["body"], json!([{ "order": key(&listed[0]) }]));
        let by_key = format!("show {worker} {}", key(&listed[0]));
        assert_eq!(ask(&fleet, &by_key), by_id);
    }
    for key in 0..12 {
        let verb = if key < 6 { "release" } else { "discard" };
        assert_eq!(ask(&fleet, &format!("{verb} b {key}"))[0]["affected"], 1);
    }
    wait_until("six are out", || fleet.records().len() == 6);
    for key in 0..6 {
        let forgotten = ask(&fleet, &format!("forget c orders {key}"));
        assert_eq!(forgotten[0]["affected"], 1);
    }
    for (call, words) in [
        ("release a 0", "no open group has the key or id `0`"),
        ("forget a orders 0", "step `orders` does not remember `0`"),
        ("groups a --step order", "there is no step `order`"),
        ("discard a --all --step order", "there is no step `order`"),
    ] {
        let (status, text) = run(fleet.command(call));
        assert!(status == Some(1) && text.contains(words), "{call}: {text}");
    }

    // A scraper adds the workers up, so each one's metrics count only its own partitions.
    let metrics = |worker| get(&fleet, worker, "/metrics").body;
    let open = |worker| {
        let name = "gatherer_open_groups{step=\"orders\"} ";
        (metrics(worker).lines()).find_map(|it| it.strip_prefix(name)?.parse::<u64>().ok())
    };
    wait_until("they add up", || {
        ALL.into_iter().filter_map(open).sum::<u64>() == 28
    });
    fleet.await_sharing(&ALL);
    for family in ["gatherer_partition_owner{", "gatherer_partition_lag{"] {
        assert_eq!(
            metrics("a").matches(family).count(),
            PARTITIONS as usize + 1
        );
    }
    assert!((ALL.iter()).all(|it| metrics("a").contains(&format!("owner=\"{it}\"}} 1"))));

    assert_eq!(ask(&fleet, "release c --all")[0]["affected"], 28);
    wait_until("the rest are out", || fleet.records().len() == 34);
    assert_eq!(run(fleet.command("groups a")).1, "no open groups\n");

    servers.client.publish("{not json");
    wait_until("the bad line is a record", || {
        (fleet.records().iter())
            .any(|it| it["error"]["code"] == "BAD_INPUT" && it["body"] == "{not json")
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_group_that_is_larger_than_a_nats_message_is_shown_whole_by_every_worker() {
    let servers = Servers::start();
    let fleet = Fleet::start(&servers.urls(), &ORDERS.replace("size = 2", "size = 99"));
    let line = |number| json!({ "order": 7, "line": number, "note": "é".repeat(MAX_PAYLOAD / 8) });
    (0..20).for_each(|it| servers.client.publish(line(it).to_string()));
    wait_until("all are held", || {
        total(&fleet, &ALL, |it| it.steps[1].open_items) == 20
    });
    for worker in ALL {
        let shown = ask(&fleet, &format!("show {worker} 7"));
        assert_eq!(shown[0]["body"], Value::from_iter((0..20).map(line)));
    }
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn any_worker_pages_through_replays_and_discards_the_dead_letters_of_all() {
    let mended = Arc::new(std::sync::OnceLock::new());
    let is_mended = mended.clone();
    let endpoint = Endpoint::start(move |_| (*is_mended.get().unwrap_or(&500), String::new()));
    let output = format!(
        "route = {{ done = 'shipping' }}\n[output.shipping]\nhttp = '{}'\nattempts = 1",
        endpoint.url
    );
    let servers = Servers::start();
    let fleet = Fleet::start(&servers.urls(), &format!("{ORDERS}{output}"));
    (0..2).for_each(|_| publish(&servers, 0..40));
    wait_until("all are dead letters", || {
        total(&fleet, &ALL, |it| it.dead_letters) == 40
    });
    assert_eq!(whole_status(&fleet, "b")["dead_letters"], 40);

    let letters = ask(&fleet, "dead-letters list a");
    let id = |place: usize| letters[place]["id"].as_u64().unwrap();
    let order = |letter: &Value| letter["item"]["aggregation"]["key"].as_u64().unwrap();
    assert!((0..40).map(id).is_sorted());
    let logs = ALL.map(|name| fleet.log(name)).concat();
    let (partition, number) = (id(39) / 10u64.pow(12), id(39) % 10u64.pow(12));
    let words = [format!("number={partition}"), format!(" id={number} ")];
    let is_logged = |line: &str| words.iter().all(|it| line.contains(it));
    assert!(logs.lines().any(is_logged), "{logs}");
    assert_eq!(
        BTreeSet::from_iter(letters.iter().map(order)),
        BTreeSet::from_iter(0..40)
    );
    for (page, worker) in letters.chunks(15).zip(ALL) {
        let call = format!(
            "dead-letters list {worker} --from {} --limit 15",
            page[0]["id"]
        );
        assert_eq!(ask(&fleet, &call), page);
        let shown = ask(&fleet, &format!("dead-letters show {worker} {}", id(20)));
        assert_eq!(shown[0], letters[20]);
        let found = ask(
            &fleet,
            &format!("dead-letters list {worker} --text \"order\":17"),
        );
        assert_eq!(Vec::from_iter(found.iter().map(order)), [17]);
    }

    let discarded = ask(
        &fleet,
        &format!("dead-letters discard b {}-{}", id(5), id(34)),
    );
    assert_eq!(discarded[0]["affected"], 30);
    let kept = [&letters[..5], &letters[35..]].concat();
    assert_eq!(ask(&fleet, "dead-letters list c"), kept);
    mended.set(200).unwrap();
    assert_eq!(ask(&fleet, "dead-letters replay c all")[0]["affected"], 10);
    let sent = |it: &Exchange| order(&json!({ "item": it.body.parse::<Value>().unwrap() }));
    assert_eq!(
        BTreeSet::from_iter(endpoint.gets(50)[40..].iter().map(sent)),
        BTreeSet::from_iter(kept.iter().map(order))
    );
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn while_an_owner_is_away_no_answer_pretends_to_be_whole_and_no_action_comes_late() {
    let servers = Servers::start();
    let fleet = with_open_orders(&servers, "10m");
    let listed = ask(&fleet, "groups a");
    let (mut reached, held_by_b) = (Vec::new(), open_groups(&fleet, &["b"]) as usize);
    fleet.signal("b", "STOP");
    wait_until("the others' groups are listed", || {
        reached = ask(&fleet, "groups a --partial");
        reached.len() == 40 - held_by_b
    });
    let away = listed.iter().find(|it| !reached.contains(it)).unwrap();
    let (id, order) = (away["id"].as_str().unwrap(), key(away));

    let (_, status) = run(fleet.command("status a"));
    assert!(
        status.contains("problem: the figures leave out "),
        "{status}"
    );
    let calls = [
        ("groups a".into(), "the list would be incomplete"),
        ("dead-letters list c".into(), "the list would be incomplete"),
        (format!("show a {id}"), "may be on a partition that is away"),
        (format!("release c {order}"), "the list would be incomplete"),
        (
            format!("forget a orders {order}"),
            "the action was not carried out",
        ),
    ];
    std::thread::scope(|threads| {
        for (call, words) in calls {
            let command = fleet.command(&call);
            threads.spawn(move || {
                let (status, text) = run(command);
                let names_the_owner = text.contains("the worker `b` does not answer");
                let is_clear = status == Some(1) && text.contains(words) && names_the_owner;
                assert!(is_clear, "{call}: {text}");
            });
        }
        let released = ask(&fleet, &format!("release c {}", key(&reached[0])));
        assert_eq!(released[0]["affected"], 1);
        let (status, text) = run(fleet.command("discard a --all"));
        let words = format!("and affected {} on the others", reached.len() - 1);
        assert!(status == Some(1) && text.contains(&words), "{text}");
    });

    fleet.signal("b", "CONT");
    assert_eq!(
        keys(&ask(&fleet, "groups c")),
        &keys(&listed) - &keys(&reached)
    );
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn during_a_takeover_no_group_is_called_missing() {
    let servers = Servers::start();
    let mut fleet = with_open_orders(&servers, "3s");
    let ids = |groups: &[Value]| Vec::from_iter(groups.iter().map(|it| it["id"].to_string()));
    let before = ids(&ask(&fleet, "groups a"));
    fleet.destroy("b");
    wait_until("the list comes", || {
        let (status, text) = run(fleet.command("groups a --json"));
        if status == Some(0) {
            let listed = Vec::from_iter(text.lines().map(|it| it.parse().unwrap()));
            assert_eq!(ids(&listed), before);
        } else {
            assert!(text.contains("the list would be incomplete"), "{text}");
        }
        status == Some(0)
    });
    fleet.await_sharing(&others("b"));
    assert_eq!(ask(&fleet, "release c --all")[0]["affected"], 40);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_programs_workers_answer_for_each_other_without_an_operator_of_their_own() {
    let servers = Servers::start();
    let start = |name| {
        let cluster = Cluster::new(CLUSTER, NatsServer::new(servers.urls()), SUBJECT);
        let stages = (cluster.partitions(3).worker(name)).by(
            |order: &u64| *order,
            |it| it.aggregate(Aggregator::groups("orders", |order: &u64| *order).max_size(2)),
        );
        servers.client.run(stages.start()).unwrap()
    };
    let (a, b) = (start("a"), start("b"));
    wait_until("both have partitions", || {
        a.partitions().len() == 2 && b.partitions().len() == 2
    });
    (0..20).for_each(|order| servers.client.publish(order.to_string()));
    let (operator, mut groups) = (WorkerOperator::new(&a), Vec::new());
    wait_until("all are listed", || {
        let listing = operator.groups(GroupFilter::default());
        groups = servers.client.run(listing).unwrap_or_default();
        groups.len() == 20
    });
    for listed in groups {
        let shown = servers.client.run(operator.group(listed.id)).unwrap();
        assert_eq!(
            shown.body.unwrap().as_str(),
            format!("[{}]", listed.key.unwrap())
        );
        let discarding = operator.act(Action::Discard { group: listed.id });
        assert_eq!(servers.client.run(discarding).unwrap().affected, 1);
    }
}

#[test]
#[ignore = "needs nats-server 2.10 and chromedriver"]
fn the_console_shows_the_partitions_and_acts_on_another_workers_groups() {
    let servers = Servers::start();
    let fleet = with_open_orders(&servers, "10m");
    let browser = Browser::open(&fleet.url("a"));
    let owners = Vec::from_iter((0..=PARTITIONS as usize).map(|it| fleet.owner_of(it)));
    let cell = |number: usize| format!("#partitions .partition:nth-child({})", number + 1);
    for (number, owner) in owners.iter().enumerate() {
        let lag = if owner == "b" { "" } else { " lag " };
        browser.sees(&cell(number), &format!("{number} {owner}{lag}"));
    }
    browser.sees("#health", "Running");
    browser.sees("#columns", "40 open, holding 40");

    let held_by_b = open_groups(&fleet, &["b"]);
    fleet.signal("b", "STOP");
    browser.sees("#health", "A partition is away");
    browser.sees("#problems", "the figures and lists leave out 2 partitions");
    let first = owners.iter().position(|it| it == "b").unwrap();
    let alarm = format!("{}.alarm", cell(first));
    browser.sees(&alarm, "the worker `b` does not answer");
    let rows = || browser.evaluate("document.querySelectorAll('#groups tr').length");
    wait_until("the others' groups are listed", || rows() == 40 - held_by_b);

    fleet.signal("b", "CONT");
    browser.sees("#health", "Running");
    browser.click("#release-groups");
    browser.sees("#confirm-text", "Release 40 groups");
    browser.click("#confirm-yes");
    wait_until("all are out", || fleet.records().len() == 40);
    browser.sees("#groups-note", "None");
}
