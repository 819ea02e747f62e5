//! Workers in this process, over types of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gatherer::cluster::{Cluster, ClusterError, Stages, Status, Worker};
use gatherer::connectors::NatsServer;
use gatherer::{Aggregator, Call, Code, Delivery, Listener, Release};
use serde::{Deserialize, Serialize};

use crate::link::{Link, Mode};
use crate::nats::wait_until;
use crate::nats::{self, Server};
use crate::servers::{CLUSTER, SUBJECT, Servers, journal};

const PARTITIONS: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Line {
    order: u64,
    index: u64,
}

type Order = Release<u64, Vec<Line>>;

/// What all the workers' listeners were given: by release id, the key and the items.
#[derive(Clone, Default)]
struct Released(Arc<Mutex<BTreeMap<String, Content>>>);

type Content = (u64, Vec<u64>);

impl Released {
    fn listener<T: gatherer::Data>(&self, number: fn(&T) -> u64) -> Listener<Release<u64, Vec<T>>> {
        let all = self.clone();
        let note = move |release: Delivery<Release<u64, Vec<T>>>| {
            let content = (release.key, release.body.iter().map(number).collect());
            (all.0.lock().unwrap()).insert(release.id.to_string(), content);
            std::future::ready(())
        };
        Listener::from_fn("all", note).include_timed_out()
    }

    fn sorted(&self) -> Vec<Content> {
        let mut all: Vec<_> = self.0.lock().unwrap().values().cloned().collect();
        all.sort();
        all
    }
}

fn cluster(url: String, worker: &str) -> Cluster {
    Cluster::new(CLUSTER, NatsServer::new(url), SUBJECT)
        .partitions(PARTITIONS)
        .lease(Duration::from_secs(3))
        .worker(worker)
}

/// Orders of two lines, or of what has come by the timeout.
fn orders(cluster: Cluster, timeout: Duration, released: &Released) -> Stages<Order> {
    let released = released.clone();
    cluster.by(
        |line: &Line| line.order,
        move |lines| {
            let orders = Aggregator::groups("orders", |line: &Line| line.order).size(|_| 2);
            let listener = released.listener(|line: &Line| line.index);
            lines.aggregate(orders.timeout(timeout).listener(listener))
        },
    )
}

const NEVER: Duration = Duration::from_secs(3600);

fn publish(servers: &Servers, orders: std::ops::Range<u64>, index: u64) {
    let lines = orders.map(|order| serde_json::to_string(&Line { order, index }).unwrap());
    servers.client.publish(lines.collect::<Vec<_>>().join("\n"));
}

fn is_shared(status: &Status, workers: &[&str]) -> bool {
    let running = status.partitions.iter().filter(|it| it.lag.is_some());
    let owners: Vec<_> = running.filter_map(|it| it.owner.as_deref()).collect();
    let distinct = BTreeSet::from_iter(owners.iter().copied());
    owners.len() == PARTITIONS as usize + 1 && Vec::from_iter(distinct) == workers
}

fn open_groups(servers: &Servers, worker: &Worker<Order>) -> usize {
    let partitions = worker.partitions();
    let stats = (partitions.values()).filter_map(|it| servers.client.run(it.stats()).ok());
    (stats.flat_map(|stats| stats.steps).map(|it| it.open_groups)).sum()
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_second_key_moves_each_result_once_while_workers_come_and_go() {
    let (servers, released) = (Servers::start(), Released::default());
    let start =
        |name| {
            let released = released.clone();
            let customer = |order: &Order| order.key % 10;
            let stages = orders(cluster(servers.urls(), name), NEVER, &Released::default())
                .then_by(customer, move |orders| {
                    let invoices = Aggregator::groups("invoices", customer).size(|_| 30);
                    let invoices = invoices.content(|order| order.key);
                    orders.aggregate(invoices.listener(released.listener(|order| *order)))
                });
            servers.client.run(stages.start()).unwrap()
        };
    let (a, b, c) = (start("a"), start("b"), start("c"));
    wait_until("all share", || is_shared(&a.status(), &["a", "b", "c"]));

    publish(&servers, 0..300, 0);
    publish(&servers, 0..100, 1);
    servers.client.run(b.shutdown()).unwrap();
    publish(&servers, 100..200, 1);
    drop(c);
    publish(&servers, 200..300, 1);

    wait_until("all is invoiced", || released.sorted().len() >= 10);
    for (customer, (key, mut orders)) in (0..).zip(released.sorted()) {
        orders.sort();
        assert_eq!(
            (key, orders),
            (customer, (customer..300).step_by(10).collect())
        );
    }
    wait_until("one is left", || a.status().workers == ["a"]);

    servers.client.publish(r#"{"order": "seven"}"#);
    wait_until("the bad message is a dead letter", || {
        let letters = a.partitions().remove(&0);
        let letters = letters.and_then(|it| servers.client.run(it.dead_letters(.., 9)).ok());
        let codes = letters.into_iter().flatten().map(|it| it.refusal.code());
        codes.eq([Code::BadInput])
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn halves_that_waited_through_a_takeover_come_before_the_overdue_timeouts() {
    let (servers, timeout) = (Servers::start(), Duration::from_secs(4));
    let (by_a, by_b) = (Released::default(), Released::default());
    let start = |name, released| {
        let stages = orders(cluster(servers.urls(), name), timeout, released);
        servers.client.run(stages.start()).unwrap()
    };
    let a = start("a", &by_a);
    wait_until("a runs all", || is_shared(&a.status(), &["a"]));
    publish(&servers, 0..30, 0);
    wait_until("all are in", || {
        open_groups(&servers, &a) + by_a.sorted().len() == 30
    });
    servers.client.run(a.shutdown()).unwrap();
    publish(&servers, 0..30, 1);
    std::thread::sleep(timeout);

    let _b = start("b", &by_b);
    wait_until("all are released", || {
        by_a.sorted().len() + by_b.sorted().len() >= 30
    });
    for release in by_b.sorted() {
        assert!(
            release.1 == [0, 1] || by_a.sorted().contains(&release),
            "{release:?}"
        );
    }
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_worker_that_is_cut_off_releases_nothing_though_its_timers_fire() {
    let servers = Servers::start();
    let (link, by_a, by_b) = (
        Link::to(servers.each[0].port),
        Released::default(),
        Released::default(),
    );
    let timeout = Duration::from_secs(10);
    let a = orders(cluster(link.url(), "a"), timeout, &by_a);
    let a = servers.client.run(a.start()).unwrap();
    wait_until("a runs all", || is_shared(&a.status(), &["a"]));
    publish(&servers, 0..30, 0);
    wait_until("all are in", || {
        open_groups(&servers, &a) + by_a.sorted().len() == 30
    });

    link.set(Mode::Cut);
    let b = orders(cluster(servers.urls(), "b"), timeout, &by_b);
    let b = servers.client.run(b.start()).unwrap();
    let all = || {
        let mut all = by_a.0.lock().unwrap().clone();
        all.extend(by_b.0.lock().unwrap().clone());
        Released(Arc::new(Mutex::new(all))).sorted()
    };
    wait_until("the timers fire on b", || all().len() >= 30);

    // Now its own releases of those groups reach the server.
    link.set(Mode::Open);
    wait_until("a is back", || is_shared(&b.status(), &["a", "b"]));
    publish(&servers, 30..60, 0);
    wait_until("the later timers fire", || {
        all().last().unwrap().0 == 59 && all().len() >= 60
    });
    assert_eq!(all(), Vec::from_iter((0..60).map(|order| (order, vec![0]))));
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_lost_answer_or_message_counts_once_and_costs_no_restart() {
    let (servers, released) = (Servers::start(), Released::default());
    let link = Link::to(servers.each[0].port);
    let only = cluster(link.url(), "a").partitions(1);
    let only = orders(only, NEVER, &released).start();
    let only = servers.client.run(only).unwrap();
    publish(&servers, 0..1, 0);
    wait_until("it is in", || open_groups(&servers, &only) == 1);
    let partition = only.partitions().remove(&1).unwrap();

    let writes = [
        "PUB gatherer.shop.journal.1",
        "PUB gatherer.shop.progress",
        "PUB gatherer.shop.journal.0",
    ];
    for (order, write) in (0..).zip(writes) {
        link.set(Mode::BreakAt(write));
        publish(&servers, order + 1..order + 2, 0);
        wait_until("the connection breaks", || link.is_open());
        publish(&servers, order..order + 1, 1);
        wait_until("it is released", || {
            released.sorted().len() > order as usize
        });
    }
    // No later message shows that this one never reached the worker.
    link.set(Mode::Lose(r#"{"order":3,"index":1}"#));
    publish(&servers, 3..4, 1);
    wait_until("the last is released", || released.sorted().len() > 3);
    assert!(link.is_open());
    assert_eq!(released.sorted(), [0, 1, 2, 3].map(|it| (it, vec![0, 1])));
    assert!(servers.client.run(partition.stats()).is_ok());
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_copy_is_brought_up_to_date_and_a_cut_journal_is_not_taken_for_an_empty_one() {
    let (servers, released) = (Servers::start(), Released::default());
    let state = tempfile::tempdir().unwrap();
    let start = |cluster: Cluster| {
        servers
            .client
            .run(orders(cluster, NEVER, &released).start())
    };
    let on_disk = || cluster(servers.urls(), "a").state(state.path());
    let run_until = |cluster, open| {
        let worker = start(cluster).unwrap();
        wait_until("the groups are open", || {
            open_groups(&servers, &worker) == open
        });
        worker
    };

    let first = start(on_disk()).unwrap();
    let second = start(on_disk()).unwrap_err().to_string();
    assert!(second.contains("is in use"), "{second}");
    publish(&servers, 0..20, 0);
    wait_until("the groups are open", || {
        open_groups(&servers, &first) == 20
    });
    servers.client.run(first.shutdown()).unwrap();

    publish(&servers, 0..5, 1);
    let other = run_until(cluster(servers.urls(), "b"), 15);
    wait_until("five are released", || released.sorted().len() == 5);
    servers.client.run(other.shutdown()).unwrap();

    publish(&servers, 5..10, 1);
    let again = run_until(on_disk(), 10);
    wait_until("ten are released", || released.sorted().len() >= 10);
    servers.client.run(again.shutdown()).unwrap();
    assert_eq!(
        released.sorted(),
        Vec::from_iter((0..10).map(|it| (it, vec![0, 1])))
    );

    let stream = servers
        .client
        .retry(async |it| it.get_stream(journal(2)).await);
    servers.client.retry(async |_| stream.purge().await);
    let last = start(cluster(servers.urls(), "c")).unwrap();
    wait_until("the loss is reported, and the others run", || {
        let problem = last.status().partitions[2].problem.clone();
        problem.is_some_and(|it| it.contains("the start of its journal has been deleted"))
            && last.partitions().into_keys().eq([0, 1, 3])
    });
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn settings_that_do_not_fit_the_servers_or_the_cluster_are_refused() {
    let (nats, runtime) = (
        Server::start(nats::program(), ""),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let start = |cluster| runtime.block_on(orders(cluster, NEVER, &Released::default()).start());
    let refusal = |cluster| start(cluster).unwrap_err().to_string();

    let three = refusal(cluster(nats.url(), "a"));
    assert!(
        three.contains("`replicas` = 3") && three.contains("non-clustered"),
        "{three}"
    );
    let _first = start(cluster(nats.url(), "a").replicas(1)).unwrap();
    let more = refusal(cluster(nats.url(), "b").partitions(4));
    assert!(more.contains("has 3 partitions, not 4"), "{more}");
    let elsewhere = Cluster::new(CLUSTER, NatsServer::new(nats.url()), "other");
    let elsewhere = refusal(elsewhere.partitions(PARTITIONS));
    assert!(
        elsewhere.contains("reads `shop.lines`, not `other`"),
        "{elsewhere}"
    );
    let taken = refusal(Cluster::new("rival", NatsServer::new(nats.url()), SUBJECT).replicas(1));
    assert!(taken.contains("`shop.lines` overlaps"), "{taken}");
}

#[tokio::test]
async fn impossible_settings_are_all_named_before_connecting() {
    let cluster = Cluster::new("a.b", NatsServer::new("nats://127.0.0.1"), "> x");
    let cluster = cluster.partitions(0).replicas(9).lease(Duration::ZERO);
    let refused = orders(cluster, NEVER, &Released::default()).start().await;
    assert!(matches!(refused, Err(ClusterError::Config(all)) if all.len() == 5));
}

#[tokio::test]
async fn a_server_before_2_10_is_refused_by_name() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let info = r#"{"server_name":"attic","version":"2.9.10","max_payload":1024}"#;
        write!(client, "INFO {info}\r\n").unwrap();
        while let Ok(1..) = client.read(&mut [0; 4096]) {
            let _ = write!(client, "PONG\r\n");
        }
    });
    let refused = orders(cluster(url, "a"), NEVER, &Released::default())
        .start()
        .await;
    let words = refused.unwrap_err().to_string();
    assert!(
        words.contains("`attic` is version 2.9.10, and a cluster needs 2.10"),
        "{words}"
    );
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_hand_over_outlasts_the_loss_of_its_messages() {
    let (servers, released) = (Servers::start(), Released::default());
    let link = Link::to(servers.each[0].port);
    let start = |url, name| {
        let stages = orders(cluster(url, name).lease(NEVER / 120), NEVER, &released);
        servers.client.run(stages.start()).unwrap()
    };
    let (a, _b) = (start(link.url(), "a"), start(servers.urls(), "b"));
    wait_until("both share", || is_shared(&a.status(), &["a", "b"]));
    let faults = ["PUB gatherer.shop.worker", "MSG gatherer.shop.worker"];
    for (round, fault) in (0..).zip(faults) {
        link.set(Mode::Lose(fault));
        (0..2).for_each(|index| publish(&servers, round * 50..round * 50 + 50, index));
        wait_until("the orders are released", || {
            link.is_open() && released.sorted().len() as u64 >= round * 50 + 50
        });
    }
    let wanted = Vec::from_iter((0..100).map(|order| (order, vec![0, 1])));
    assert_eq!(released.sorted(), wanted);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn the_answers_of_a_call_keep_their_order_through_takeovers() {
    const LINES: u64 = 300;
    let (servers, released) = (Servers::start(), Released::default());
    let called = Arc::new(Mutex::new(0));
    let start = || {
        let (called, released) = (called.clone(), released.clone());
        let call = move |lines: gatherer::Chain<_, Line>| {
            let called = called.clone();
            lines.call(Call::new("slow", move |line: Delivery<Line>| {
                *called.lock().unwrap() = line.order;
                async move {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    Ok::<_, gatherer::Nack>(line.order)
                }
            }))
        };
        let stages = cluster(servers.urls(), "a").by(|_| (), call);
        let stages = stages.then_by(
            |_| 0,
            move |orders| {
                let all = Aggregator::groups("all", |_: &u64| 0).size(|_| LINES);
                orders.aggregate(all.listener(released.listener(|order| *order)))
            },
        );
        servers.client.run(stages.start()).unwrap()
    };
    let mut worker = start();
    publish(&servers, 0..LINES, 0);
    for reached in [50, 120, 190] {
        wait_until("the calls go on", || *called.lock().unwrap() >= reached);
        drop(worker);
        worker = start();
    }
    wait_until("all is released", || !released.sorted().is_empty());
    assert_eq!(released.sorted(), [(0, Vec::from_iter(0..LINES))]);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn one_worker_starts_many_partitions_and_inputs_at_once() {
    let (servers, released) = (Servers::start(), Released::default());
    let many = cluster(servers.urls(), "a").partitions(15).replicas(1);
    let many = (1..16).fold(many, |all, it| all.also_reading(format!("more.{it}")));
    let many = orders(many.lease(NEVER / 120), NEVER, &released).start();
    let worker = servers.client.run(many).unwrap();
    (0..2).for_each(|index| publish(&servers, 0..100, index));
    wait_until("all are released", || released.sorted().len() == 100);
    servers.client.run(worker.shutdown()).unwrap();
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_servers_answer_that_strays_into_a_journal_loses_nothing() {
    let (servers, released) = (Servers::start(), Released::default());
    let only = orders(cluster(servers.urls(), "a").partitions(1), NEVER, &released);
    let only = servers.client.run(only.start()).unwrap();
    publish(&servers, 0..10, 0);
    wait_until("all are in", || open_groups(&servers, &only) == 10);
    let (subject, answer) = ("gatherer.shop.journal.1", r#"{"stream":"other","seq":1}"#);
    (servers.client).retry(async |it| it.publish(subject, answer.into()).await?.await);
    publish(&servers, 0..10, 1);
    wait_until("all are released", || released.sorted().len() >= 10);
    let wanted = Vec::from_iter((0..10).map(|order| (order, vec![0, 1])));
    assert_eq!(released.sorted(), wanted);
}
