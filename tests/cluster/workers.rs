//! A flow on several workers in this process, and the same flow on one engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_nats::jetstream::message::PublishMessage;
use gatherer::cluster::Worker;
use gatherer::flow::{Addressed, Flow, Origin};
use gatherer::{Delivery, Engine, Listener};
use serde_json::{Value, json};

use crate::nats::wait_until;
use crate::servers::Servers;

pub const PARTITIONS: usize = 4;

/// What a flow has put out, with each record once however often it was delivered.
#[derive(Clone, Default)]
pub struct Records(Arc<Mutex<BTreeMap<String, Value>>>);

impl Records {
    fn listener(&self) -> Listener<Addressed> {
        let all = self.clone();
        Listener::from_fn("all", move |out: Delivery<Addressed>| {
            let mut line = Vec::new();
            out.record.write_line(&mut line);
            let record: Value = serde_json::from_slice(&line).unwrap();
            let id = json!([record["step"], record["outlet"], record["id"]]);
            all.0.lock().unwrap().insert(id.to_string(), record);
            std::future::ready(())
        })
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn all(&self) -> Vec<Value> {
        self.0.lock().unwrap().values().cloned().collect()
    }

    /// Sorted, and without the ids and the times of arrival, which differ between two runs.
    pub fn comparable(&self) -> Vec<String> {
        let essence = |it: Value| {
            let group = ["key", "count", "complete", "reason", "start", "end"];
            let group = group.map(|name| &it["aggregation"][name]);
            json!([
                it["step"],
                it["outlet"],
                it["error"]["code"],
                group,
                it["body"]
            ])
            .to_string()
        };
        let mut all = Vec::from_iter(self.all().into_iter().map(essence));
        all.sort();
        all
    }
}

pub fn on_one_engine(servers: &Servers, steps: &str, lines: &[String]) -> Records {
    let (flow, records) = (Flow::parse(steps, "flow.toml").unwrap(), Records::default());
    servers.client.run(async {
        let (engine, (chain, _)) = (Engine::in_memory(), flow.chain("one"));
        let running = chain
            .listener(records.listener())
            .start(&engine)
            .await
            .unwrap();
        let read = |line: &String| flow.input().read(line, Origin::new("lines", None));
        let report = running.send_all(lines.iter().filter_map(read)).await;
        report.into_result().unwrap();
        engine.settle().await.unwrap();
        engine.abort();
    });
    records
}

/// A cluster whose subjects are `NAME.0`, `NAME.1` and so on.
pub struct Workers<'a> {
    servers: &'a Servers,
    name: String,
    pub running: Vec<Worker<Addressed>>,
    pub records: Records,
    pub subjects: usize,
    /// The further keys of `[cluster]`, and the steps.
    pub rest: String,
}

impl<'a> Workers<'a> {
    pub fn new(servers: &'a Servers, name: &str, subjects: usize, rest: &str) -> Self {
        Self {
            servers,
            name: name.into(),
            running: Vec::new(),
            records: Records::default(),
            subjects,
            rest: rest.into(),
        }
    }

    pub fn try_add(&mut self) -> Result<(), String> {
        let (name, urls, rest) = (&self.name, self.servers.urls(), &self.rest);
        let subjects = Vec::from_iter((0..self.subjects).map(|it| format!("{name}.{it}")));
        let text = format!(
            "[cluster]\nname = '{name}'\nnats = '{urls}'\nsubject = {subjects:?}\n\
             partitions = {PARTITIONS}\nreplicas = 1\n{rest}"
        );
        let flow = Arc::new(Flow::parse(&text, "flow.toml").unwrap());
        let (cluster, records) = (flow.cluster().unwrap().clone(), self.records.clone());
        let started = flow.start_worker(cluster, move |it| Ok(it.listener(records.listener())));
        let (worker, _) = self
            .servers
            .client
            .run(started)
            .map_err(|it| it.to_string())?;
        self.running.push(worker);
        Ok(())
    }

    /// Starts further workers, and waits until all share the partitions evenly.
    pub fn add(&mut self, count: usize) {
        (0..count).for_each(|_| self.try_add().unwrap());
        wait_until("the workers share the partitions", || {
            let held = Vec::from_iter(self.running.iter().map(|it| it.partitions().len()));
            let distinct = BTreeSet::from_iter(
                self.running
                    .iter()
                    .flat_map(|it| it.partitions().into_keys()),
            );
            let share = (PARTITIONS + 1) / held.len();
            distinct.len() == PARTITIONS + 1
                && held.iter().all(|it| (share..=share + 1).contains(it))
        });
    }

    pub fn stop(&mut self, worker: usize) {
        (self
            .servers
            .client
            .run(self.running.remove(worker).shutdown()))
        .unwrap();
    }

    /// Publishes one message exactly once, and waits until it is stored.
    pub fn publish(&self, subject: usize, lines: &[String]) {
        let (subject, id) = (format!("{}.{subject}", self.name), gatherer::Uuid::new_v4());
        let message = PublishMessage::build().payload(lines.join("\n").into());
        let message = message.message_id(id.to_string());
        (self.servers.client).retry(async |it| {
            it.send_publish(subject.clone(), message.clone())
                .await?
                .await
        });
    }

    /// How many groups are open on each partition that runs.
    pub fn open_groups(&self) -> BTreeMap<u32, usize> {
        let partitions = self.running.iter().flat_map(Worker::partitions);
        let count = |(number, handle): (u32, gatherer::Handle<_, _>)| {
            let steps = self.servers.client.run(handle.stats()).ok()?.steps;
            Some((number, steps.iter().map(|it| it.open_groups).sum()))
        };
        partitions.filter_map(count).collect()
    }

    pub fn await_open_groups(&self, count: usize) {
        wait_until("the groups are open", || {
            self.open_groups().values().sum::<usize>() + self.records.len() >= count
        });
    }

    pub fn await_records(&self, count: usize) -> Vec<Value> {
        wait_until(&format!("{count} records are out"), || {
            self.records.len() >= count
        });
        self.records.all()
    }
}
