//! Lines a second, from the first publication to the last release.

use std::time::Instant;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use gatherer::{Chain, Engine};

use crate::rig::{
    LINES_AN_ORDER, Line, Rig, SUBJECT, Shipped, disk, messages, publish, until, whole,
};
use crate::{ROUNDS, Result, SCALE, spread};

const OPEN_ORDERS: u64 = 1000 / SCALE;
const PLAIN: &str = "plain";

pub async fn run() -> Result {
    let (rig, mut next) = (Rig::start().await?, 0);
    for (each, lines) in [(1, 200_000 / SCALE), (100, 2_000_000 / SCALE)] {
        let mut rates = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let orders = lines / LINES_AN_ORDER;
            let firsts = (next..next + orders).step_by(OPEN_ORDERS as usize);
            let messages = messages(firsts.flat_map(|it| whole(it..it + OPEN_ORDERS)), each);
            next += orders;

            let in_cluster = cluster(&rig, &messages, orders).await?;
            let alone = jetstream(&rig, &messages).await?;
            let seconds = [in_cluster, alone, one_node(&messages, orders).await?];
            (rates.iter_mut().zip(seconds)).for_each(|(rates, it)| rates.push(lines as f64 / it));
        }
        println!(
            "\nthroughput, {each} to a message ({lines} lines): lines a second, \
             median of {ROUNDS} (lowest to highest), and the cluster's ratio to the row"
        );
        for (name, own) in ["the cluster", "JetStream alone", "one node"]
            .iter()
            .zip(&rates)
        {
            let ratios = rates[0].iter().zip(own).map(|(cluster, own)| cluster / own);
            println!(
                "  {name:<16}{:<34}{}",
                spread(own.clone(), 0),
                spread(ratios.collect(), 2)
            );
        }
    }
    Ok(())
}

async fn cluster(rig: &Rig, messages: &[Bytes], orders: u64) -> Result<f64> {
    let (goal, start) = (rig.shipped.count() + orders, Instant::now());
    publish(&rig.producer, SUBJECT, messages).await?;
    rig.shipped.reach(goal).await?;
    Ok(start.elapsed().as_secs_f64())
}

/// The same messages, to one stream of three replicas that nothing reads.
async fn jetstream(rig: &Rig, messages: &[Bytes]) -> Result<f64> {
    let config = Config {
        name: PLAIN.into(),
        num_replicas: 3,
        ..Config::default()
    };
    rig.producer.create_stream(config).await?;
    // The other servers hear of a new stream a moment after it is made.
    until(async || publish(&rig.producer, PLAIN, &messages[..1]).await.is_ok()).await?;
    let start = Instant::now();
    publish(&rig.producer, PLAIN, messages).await?;
    let seconds = start.elapsed().as_secs_f64();
    rig.producer.delete_stream(PLAIN).await?;
    Ok(seconds)
}

/// The same JSON through the same step, on LMDB and with no broker.
async fn one_node(messages: &[Bytes], orders: u64) -> Result<f64> {
    let (disk, shipped) = (disk()?, Shipped::default());
    let engine = Engine::open(&disk)?;
    let running = shipped.gather(Chain::new("bench")).start(&engine).await?;
    let (mut feed, start) = (running.feed(), Instant::now());
    let mut lines = (messages.iter())
        .flat_map(|it| serde_json::Deserializer::from_slice(it).into_iter::<Line>());
    loop {
        let batch: Vec<_> = lines
            .by_ref()
            .take(1000)
            .collect::<std::result::Result<_, _>>()?;
        if batch.is_empty() {
            break;
        }
        feed.push(batch).await?;
    }
    feed.wait().await.into_result()?;
    shipped.reach(orders).await?;
    let seconds = start.elapsed().as_secs_f64();
    engine.shutdown().await?;
    Ok(seconds)
}
