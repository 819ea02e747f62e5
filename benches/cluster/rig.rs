//! The servers, the workers, and the orders that they gather.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::jetstream::Context;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use gatherer::cluster::{Cluster, Worker};
use gatherer::connectors::NatsServer;
use gatherer::{Aggregator, Chain, Release};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::Result;
use crate::nats::{self, Server};

pub const SUBJECT: &str = "bench.lines";
pub const PARTITIONS: u32 = 5;
pub const LINES_AN_ORDER: u64 = 10;
/// The most publications that await their answers, and about the most bytes.
const IN_FLIGHT: usize = 2000;
const BYTES_IN_FLIGHT: usize = 2 << 20;

/// 100 bytes as JSON, with its line ending. Its values are random, so it compresses as real ones do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub order: u64,
    article: String,
    quantity: u32,
    cents: u32,
    customer: String,
}

pub type Order = Release<u64, Vec<Line>>;

/// A line for each of these orders, `each` to a message.
pub fn messages(orders: impl Iterator<Item = u64>, each: usize) -> Vec<Bytes> {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |order| {
        let (article, quantity) = (random.u32(..100_000), random.u32(1..10));
        let (cents, customer) = (
            random.u32(1000..10_000),
            fastrand::Rng::with_seed(order).u64(..),
        );
        format!(
            "{{\"order\":{order:9},\"article\":\"SKU-{article:06}\",\"quantity\":{quantity},\
             \"cents\":{cents},\"customer\":\"{customer:017x}\"}}\n"
        )
    };
    let lines = Vec::from_iter(orders.map(line));
    assert!(lines.iter().all(|line| line.len() == 100));
    lines.chunks(each).map(|it| it.concat().into()).collect()
}

/// All the lines of these orders, which are open together.
pub fn whole(orders: Range<u64>) -> impl Iterator<Item = u64> {
    (0..LINES_AN_ORDER).flat_map(move |_| orders.clone())
}

/// Counts the orders that come out.
#[derive(Clone, Default)]
pub struct Shipped(Arc<AtomicU64>);

impl Shipped {
    pub fn gather<In: 'static>(&self, lines: Chain<In, Line>) -> Chain<In, Order> {
        let shipped = self.clone();
        let orders = Aggregator::groups("orders", |line: &Line| line.order);
        lines.aggregate(orders.max_size(LINES_AN_ORDER).on_complete(move |_| {
            shipped.0.fetch_add(1, Relaxed);
            async {}
        }))
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub async fn reach(&self, count: u64) -> Result {
        until(async || self.count() >= count).await
    }
}

pub async fn until(holds: impl AsyncFn() -> bool) -> Result {
    let start = Instant::now();
    while !holds().await {
        if start.elapsed() > nats::PATIENCE {
            return Err("gave up waiting".into());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// Not the system's temporary directory, which may be in memory, where a sync costs nothing.
pub fn disk() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub struct Rig {
    pub workers: Vec<Worker<Order>>,
    pub shipped: Shipped,
    pub producer: Context,
    pub servers: Vec<Server>,
    disks: Vec<TempDir>,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        let servers = nats::three("");
        let client = async_nats::connect(Vec::from_iter(servers.iter().map(Server::url))).await?;
        let mut rig = Self {
            workers: Vec::new(),
            shipped: Shipped::default(),
            producer: async_nats::jetstream::new(client),
            servers,
            disks: Vec::new(),
        };
        rig.fill_up().await?;
        Ok(rig)
    }

    /// Starts workers on empty disks until there are three, and waits until they share the work.
    pub async fn fill_up(&mut self) -> Result {
        while self.workers.len() < 3 {
            let (disk, shipped) = (disk()?, self.shipped.clone());
            let cluster =
                Cluster::new("bench", NatsServer::new(nats::urls(&self.servers)), SUBJECT);
            let cluster = cluster.partitions(PARTITIONS).state(disk.path());
            let stages = cluster.by(|line: &Line| line.order, move |lines| shipped.gather(lines));
            self.workers.push(stages.start().await?);
            self.disks.push(disk);
        }
        let share = (PARTITIONS as usize + 1) / 3;
        until(async || self.workers.iter().all(|it| it.partitions().len() == share)).await
    }
}

pub async fn publish(producer: &Context, subject: &str, messages: &[Bytes]) -> Result {
    let size = messages.first().map_or(1, Bytes::len);
    let in_flight = IN_FLIGHT.min(BYTES_IN_FLIGHT / size);
    let sent = stream::iter(messages).then(|it| producer.publish(subject.to_owned(), it.clone()));
    let answers = sent.map_ok(IntoFuture::into_future).try_buffered(in_flight);
    Ok(answers.try_for_each(async |_| Ok(())).await?)
}
