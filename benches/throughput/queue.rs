//! A correlated read from a stored backlog, short and long. Every event has its own correlation id.

use std::cell::OnceCell;
use std::time::Instant;

use gatherer::{Engine, Event, Mergeable, Queue, QueueHandle};
use tempfile::TempDir;

use crate::table::{Result, Row, Table, Timing, engine};

const READS: u64 = 5000;
const BATCH: u64 = 1000;

type Payment = Event<u64, String>;

pub fn table() -> Table {
    Table {
        name: "queue",
        unit: "correlated reads",
        rows: vec![
            row("10,000 events waiting", 10_000, read),
            row("1,000,000 events waiting", 1_000_000, read),
            row(
                "10,000 waiting, a commit for each read",
                10_000,
                read_and_commit,
            ),
            row(
                "1,000,000 waiting, a commit for each read",
                1_000_000,
                read_and_commit,
            ),
        ],
    }
}

/// What is read is put back, so one backlog serves every round.
fn row(
    name: &'static str,
    waiting: u64,
    read: impl AsyncFn(&TempDir, u64) -> Result<Timing> + 'static,
) -> Row {
    let backlog = OnceCell::new();
    Row::new(name, async move || {
        let backlog = match backlog.get() {
            Some(backlog) => backlog,
            None => {
                let filled = fill(waiting).await?;
                backlog.get_or_init(|| filled)
            }
        };
        read(backlog, waiting).await
    })
}

fn payment(account: u64) -> Payment {
    Event::new("settled", account, ["x".repeat(100)])
}

async fn start(engine: &Engine) -> Result<QueueHandle<Payment>> {
    let queue = Queue::new("payments").backout_limit(u32::MAX);
    Ok(queue.start(engine).await?)
}

async fn fill(events: u64) -> Result<TempDir> {
    let (engine, directory) = engine(true)?;
    let mut feed = start(&engine).await?.feed();
    for first in (0..events).step_by(BATCH as usize) {
        feed.push((first..first + BATCH).map(payment).collect())
            .await?;
    }
    feed.wait().await.into_result()?;
    engine.shutdown().await?;
    Ok(directory)
}

/// On a new engine, so that every read goes to the store. They are spread over the whole backlog.
async fn read(backlog: &TempDir, waiting: u64) -> Result<Timing> {
    let engine = Engine::open(backlog)?;
    let queue = start(&engine).await?;
    let mut wanted: Vec<_> = (0..READS)
        .map(|read| payment(read * waiting / READS))
        .collect();
    fastrand::Rng::with_seed(1).shuffle(&mut wanted);

    let (mut work, started) = (queue.begin(), Instant::now());
    for event in wanted {
        if work
            .get_by(event.tag())
            .await?
            .is_none_or(|found| found.event != event)
        {
            return Err("a read found the wrong event".into());
        }
    }
    let time = started.elapsed();
    work.back_out("for the next round").await?;
    if queue.depth().await? != waiting {
        return Err("the backlog has changed".into());
    }
    engine.shutdown().await?;
    Ok((READS, time))
}

/// Each unit of work also writes its event again, in the same commit.
async fn read_and_commit(backlog: &TempDir, waiting: u64) -> Result<Timing> {
    let engine = Engine::open(backlog)?;
    let queue = start(&engine).await?;
    let (reads, started) = (READS / 5, Instant::now());
    for event in (0..reads).map(|read| payment(read * waiting / reads)) {
        let mut work = queue.begin();
        let found = work
            .get_by(event.tag())
            .await?
            .filter(|found| found.event == event);
        work.raise(found.ok_or("a read found the wrong event")?.event);
        work.commit().await?;
    }
    let time = started.elapsed();
    engine.shutdown().await?;
    Ok((reads, time))
}
