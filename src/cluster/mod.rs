//! The same steps on several workers, with their state replicated in NATS JetStream.
//!
//! Keys hash to a fixed number of partitions. Each is an [`Engine`](crate::Engine) on one worker at
//! a time, whose journal is a stream. Producers publish JSON to one subject, with any NATS client.
//!
//! ```no_run
//! use gatherer::Aggregator;
//! use gatherer::cluster::Cluster;
//! use gatherer::connectors::NatsServer;
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct Line { order: u64, of: u64 }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let worker = Cluster::new("orders", NatsServer::new("nats://127.0.0.1:4222"), "orders.lines")
//!     .state("state")
//!     .by(|line: &Line| line.order, |lines| {
//!         lines.aggregate(
//!             Aggregator::groups("orders", |line: &Line| line.order)
//!                 .size(|line| line.of)
//!                 .on_complete(|order| async move { println!("ship {}", order.key) }),
//!         )
//!     })
//!     .start()
//!     .await?;
//!
//! tokio::signal::ctrl_c().await?;
//! worker.shutdown().await?;
//! # Ok(()) }
//! ```

mod connection;
mod coordinator;
mod error;
mod handover;
mod intake;
mod journal;
mod layout;
mod lease;
pub(crate) mod parcel;
pub(crate) mod partition;
mod reader;
pub(crate) mod settings;
mod stages;
mod status;
mod stream;
mod task;
mod tenure;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::error::ClusterError;
pub use self::parcel::Parcel;
pub use self::settings::Cluster;
pub use self::stages::Stages;
pub use self::status::Status;
pub use self::worker::Worker;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
