//! The standard workload: groups of 10, 1,000 open at once, 100-byte items, a 60 s timeout armed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gatherer::{Aggregator, Codec};
use serde::{Deserialize, Serialize};

use crate::table::{Result, Row, Table, Timing, engine};

const MESSAGES: u64 = 3_000_000;
const SIZE: u64 = 10;
const OPEN: u64 = 1000;
const TIMEOUT: Duration = Duration::from_secs(60);
const BATCH: u64 = 1000;

pub fn table() -> Table {
    let rows = vec![
        Row::new("plain HashMap loop", async || hash_map(OPEN)),
        Row::new("in memory", async || actors(None, OPEN, false).await),
        Row::new("synced, default codec", async || {
            actors(Some(Codec::SelfDescribing), OPEN, false).await
        }),
        Row::new("synced, bincode", async || {
            actors(Some(Codec::Bincode), OPEN, false).await
        }),
        // More groups than an epoch has items, so every item is stored in its open group.
        Row::new("synced, default codec, 100,000 open", async || {
            actors(Some(Codec::SelfDescribing), 100_000, false).await
        }),
        Row::new(
            "synced, a tenth of the groups outlive the log",
            async || actors(Some(Codec::SelfDescribing), OPEN, true).await,
        ),
    ];
    Table {
        name: "standard",
        unit: "messages",
        rows,
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    group: u64,
    part: u64,
    payload: String,
}

/// The groups take turns, so no two neighbouring items share one.
fn item(number: u64, open: u64) -> Item {
    let group = number / (open * SIZE) * open + number % open;
    Item {
        group,
        part: number / open % SIZE,
        payload: "x".repeat(100),
    }
}

/// Counts whole groups, and adds up their keys.
#[derive(Default)]
struct Check {
    groups: AtomicU64,
    keys: AtomicU64,
}

impl Check {
    fn release(&self, key: u64, items: &[Item]) {
        let in_place = |(item, part): (&Item, u64)| {
            item.group == key && item.part == part && item.payload.len() == 100
        };
        if items.len() as u64 == SIZE && items.iter().zip(0..).all(in_place) {
            self.groups.fetch_add(1, Relaxed);
            self.keys.fetch_add(key, Relaxed);
        }
    }

    fn finish(&self, started: Instant) -> Result<Timing> {
        let groups = MESSAGES / SIZE;
        if (self.groups.load(Relaxed), self.keys.load(Relaxed))
            != (groups, groups * (groups - 1) / 2)
        {
            return Err("the releases are wrong".into());
        }
        Ok((MESSAGES, started.elapsed()))
    }
}

fn hash_map(open: u64) -> Result<Timing> {
    let (check, started) = (Check::default(), Instant::now());
    let mut groups = HashMap::<u64, (Instant, Vec<Item>)>::new();
    for item in (0..MESSAGES).map(|number| item(number, open)) {
        let key = item.group;
        let (_, items) = groups
            .entry(key)
            .or_insert_with(|| (Instant::now() + TIMEOUT, Vec::new()));
        items.push(item);
        if items.len() as u64 == SIZE
            && let Some((_, items)) = std::hint::black_box(groups.remove(&key))
        {
            check.release(key, &items);
        }
    }
    check.finish(started)
}

/// With a codec, every message is synced before its acknowledgement.
/// With `stragglers`, every tenth group gets its last item only at the end of the run.
async fn actors(codec: Option<Codec>, open: u64, stragglers: bool) -> Result<Timing> {
    let (engine, _directory) = engine(codec.is_some())?;
    let check = Arc::new(Check::default());
    let checker = check.clone();
    let groups = Aggregator::groups("standard", |item: &Item| item.group)
        .max_size(SIZE)
        .timeout(TIMEOUT)
        .codec(codec.unwrap_or_default())
        .on_complete(move |group| {
            checker.release(group.key, &group.body);
            async {}
        })
        .start(&engine)
        .await?;

    let started = Instant::now();
    let mut feed = groups.feed();
    let mut held_back = Vec::new();
    for first in (0..MESSAGES).step_by(BATCH as usize) {
        let mut items = Vec::from_iter((first..first + BATCH).map(|number| item(number, open)));
        if stragglers {
            held_back.extend(items.extract_if(.., |it| it.group % 10 == 0 && it.part == SIZE - 1));
        }
        feed.push(items).await?;
    }
    for items in held_back.chunks(BATCH as usize) {
        feed.push(items.to_vec()).await?;
    }
    feed.wait().await.into_result()?;
    engine.settle().await?;
    let timing = check.finish(started);
    engine.shutdown().await?;
    timing
}
