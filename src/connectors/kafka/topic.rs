//! A topic as an output.

use std::time::Duration;

use super::KafkaServer;
use crate::connectors::common::outbound::DEFAULT_TIMEOUT;
use crate::connectors::{ConnectorError, Secret, Template};

/// A Kafka topic. Results are written in transactions, so a `read_committed` reader sees each once.
///
/// A result must give the same id and body each time, since that is how it is recognised after a crash.
///
/// ```
/// use gatherer::Release;
/// use gatherer::connectors::{KafkaServer, KafkaTopic, Outgoing, OutputConnector};
/// use gatherer::message::{Json, Message};
///
/// let topic = KafkaTopic::new(KafkaServer::new("127.0.0.1:9092"), "totals".parse()?);
/// let listener = OutputConnector::Kafka(topic).listener("totals", |total: &Release<String, u64>| {
///     let mut message = Message::with_id(total.id.to_string(), Json::from(total.body));
///     message.correlation_id = total.key.as_str().into(); // the record's key
///     Outgoing::body(message)
/// })?; // for `Aggregator::listener`
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaTopic {
    /// Where it is.
    pub server: KafkaServer,
    /// The topic, which must exist.
    pub topic: Template,
    /// A record's key, which is null if a value in this is none. By default it is the key of the batch
    /// or group that released the message, or else its correlation id.
    pub key: Option<Template>,
    /// These replace the connector's own of the same name.
    pub headers: Vec<(String, Template)>,
    /// Of the writers with one id, the last to start fences the others. By default it is `gatherer-`
    /// and a random id that is kept in the state. Leave it so on a cluster, whose partitions each write.
    pub transactional_id: Option<Secret>,
    /// For one transaction; 30 seconds by default.
    pub timeout: Duration,
    /// What its flow reads, if a second copy of the flow would read the same.
    pub(super) shared_input: Option<String>,
    pub(super) is_clustered: bool,
}

impl KafkaTopic {
    /// Writes to `topic`.
    pub fn new(server: KafkaServer, topic: Template) -> Self {
        Self {
            server,
            topic,
            key: None,
            headers: Vec::new(),
            transactional_id: None,
            shared_input: None,
            is_clustered: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Two copies of a flow that reads Kafka would each write every result, so they share an id
    /// whatever their states. Copies that take requests, or share a queue, are meant to run together.
    pub(super) fn writer_id(&self, listener: &str) -> Result<WriterId, ConnectorError> {
        let given = self.transactional_id.as_ref().map(Secret::reveal_line);
        let of_flow = self.shared_input.as_ref().map(|input| {
            let flow = format!("{input} {listener} {}", self.topic.outline());
            format!(
                "gatherer-{:016x}",
                xxhash_rust::xxh3::xxh3_64(flow.as_bytes())
            )
        });
        Ok(match given.transpose()?.or(of_flow) {
            Some(id) if !self.is_clustered => WriterId::Fixed(id),
            id => WriterId::ForEachState(id.unwrap_or("gatherer".into())),
        })
    }

    /// The topic, if no message has a say in it.
    pub(super) fn fixed_topic(&self) -> Option<String> {
        (!self.topic.has_values()).then(|| self.topic.texts().collect())
    }
}

/// What makes the transactional id.
pub(super) enum WriterId {
    Fixed(String),
    /// This, and the name of the state's sequence of results.
    ForEachState(String),
}
