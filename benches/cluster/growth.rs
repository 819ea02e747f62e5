//! How the work divides as workers are added.
//!
//! One machine cannot show that more workers are faster. It can show that the busiest one does a
//! smaller part of the whole. Each worker is a process, whose processor time is read from `/proc`,
//! and it reaches NATS through a relay that counts its bytes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use gatherer::cluster::Cluster;
use gatherer::connectors::NatsServer;

use crate::nats::{self, Server};
use crate::rig::{LINES_AN_ORDER, Line, Shipped, disk, messages, publish, until, whole};
use crate::{Result, SCALE};

/// The first argument of a worker's process.
pub const WORKER: &str = "worker";
/// With partition 0 they are 16, which divide evenly among the workers.
const PARTITIONS: u32 = 15;
const LINES: u64 = 1_600_000 / SCALE;
const ORDERS_AT_ONCE: u64 = 100;
/// Linux counts processor time in these.
const MICROSECONDS_A_TICK: f64 = 10_000.0;

/// A name, how many subjects there are, and whether the input is keyed.
const SHAPES: [(&str, u64, bool); 3] = [
    ("keyed", 16, true),
    ("hashed", 16, false),
    ("single", 1, false),
];

pub async fn run() -> Result {
    println!(
        "\ngrowth, {LINES} lines, 100 to a message: the busiest worker's share, and all workers' cost"
    );
    println!("  input   subjects  workers  of the time  of the bytes  µs a line  bytes a line");
    for (shape, subjects, _) in SHAPES {
        for count in [1, 2, 4, 8] {
            let [time, bytes] = measure(shape, subjects, count).await?;
            let sum = |all: &[u64]| all.iter().sum::<u64>() as f64;
            let share = |all: &[u64]| all.iter().copied().max().unwrap_or(0) as f64 / sum(all);
            println!(
                "  {shape:<8}{subjects:>8}{count:>9}{:>13.3}{:>14.3}{:>11.1}{:>14.0}",
                share(&time),
                share(&bytes),
                sum(&time) * MICROSECONDS_A_TICK / LINES as f64,
                sum(&bytes) / LINES as f64,
            );
        }
    }
    Ok(())
}

/// Each worker's processor time and bytes, from the first publication to the last release.
async fn measure(shape: &str, subjects: u64, count: usize) -> Result<[Vec<u64>; 2]> {
    let (servers, disk) = (nats::three(""), disk()?);
    let mut workers = Vec::new();
    for number in 0..count {
        let state = disk.path().join(number.to_string());
        workers.push(Process::start(shape, &servers[number % 3], &state)?);
    }
    let share = u64::from(PARTITIONS + 1) / count as u64;
    until(async || {
        workers
            .iter()
            .all(|it| it.counts.partitions.load(Relaxed) == share)
    })
    .await?;

    let producer = async_nats::jetstream::new(async_nats::connect(servers[0].url()).await?);
    let orders = LINES / LINES_AN_ORDER / subjects;
    let inputs = Vec::from_iter((0..subjects).map(|subject| {
        let firsts = (subject * orders..(subject + 1) * orders).step_by(ORDERS_AT_ONCE as usize);
        let lines = firsts.flat_map(|it| whole(it..it + ORDERS_AT_ONCE));
        (format!("bench.{subject}"), messages(lines, 100))
    }));
    let costs = || {
        workers
            .iter()
            .map(Process::cost)
            .collect::<Result<Vec<_>>>()
    };
    let before = costs()?;
    try_join_all(
        inputs
            .iter()
            .map(|(subject, all)| publish(&producer, subject, all)),
    )
    .await?;
    let shipped = || {
        workers
            .iter()
            .map(|it| it.counts.shipped.load(Relaxed))
            .sum::<u64>()
    };
    until(async || shipped() >= orders * subjects).await?;
    let after = costs()?;
    let spent =
        |kind: usize| Vec::from_iter(after.iter().zip(&before).map(|(a, b)| a[kind] - b[kind]));
    Ok([spent(0), spent(1)])
}

/// The program of a worker's process. It prints its counts until nobody reads them.
pub async fn work(shape: &str, url: &str, state: &str) -> Result {
    let (_, subjects, is_keyed) = SHAPES
        .into_iter()
        .find(|it| it.0 == shape)
        .ok_or("no such input")?;
    let cluster = Cluster::new("bench", NatsServer::new(url), "bench.0");
    let cluster = (1..subjects).fold(cluster, |cluster, it| {
        cluster.also_reading(format!("bench.{it}"))
    });
    let cluster = cluster
        .partitions(PARTITIONS)
        .keyed_input(is_keyed)
        .state(state);
    let shipped = Shipped::default();
    let counted = shipped.clone();
    let stages = cluster.by(|line: &Line| line.order, move |lines| shipped.gather(lines));
    let worker = stages.start().await?;
    loop {
        writeln!(
            std::io::stdout(),
            "{} {}",
            worker.partitions().len(),
            counted.count()
        )?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[derive(Default)]
struct Counts {
    partitions: AtomicU64,
    shipped: AtomicU64,
    bytes: AtomicU64,
}

struct Process {
    child: Child,
    counts: Arc<Counts>,
}

impl Process {
    fn start(shape: &str, server: &Server, state: &std::path::Path) -> Result<Self> {
        let counts = Arc::<Counts>::default();
        let url = relay(server.port, counts.clone())?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([WORKER, shape, &url]).arg(state);
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let (output, own) = (child.stdout.take().ok_or("no output")?, counts.clone());
        std::thread::spawn(move || {
            for line in BufReader::new(output)
                .lines()
                .map_while(std::io::Result::ok)
            {
                for (count, word) in [&own.partitions, &own.shipped]
                    .into_iter()
                    .zip(line.split(' '))
                {
                    count.store(word.parse().unwrap_or(0), Relaxed);
                }
            }
        });
        Ok(Self { child, counts })
    }

    /// Its ticks of processor time, and its bytes to and from NATS.
    fn cost(&self) -> Result<[u64; 2]> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, fields) = stat.rsplit_once(") ").ok_or("no name in /proc/PID/stat")?;
        let user_and_system = fields.split(' ').skip(11).take(2).map(str::parse::<u64>);
        let ticks = user_and_system.sum::<std::result::Result<_, _>>()?;
        Ok([ticks, self.counts.bytes.load(Relaxed)])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns the URL of a way to the server that counts the bytes in both directions.
fn relay(server: u16, counts: Arc<Counts>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("nats://{}", listener.local_addr()?);
    std::thread::spawn(move || -> std::io::Result<()> {
        loop {
            let (worker, server) = (
                listener.accept()?.0,
                TcpStream::connect(("127.0.0.1", server))?,
            );
            for (from, to) in [(worker.try_clone()?, server.try_clone()?), (server, worker)] {
                let counts = counts.clone();
                std::thread::spawn(move || carry(from, to, &counts.bytes));
            }
        }
    });
    Ok(url)
}

fn carry(mut from: TcpStream, mut to: TcpStream, bytes: &AtomicU64) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 18];
    while let length @ 1.. = from.read(&mut buffer)? {
        bytes.fetch_add(length as u64, Relaxed);
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Write)
}
