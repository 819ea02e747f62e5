//! Apache Kafka.
//!
//! We keep our own offsets and join no consumer group, so a small part of the protocol is enough.
//! The crate `kafka-protocol` encodes its requests, and the rest is here.
//!
//! | File | Holds |
//! |---|---|
//! | [`connector`] | what a flow or a program starts |
//! | [`topics`], [`topic`] | the settings of the input and of the output |
//! | [`consumer`], [`positions`], [`monitor`] | the input of one chain; what it stores; its lag |
//! | `logs` | the input of a cluster |
//! | [`reader`], [`log`], [`incoming`] | fetching and merging partitions; one of them; one record |
//! | [`sink`], [`cursor`], [`outgoing`], [`producer`] | the output; its place; one record; transactions |
//! | [`client`], [`connection`], [`requests`], [`sasl`], [`server`], [`address`] | reaching the brokers |
//! | [`batch`], [`compression`], [`key`] | the format of records |

mod address;
mod batch;
mod client;
mod compression;
mod connection;
mod connector;
mod consumer;
mod cursor;
mod incoming;
mod key;
mod log;
#[cfg(feature = "cluster")]
mod logs;
mod monitor;
mod outgoing;
mod positions;
mod producer;
mod reader;
mod requests;
mod sasl;
mod server;
mod sink;
mod topic;
mod topics;

pub use sasl::SaslMechanism;
pub use server::KafkaServer;
pub use topic::KafkaTopic;
pub use topics::{KafkaStart, KafkaTopics};

const ID: &str = "Message-Id";
const CORRELATION_ID: &str = "Correlation-Id";
const TOPIC_NAME: &str = "a topic's name: up to 249 letters, digits, dots, dashes and underscores";

fn is_topic_name(name: &str) -> bool {
    let is_legal = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
    name.len() <= 249 && !matches!(name, "" | "." | "..") && name.bytes().all(is_legal)
}
