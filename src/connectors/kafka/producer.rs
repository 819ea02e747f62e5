//! A transactional producer.
//!
//! It repeats only what a broker has clearly turned down. After any other failure it is dropped, and
//! starting the next one aborts or completes its transaction.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    OffsetFetchRequest, ProduceRequest, ProducerId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::sleep;

use super::address::Address;
use super::batch::{self, Origin};
use super::client::{Client, Coordinator, Partition, by_topic, named, text};
use super::connection::check;
use super::outgoing::Entry;
use super::requests::Request;
use crate::connectors::ConnectorError;
use crate::options::system_time;

/// A little under a broker's default limit. A topic that refuses a batch gets smaller ones.
const BATCH_BYTES: usize = 1_000_000;
/// What a record takes in a batch besides its content, at most.
const RECORD_OVERHEAD: usize = 10;
/// The pauses before a coordinator that is busy is asked again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(500));

/// The records that wait for one partition, in order.
pub(super) struct Queue {
    pub partition: Partition,
    pub leader: Address,
    pub entries: VecDeque<Entry>,
}

pub(super) struct Producer {
    client: Client,
    id: StrBytes,
    /// Of the transactions, and of the group that has the same name.
    coordinator: Address,
    group_coordinator: Address,
    producer_id: ProducerId,
    epoch: i16,
    timeout: Duration,
    sequences: HashMap<Partition, i32>,
}

/// The largest batch to send to each topic that has refused one.
pub(super) type BatchLimits = HashMap<Arc<str>, usize>;

impl Producer {
    /// Finds the coordinators. It fences nobody yet.
    pub async fn locate(
        client: &Client,
        id: &str,
        timeout: Duration,
    ) -> Result<Self, ConnectorError> {
        // Any other request shows whether the brokers are there. Their first coordinator takes a while.
        client.topics(Some(&[])).await?;
        let find = async |kind| {
            let mut pauses = pauses();
            loop {
                match client.coordinator(kind, id).await {
                    Err(ConnectorError::Unavailable(_)) if let Some(pause) = pauses.next() => {
                        sleep(pause).await
                    }
                    found => return found,
                }
            }
        };
        let (coordinator, group_coordinator) =
            tokio::try_join!(find(Coordinator::Transaction), find(Coordinator::Group))?;
        Ok(Self {
            client: client.clone(),
            id: text(id),
            coordinator,
            group_coordinator,
            producer_id: ProducerId(-1),
            epoch: -1,
            timeout,
            sequences: HashMap::new(),
        })
    }

    /// Asks again while the answer's code says that the coordinator is busy.
    async fn ask<R: Request>(
        &self,
        coordinator: &Address,
        request: &R,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ConnectorError> {
        use ResponseError::{
            ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable,
            UnstableOffsetCommit,
        };

        let mut pauses = pauses();
        loop {
            let answer = self.client.call(coordinator, request).await?;
            let code = code_of(&answer);
            match ResponseError::try_from_code(code) {
                Some(
                    ConcurrentTransactions
                    | CoordinatorLoadInProgress
                    | CoordinatorNotAvailable
                    | UnstableOffsetCommit,
                ) if let Some(pause) = pauses.next() => sleep(pause).await,
                Some(ResponseError::ProducerFenced) => {
                    return Err(ConnectorError::Refused(format!(
                        "fenced: another process has started to write to Kafka as `{}`, or the transaction timed out",
                        self.id
                    )));
                }
                _ => {
                    return check(code, format_args!("Kafka's transaction `{}`", self.id))
                        .map(|()| answer);
                }
            }
        }
    }

    /// Fences every earlier producer with this id, and ends the transaction that one has left.
    pub async fn start(&mut self) -> Result<(), ConnectorError> {
        // A broker allows 15 minutes by default.
        let lifetime = self.timeout.saturating_mul(2).min(Duration::from_secs(900));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone().into()))
            .with_transaction_timeout_ms(lifetime.as_millis() as i32);
        let answer = self
            .ask(&self.coordinator, &request, |it| it.error_code)
            .await?;
        (self.producer_id, self.epoch) = (answer.producer_id, answer.producer_epoch);
        Ok(())
    }

    /// The notes of committed transactions, each with the topic that it is kept under. Unless
    /// `is_final`, a transaction that is open is not waited for.
    pub async fn notes(&self, is_final: bool) -> Result<Vec<(Arc<str>, StrBytes)>, ConnectorError> {
        let request = OffsetFetchRequest::default()
            .with_group_id(self.id.clone().into())
            .with_topics(None)
            .with_require_stable(is_final);
        let answer = self.ask(&self.group_coordinator, &request, |answer| {
            let codes = answer
                .topics
                .iter()
                .flat_map(|it| &it.partitions)
                .map(|it| it.error_code);
            first_error(codes.chain([answer.error_code]))
        });
        let mut notes = Vec::new();
        for topic in answer.await?.topics {
            let found = topic.partitions.into_iter().filter_map(|it| it.metadata);
            notes.extend(found.map(|note| (topic.name.as_str().into(), note)));
        }
        Ok(notes)
    }

    /// Adds the partitions to the transaction, unless some topics are forbidden. It gives those.
    pub async fn enlist(&self, queues: &[Queue]) -> Result<Vec<Arc<str>>, ConnectorError> {
        let topics = by_topic(queues.iter().map(|it| (&it.partition, it.partition.index)));
        let topics = topics.map(|(name, all)| {
            AddPartitionsToTxnTopic::default()
                .with_name(name)
                .with_partitions(all)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone().into())
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.collect());
        let [forbidden, untried] = [
            ResponseError::TopicAuthorizationFailed,
            ResponseError::OperationNotAttempted,
        ]
        .map(|it| it.code());
        let answer = self.ask(&self.coordinator, &request, |answer| {
            let partitions = answer
                .results_by_topic_v3_and_below
                .iter()
                .flat_map(|it| &it.results_by_partition);
            first_error(
                partitions
                    .map(|it| it.partition_error_code)
                    .filter(|it| ![forbidden, untried].contains(it)),
            )
        });
        let topics = answer.await?.results_by_topic_v3_and_below.into_iter();
        let refused = topics.filter(|it| {
            it.results_by_partition
                .iter()
                .any(|it| it.partition_error_code == forbidden)
        });
        Ok(refused.map(|topic| topic.name.as_str().into()).collect())
    }

    /// Sends the enlisted queues, with one request to each leader at a time, and notes the records that
    /// a broker turns down for what they are.
    pub async fn send(
        &mut self,
        mut queues: Vec<Queue>,
        contents: &[u8],
        limits: &mut BatchLimits,
        rejected: &mut BTreeMap<usize, String>,
    ) -> Result<(), ConnectorError> {
        while !queues.is_empty() {
            let counts = Vec::from_iter(queues.iter().map(|queue| Self::fitting(queue, limits)));
            let mut led: HashMap<_, Vec<_>> = HashMap::new();
            for (queue, count) in queues.iter().zip(&counts) {
                let batch = (&queue.partition, self.batch(queue, *count, contents));
                led.entry(&queue.leader).or_default().push(batch);
            }
            let answers = try_join_all(
                led.into_iter()
                    .map(|(leader, all)| self.produce(leader, all)),
            );
            let mut answers = HashMap::<_, _>::from_iter(answers.await?.into_iter().flatten());
            for (queue, count) in queues.iter_mut().zip(counts) {
                let answer = answers.remove(&queue.partition);
                let answer = answer.ok_or_else(|| queue.partition.has_no_leader())?;
                self.settle(queue, count, &answer, limits, rejected)?;
            }
            queues.retain(|queue| !queue.entries.is_empty());
        }
        Ok(())
    }

    /// How many records go in the queue's next batch. One that is larger than a batch goes alone.
    fn fitting(queue: &Queue, limits: &BatchLimits) -> usize {
        let limit = limits.get(&queue.partition.topic).unwrap_or(&BATCH_BYTES);
        let sizes = queue
            .entries
            .iter()
            .scan(batch::HEADER_BYTES, |size, entry| {
                *size += entry.content.len() + RECORD_OVERHEAD;
                Some(*size)
            });
        sizes.take_while(|size| size <= limit).count().max(1)
    }

    fn batch(&self, queue: &Queue, count: usize, contents: &[u8]) -> PartitionProduceData {
        let records = queue
            .entries
            .range(..count)
            .map(|it| &contents[it.content.clone()]);
        let origin = Origin {
            producer_id: self.producer_id.0,
            epoch: self.epoch,
            sequence: self.sequences.get(&queue.partition).copied().unwrap_or(0),
        };
        let now = system_time().as_millis();
        let batch = batch::encode(&Vec::from_iter(records), now, &origin);
        PartitionProduceData::default()
            .with_index(queue.partition.index)
            .with_records(Some(batch.into()))
    }

    async fn produce(
        &self,
        leader: &Address,
        batches: Vec<(&Partition, PartitionProduceData)>,
    ) -> Result<Vec<(Partition, PartitionProduceResponse)>, ConnectorError> {
        let topics = by_topic(batches).map(|(name, all)| {
            TopicProduceData::default()
                .with_name(name)
                .with_partition_data(all)
        });
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.id.clone().into()))
            .with_acks(-1)
            .with_timeout_ms(self.timeout.as_millis().try_into().unwrap_or(i32::MAX))
            .with_topic_data(topics.collect());
        let mut answers = Vec::new();
        for answer in self.client.call(leader, &request).await?.responses {
            let topic: Arc<str> = answer.name.as_str().into();
            answers.extend(answer.partition_responses.into_iter().map(|it| {
                let (topic, index) = (topic.clone(), it.index);
                (Partition { topic, index }, it)
            }));
        }
        Ok(answers)
    }

    /// Acts on the answer to the first `count` of the queue. A batch that is turned down leaves no
    /// trace, so the rest of it can go again in the same transaction.
    fn settle(
        &mut self,
        Queue {
            partition, entries, ..
        }: &mut Queue,
        count: usize,
        answer: &PartitionProduceResponse,
        limits: &mut BatchLimits,
        rejected: &mut BTreeMap<usize, String>,
    ) -> Result<(), ConnectorError> {
        let size: usize = entries.range(..count).map(|it| it.content.len()).sum();
        let blamed = answer.record_errors.iter().filter_map(|error| {
            let entry = entries.get(usize::try_from(error.batch_index).ok()?)?;
            let cause = error.batch_index_error_message.clone().unwrap_or_default();
            Some((entry.place, format!("{partition} refused it: {cause}")))
        });
        let blamed = Vec::from_iter(blamed);
        match ResponseError::try_from_code(answer.error_code) {
            None => {
                let sequence = self.sequences.entry(partition.clone()).or_default();
                *sequence = sequence.wrapping_add(count as i32) & i32::MAX;
                entries.drain(..count);
            }
            Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) => {
                if count > 1 {
                    limits.insert(partition.topic.clone(), size / 2);
                } else if let Some(entry) = entries.pop_front() {
                    let topic = &partition.topic;
                    rejected.insert(
                        entry.place,
                        format!("its {size} bytes are too many for Kafka's topic `{topic}`"),
                    );
                }
            }
            // A wrong timestamp is our clock's fault, and no record's.
            Some(ResponseError::InvalidRecord) if !blamed.is_empty() => {
                rejected.extend(blamed);
                entries.retain(|entry| !rejected.contains_key(&entry.place));
            }
            Some(_) => check(answer.error_code, partition)?,
        }
        Ok(())
    }

    /// Commits the transaction with a note in it. That is kept with no offset, so that it shows as no lag.
    /// It is enough that one of the `topics` takes the note.
    pub async fn commit(&self, topics: &[Arc<str>], note: &str) -> Result<(), ConnectorError> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(self.id.clone().into());
        self.ask(&self.coordinator, &request, |it| it.error_code)
            .await?;

        let offset = TxnOffsetCommitRequestPartition::default()
            .with_committed_offset(-1)
            .with_committed_metadata(Some(text(note)));
        let topics = topics.iter().map(|topic| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(named(topic))
                .with_partitions(vec![offset.clone()])
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_group_id(self.id.clone().into())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_topics(topics.collect());
        let noted = self.ask(&self.group_coordinator, &request, |answer| {
            let answers = answer.topics.iter().flat_map(|it| &it.partitions);
            let codes = answers.map(|it| it.error_code);
            codes.min_by_key(|code| *code != 0).unwrap_or(0)
        });
        noted.await?;

        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        self.ask(&self.coordinator, &request, |it| it.error_code)
            .await
            .map(drop)
    }
}

fn first_error(mut codes: impl Iterator<Item = i16>) -> i16 {
    codes.find(|code| *code != 0).unwrap_or(0)
}

/// They double, and add up to about ten seconds.
fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(PAUSES.0), |pause| Some(PAUSES.1.min(*pause * 2))).take(28)
}
