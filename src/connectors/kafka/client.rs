//! Requests to any broker of a cluster, over connections that are kept between them.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::address::Address;
use super::connection::{CONNECT_TIMEOUT, Connection, check};
use super::requests::Request;
use super::server::Access;
use crate::connectors::ConnectorError;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Brokers and firewalls drop idle connections, so one is not used after this long.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// A broker that is cut off from the controller goes on answering with what it last knew. So the
/// brokers take turns of this length.
const TURN: Duration = Duration::from_secs(10);
/// The times that ask for a partition's first offset, and for its end.
pub(super) const EARLIEST: i64 = -2;
pub(super) const LATEST: i64 = -1;

/// Clones share their connections, which belong to the runtime that they were opened on.
#[derive(Clone)]
pub(super) struct Client {
    access: Arc<Access>,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    idle: HashMap<Address, Vec<Idle>>,
    /// Those to ask about the cluster. The last one that answered is first.
    brokers: Vec<Address>,
    /// When the first of them last made way for another.
    rotated: Instant,
}

struct Idle {
    connection: Connection,
    since: Instant,
    /// Some time before the broker ends its login.
    expiry: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

/// What a broker says of a topic.
#[derive(Clone, Debug)]
pub(super) struct Topic {
    pub name: Arc<str>,
    /// Nil before Kafka 2.8.
    pub id: Uuid,
    pub is_internal: bool,
    pub error: Option<ResponseError>,
    /// By partition.
    pub leaders: Vec<Option<Address>>,
    /// Each rises when its partition gets a new leader.
    pub epochs: Vec<i32>,
}

/// Whether the end of a partition is before its first open transaction.
#[derive(Clone, Copy)]
pub(super) enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

#[derive(Clone, Copy)]
pub(super) enum Coordinator {
    Group = 0,
    Transaction = 1,
}

impl Shared {
    fn note_brokers(&mut self, live: &[&Address], bootstrap: &[Address], now: Instant) {
        let known = &mut self.brokers;
        known.retain(|it| bootstrap.contains(it) || live.contains(&it));
        for &address in live {
            if !known.contains(address) {
                known.push(address.clone());
            }
        }
        if now >= self.rotated + TURN && !live.is_empty() {
            known.rotate_left(1);
            known.sort_by_key(|it| !live.contains(&it));
            self.rotated = now;
        }
    }
}

impl Client {
    pub fn new(access: &Arc<Access>) -> Self {
        let shared = Shared {
            idle: HashMap::new(),
            brokers: access.bootstrap.clone(),
            rotated: Instant::now(),
        };
        Self {
            access: access.clone(),
            shared: Arc::new(Mutex::new(shared)),
        }
    }

    /// After a failure elsewhere they may all be broken. The brokers that it knows of stay.
    pub fn close_idle(&self) {
        self.shared().idle.clear();
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cancelling it closes its connection.
    pub async fn call<R: Request>(
        &self,
        address: &Address,
        request: &R,
    ) -> Result<R::Response, ConnectorError> {
        let mut idle = self.connection(address).await?;
        let answer = within(REQUEST_TIMEOUT, address, idle.connection.call(request)).await;
        let mut shared = self.shared();
        if answer.is_ok() {
            idle.since = Instant::now();
            shared.idle.entry(address.clone()).or_default().push(idle);
        } else {
            // The others have most likely broken with it.
            shared.idle.remove(address);
        }
        answer
    }

    async fn connection(&self, address: &Address) -> Result<Idle, ConnectorError> {
        let now = Instant::now();
        if let Some(idle) = self.shared().idle.get_mut(address) {
            idle.retain(|it| {
                now < it.since + LONGEST_IDLE && it.expiry.is_none_or(|end| now < end)
            });
            if let Some(idle) = idle.pop() {
                return Ok(idle);
            }
        }
        let open = || {
            let opening = Connection::open(address, self.access.tls.as_ref());
            within(CONNECT_TIMEOUT, address, opening)
        };
        let (connection, lifetime) = match &self.access.login {
            Some(login) => within(REQUEST_TIMEOUT, address, login.log_in(address, open)).await?,
            None => (open().await?, None),
        };
        Ok(Idle {
            connection,
            since: now,
            expiry: lifetime.and_then(|lifetime| now.checked_add(lifetime / 2)),
        })
    }

    async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response, ConnectorError> {
        let (brokers, mut failure) = (self.shared().brokers.clone(), None);
        for address in brokers {
            // It goes last before the call, which may be cancelled, and first again if it answers.
            self.shared().brokers.sort_by_key(|it| *it == address);
            match self.call(&address, request).await {
                Ok(answer) => {
                    self.shared().brokers.sort_by_key(|it| *it != address);
                    return Ok(answer);
                }
                Err(cause) => drop(failure.get_or_insert(cause)),
            }
        }
        Err(failure.unwrap_or_else(|| ConnectorError::setting("no broker is named")))
    }

    /// These topics, or else all. It creates none.
    pub async fn topics(&self, names: Option<&[Arc<str>]>) -> Result<Vec<Topic>, ConnectorError> {
        let wanted = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(named(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(false);
        let answer = self.call_any(&request).await?;
        let brokers = answer.brokers.iter();
        let brokers = brokers.map(|it| (it.node_id, Address::of(&it.host, it.port)));
        let brokers: HashMap<_, _> = brokers.collect();
        let live = Vec::from_iter(brokers.values());
        (self.shared()).note_brokers(&live, &self.access.bootstrap, Instant::now());
        let topics = answer.topics.into_iter().map(|mut topic| {
            topic.partitions.sort_by_key(|it| it.partition_index);
            let leaders = topic
                .partitions
                .iter()
                .map(|it| brokers.get(&it.leader_id).cloned());
            Topic {
                leaders: leaders.collect(),
                epochs: topic.partitions.iter().map(|it| it.leader_epoch).collect(),
                name: topic.name.unwrap_or_default().as_str().into(),
                id: topic.topic_id,
                is_internal: topic.is_internal,
                error: ResponseError::try_from_code(topic.error_code),
            }
        });
        Ok(topics.collect())
    }

    /// For each partition of this leader, the first offset from its time on, or -1 if there is none.
    pub async fn offsets(
        &self,
        leader: &Address,
        wanted: &[(Partition, i64)],
        isolation: Isolation,
    ) -> Result<Vec<Result<i64, ConnectorError>>, ConnectorError> {
        let topics = by_topic(wanted.iter().map(|(partition, time)| {
            let entry = ListOffsetsPartition::default().with_partition_index(partition.index);
            (partition, entry.with_timestamp(*time))
        }));
        let topics = topics.map(|(name, all)| {
            ListOffsetsTopic::default()
                .with_name(name)
                .with_partitions(all)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(isolation as i8)
            .with_topics(topics.collect());
        let answer = self.call(leader, &request).await?;
        let mut found = HashMap::new();
        for topic in &answer.topics {
            let partitions = topic.partitions.iter();
            found.extend(partitions.map(|it| ((topic.name.as_str(), it.partition_index), it)));
        }
        let offset = |(partition, _): &(Partition, i64)| {
            let found = found.get(&(&*partition.topic, partition.index));
            let found = found.ok_or_else(|| partition.has_no_leader())?;
            check(found.error_code, partition).map(|()| found.offset)
        };
        Ok(wanted.iter().map(offset).collect())
    }

    pub async fn coordinator(
        &self,
        kind: Coordinator,
        of: &str,
    ) -> Result<Address, ConnectorError> {
        let request = FindCoordinatorRequest::default()
            .with_key(text(of))
            .with_key_type(kind as i8);
        let answer = self.call_any(&request).await?;
        check(
            answer.error_code,
            format_args!("Kafka's coordinator of `{of}`"),
        )?;
        Ok(Address::of(&answer.host, answer.port))
    }

    /// Commits offsets to a group that has no members.
    pub async fn commit(
        &self,
        group: &str,
        offsets: &[(Partition, i64)],
    ) -> Result<(), ConnectorError> {
        let topics = by_topic(offsets.iter().map(|(partition, offset)| {
            let entry =
                OffsetCommitRequestPartition::default().with_partition_index(partition.index);
            (partition, entry.with_committed_offset(*offset))
        }));
        let topics = topics.map(|(name, all)| {
            OffsetCommitRequestTopic::default()
                .with_name(name)
                .with_partitions(all)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_topics(topics.collect());
        let coordinator = self.coordinator(Coordinator::Group, group).await?;
        let answer = self.call(&coordinator, &request).await?;
        let mut partitions = answer.topics.iter().flat_map(|it| &it.partitions);
        partitions.try_for_each(|it| check(it.error_code, format_args!("Kafka's group `{group}`")))
    }
}

impl Topic {
    /// Why it cannot be used, if that is so.
    pub fn check(&self) -> Result<(), ConnectorError> {
        let name = &self.name;
        match self.error {
            Some(ResponseError::UnknownTopicOrPartition) => Err(ConnectorError::Refused(format!(
                "Kafka has no topic `{name}`"
            ))),
            Some(error) => check(error.code(), format_args!("Kafka's topic `{name}`")),
            None if self.leaders.is_empty() => Err(self.partition(0).has_no_leader()),
            None => Ok(()),
        }
    }

    pub fn partition(&self, index: usize) -> Partition {
        Partition {
            topic: self.name.clone(),
            index: index as i32,
        }
    }
}

impl Partition {
    /// What metrics and a cluster call it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.index)
    }

    pub fn has_no_leader(&self) -> ConnectorError {
        ConnectorError::Unavailable(format!("{self} has no leader"))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "partition {} of Kafka's topic `{}`",
            self.index, self.topic
        )
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.access.fmt(f)
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub(super) fn named(topic: &str) -> TopicName {
    text(topic).into()
}

/// Gathers the entries of a request by topic, in the order in which the topics first come.
pub(super) fn by_topic<'a, T, I: IntoIterator<Item = (&'a Partition, T)>>(
    entries: I,
) -> impl Iterator<Item = (TopicName, Vec<T>)> + use<T, I> {
    let (mut topics, mut places) = (Vec::new(), HashMap::new());
    for (partition, entry) in entries {
        let place = *places.entry(&partition.topic).or_insert_with(|| {
            topics.push((named(&partition.topic), Vec::new()));
            topics.len() - 1
        });
        topics[place].1.push(entry);
    }
    topics.into_iter()
}

pub(super) async fn within<T>(
    limit: Duration,
    of: impl fmt::Display,
    work: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    let silence = |_| ConnectorError::Unavailable(format!("{of} did not answer within {limit:?}"));
    timeout(limit, work).await.map_err(silence)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_live_brokers_take_turns_to_be_asked_first() {
        let [dead, a, b, c] = [1, 2, 3, 4].map(|port| Address::of("broker", port));
        let (bootstrap, start) = ([a.clone(), dead], Instant::now());
        let mut shared = Shared {
            idle: HashMap::new(),
            brokers: bootstrap.to_vec(),
            rotated: start,
        };
        let first_at = |seconds| {
            let now = start + Duration::from_secs(seconds);
            shared.note_brokers(&[&a, &b, &c], &bootstrap, now);
            shared.brokers[0].port
        };
        assert_eq!([0, 9, 10, 15, 20, 30].map(first_at), [2, 2, 3, 3, 4, 2]);
    }
}
