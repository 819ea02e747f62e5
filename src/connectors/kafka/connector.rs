//! The input and the output, as a flow reads and starts them.

#[cfg(feature = "cluster")]
use std::sync::Arc;

use gatherer_actors::{Data, SourceProgress};

use super::client::Client;
#[cfg(feature = "cluster")]
use super::logs::Logs;
use super::sink::KafkaSink;
use super::topics::{Subscription, whole};
use super::{
    KafkaServer, KafkaStart, KafkaTopic, KafkaTopics, TOPIC_NAME, consumer, is_topic_name,
};
use crate::connectors::common::inbound::{Inbound, Taker};
use crate::connectors::common::options::Sending;
use crate::connectors::common::outbound::{Outbound, Sender};
#[cfg(feature = "cluster")]
use crate::connectors::common::partitioned::PartitionedSource;
use crate::connectors::common::template::reveal_all;
use crate::connectors::{ConnectorError, Readiness};
use crate::options::{Setting, Table};

impl Inbound for KafkaTopics {
    type Open = Subscription;

    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self {
        let server = KafkaServer::read(table);
        if !table.has("topics") && !table.has("topic_pattern") {
            let help = r#"name what to read, as in `topics = ["orders"]`"#.to_owned();
            table.error("`topics` or `topic_pattern` is missing", help);
        }
        let mut input = Self::new(server, table.read("topics", names).unwrap_or_default());
        input.pattern = table.read("topic_pattern", |it| {
            it.parsed(|text| whole(text).map(|_| text.into()))
        });
        input.since = table.read("since", since).unwrap_or_default();
        input.group = table.read("group", group).unwrap_or(input.group);
        input.accept_loss = table.read("accept_loss", Setting::boolean).unwrap_or(false);
        input.keep_headers = keep_headers.to_vec();
        let what = format!("{} {:?} {:?}", input.group, input.topics, input.pattern);
        table.reading.shared_input.replace(Some(what));
        (table.reading.is_correlated_by_key).set(!table.has("correlation_id"));
        input
    }

    fn set_max_size(&mut self, bytes: usize) {
        self.max_size = bytes;
    }

    fn keep_headers(&self) -> &[String] {
        &self.keep_headers
    }

    fn progress() -> SourceProgress {
        SourceProgress::partitioned()
    }

    fn open(&self) -> Result<Subscription, ConnectorError> {
        Subscription::open(self)
    }

    #[cfg(feature = "cluster")]
    fn partitioned(&self) -> Option<Result<Arc<dyn PartitionedSource>, ConnectorError>> {
        Some(self.open().map(|it| Arc::new(Logs::new(it)) as _))
    }

    async fn run<In: Data, Out: Data>(
        subscription: Subscription,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        consumer::run(&subscription, &taker, readiness, stop).await
    }
}

/// A list of names, or one.
fn names(setting: Setting<'_>) -> Option<Vec<&str>> {
    let all = setting.as_list().unwrap_or_else(|| vec![setting]);
    if all.is_empty() {
        return setting.must_be("at least one topic");
    }
    let all = all.into_iter();
    all.map(|it| {
        (Some(it.text()?).filter(|name| is_topic_name(name))).or_else(|| it.must_be(TOPIC_NAME))
    })
    .collect()
}

fn since(setting: Setting<'_>) -> Option<KafkaStart> {
    match setting.text()? {
        "earliest" => Some(KafkaStart::Earliest),
        "latest" => Some(KafkaStart::Latest),
        text => (crate::message::parse_time(text).ok().map(KafkaStart::Time)).or_else(|| {
            setting.must_be(r#""earliest", "latest" or a time such as "2024-05-01T00:00:00Z""#)
        }),
    }
}

fn group(setting: Setting<'_>) -> Option<String> {
    (Some(setting.text()?).filter(|name| (1..=255).contains(&name.len())))
        .or_else(|| setting.must_be("a name of at most 255 bytes"))
        .map(Into::into)
}

impl Outbound for KafkaTopic {
    fn read(table: &mut Table<'_>) -> Self {
        let server = KafkaServer::read(table);
        let topic = table.require("topic", |topic| {
            (Some(topic.template()?).filter(|it| is_topic_name(&it.outline())))
                .or_else(|| topic.must_be(TOPIC_NAME))
        });
        let mut output = Self::new(server, topic.unwrap_or_default());
        output.key = table.read("key", Setting::template);
        output.headers = table.read("headers", Setting::headers).unwrap_or_default();
        output.timeout = (table.read("timeout", Setting::duration)).unwrap_or(output.timeout);
        output.transactional_id = table.read("transactional_id", Setting::secret);
        output.shared_input = table.reading.shared_input.borrow().clone();
        output.is_clustered = table.reading.is_clustered.get();
        output
    }

    fn sending(table: &mut Table<'_>) -> Sending {
        let is_record = table.record_format(true);
        table.sending_in_bulk(is_record)
    }

    fn open(&self, listener: &str) -> Result<Sender, ConnectorError> {
        let settings = Self {
            topic: self.topic.revealed()?,
            headers: reveal_all(&self.headers)?,
            ..self.clone()
        };
        Ok(Sender::Bulk(Box::new(KafkaSink::new(
            settings,
            self.writer_id(listener)?,
        )?)))
    }

    async fn verify(&self) -> Result<(), ConnectorError> {
        let client = Client::new(&self.server.access()?);
        let names = Vec::from_iter(self.fixed_topic().map(Into::into));
        let topics = client.topics(Some(&names)).await?;
        topics.iter().try_for_each(|topic| topic.check())
    }
}
