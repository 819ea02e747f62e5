//! Puts bursts of readings back together, over a link that reorders, repeats and loses them.

use std::future::ready;
use std::time::Duration;

use gatherer::{Aggregator, Code, Engine, ManualClock, Missing};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: char,
    burst: u32,
    index: u8,
    /// A sensor knows how long a burst is only when it ends.
    last: bool,
    celsius: f32,
}

const PATIENCE: Duration = Duration::from_secs(10);

fn reading(sensor: char, index: u8, last: bool, celsius: f32) -> Reading {
    Reading {
        sensor,
        burst: 1,
        index,
        last,
        celsius,
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (state, clock) = (tempfile::tempdir()?, ManualClock::default());
    let engine = Engine::builder().clock(&clock).open(&state)?;
    let (to_whole, whole) = std::sync::mpsc::channel();
    let (to_gapped, gapped) = std::sync::mpsc::channel();
    let bursts = Aggregator::groups("bursts", |reading: &Reading| {
        (reading.sensor, reading.burst)
    })
    .content(|reading| reading.celsius)
    .sequence(|reading| reading.index)
    .ends_when(|reading| reading.last)
    .timeout(PATIENCE)
    .on_complete(move |burst| ready(to_whole.send(burst.into_owned())))
    .on_partial(move |burst| ready(to_gapped.send(burst.into_owned())))
    .start(&engine)
    .await?;

    let report = bursts
        .send_all([
            reading('A', 2, true, 20.7), // overtakes the others
            reading('B', 0, false, 4.0),
            reading('A', 0, false, 20.5),
            reading('A', 0, false, 20.5), // comes twice
            reading('B', 2, true, 4.2),
            reading('A', 1, false, 20.6),
        ])
        .await;
    assert_eq!(report.accepted, 5);
    assert_eq!(report.refused[0].code(), Code::DuplicateMessage);

    clock.advance(PATIENCE);
    engine.settle().await?;

    let (a, b) = (whole.try_recv()?, gapped.try_recv()?);
    println!("A read {:?}", a.body);
    println!("B read {:?}, and lacks {:?}", b.body, b.aggregation.missing);
    assert_eq!((a.key, a.body), (('A', 1), vec![20.5, 20.6, 20.7]));
    assert_eq!((b.key, b.body), (('B', 1), vec![4.0, 4.2]));
    assert_eq!(b.aggregation.missing, [Missing::Index(1)]);

    let straggler = bursts.send(reading('B', 1, false, 4.1)).await.unwrap_err();
    assert_eq!(straggler.code(), Code::GroupTimedOut);
    Ok(engine.shutdown().await?)
}
