//! One awaited, durable send at a time, beside the LMDB commit that it cannot do without.

use std::time::Instant;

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
            Row::new("awaited send", send),
        ],
    }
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

async fn send() -> Result<Timing> {
    let (engine, _directory) = engine(true)?;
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
