//! One awaited send at a time, beside the LMDB commit or the actix send that it cannot do without.

use std::time::Instant;

use actix::{Actor, Context, Handler, Message, System};
use gatherer::Aggregator;
use heed::types::Bytes;
use heed::{CommitOrAbort, EnvOpenOptions, PutFlags};

use crate::table::{Result, Row, Table, Timing, directory, engine};

const COMMITS: u64 = 2000;
const OPEN: u64 = 100;

pub fn table() -> Table {
    Table {
        name: "single",
        unit: "commits (one over the median latency)",
        rows: vec![
            Row::new("bare LMDB commit of 100 bytes", bare),
            Row::new("awaited send", async || send(true).await),
        ],
    }
}

pub fn table_in_memory() -> Table {
    Table {
        name: "single in memory",
        unit: "round trips (one over the median latency)",
        rows: vec![
            Row::new("bare actix send to another thread", bare_actor),
            Row::new("awaited send", async || send(false).await),
        ],
    }
}

struct Echo;

struct Text(String);

impl Message for Text {
    type Result = usize;
}

impl Actor for Echo {
    type Context = Context<Self>;
}

impl Handler<Text> for Echo {
    type Result = usize;

    fn handle(&mut self, Text(text): Text, _: &mut Context<Self>) -> usize {
        text.len()
    }
}

async fn bare_actor() -> Result<Timing> {
    let (started, address) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        let system = System::new();
        system.block_on(async { drop(started.send((Echo.start(), System::current()))) });
        system.run()
    });
    let (echo, system) = address.recv()?;
    let timing = median(async |_| match echo.send(Text("x".repeat(100))).await? {
        100 => Ok(()),
        _ => Err("the answer is wrong".into()),
    })
    .await;
    system.stop();
    thread.join().map_err(|_| "the actor's thread panicked")??;
    timing
}

async fn median(mut commit: impl AsyncFnMut(u64) -> Result<()>) -> Result<Timing> {
    let mut latencies = Vec::new();
    for number in 0..COMMITS {
        let started = Instant::now();
        commit(number).await?;
        latencies.push(started.elapsed());
    }
    latencies.sort_unstable();
    Ok((1, latencies[latencies.len() / 2]))
}

#[allow(unsafe_code)]
async fn bare() -> Result<Timing> {
    let directory = directory()?;
    // SAFETY: nothing else knows of this directory.
    let env = unsafe { EnvOpenOptions::new().map_size(1 << 30).open(&directory)? };
    let created = env.create_databases_and_commit(env.write_txn()?, |tables, txn| {
        let table = tables.create_database::<Bytes, Bytes>(txn, None)?;
        heed::Result::Ok(CommitOrAbort::<_, ()>::Commit(table))
    })?;
    let CommitOrAbort::Commit(table) = created else {
        return Err("the table was not created".into());
    };
    median(async |number| {
        let mut txn = env.write_txn()?;
        table.put_with_flags(&mut txn, PutFlags::APPEND, &number.to_be_bytes(), &[0; 100])?;
        Ok(txn.commit()?)
    })
    .await
}

async fn send(durable: bool) -> Result<Timing> {
    let (engine, _directory) = engine(durable)?;
    let groups = Aggregator::groups("single", |(group, _): &(u64, String)| *group)
        .max_size(10)
        .timeout(std::time::Duration::from_secs(60))
        .on_complete(|_| async {})
        .start(&engine)
        .await?;
    let timing = median(async |number| {
        let group = number / (OPEN * 10) * OPEN + number % OPEN;
        groups.send((group, "x".repeat(100))).await?;
        Ok(())
    })
    .await;
    if groups.stats().await?.steps[0].open_items > 0 {
        return Err("some groups did not complete".into());
    }
    engine.shutdown().await?;
    timing
}
