//! Topics as an input.

use std::sync::Arc;

use gatherer_actors::Time;
use regex::Regex;

use super::client::{Client, Topic};
use super::log::Next;
use super::server::Access;
use super::{KafkaServer, TOPIC_NAME, is_topic_name};
use crate::connectors::ConnectorError;
use crate::connectors::common::incoming::DEFAULT_MAX_SIZE;

/// A decompressed batch may have this many bytes, even if a message may not.
const LEAST_BATCH_LIMIT: usize = 64 << 20;

/// Every partition of some Kafka topics. Only committed records are read, and their offsets are stored
/// in the chain's own commit, so each counts once.
///
/// ```no_run
/// use gatherer::connectors::{Incoming, InputConnector, KafkaServer, KafkaTopics};
/// use gatherer::{Aggregator, Engine};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let topics = KafkaTopics::new(KafkaServer::new("127.0.0.1:9092"), ["readings"]);
/// let mut receiver = InputConnector::Kafka(topics).open()?;
///
/// let engine = Engine::open("state")?;
/// let batches = Aggregator::batches("readings").max_size(100).into_chain();
/// let batches = batches.wait_for(&receiver.progress()).start(&engine).await?;
///
/// let read = |record: &Incoming| Ok(vec![record.text()?]);
/// receiver.run(&batches, read, std::future::pending()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaTopics {
    /// Where they are.
    pub server: KafkaServer,
    /// Topics that must exist.
    pub topics: Vec<String>,
    /// A regular expression. The topics whose whole name matches it are read too, as they appear.
    pub pattern: Option<String>,
    /// Where to begin in a topic that has not been read. A partition or a matching topic that appears
    /// later is read from its beginning, or from the time.
    pub since: KafkaStart,
    /// The consumer group that is told the offsets, for lag monitors; `gatherer` by default. Nothing
    /// is read back from it.
    pub group: String,
    /// Whether to log an error and go on when records were deleted unread, or a topic was made again.
    /// By default that ends the input, and so does a record that the caller cannot read.
    pub accept_loss: bool,
    /// What the chain stores the offsets under; `kafka` by default. Each input of a chain needs its own.
    pub source: String,
    /// The headers to keep, although their names mark a secret.
    pub keep_headers: Vec<String>,
    /// The most bytes that a record's own content encoding is undone to.
    pub max_size: usize,
}

/// Where reading a Kafka topic begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaStart {
    /// At the oldest record that it has.
    #[default]
    Earliest,
    /// After the records that it has.
    Latest,
    /// In each partition, at the first record whose timestamp is this or later.
    Time(Time),
}

/// The input, once its settings are known to work.
#[derive(Debug)]
pub(crate) struct Subscription {
    pub(super) settings: KafkaTopics,
    pub(super) access: Arc<Access>,
    names: Vec<Arc<str>>,
    pattern: Option<Regex>,
}

impl KafkaTopics {
    /// Reads `topics` from their beginning.
    pub fn new(server: KafkaServer, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            server,
            topics: topics.into_iter().map(Into::into).collect(),
            pattern: None,
            since: KafkaStart::default(),
            group: "gatherer".into(),
            accept_loss: false,
            source: "kafka".into(),
            keep_headers: Vec::new(),
            max_size: DEFAULT_MAX_SIZE,
        }
    }
}

impl Subscription {
    pub(super) fn open(settings: &KafkaTopics) -> Result<Self, ConnectorError> {
        if let Some(name) = settings.topics.iter().find(|name| !is_topic_name(name)) {
            return Err(ConnectorError::Setting(format!(
                "`{name}` is not {TOPIC_NAME}"
            )));
        }
        if settings.topics.is_empty() && settings.pattern.is_none() {
            return Err(ConnectorError::setting("no topic is named"));
        }
        let pattern = settings.pattern.as_deref().map(whole).transpose();
        Ok(Self {
            settings: settings.clone(),
            access: settings.server.access()?,
            names: settings
                .topics
                .iter()
                .map(|name| name.as_str().into())
                .collect(),
            pattern: pattern.map_err(ConnectorError::setting)?,
        })
    }

    /// The topics that are named or that match, as the brokers see them now.
    pub(super) async fn topics(&self, client: &Client) -> Result<Vec<Topic>, ConnectorError> {
        let mut topics = Vec::new();
        if !self.names.is_empty() {
            topics = client.topics(Some(&self.names)).await?;
        }
        if let Some(pattern) = &self.pattern {
            let matches =
                |it: &Topic| !it.is_internal && !self.names(&it.name) && pattern.is_match(&it.name);
            topics.extend(client.topics(None).await?.into_iter().filter(matches));
        }
        Ok(topics)
    }

    pub(super) fn names(&self, topic: &str) -> bool {
        self.names.iter().any(|name| **name == *topic)
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|it| it.is_match(topic))
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Where to begin in a partition. All that one has which `appeared` later came after the start.
    pub(super) fn start(&self, appeared: bool) -> Next {
        match self.settings.since {
            KafkaStart::Latest if !appeared => Next::Latest,
            KafkaStart::Earliest | KafkaStart::Latest => Next::Earliest,
            KafkaStart::Time(time) => Next::Time {
                millis: time.as_millis(),
                end: None,
            },
        }
    }

    pub(super) fn batch_limit(&self) -> usize {
        self.settings.max_size.max(LEAST_BATCH_LIMIT)
    }
}

pub(super) fn whole(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
}
