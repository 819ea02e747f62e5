//! Nodes on the real engine, under the replay clock. Each run is made twice, in memory and on disk
//! with a restart after every input, and both must give the same.

mod behaviour;
mod bugs;
mod loading;
mod recorded;
mod running;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Node, Outlet, Severity};
use crate::message::{Json, Message};
use crate::{Chain, Delivery, Engine, Listener, Time};

/// Later than every time to live here.
const END: i64 = 1_000_000;

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn with(mut object: Value, mut more: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .append(more.as_object_mut().unwrap());
    object
}

fn node(rules: Value) -> Value {
    json!({"Name": "n", "OutLink": ["done", "bypass", "failure", "nohit"], "Ruleset": rules})
}

/// A node with one rule, which unless `more` says otherwise has a session for each `k`, of `n` messages.
fn rule(more: Value) -> Value {
    let usual = json!({"Name": "r", "KeyTemplate": "##k##", "DynamicSession": true, "TimeToLive": 600, "CountField": "n"});
    node(json!([with(usual, more)]))
}

fn load(node: &Value) -> Node {
    Node::load(&node.to_string()).unwrap()
}

/// Reads `@time name=value |body`, where each part is optional. The ids count from 0.
fn messages(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Message> {
    let read = |(id, line): (usize, &str)| {
        let (head, body) = line
            .split_once('|')
            .map_or((line, Json::NULL), |(head, body)| {
                (head, Json::string(body))
            });
        let at = head
            .split(' ')
            .find_map(|word| word.strip_prefix('@')?.parse().ok());
        let headers = head.split(' ').filter_map(|word| word.split_once('='));
        Message {
            headers: Json::object(headers.map(|(name, value)| (name, Json::string(value)))),
            at: at.map(Time::from_millis),
            ..Message::with_id(id.to_string(), body)
        }
    };
    lines
        .into_iter()
        .enumerate()
        .map(|(id, line)| read((id, line.as_ref())))
        .collect()
}

/// What left a node, each message with its outlet.
#[derive(Default)]
struct Output(Vec<(String, Message)>);

impl Output {
    fn on(&self, outlet: &str) -> impl Iterator<Item = &Message> {
        self.0
            .iter()
            .filter(move |(name, _)| name == outlet)
            .map(|(_, message)| message)
    }

    fn ids(&self, outlet: &str) -> Vec<usize> {
        self.on(outlet)
            .map(|message| message.id.parse().unwrap())
            .collect()
    }

    /// In the form that [`messages`] reads, without the timestamp.
    fn shown(&self, outlet: &str) -> Vec<String> {
        let show = |message: &Message| {
            let headers = message
                .headers
                .members()
                .filter(|(name, _)| name != "JMSTimestamp");
            let headers = headers.map(|(name, value)| format!("{name}={}", value.to_text()));
            headers
                .chain(message.body.text().map(|body| format!("|{body}")))
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.on(outlet).map(show).collect()
    }

    fn done(&self) -> Vec<String> {
        self.shown("done")
    }

    fn bodies(&self) -> Vec<String> {
        self.on("done")
            .map(|message| message.body.text().unwrap_or_default().into_owned())
            .collect()
    }

    fn closing_times(&self) -> Vec<i64> {
        self.on("done")
            .map(|message| message.at.unwrap().as_millis())
            .collect()
    }

    fn errors(&self) -> Vec<String> {
        let errors = self
            .0
            .iter()
            .filter_map(|(_, message)| message.error.as_ref());
        errors
            .map(|error| format!("{}: {}", error.code, error.message))
            .collect()
    }

    /// Runs `node` from the engine's start to its shutdown, and keeps what leaves.
    fn extend(&mut self, engine: Engine, node: &Node, inputs: &[Message], until: i64) {
        let left = Arc::new(Mutex::new(Vec::new()));
        let keeper = Arc::clone(&left);
        let keep = move |routed: Delivery<(Outlet, Message)>| {
            keeper.lock().unwrap().push(routed.into_owned());
            async {}
        };
        let chain = node
            .extend(Chain::new("test"), "rules")
            .replay(|message| message.at);
        block_on(async {
            let handle = chain
                .keep_at_shutdown()
                .listener(Listener::from_fn("keep", keep))
                .start(&engine)
                .await
                .unwrap();
            handle
                .send_all(inputs.to_vec())
                .await
                .into_result()
                .unwrap();
            handle.advance_to(Time::from_millis(until)).await.unwrap();
            engine.settle().await.unwrap();
            engine.shutdown().await.unwrap();
        });
        let left = std::mem::take(&mut *left.lock().unwrap());
        self.0.extend(
            left.into_iter()
                .map(|(outlet, message)| (node.outlets()[outlet.index()].clone(), message)),
        );
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(future)
}

fn run(node: &Value, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Output {
    run_loaded(&load(node), &messages(lines), END)
}

fn run_loaded(node: &Node, inputs: &[Message], until: i64) -> Output {
    let (mut in_memory, mut restarted) = (Output::default(), Output::default());
    in_memory.extend(Engine::in_memory(), node, inputs, until);

    let state = tempfile::tempdir().unwrap();
    for input in inputs.chunks(1) {
        restarted.extend(Engine::open(&state).unwrap(), node, input, 0);
    }
    restarted.extend(Engine::open(&state).unwrap(), node, &[], until);

    let essence = |output: &Output| -> Vec<_> {
        let essence = |(outlet, message): &(String, Message)| {
            let Message {
                headers,
                body,
                at,
                error,
                ..
            } = message.clone();
            (outlet.clone(), headers, body, at, error)
        };
        output.0.iter().map(essence).collect()
    };
    assert_eq!(essence(&restarted), essence(&in_memory));
    in_memory
}
