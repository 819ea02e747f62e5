//! Feeds a chain from Kafka.
//!
//! Each batch is pushed with the positions after it, and without waiting for the one before. A feed
//! takes a prefix of its batches, so after any failure the stored positions say where to go on.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::time::Duration;

use gatherer_actors::{Code, Data, Feed, Refusal, SourceProgress, Time};
use tokio::time::{sleep, timeout};

use super::client::{Client, Partition, Topic};
use super::incoming;
use super::log::{Log, Next};
use super::monitor::Monitor;
use super::positions::Positions;
use super::reader::{Fatal, Reader};
use super::topics::Subscription;
use crate::connectors::common::consume::unreadable_position;
use crate::connectors::common::inbound::Taker;
use crate::connectors::{ConnectorError, Incoming, Readiness};

const BATCH_RECORDS: usize = 4096;
/// The pause after the chain has turned a batch away.
const PAUSE: Duration = Duration::from_secs(5);
/// How long a stop waits for the group to take the last offsets.
const LAST_COMMIT: Duration = Duration::from_secs(2);

pub(super) async fn run<In: Data, Out: Data>(
    subscription: &Subscription,
    taker: &Taker<In, Out>,
    readiness: &Readiness,
    stop: impl Future<Output = ()>,
) -> Result<(), ConnectorError> {
    let client = Client::new(&subscription.access);
    let monitor = Monitor::new(subscription, client.clone());
    let mut health = Health::new(readiness);
    let (mut stop, mut monitoring) = (pin!(stop), pin!(monitor.run(readiness)));
    let mut slots = HashMap::new();
    let outcome = loop {
        let mut consumer = Consumer::resume(subscription, taker, &monitor, &client, slots).await?;
        let interruption = tokio::select! {
            biased;
            () = &mut stop => None,
            () = &mut monitoring => None,
            interruption = consumer.consume(&mut health) => Some(interruption),
        };
        let _ = consumer.feed.wait().await;
        consumer.note_commits();
        slots = consumer.slots;
        match interruption {
            None => break Ok(()),
            Some(Interruption::End(cause)) => break Err(cause),
            Some(Interruption::NotTaken(cause)) if cause.code() == Code::Stopped => {
                break Err(ConnectorError::Stopped);
            }
            Some(Interruption::NotTaken(cause)) => {
                tracing::warn!(%cause, "the input waits, since its messages are not taken");
            }
        }
        tokio::select! {
            () = &mut stop => break Ok(()),
            () = &mut monitoring => {}
            () = sleep(PAUSE) => {}
        }
    };
    let _ = timeout(LAST_COMMIT, monitor.inform_group(&[])).await;
    outcome
}

enum Interruption {
    End(ConnectorError),
    NotTaken(Refusal),
}

impl From<Fatal> for Interruption {
    fn from(fatal: Fatal) -> Self {
        Self::End(fatal.into_error())
    }
}

/// Reads on from the stored positions, until the chain turns a batch away.
struct Consumer<'a, In: Data, Out> {
    subscription: &'a Subscription,
    taker: &'a Taker<In, Out>,
    monitor: &'a Monitor<'a>,
    progress: SourceProgress,
    reader: Reader,
    /// The place of each partition among the reader's logs.
    numbers: HashMap<Partition, usize>,
    /// What the chain's watermarks know each partition by. These pass to the next consumer.
    slots: HashMap<Partition, u32>,
    slot_of_log: Vec<u32>,
    /// Why the topics are not known just now, if that is so.
    trouble: Option<ConnectorError>,
    has_topics: bool,
    /// After all that has been pushed. None before a chain's first push.
    positions: Option<Positions>,
    feed: Feed<In>,
    /// For each batch that is not yet committed: the positions after it, and the time up to which
    /// the topics are then read.
    pending: VecDeque<(Positions, Option<Time>)>,
    committed_batches: u64,
    incoming: Incoming,
}

impl<'a, In: Data, Out: Data> Consumer<'a, In, Out> {
    async fn resume(
        subscription: &'a Subscription,
        taker: &'a Taker<In, Out>,
        monitor: &'a Monitor<'a>,
        client: &Client,
        slots: HashMap<Partition, u32>,
    ) -> Result<Self, ConnectorError> {
        let stored = taker.chain.position(&subscription.settings.source).await;
        let stored = stored.map_err(unreadable_position)?;
        // A chain in memory stores none.
        let positions = stored.or_else(|| monitor.committed.borrow().clone());
        monitor.committed.send_replace(positions.clone());
        Ok(Self {
            subscription,
            taker,
            monitor,
            progress: taker.progress.clone().unwrap_or_default(),
            reader: Reader::new(client.clone(), subscription.settings.accept_loss),
            numbers: HashMap::new(),
            slots,
            slot_of_log: Vec::new(),
            trouble: None,
            has_topics: false,
            positions,
            feed: taker.chain.feed().storing_refusals(),
            pending: VecDeque::new(),
            committed_batches: 0,
            incoming: incoming::blank(),
        })
    }

    /// Cancelling it loses nothing.
    async fn consume(&mut self, health: &mut Health<'_>) -> Interruption {
        let mut topics = self.monitor.topics.subscribe();
        topics.mark_changed();
        loop {
            let turn = async {
                if topics.has_changed().unwrap_or(false) {
                    let answer = topics.borrow_and_update().clone();
                    answer.map_or(Ok(()), |answer| self.note_topics(answer))?;
                }
                self.reader.collect()?;
                let failure = self.trouble.as_ref().or(self.reader.failure());
                failure.iter().for_each(|_| self.monitor.hurry.notify_one());
                let logs = &self.reader.logs;
                let has_fetched = logs.is_empty() || logs.iter().any(Log::has_been_fetched);
                health.note(
                    failure,
                    self.has_started() && has_fetched,
                    self.taker.chain.now(),
                )?;
                self.progress.connected_since(health.connected_since);
                self.reader.request(self.taker.chain.now());
                if self.has_started() && self.push().await? {
                    tokio::task::yield_now().await;
                    return Ok(());
                }
                self.reader.request(self.taker.chain.now());
                Ok(self.reader.wait().await?)
            };
            if let Err(interruption) = turn.await {
                return interruption;
            }
        }
    }

    /// Nothing is stored before every end that `latest` stands for is known, since a restart would
    /// take a partition with no position for a new one.
    fn has_started(&self) -> bool {
        self.has_topics
            && self
                .reader
                .logs
                .iter()
                .all(|log| log.next != Next::Latest || log.is_retired)
    }

    fn note_topics(&mut self, answer: Result<Vec<Topic>, ConnectorError>) -> Result<(), Fatal> {
        let topics = match answer {
            Ok(topics) => topics,
            Err(cause) => {
                self.trouble = Some(cause);
                return Ok(());
            }
        };
        self.trouble = topics.iter().find_map(|topic| topic.check().err());
        if self.trouble.is_some() && !self.has_topics {
            return Ok(());
        }
        let names = HashSet::<_>::from_iter(topics.iter().map(|topic| &topic.name));
        let mut gone = HashSet::new();
        if let Some(positions) = self.positions.as_ref().filter(|_| !self.has_topics) {
            let matching = positions
                .topics()
                .filter(|it| self.subscription.matches(it));
            gone.extend(matching.filter(|it| !names.contains(it)).cloned());
        }
        for log in &mut self.reader.logs {
            if !log.is_retired && !names.contains(&log.partition.topic) {
                gone.insert(log.partition.topic.clone());
                log.retire();
            }
        }
        for topic in gone {
            tracing::warn!(%topic, "a matching topic is deleted or hidden, with any records that were not read");
        }
        for topic in topics.iter().filter(|topic| topic.check().is_ok()) {
            self.note_topic(topic)?;
        }
        self.has_topics = true;
        self.progress.set_partitions(self.slots.len() as u32);
        Ok(())
    }

    fn note_topic(&mut self, topic: &Topic) -> Result<(), Fatal> {
        if let Some(positions) = self.positions.as_mut().filter(|it| it.is_of_another(topic)) {
            self.reader.lose(format!(
                "Kafka's topic `{}` was deleted and made again, so the old one may have had records \
                 that were not read",
                topic.name
            ))?;
            positions.restart(topic);
            self.numbers.retain(|partition, number| {
                if partition.topic == topic.name {
                    self.reader.logs[*number].retire();
                }
                partition.topic != topic.name
            });
        }
        let appeared = self.has_topics
            || (self.positions.as_ref())
                .is_some_and(|it| it.has(&topic.name) || !self.subscription.names(&topic.name));
        for partition in (0..topic.leaders.len()).map(|index| topic.partition(index)) {
            let known = self.numbers.get(&partition).copied();
            let number = known.unwrap_or_else(|| self.add_log(topic, partition, appeared));
            self.reader.logs[number].route(topic);
        }
        Ok(())
    }

    fn add_log(&mut self, topic: &Topic, partition: Partition, appeared: bool) -> usize {
        let (start, limit) = (
            self.subscription.start(appeared),
            self.subscription.batch_limit(),
        );
        let mut log = Log::new(partition.clone(), topic.id, start, limit);
        let stored =
            (self.positions.as_ref()).and_then(|it| it.offset(&topic.name, partition.index));
        if let Some((offset, epoch)) = stored {
            (log.next, log.fetched_epoch) = (Next::Offset(offset), epoch);
        }
        let (number, free_slot) = (self.reader.logs.len(), self.slots.len() as u32);
        (self.slot_of_log).push(*self.slots.entry(partition.clone()).or_insert(free_slot));
        self.numbers.insert(partition, number);
        self.reader.logs.push(log);
        number
    }

    /// Pushes a batch of what has been fetched, and says whether there was any.
    async fn push(&mut self) -> Result<bool, Interruption> {
        let (taker, settings, incoming) =
            (self.taker, &self.subscription.settings, &mut self.incoming);
        // A full store takes a commit only if all of it completes groups.
        let most = if taker.chain.is_store_full() {
            1
        } else {
            BATCH_RECORDS
        };
        let (mut items, mut partitions, now) = (Vec::new(), Vec::new(), taker.chain.now());
        let mut unreadable = Vec::new();
        let count = self
            .reader
            .hand_out(most, now, |number, partition, record| {
                incoming::fill(
                    incoming,
                    partition,
                    &record,
                    (Some(&taker.filter), settings.max_size),
                );
                match (taker.read)(incoming) {
                    Ok(read) => items.extend(read),
                    Err(cause) => {
                        unreadable.push(format!("{} cannot be read: {cause}", incoming.origin))
                    }
                }
                partitions.resize(items.len(), self.slot_of_log[number]);
                incoming::bytes(incoming)
            });
        // Kafka has no way to take a record back, and the positions would pass it.
        (unreadable.into_iter()).try_for_each(|loss| self.reader.lose(loss))?;
        let (read_up_to, is_first) = (self.reader.read_up_to(now), self.positions.is_none());
        let positions = self.positions.get_or_insert_default();
        if positions.update(&self.reader.logs) || is_first || !items.is_empty() {
            let pushed = self.feed.push_from(
                &self.progress,
                items,
                partitions,
                &settings.source,
                positions,
            );
            pushed.await.map_err(Interruption::NotTaken)?;
            self.pending.push_back((positions.clone(), None));
        }
        match self.pending.back_mut() {
            Some((_, time)) => *time = read_up_to,
            None => read_up_to
                .into_iter()
                .for_each(|time| self.progress.read_up_to(time)),
        }
        self.note_commits();
        match self.feed.failure() {
            Some(cause) => Err(Interruption::NotTaken(cause.clone())),
            None => Ok(count? > 0),
        }
    }

    fn note_commits(&mut self) {
        // What the first step refused is a dead letter by now.
        let _ = self.feed.answered();
        while self.committed_batches < self.feed.committed()
            && let Some((positions, read_up_to)) = self.pending.pop_front()
        {
            self.committed_batches += 1;
            self.monitor.committed.send_replace(Some(positions));
            read_up_to
                .into_iter()
                .for_each(|time| self.progress.read_up_to(time));
        }
    }
}

/// Tells the log and those who watch when the input comes and goes.
struct Health<'a> {
    readiness: &'a Readiness,
    has_connected: bool,
    /// [`Time::NEVER`] while it is not.
    connected_since: Time,
    failure: Option<ConnectorError>,
}

impl<'a> Health<'a> {
    fn new(readiness: &'a Readiness) -> Self {
        Self {
            readiness,
            has_connected: false,
            connected_since: Time::NEVER,
            failure: None,
        }
    }

    fn note(
        &mut self,
        failure: Option<&ConnectorError>,
        is_reading: bool,
        now: Time,
    ) -> Result<(), Interruption> {
        match failure {
            None if is_reading && self.connected_since == Time::NEVER => {
                tracing::info!("the input is connected");
                self.readiness.set(true);
                (self.has_connected, self.connected_since, self.failure) = (true, now, None);
            }
            // Later on, a broker that is starting up may refuse what it took before.
            Some(cause @ ConnectorError::Refused(_)) if !self.has_connected => {
                return Err(Interruption::End(cause.clone()));
            }
            Some(cause) if self.failure.as_ref() != Some(cause) => {
                tracing::warn!(%cause, "the input is not connected; trying again");
                self.readiness.fail(cause);
                (self.connected_since, self.failure) = (Time::NEVER, Some(cause.clone()));
            }
            _ => {}
        }
        Ok(())
    }
}
