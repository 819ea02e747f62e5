//! Random flows, what they must give, and a store to run them on.

pub mod disk;
pub mod model;
pub mod mutation;
pub mod plan;
pub mod trial;

use std::sync::mpsc;

use gatherer::flow::{Addressed, Flow, Intake, Origin};
use gatherer::{Delivery, Engine, Error, Handle, Listener};

pub use self::mutation::seeds;

pub type Running = Handle<Intake, Addressed>;

pub fn read<'a>(flow: &Flow, lines: impl IntoIterator<Item = &'a str>) -> Vec<Intake> {
    let (file, line) = ("test", None);
    let read = |text| flow.input().read(text, Origin::new(file, line));
    lines.into_iter().filter_map(read).collect()
}

/// Starts the flow under replay, with a listener that takes every record.
pub async fn replay(
    flow: &Flow,
    name: &str,
    engine: &Engine,
) -> Result<(Running, mpsc::Receiver<Addressed>), Error> {
    let (records, received) = mpsc::channel();
    let listener = Listener::from_fn("records", move |record: Delivery<Addressed>| {
        std::future::ready(records.send(record.into_owned()))
    });
    let chain = flow.chain(name).0.replay(Intake::time);
    Ok((chain.listener(listener).start(engine).await?, received))
}

/// Each record that has come, as its step, outlet and body.
pub fn shown(records: &mpsc::Receiver<Addressed>) -> Vec<String> {
    let show = |Addressed { record, .. }: Addressed| {
        format!("{} {} {}", record.step, record.outlet, record.message.body)
    };
    records.try_iter().map(show).collect()
}
