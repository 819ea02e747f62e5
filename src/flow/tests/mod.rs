//! Tests that start from the text of a flow.

#[cfg(feature = "cluster")]
mod cluster;
mod coalesce;
mod collect;
mod dedupe;
mod imported;
mod input;
mod numbers;
mod positions;
mod refusals;
mod routing;
mod rules;
mod split;
mod times;

use std::sync::mpsc;

use gatherer_actors::{Delivery, Engine, Listener, Time};

use super::*;
use crate::expression::{Expression, Scope};
use crate::message::{Json, Message};

const ENVELOPES: &str = "[input]\nformat = \"envelope\"\n";

const ORIGIN: Origin<'_> = Origin {
    file: "in.jsonl",
    line: Some(3),
};

fn flow(text: &str) -> Flow {
    Flow::parse(text, "flow.toml").unwrap_or_else(|error| panic!("{error}"))
}

/// Replays envelopes and then flushes. It does so in memory, and on disk with a restart after
/// each line, and the two must agree.
async fn run(steps: &str, input: &str) -> Vec<Addressed> {
    let (records, _) = run_with_tally(steps, input).await;
    let state = tempfile::tempdir().unwrap();
    let mut restarted = Vec::new();
    for line in input.lines().map(Some).chain([None]) {
        let engine = Engine::open(&state).unwrap();
        restarted.extend(
            replay(engine, steps, line.unwrap_or(""), line.is_none())
                .await
                .0,
        );
    }
    let lasting = "[output, step, outlet, sequence, headers, body, at, error, aggregation.missing]";
    assert_eq!(show(&restarted, lasting), show(&records, lasting));
    records
}

async fn run_with_tally(steps: &str, input: &str) -> (Vec<Addressed>, Tally) {
    replay(Engine::in_memory(), steps, input, true).await
}

async fn replay(engine: Engine, steps: &str, input: &str, flush: bool) -> (Vec<Addressed>, Tally) {
    let flow = flow(&format!("{ENVELOPES}{steps}")).replayed();
    let (chain, tally) = flow.chain("flow");
    let (records, received) = mpsc::channel();
    let listener = Listener::from_fn("test", move |record: Delivery<Addressed>| {
        std::future::ready(records.send(record.into_owned()))
    });
    let chain = chain.listener(listener);
    let running = chain.start(&engine).await.unwrap();
    let lines = input
        .lines()
        .filter_map(|line| flow.input().read(line, ORIGIN));
    running.send_all(lines).await.into_result().unwrap();
    if flush {
        running.flush().await.unwrap();
    }
    engine.shutdown().await.unwrap();
    (received.try_iter().collect(), tally)
}

/// What an expression gives for each record. It may also name `output`, `step`, `outlet` and `at`.
fn show(records: &[Addressed], what: &str) -> Vec<String> {
    let paths = regex::Regex::new(r"\b([a-z_]{4,}|at)[a-z_.]*").unwrap();
    let source = paths.replace_all(what, "body.$0");
    let expression = Expression::parse(&source, &Default::default()).unwrap();
    let each = records.iter().map(|Addressed { output, record }| {
        let mut line = Vec::new();
        record.write_line(&mut line);
        let written = Json::parse(str::from_utf8(&line).unwrap()).unwrap();
        let whole = Message::new(written.with_member("output", Json::string(output)));
        let value = expression.value(Scope::of(&whole, Time::EPOCH));
        value.unwrap().to_string()
    });
    each.collect()
}
