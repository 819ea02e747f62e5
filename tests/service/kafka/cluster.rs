//! A cluster from topic to topic. `NATS_SERVER` must name a nats-server of 2.10 or later.

use std::fs::File;
use std::process::Child;

use super::*;
use crate::support::nats::Nats;

const ORDERS_A_ROUND: u64 = 300;
const LINES: u64 = 3;

/// It is killed when dropped.
struct Worker(Child);

impl Worker {
    fn start(folder: &Folder, name: &str) -> Self {
        let mut command = folder.command(&format!("run flow.toml --worker {name} --state {name}"));
        let [out, log] =
            ["out", "log"].map(|it| File::create(folder.path(&format!("{name}.{it}"))));
        command.stdout(out.unwrap()).stderr(log.unwrap());
        Self(command.spawn().unwrap())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An order's lines are in different partitions, among aborted copies of themselves.
fn send_round(kafka: &Kafka, round: u64, partitions: u64) {
    let orders = round * ORDERS_A_ROUND..(round + 1) * ORDERS_A_ROUND;
    let lines = Vec::from_iter(orders.flat_map(|order| {
        (0..LINES).map(move |line| {
            let partition = (order + line) % partitions;
            json!({"partition": partition, "key": order.to_string(), "value": line.to_string()})
        })
    }));
    for how in ["abort", "commit"] {
        kafka.send_in("shared", "shared-lines", lines.clone());
        kafka.end("shared", how);
    }
}

#[test]
#[ignore = "needs Kafka and nats-server 2.10"]
fn workers_share_the_partitions_and_each_order_is_written_once_while_they_are_killed() {
    let (kafka, nats) = (Kafka::shared(), Nats::start(""));
    kafka.create("shared-lines", 3);
    kafka.create("shared-orders", 2);
    kafka.send("shared-lines", (0..3).map(|it| in_partition(it, -1)));
    let rest = format!(
        "since = 'latest'\ngroup = 'shared'\n\
         [cluster]\nname = 'shop'\nnats = '{}'\nreplicas = 1\npartitions = 3\nlease = '3s'\n\
         [[step]]\nname = 'orders'\ntype = 'group'\nsize = {LINES}\norder_by = 'body'\ntimeout = '1h'\n\
         route = {{ done = 'far', late = 'far', failure = 'far' }}\n\
         [output.far]\n{}\ntopic = 'shared-orders'\nformat = 'body'",
        nats.url(),
        kafka.setting()
    );
    let folder = reading(kafka, "shared-lines", &rest);
    let mut workers = vec![Worker::start(&folder, "a"), Worker::start(&folder, "b")];
    wait_until("each partition has its start", || {
        kafka.offsets("shared").as_object().unwrap().len() == 3
    });
    for (round, name) in (0..).zip(["c", "d", "e"]) {
        if round == 2 {
            kafka.ask(&json!({"do": "grow", "name": "shared-lines", "number": 4}));
        }
        send_round(kafka, round, 3 + round / 2);
        kafka.read_at_least("shared-orders", (round * ORDERS_A_ROUND) as usize + 1);
        workers.remove(0);
        workers.push(Worker::start(&folder, name));
    }
    send_round(kafka, 3, 4);
    let orders = kafka.read_at_least("shared-orders", 4 * ORDERS_A_ROUND as usize);
    assert_eq!(
        values(&orders).into_iter().find(|it| *it != "[0,1,2]"),
        None
    );
    let keys = orders
        .iter()
        .map(|it| it["key"].as_str().unwrap().parse::<u64>().unwrap());
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable();
    assert!(keys.into_iter().eq(0..4 * ORDERS_A_ROUND));
}

#[test]
#[ignore = "needs Kafka and nats-server 2.10"]
fn a_partition_that_was_cut_or_made_again_waits_until_the_loss_is_accepted() {
    let (kafka, nats) = (Kafka::start(|_| Vec::new()), Nats::start(""));
    let folder = Folder::with("");
    let start = |name: &str, accept_loss: bool| {
        let rest = format!(
            "accept_loss = {accept_loss}\n\
             [cluster]\nname = 'shop'\nnats = '{}'\nreplicas = 1\npartitions = 1\nlease = '2s'\n{PASS}",
            nats.url()
        );
        folder.write("flow.toml", flow_reading(&kafka, "cut", &rest));
        Worker::start(&folder, name)
    };
    let prints = |name: &str, accept_loss: bool, bodies: [u32; 3]| {
        let _worker = start(name, accept_loss);
        wait_until(&format!("{name} prints {bodies:?}"), || {
            let printed = folder.read(&format!("{name}.out"));
            let records = printed.lines().flat_map(str::parse::<Value>);
            let printed = Vec::from_iter(records.map(|it| it["body"].clone()));
            printed.ends_with(&bodies.map(Value::from))
        });
    };
    let says = |name: &str, words: &str| {
        let _worker = start(name, false);
        wait_until(words, || {
            folder.read(&format!("{name}.log")).contains(words)
        });
    };
    kafka.create("cut", 1);
    kafka.send("cut", [value(1)]);
    let kept = kafka.segment("cut").metadata().unwrap().len();
    kafka.send("cut", [2, 3].map(value));
    prints("a", false, [1, 2, 3]);

    kafka.kill();
    kafka.segment("cut").set_len(kept).unwrap();
    kafka.revive();
    kafka.send("cut", [11, 12, 13].map(value));
    says("b", "has lost its records from offset 1 on");
    prints("c", true, [11, 12, 13]);

    kafka.ask(&json!({"do": "delete", "name": "cut"}));
    kafka.create("cut", 1);
    kafka.send("cut", [21, 22, 23].map(value));
    says("d", "deleted and made again");
    prints("e", true, [21, 22, 23]);
}
