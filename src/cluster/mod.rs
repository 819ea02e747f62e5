//! The same steps on several workers, with their state replicated in NATS JetStream.
//!
//! Keys hash to a fixed number of partitions. Each is an [`Engine`](crate::Engine) on one worker at
//! a time, whose journal is a stream. Producers publish JSON to its subjects, with any NATS client.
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

// Each row imports only from those below it.
//
//   stages, worker          the public builder and handle
//   coordinator             keeps the beat, and starts and stops partitions by their leases
//   owner, term             one partition's time on this worker, and its work once it runs
//   context, partition      what a worker's parts share, and what a chain is built from
//   input, intake, upgrade  log to exchange, exchange to chain, and the first release's hand-overs
//   exchange, peers         items and operators' questions between workers
//   layout, journal, lease  what is kept in JetStream
//   the rest                settings, streams and values
mod connection;
mod context;
mod coordinator;
mod error;
mod exchange;
mod input;
mod intake;
mod journal;
mod layout;
mod lease;
mod owner;
pub(crate) mod parcel;
pub(crate) mod partition;
pub(crate) mod peers;
mod quota;
mod reader;
pub(crate) mod settings;
mod stages;
mod status;
mod stream;
mod sync;
mod term;
mod upgrade;
mod worker;

pub use self::error::ClusterError;
pub use self::parcel::Parcel;
pub use self::settings::Cluster;
pub use self::stages::Stages;
pub use self::status::Status;
pub use self::worker::Worker;
