//! Starts three NATS servers and three workers, half fills some orders, destroys a worker with its
//! disk, and shows that every order is still shipped whole.
//!
//!     cargo run --example cluster
//!
//! It needs nats-server 2.10 or later, on the path or named by `NATS_SERVER`.

mod nats;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

use gatherer::Aggregator;
use gatherer::cluster::{Cluster, Stages};
use gatherer::connectors::NatsServer;
use gatherer::operator::{Controls, WorkerOperator};
use gatherer::service::{Client, Service};
use serde::{Deserialize, Serialize};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const SUBJECT: &str = "shop.lines";
const ORDERS: u64 = 12;

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    order: u64,
    item: String,
}

/// What every worker runs.
fn orders(cluster: Cluster, worker: String) -> Stages<gatherer::Release<u64, Vec<String>>> {
    cluster.by(
        |line: &Line| line.order,
        move |lines| {
            let worker = worker.clone();
            lines.aggregate(
                Aggregator::groups("orders", |line: &Line| line.order)
                    .content(|line| line.item.clone())
                    .max_size(2)
                    .on_complete(move |order| {
                        println!("order {:2} {:?} shipped by {worker}", order.key, order.body);
                        async {}
                    }),
            )
        },
    )
}

async fn work(name: &str, urls: &str, state: &str, console: &str) -> Result {
    let cluster = Cluster::new("shop", NatsServer::new(urls), SUBJECT);
    let cluster = cluster.partitions(5).worker(name).state(state);
    let worker = orders(cluster, name.into()).start().await?;
    let service = Service::listen(console.parse()?, None)?;
    service.attach(WorkerOperator::new(&worker));
    Ok(worker.stopped().await?)
}

/// This program again, as a worker. It is killed when dropped.
struct Process {
    child: Child,
    console: Client,
}

impl Process {
    fn start(name: &str, urls: &str, folder: &Path, printed: mpsc::Sender<String>) -> Result<Self> {
        let address = format!("127.0.0.1:{}", nats::free_port());
        let state = folder.join(name).display().to_string();
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = (command
            .args([name, urls, &state, &address])
            .stdout(Stdio::piped()))
        .spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        std::thread::spawn(move || {
            lines
                .map_while(|it| it.ok())
                .try_for_each(|it| printed.send(it))
        });
        println!("worker {name}, with its console at http://{address}");
        let console = Client::new(&format!("http://{address}"), None)?;
        Ok(Self { child, console })
    }

    /// Waits until every partition has caught up on one of these workers, and each has some.
    async fn show_owners(&mut self, names: &[&str]) -> Result {
        let start = Instant::now();
        while start.elapsed() < nats::PATIENCE && self.child.try_wait()?.is_none() {
            let partitions = self.console.status().await.map(|it| it.partitions);
            let owners: Option<Vec<_>> = (partitions.iter().flatten())
                .map(|it| it.owner.as_deref().filter(|_| it.lag == Some(0)))
                .collect();
            if let Some(owners) = owners.filter(|it| BTreeSet::from_iter(it).into_iter().eq(names))
            {
                println!("partitions 0 to 5 are on {}", owners.join(" "));
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        Err("the cluster did not come up".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

async fn publish(urls: &str, item: &str) -> Result {
    let client = async_nats::connect(Vec::from_iter(urls.split(','))).await?;
    let producer = async_nats::jetstream::new(client);
    for order in 1..=ORDERS {
        let line = serde_json::to_vec(&Line {
            order,
            item: item.into(),
        })?;
        producer.publish(SUBJECT, line.into()).await?.await?;
    }
    println!("published a {item} for each of {ORDERS} orders");
    Ok(())
}

#[tokio::main]
async fn main() -> Result {
    if let [_, name, urls, state, console] = &Vec::from_iter(std::env::args())[..] {
        return work(name, urls, state, console).await;
    }
    let (servers, folder) = (nats::three(""), tempfile::tempdir()?);
    let (urls, (printed, lines)) = (nats::urls(&servers), mpsc::channel());
    println!("NATS at {urls}");
    let start = |name| Process::start(name, &urls, folder.path(), printed.clone());
    let (a, mut b, _c) = (start("a")?, start("b")?, start("c")?);
    b.show_owners(&["a", "b", "c"]).await?;

    publish(&urls, "kettle").await?;
    // Long enough for the lines to reach their groups, though nothing depends on it.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    drop(a);
    std::fs::remove_dir_all(folder.path().join("a"))?;
    println!("killed a, and deleted its disk");
    publish(&urls, "mug").await?;

    let mut shipped = BTreeSet::new();
    while shipped.len() < ORDERS as usize {
        let line = lines.recv_timeout(nats::PATIENCE)?;
        println!("{line}");
        let (order, _) = line
            .split_once(r#"["kettle", "mug"]"#)
            .ok_or("an order is wrong")?;
        shipped.insert(order.to_owned());
    }
    b.show_owners(&["b", "c"]).await
}
