//! A QBroker node: dynamic sessions that close at a count of 10, with two sums, over 1,000 keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use gatherer::message::{Json, Message};
use gatherer::rules::Node;
use gatherer::{Delivery, Listener};

use crate::table::{Result, Row, Table, Timing, engine};

const MESSAGES: u64 = 1_000_000;
const COUNT: u64 = 10;
const KEYS: u64 = 1000;

const NODE: &str = r###"{
    "Name": "traffic",
    "OutLink": ["done", "bypass", "failure", "nohit"],
    "Ruleset": [{
        "Name": "hosts",
        "KeyTemplate": "##host##",
        "DynamicSession": "true",
        "TimeToLive": "60",
        "CountField": "parts",
        "Aggregation": [
            { "FieldName": "bytes", "Operation": "sum" },
            { "FieldName": "hits", "Operation": "sum" }
        ]
    }]
}"###;

pub fn table() -> Table {
    Table {
        name: "rulesets",
        unit: "messages",
        rows: vec![
            Row::new("in memory", async || sessions(false).await),
            Row::new("synced", async || sessions(true).await),
        ],
    }
}

/// The message of this host that is `part` of its session. The hosts take turns.
fn message(host: u64, part: u64) -> Message {
    let headers = [
        ("host", host),
        ("parts", COUNT),
        ("bytes", host),
        ("hits", part),
    ];
    let headers = headers.map(|(name, value)| (name, Json::string(&value.to_string())));
    let mut message = Message::new(Json::string(&"x".repeat(100)));
    message.headers = Json::object(headers);
    message
}

fn has_right_sums(aggregate: &Message) -> Option<bool> {
    let host = aggregate.aggregation.as_ref()?.get("key")?.to_count()?;
    let sum = |name| aggregate.headers.get(name)?.to_count();
    Some(sum("bytes")? == host * COUNT && sum("hits")? == (0..COUNT).sum::<u64>())
}

async fn sessions(durable: bool) -> Result<Timing> {
    let (engine, _directory) = engine(durable)?;
    let right = Arc::new(AtomicU64::new(0));
    let counter = right.clone();
    let check = Listener::from_fn("check", move |aggregate: Delivery<Message>| {
        counter.fetch_add(u64::from(has_right_sums(&aggregate) == Some(true)), Relaxed);
        async {}
    });
    let node = Node::load(NODE)?.actor().listener("done", check);
    let node = node.start(&engine).await?;
    // Made beforehand, since a node is handed its messages whole.
    let turns: Vec<Vec<_>> = (0..COUNT)
        .map(|part| (0..KEYS).map(|host| message(host, part)).collect())
        .collect();

    let (mut feed, started) = (node.feed(), Instant::now());
    for turn in turns.iter().cycle().take((MESSAGES / KEYS) as usize) {
        feed.push(turn.clone()).await?;
    }
    feed.wait().await.into_result()?;
    engine.settle().await?;
    let time = started.elapsed();
    if right.load(Relaxed) != MESSAGES / COUNT || node.stats().await?.dead_letters > 0 {
        return Err("the aggregates are wrong".into());
    }
    engine.shutdown().await?;
    Ok((MESSAGES, time))
}
