//! Joins each log entry with its indented lines, while the lines of several hosts are interleaved.

use std::future::ready;
use std::time::Duration;

use gatherer::{Aggregator, Engine, ManualClock};

/// A host, and one line of its log.
type Line = (String, String);

const LOG: [(&str, &str); 6] = [
    ("web", "ERROR payment failed"),
    ("db", "WARN slow query"),
    ("web", "  at charge (pay.rs:41)"),
    ("db", "  SELECT * FROM orders"),
    ("web", "  at main (main.rs:7)"),
    ("web", "INFO retrying"),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let clock = ManualClock::default();
    let engine = Engine::builder().clock(&clock).in_memory();
    let (entries, joined) = std::sync::mpsc::channel();
    let log = Aggregator::batches_by("entries", |(host, _): &Line| host.clone())
        .content(|(_, text)| text.clone())
        .starts_when(|(_, text)| !text.starts_with(' '))
        // Nothing follows a host's last entry, so only silence can end it.
        .idle(Duration::from_secs(2))
        .max_size(500)
        .on_complete(move |entry| {
            ready(entries.send(format!("{}: {}", entry.key, entry.body.join("\n"))))
        })
        .start(&engine)
        .await?;

    let lines = LOG.map(|(host, text)| (host.into(), text.into()));
    log.send_all(lines).await.into_result()?;
    clock.advance(Duration::from_secs(2));
    engine.settle().await?;

    let joined: Vec<_> = joined.try_iter().collect();
    println!("{}", joined.join("\n"));
    assert_eq!(
        joined,
        [
            "web: ERROR payment failed\n  at charge (pay.rs:41)\n  at main (main.rs:7)",
            "db: WARN slow query\n  SELECT * FROM orders",
            "web: INFO retrying",
        ]
    );
    Ok(engine.shutdown().await?)
}
