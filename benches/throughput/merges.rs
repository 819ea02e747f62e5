//! JSON and XML merges of stored groups, whose parts come in random order. A merge is linear if a
//! part costs the same whatever the size of its group.

use std::sync::mpsc;
use std::time::Instant;

use gatherer::flow::{Addressed, Flow, Intake};
use gatherer::message::{Json, Message};
use gatherer::{Delivery, Listener};

use crate::table::{Result, Row, Table, Timing, engine};

const PARTS: usize = 100_000;
const BATCH: usize = 1000;

struct Format {
    merge: &'static str,
    /// A document with these lines.
    document: fn(&mut dyn Iterator<Item = usize>) -> Json,
}

const JSON: Format = Format {
    merge: r#"{ json = "$.lines" }"#,
    document: |lines| {
        let lines = lines.map(|line| Json::object([("line", Json::from(line))]));
        Json::object([("lines", Json::array(lines))])
    },
};

const XML: Format = Format {
    merge: r#"{ xml = "//line" }"#,
    document: |lines| {
        let lines: String = lines.map(|line| format!("<line>{line}</line>")).collect();
        Json::string(&format!("<order>{lines}</order>"))
    },
};

pub fn tables() -> [Table; 2] {
    [("json merge", &JSON), ("xml merge", &XML)].map(|(name, format)| Table {
        name,
        unit: "parts",
        rows: vec![
            Row::new("groups of 1,000", async || merge(format, PARTS / 100).await),
            Row::new("one group of 100,000", async || merge(format, PARTS).await),
        ],
    })
}

fn parts(format: &Format, group: usize, size: usize) -> Result<Vec<Intake>> {
    let part = |index| {
        let body = (format.document)(&mut std::iter::once(index));
        let sequence = format!(r#"{{"index":{index},"size":{size}}}"#);
        let envelope =
            format!(r#"{{"correlation_id":"{group}","sequence":{sequence},"body":{body}}}"#);
        Ok(Message::from_envelope(&envelope)?.into())
    };
    let mut indexes = Vec::from_iter(0..size);
    fastrand::Rng::with_seed(1).shuffle(&mut indexes);
    indexes.into_iter().map(part).collect()
}

async fn merge(format: &Format, size: usize) -> Result<Timing> {
    let (engine, _directory) = engine(true)?;
    let step = "[input]\nformat = 'envelope'\n[[step]]\nname = 'join'\ntype = 'group'";
    let flow = Flow::parse(&format!("{step}\nmerge = {}", format.merge), "merge.toml")?;
    let (bodies, merged) = mpsc::channel();
    let keep = Listener::from_fn("keep", move |whole: Delivery<Addressed>| {
        std::future::ready(bodies.send(whole.record.message.body.clone()))
    });
    let running = flow.chain("merge").0.listener(keep).start(&engine).await?;
    let groups = (0..PARTS / size).map(|group| parts(format, group, size));
    let parts = groups.collect::<Result<Vec<_>>>()?.concat();

    let (mut feed, started) = (running.feed(), Instant::now());
    for batch in parts.chunks(BATCH) {
        feed.push(batch.to_vec()).await?;
    }
    feed.wait().await.into_result()?;
    engine.settle().await?;
    let time = started.elapsed();
    let whole = (format.document)(&mut (0..size));
    if !merged
        .try_iter()
        .eq(std::iter::repeat_n(whole, PARTS / size))
    {
        return Err("the merged documents are wrong".into());
    }
    engine.shutdown().await?;
    Ok((PARTS as u64, time))
}
