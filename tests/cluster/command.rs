//! A worker as its operator meets it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use async_nats::jetstream::stream;
use serde_json::{Value, json};

use crate::fleet::{Fleet, others};
use crate::nats::wait_until;
use crate::servers::Servers;

pub const ORDERS: &str =
    "[[step]]\nname = 'orders'\ntype = 'group'\ngroup_by = 'body.order'\nsize = 2\n";

pub fn publish(servers: &Servers, orders: std::ops::Range<u64>) {
    let lines = orders.map(|order| json!({ "order": order }).to_string());
    servers.client.publish(Vec::from_iter(lines).join("\n"));
}

/// The sum of a figure over the workers that answer.
pub fn total(
    fleet: &Fleet,
    names: &[&str],
    figure: impl Fn(gatherer::operator::Status) -> u64,
) -> u64 {
    (names.iter().filter_map(|it| fleet.status(it)).map(figure)).sum()
}

pub fn open_groups(fleet: &Fleet, names: &[&str]) -> u64 {
    total(fleet, names, |it| it.steps[1].open_groups)
}

pub fn run(mut command: Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

/// The lines of JSON that an operator's subcommand prints.
#[track_caller]
pub fn ask(fleet: &Fleet, arguments: &str) -> Vec<Value> {
    let (status, text) = run(fleet.command(&format!("{arguments} --json")));
    assert_eq!(status, Some(0), "{text}");
    text.lines().map(|it| it.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn timers_fire_on_the_new_owner_at_their_old_deadlines() {
    let servers = Servers::start();
    let mut fleet = Fleet::start(&servers.urls(), &format!("{ORDERS}timeout = '30s'"));
    publish(&servers, 0..40);
    wait_until("all are open", || {
        open_groups(&fleet, &["a", "b", "c"]) == 40
    });
    let held = ask(&fleet, &format!("groups {}", fleet.url("a")));
    assert!(held.len() == 40 && open_groups(&fleet, &["a"]) > 0);
    fleet.destroy("a");

    wait_until("all have timed out", || fleet.records().len() >= 40);
    let fired = [fleet.printed_by("b"), fleet.printed_by("c")].concat();
    for group in held {
        let release = (fired.iter()).find(|it| it["aggregation"]["id"] == group["key"]);
        let release = release.expect("another worker has released it");
        assert_eq!(release["outlet"], "partial");
        assert_eq!(release["aggregation"]["closed_at"], group["deadline"]);
    }
    assert_eq!(fleet.records().len(), 40);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn undelivered_releases_outlive_their_worker() {
    let servers = Servers::start();
    let output = format!(
        "route = {{ done = 'results' }}\n[output.results]\nnats = '{}'\nsubject = 'results'\n\
         attempts = 'forever'\nmax_backoff = '1s'",
        servers.urls()
    );
    let mut fleet = Fleet::start(&servers.urls(), &format!("{ORDERS}{output}"));
    let backlog = |fleet: &Fleet, names: &[&str]| {
        let waiting = |it: gatherer::operator::ListenerStatus| {
            (it.name == "output.results").then_some(it.backlog)
        };
        total(fleet, names, |it| {
            it.listeners.into_iter().filter_map(waiting).sum()
        })
    };
    // No stream takes the results yet.
    (0..2).for_each(|_| publish(&servers, 0..40));
    wait_until("all wait", || backlog(&fleet, &["a", "b", "c"]) == 40);
    assert!(backlog(&fleet, &["a"]) > 0);
    fleet.destroy("a");
    wait_until("all wait elsewhere", || backlog(&fleet, &others("a")) == 40);

    let config = stream::Config {
        name: "results".into(),
        ..stream::Config::default()
    };
    let results = (servers.client).retry(async |it| it.create_stream(config.clone()).await);
    wait_until("all have come", || {
        servers.client.state_of("results").messages >= 40
    });
    let key = |sequence| {
        let message = (servers.client).retry(async |_| results.get_raw_message(sequence).await);
        let record: Value = serde_json::from_slice(&message.payload).unwrap();
        record["aggregation"]["key"].as_u64().unwrap()
    };
    assert_eq!(
        BTreeSet::from_iter((1..=40).map(key)),
        BTreeSet::from_iter(0..40)
    );
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn parts_rejoin_their_split_across_partitions_and_a_queue_has_one_reader() {
    let steps = "[[step]]\nname = 'parts'\ntype = 'split'\njson = '$[*]'\n\
        [[step]]\nname = 'once'\ntype = 'dedupe'\nid = 'body'\n\
        [[step]]\nname = 'double'\ntype = 'set'\nbody = 'body * 2'\n\
        [[step]]\nname = 'wholes'\ntype = 'group'\nroute = { done = ['output', 'queue'] }\n\
        [[step]]\nname = 'queue'\ntype = 'coalesce'\ngroup_by = 'body[0]'\n";
    let servers = Servers::start();
    let fleet = Fleet::start(&servers.urls(), steps);
    let lists = |times| {
        (0..20).map(move |it| json!(Vec::from_iter((it * 5..it * 5 + 5).map(|it| it * times))))
    };
    lists(1).for_each(|list| servers.client.publish(list.to_string()));
    wait_until("all is out", || fleet.records().len() >= 40);
    for step in ["wholes", "queue"] {
        let records = fleet.records().into_iter().filter(|it| it["step"] == step);
        let mut bodies = Vec::from_iter(records.map(|it| it["body"].clone()));
        bodies.sort_by_key(|body| body[0].as_u64());
        assert_eq!(bodies, Vec::from_iter(lists(2)), "{step}");
    }
    let reads = |name: &&str| (fleet.printed_by(name).iter()).any(|it| it["step"] == "queue");
    assert_eq!(["a", "b", "c"].into_iter().filter(reads).count(), 1);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn the_manuals_worker_ends_when_it_cannot_print_and_the_next_one_prints() {
    let manual = include_str!("../../docs/cluster.md").replace('\r', "");
    let sample = include_str!("../../samples/cluster.toml").replace('\r', "");
    let table = manual.split("```").find_map(|it| it.strip_prefix("toml"));
    assert!(sample.contains(table.unwrap()));
    let call =
        (manual.lines()).find_map(|it| it.strip_prefix("gatherer run samples/cluster.toml "));

    let (servers, folder) = (Servers::start(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("flow.toml"), sample).unwrap();
    let start = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatherer"));
        let flags = call.unwrap().replace("9464", "0");
        command.args(["run", "flow.toml"]).args(flags.split(' '));
        command.current_dir(&folder).env("NATS_URL", servers.urls());
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut first = start();
    drop(first.stdout.take());
    servers
        .client
        .publish(r#"{"order":7,"lines":1,"item":"mug"}"#);
    assert_eq!(first.wait().unwrap().code(), Some(1));

    let mut second = start();
    let line = BufReader::new(second.stdout.take().unwrap()).lines().next();
    second.kill().unwrap();
    second.wait().unwrap();
    assert!(line.unwrap().unwrap().contains(r#""body":["mug"]"#));
}

#[test]
fn a_workers_directory_is_named_as_one() {
    let fleet = Fleet::of("");
    drop(gatherer::store::LmdbStore::open(fleet.path("state/shop/3")).unwrap());
    let (status, text) = run(fleet.command("status state"));
    assert!(
        status == Some(2) && text.contains("a worker's directory"),
        "{text}"
    );
}

#[test]
fn flags_that_make_no_sense_for_a_worker_are_refused_before_connecting() {
    let gatherer = |flow: &str, flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatherer"));
        command.args(["run", flow]).args(flags.split(' '));
        run(command)
    };
    let flags = "--replay,--follow,--grace 1s,--max-message-size 9,--shards 2,--at-end flush,--fail-on late,--output out,--max-store-size 1GiB --state x";
    for flag in flags.split(',') {
        let (status, text) = gatherer("samples/cluster.toml", flag);
        let name = flag.split(' ').next().unwrap();
        assert!(
            status == Some(2) && text.contains(&format!("takes no {name}: ")),
            "{text}"
        );
    }
    assert!(
        gatherer("samples/cluster.toml", "lines.jsonl")
            .1
            .contains("takes no input files")
    );
    assert!(
        gatherer("samples/orders.toml", "--worker a")
            .1
            .contains("needs a flow with a [cluster]")
    );
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn malformed_headers_hold_up_nothing_and_a_worker_without_servers_is_unready() {
    let mut servers = Servers::start();
    let pass = "[[step]]\nname = 'pass'\ntype = 'filter'\nwhen = true";
    let fleet = Fleet::start(&servers.urls(), pass);
    let subject = crate::servers::SUBJECT;
    let mut producer =
        TcpStream::connect(servers.each[0].url().trim_start_matches("nats://")).unwrap();
    producer
        .write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\n")
        .unwrap();
    let headers: [&[u8]; 4] = [b"A: b", b"Customer Name: Jo", b"A: \xff", b"A: c"];
    for (body, header) in headers.into_iter().enumerate() {
        let block = [b"NATS/1.0\r\n", header, b"\r\n\r\n"].concat();
        let head = format!("HPUB {subject} {} {}\r\n", block.len(), block.len() + 1);
        let body = format!("{body}\r\n");
        producer
            .write_all(&[head.as_bytes(), &block, body.as_bytes()].concat())
            .unwrap();
    }
    producer.write_all(b"PING\r\n").unwrap();
    assert!(
        BufReader::new(&producer)
            .lines()
            .any(|it| it.unwrap() == "PONG")
    );
    wait_until("all have come", || fleet.records().len() >= 4);
    let mut records = fleet.records();
    records.sort_by_key(|it| it["body"].as_u64());
    assert_eq!(
        Value::from_iter(records.iter().map(|it| it["body"].clone())),
        json!([0, 1, 2, 3])
    );
    assert_eq!(records[1]["headers"]["Customer_Name"], "Jo");

    let says = |words: &str| {
        let mut console = TcpStream::connect(fleet.url("a").trim_start_matches("http://")).unwrap();
        write!(console, "GET /readyz HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
        std::io::read_to_string(console).unwrap().ends_with(words)
    };
    wait_until("it is ready", || says("\nready\n"));
    servers.each.iter_mut().for_each(|it| it.kill());
    wait_until("it is unready", || says("the input is not connected\n"));
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn windows_and_their_watermark_outlive_their_worker() {
    let servers = Servers::start();
    let flow = "[[step]]\nname = 'minutes'\ntype = 'window'\nlength = '1m'\n\
        time = 'body.order * 1000'\ngroup_by = 'body.order % 4'\ncontent = 'body.order'\n";
    let mut fleet = Fleet::start(&servers.urls(), flow);
    publish(&servers, 60..90);
    wait_until("all are held", || {
        total(&fleet, &["a", "b", "c"], |it| it.steps[1].open_items) == 30
    });
    let mut names = ["a", "b", "c"].into_iter();
    let owner = names
        .find(|name| open_groups(&fleet, &[name]) == 4)
        .unwrap();
    fleet.destroy(owner);
    publish(&servers, 59..60);
    publish(&servers, 90..121);

    wait_until("the minute has closed", || fleet.records().len() >= 5);
    let mut records = fleet.records();
    records.sort_by_key(|record| record["aggregation"]["key"].as_u64());
    assert_eq!(records[0]["error"]["code"], "WINDOW_CLOSED");
    for (first, record) in (60..64).zip(&records[1..]) {
        assert_eq!(
            record["body"],
            json!(Vec::from_iter((first..120).step_by(4)))
        );
    }
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn an_input_that_is_held_up_names_the_partition_that_it_waits_for() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let steps = format!(
        "[[step]]\nname = 'once'\ntype = 'dedupe'\nid = 'body.n'\nroute.done = 'far'\n\
         [output.far]\nhttp = 'http://{}'\nbacklog = 1",
        silent.local_addr().unwrap()
    );
    let servers = Servers::start();
    let fleet = Fleet::start(&servers.urls(), &steps);
    let mut lines = (0..).map(|n| json!({ "n": n, "pad": "x".repeat(15_000) }).to_string());
    wait_until("partition 0 says what it waits for", || {
        (lines.by_ref().take(20)).for_each(|line| servers.client.publish(line));
        let problem = fleet
            .status("a")
            .and_then(|it| it.partitions[0].problem.clone());
        problem.is_some_and(|it| it.contains("waiting for partition"))
    });
}
