//! Several inputs, and what the cluster writes of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::command::run;
use crate::fleet::Fleet;
use crate::nats::{self, Server, wait_until};
use crate::servers::Servers;
use crate::workers::{PARTITIONS, Workers};

const PAIRS: &str = "[[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body.order'\n\
    size = 2\ncontent = 'body.order'\ntimeout = '1h'";

fn lines(orders: std::ops::Range<usize>) -> Vec<String> {
    Vec::from_iter(orders.map(|order| json!({ "order": order }).to_string()))
}

fn assert_pairs(workers: &Workers<'_>, count: usize) {
    let bodies = workers
        .await_records(count)
        .into_iter()
        .map(|it| it["body"].to_string());
    let wanted = (0..count).map(|order| json!([order, order]).to_string());
    assert_eq!(BTreeSet::from_iter(bodies), BTreeSet::from_iter(wanted));
    assert_eq!(workers.records.len(), count);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn subjects_are_read_by_different_workers_and_can_be_added() {
    let servers = Servers::start();
    let mut workers = Workers::new(&servers, "many", 2, PAIRS);
    workers.add(2);
    wait_until("each worker reads one", || {
        let reads = |it: &gatherer::cluster::Worker<_>| it.partitions().range(..2).count() == 1;
        workers.running.iter().all(reads)
    });
    workers.publish(0, &lines(0..50));
    workers.publish(1, &lines(50..100));

    // The workers that run on learn of it too, and one of them reads it.
    workers.subjects = 3;
    workers.try_add().unwrap();
    workers.stop(2);
    workers.publish(2, &lines(0..100));
    assert_pairs(&workers, 100);
    wait_until("what has been read is deleted", || {
        (0..3).all(|it| {
            servers
                .client
                .state_of(&format!("gatherer_many_input_{it}"))
                .messages
                == 0
        })
    });

    workers.subjects = 2;
    let fewer = workers.try_add().unwrap_err();
    assert!(fewer.contains("none taken away"), "{fewer}");
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_keyed_input_keeps_each_group_where_it_is_read() {
    let servers = Servers::start();
    let rest = format!("keyed_input = true\n{PAIRS}");
    let mut workers = Workers::new(&servers, "keyed", 3, &rest);
    workers.add(2);
    let publish = |workers: &Workers<'_>| {
        for (subject, orders) in [0..10, 10..30, 30..60].into_iter().enumerate() {
            workers.publish(subject, &lines(orders));
        }
    };
    publish(&workers);
    let wanted = BTreeMap::from([(0, 10), (1, 20), (2, 30), (3, 0), (4, 0)]);
    wait_until("each is where it was read", || {
        workers.open_groups() == wanted
    });
    workers.stop(0);
    publish(&workers);
    assert_pairs(&workers, 60);

    workers.subjects = 4;
    let more = workers.try_add().unwrap_err();
    assert!(more.contains("`keyed.3` may have moved keys"), "{more}");
    let once = "[[step]]\nname = 'once'\ntype = 'dedupe'\n";
    (workers.subjects, workers.rest) = (3, format!("keyed_input = true\n{once}{PAIRS}"));
    let moved = workers.try_add().unwrap_err();
    assert!(moved.contains("before `pairs` would now move"), "{moved}");
    workers.rest = PAIRS.into();
    let unkeyed = workers.try_add().unwrap_err();
    assert!(unkeyed.contains("`keyed_input` = true"), "{unkeyed}");
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn lines_under_way_stay_in_the_input_and_outlast_their_reader_and_an_edit_of_the_key() {
    let servers = Servers::start();
    let rest = format!("lease = '60s'\n{PAIRS}");
    let mut workers = Workers::new(&servers, "again", 1, &rest);
    workers.add(2);
    // A partition whose journal is purged cannot run, so the lines for it stay under way.
    let stream = |name: &str| format!("gatherer_again_{name}");
    let journal = servers
        .client
        .retry(async |it| it.get_stream(stream("journal_4")).await);
    (0..2).for_each(|_| workers.stop(0));
    servers.client.retry(async |_| journal.purge().await);
    workers.try_add().unwrap();
    wait_until("the others run", || {
        workers.open_groups().len() == PARTITIONS
    });

    let before = servers.client.state_of(&stream("journal_0")).bytes;
    let noise = |_| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(4000));
    let line = |order| json!({ "order": order, "noise": noise(order) }).to_string();
    (0..100).for_each(|order| workers.publish(0, &[line(order), line(order)]));
    let lag = |workers: &Workers<'_>| {
        let handle = workers.running[0]
            .status()
            .partitions
            .into_iter()
            .take(PARTITIONS);
        handle.map(|it| it.lag).sum::<Option<u64>>()
    };
    wait_until("the others have theirs", || {
        workers.records.len() > 50 && lag(&workers) == Some(0)
    });
    let written = servers.client.state_of(&stream("journal_0")).bytes - before;
    assert!(written < 100_000, "{written} bytes for 800,000 of input");
    assert!(servers.client.state_of(&stream("input_0")).messages > 0);

    // An empty journal of the same name brings the partition back.
    workers.stop(0);
    let config = journal.cached_info().config.clone();
    servers
        .client
        .retry(async |it| it.delete_stream(&config.name).await);
    servers
        .client
        .retry(async |it| it.create_stream(config.clone()).await);
    workers.rest = rest.replace("group_by = 'body.order'", "group_by = 'body.order + 1000'");
    workers.add(1);
    assert_pairs(&workers, 100);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn an_input_that_was_made_again_is_reported_and_left_alone() {
    let (servers, name) = (Servers::start(), "gatherer_remade_input_0");
    let mut workers = Workers::new(&servers, "remade", 1, PAIRS);
    workers.add(1);
    (0..4).for_each(|_| workers.publish(0, &lines(0..1)));
    workers.await_records(3);
    wait_until("all is released", || {
        servers.client.state_of(name).messages == 0
    });
    let client = &servers.client;
    let bucket = client.retry(async |it| it.get_key_value("gatherer_remade").await);
    wait_until("the input is marked", || {
        (client.retry(async |_| bucket.get("trimmed.0").await)).is_some()
    });
    workers.stop(0);
    let stream = servers.client.retry(async |it| it.get_stream(name).await);
    let config = &stream.cached_info().config;
    servers
        .client
        .retry(async |it| it.delete_stream(name).await);
    (servers.client).retry(async |it| it.create_stream(config.clone()).await);
    workers.publish(0, &lines(1..2));

    workers.add(1);
    let is_reported = |messages: u64| {
        let problem = workers.running[0].status().partitions.remove(0).problem;
        let advice = format!("`first_seq` = 5, and publish its {messages} messages again");
        problem.is_some_and(|it| it.contains(&advice))
    };
    wait_until("it is reported", || is_reported(1));
    (2..8).for_each(|order| workers.publish(0, &lines(order..order + 1)));
    wait_until("it is reported when it is the longer", || is_reported(7));
    assert_eq!(servers.client.state_of(name).messages, 7);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_subject_or_a_stream_that_is_in_the_way_is_named() {
    let server = Server::start(nats::program(), "");
    for (subjects, words) in [
        ("['shop.a', 'shop.>']", "overlaps another"),
        (
            "['bank.a', 'bank.b']",
            "nats stream rm gatherer_taken_input_",
        ),
    ] {
        let url = server.url();
        let flow = format!(
            "[cluster]\nname = 'taken'\nreplicas = 1\nnats = '{url}'\nsubject = {subjects}\n{PAIRS}"
        );
        let fleet = Fleet::of(&flow);
        let (status, text) = run(fleet.command("run flow.toml"));
        assert!(status == Some(1) && text.contains(words), "{text}");
    }
}
