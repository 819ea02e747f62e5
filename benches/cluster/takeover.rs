//! How long orders that are published at the moment of a loss take to come out.

use std::time::Instant;

use async_nats::jetstream::message::PublishMessage;

use crate::rig::{Rig, SUBJECT, messages, publish, until, whole};
use crate::{ROUNDS, Result, SCALE, spread};

const OPEN_ORDERS: u64 = 100_000 / SCALE;
/// Enough to reach every partition.
const PROBES: u64 = 100;

pub async fn run() -> Result {
    let mut rig = Rig::start().await?;
    publish(&rig.producer, SUBJECT, &messages(0..OPEN_ORDERS, 100)).await?;
    let mut next = OPEN_ORDERS;
    probe(&rig, &mut next, Instant::now()).await?;

    let (mut left, mut killed, mut server) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (worker, start) = (rig.workers.remove(0), Instant::now());
        worker.shutdown().await?;
        left.push(probe(&rig, &mut next, start).await?);
        settle(&mut rig, &mut next).await?;

        // To the others, dropping it is a crash.
        let (worker, start) = (rig.workers.remove(0), Instant::now());
        let partitions = worker.partitions();
        drop(worker);
        for partition in partitions.values() {
            until(async || partition.stats().await.is_err()).await?;
        }
        killed.push(probe(&rig, &mut next, start).await?);
        settle(&mut rig, &mut next).await?;
    }
    for number in 0..ROUNDS {
        rig.servers[number].kill();
        server.push(probe(&rig, &mut next, Instant::now()).await?);
        rig.servers[number].revive();
        settle(&mut rig, &mut next).await?;
    }
    println!(
        "\ntakeover, with {OPEN_ORDERS} open groups: seconds, median of {ROUNDS} (lowest to highest)"
    );
    println!("  a worker leaves    {}", spread(left, 1));
    println!("  a worker is killed {}", spread(killed, 1));
    println!("  a server is killed {}", spread(server, 1));
    Ok(())
}

/// Waits for three workers, and for every stream to be current on three servers.
async fn settle(rig: &mut Rig, next: &mut u64) -> Result {
    use futures_util::TryStreamExt;

    rig.fill_up().await?;
    let is_whole = |stream: async_nats::jetstream::stream::Info| {
        let replicas = stream.cluster.map(|it| it.replicas).unwrap_or_default();
        std::future::ready(replicas.iter().filter(|it| it.current).count() == 2)
    };
    until(async || matches!(rig.producer.streams().try_all(is_whole).await, Ok(true))).await?;
    probe(rig, next, Instant::now()).await.map(drop)
}

/// Publishes new orders, and returns the seconds from `start` until all of them are out.
async fn probe(rig: &Rig, next: &mut u64, start: Instant) -> Result<f64> {
    let (orders, goal) = (*next..*next + PROBES, rig.shipped.count() + PROBES);
    *next = orders.end;
    let message = PublishMessage::build().message_id(next.to_string());
    let message = message.payload(messages(whole(orders), usize::MAX).remove(0));
    let send = async || {
        rig.producer
            .send_publish(SUBJECT, message.clone())
            .await?
            .await
    };
    until(async || send().await.is_ok()).await?;
    rig.shipped.reach(goal).await?;
    Ok(start.elapsed().as_secs_f64())
}
