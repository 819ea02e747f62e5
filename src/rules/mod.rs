//! Runs the configuration of a QBroker `AggregateNode`: ordered rules that select messages, key
//! them, and fold them into sessions that survive a restart. `docs/rules.md` describes the file.
//!
//! ```
//! use gatherer::message::Message;
//! use gatherer::rules::Node;
//! use gatherer::{Delivery, Engine, Listener};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let node = Node::load(r#"{
//!     "Name": "traffic",
//!     "OutLink": ["totals", "seen", "failed", "other"],
//!     "Ruleset": [{
//!         "Name": "pages",
//!         "DynamicSession": "true",
//!         "CountField": "parts",
//!         "Aggregation": [{ "FieldName": "bytes", "Operation": "sum" }]
//!     }]
//! }"#)?;
//!
//! let engine = Engine::in_memory();
//! let (totals, mut received) = tokio::sync::mpsc::unbounded_channel();
//! let report = move |total: Delivery<Message>| std::future::ready(totals.send(total.into_owned()));
//! let traffic = node.actor().listener("totals", Listener::from_fn("report", report)).start(&engine).await?;
//!
//! let hit = r#"{"headers": {"parts": "2", "bytes": "10"}, "body": "/index.html"}"#;
//! traffic.send(Message::from_envelope(hit)?).await?;
//! assert_eq!(node.pending().collect::<Vec<_>>(), [("pages", 1)]);
//! traffic.send(Message::from_envelope(hit)?).await?;
//!
//! let total = received.recv().await.unwrap();
//! assert_eq!(total.headers.get("bytes").unwrap().to_text(), "20");
//! engine.shutdown().await?;
//! # Ok(()) }
//! ```

mod actor;
mod display;
mod field;
mod fold;
mod formatter;
mod link;
mod load;
mod node;
mod pending;
mod plugin;
mod policy;
mod rule;
mod ruleset;
mod selector;
mod session;
mod sight;
mod template;
#[cfg(test)]
mod tests;
mod text;

pub use actor::NodeActor;
pub use link::Outlet;
pub use load::{LoadError, Loader, Problem, Severity};
pub use node::Node;
pub use plugin::{Aggregate, Plugin, PluginError};
pub(crate) use sight::{open_sessions, session_key};

/// The `tracing` target of all that a node logs.
const LOG: &str = "gatherer::rules";
