//! The partitions of topics as the logs that a cluster's workers share.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use gatherer_actors::Time;

use super::address::Address;
use super::client::{Client, Isolation, LATEST, Partition};
use super::incoming;
use super::log::{Log, NO_EPOCH, Next};
use super::reader::{Fatal, Reader};
use super::topics::Subscription;
use crate::connectors::ConnectorError;
use crate::connectors::common::partitioned::{LogOffset, LogReader, LogRecord, PartitionedSource};

const RECORDS_AT_ONCE: usize = 4096;

#[derive(Debug)]
pub(super) struct Logs {
    subscription: Subscription,
    client: Client,
}

struct PartitionReader {
    reader: Reader,
    client: Client,
    partition: Partition,
    leader: Address,
    group: Arc<str>,
    max_size: usize,
    position: LogOffset,
}

impl Logs {
    pub fn new(subscription: Subscription) -> Self {
        Self {
            client: Client::new(&subscription.access),
            subscription,
        }
    }

    async fn names(&self) -> Result<Vec<String>, ConnectorError> {
        let mut names = Vec::new();
        for topic in self.subscription.topics(&self.client).await? {
            topic.check()?;
            names.extend((0..topic.leaders.len()).map(|index| topic.partition(index).name()));
        }
        Ok(names)
    }

    async fn reader(
        &self,
        name: &str,
        from: Option<LogOffset>,
        appeared: bool,
    ) -> Result<PartitionReader, ConnectorError> {
        let (subscription, settings) = (&self.subscription, &self.subscription.settings);
        let missing = || ConnectorError::Refused(format!("Kafka has no partition `{name}`"));
        let (topic, index) = name.rsplit_once(':').ok_or_else(missing)?;
        let index: usize = index.parse().map_err(|_| missing())?;
        let client = Client::new(&subscription.access);
        let topic = client
            .topics(Some(&[topic.into()]))
            .await?
            .pop()
            .ok_or_else(missing)?;
        topic.check()?;
        let partition = topic.partition(index);
        let leader = topic.leaders.get(index).ok_or_else(missing)?.clone();
        let leader = leader.ok_or_else(|| partition.has_no_leader())?;

        let next = from.map_or(subscription.start(appeared), |it| {
            Next::Offset(it.offset as i64)
        });
        let mut log = Log::new(
            partition.clone(),
            topic.id,
            next,
            subscription.batch_limit(),
        );
        log.fetched_epoch = from.and_then(|it| it.epoch).unwrap_or(NO_EPOCH);
        log.route(&topic);
        let mut reader = Reader::new(client.clone(), settings.accept_loss);
        reader.logs.push(log);
        // Only a fetch shows whether the offset is in the log.
        let mut start = from;
        while !reader.logs[0].has_been_fetched() {
            turn(&mut reader).await?;
            let known = start.into_iter().chain(position_of(&reader.logs[0]));
            start = known.min_by_key(|it| it.offset);
        }
        Ok(PartitionReader {
            reader,
            client,
            partition,
            leader,
            group: settings.group.as_str().into(),
            max_size: settings.max_size,
            position: start.unwrap_or(0.into()),
        })
    }
}

fn position_of(log: &Log) -> Option<LogOffset> {
    Some(place(log.position()?, log.epoch()))
}

fn place(offset: i64, epoch: i32) -> LogOffset {
    LogOffset {
        offset: offset as u64,
        epoch: (epoch != NO_EPOCH).then_some(epoch),
    }
}

/// The cluster asks for ends by itself, so the reader's need no time.
async fn turn(reader: &mut Reader) -> Result<(), ConnectorError> {
    reader.request(Time::EPOCH);
    reader.wait().await.map_err(Fatal::into_error)?;
    reader.read_up_to(Time::EPOCH);
    reader.failure().cloned().map_or(Ok(()), Err)
}

impl PartitionedSource for Logs {
    fn logs(&self) -> BoxFuture<'_, Result<Vec<String>, ConnectorError>> {
        Box::pin(self.names())
    }

    fn open<'a>(
        &'a self,
        log: &'a str,
        from: Option<LogOffset>,
        is_addition: bool,
    ) -> BoxFuture<'a, Result<Box<dyn LogReader>, ConnectorError>> {
        Box::pin(async move {
            Ok(Box::new(self.reader(log, from, is_addition).await?) as Box<dyn LogReader>)
        })
    }

    fn accepts_loss(&self) -> bool {
        self.subscription.settings.accept_loss
    }
}

impl PartitionReader {
    async fn records(&mut self) -> Result<Vec<LogRecord>, ConnectorError> {
        let mut records = Vec::new();
        loop {
            self.reader.collect().map_err(Fatal::into_error)?;
            self.reader
                .hand_out(RECORDS_AT_ONCE, Time::NEVER, |_, partition, record| {
                    let mut incoming = incoming::blank();
                    incoming::fill(&mut incoming, partition, &record, (None, self.max_size));
                    let bytes = incoming::bytes(&incoming);
                    records.push(LogRecord {
                        at: place(record.offset, record.leader_epoch),
                        time: incoming
                            .at
                            .and_then(|at| at.as_millis().checked_mul(1_000_000)),
                        incoming,
                    });
                    bytes
                })
                .map_err(Fatal::into_error)?;
            let position = position_of(&self.reader.logs[0]).unwrap_or(self.position);
            if position.offset < self.position.offset {
                let cause = format!("{} has been cut", self.partition);
                return Err(ConnectorError::Unavailable(cause));
            }
            if position.offset > self.position.offset {
                self.position = position;
                self.reader.request(Time::EPOCH);
                return Ok(records);
            }
            turn(&mut self.reader).await?;
        }
    }
}

impl LogReader for PartitionReader {
    fn identity(&self) -> String {
        self.reader.logs[0].topic_id.to_string()
    }

    fn position(&self) -> LogOffset {
        self.position
    }

    fn read(&mut self) -> BoxFuture<'_, Result<Vec<LogRecord>, ConnectorError>> {
        Box::pin(self.records())
    }

    /// Records behind an open transaction have come, so the end is past those too.
    fn end(&self) -> BoxFuture<'static, Result<u64, ConnectorError>> {
        let (client, leader) = (self.client.clone(), self.leader.clone());
        let wanted = [(self.partition.clone(), LATEST)];
        Box::pin(async move {
            let end = client
                .offsets(&leader, &wanted, Isolation::Uncommitted)
                .await?
                .pop();
            Ok(end.unwrap_or_else(|| Err(wanted[0].0.has_no_leader()))? as u64)
        })
    }

    fn release(&self, before: u64) -> BoxFuture<'static, Result<(), ConnectorError>> {
        let (client, group) = (self.client.clone(), self.group.clone());
        let offsets = [(self.partition.clone(), before as i64)];
        Box::pin(async move { client.commit(&group, &offsets).await })
    }
}
