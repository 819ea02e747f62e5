//! Writes results to Kafka exactly once: each call is one transaction, with a [`Mark`] in it.
//!
//! A broker answers a producer whose transaction timed out as it answers one that was fenced. So the
//! marks decide: a writer that finds another's mark after its own has been replaced, and stays out.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gatherer_actors::{Sink, Written};
use uuid::Uuid;

use super::KafkaTopic;
use super::client::{Client, REQUEST_TIMEOUT, Topic, within};
use super::cursor::{Cursor, MOST_RESULTS, Mark};
use super::outgoing::Records;
use super::producer::{BatchLimits, Producer, Queue};
use super::topic::WriterId;
use crate::connectors::common::runtime::SinkRuntime;
use crate::connectors::{ConnectorError, Outgoing};

/// A transaction costs the brokers as much as thousands of records do, so small ones are this far apart.
const BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(50);
/// The bytes of a transaction, with each record counted as a little more than its value.
const MOST_BYTES: usize = 16 << 20;
const RECORD_BYTES: usize = 200;
/// A mark goes when its topic is deleted, so it is kept under this many of a transaction's topics.
const NOTE_COPIES: usize = 8;
/// How long a topic's partitions and leaders are taken to stay the same.
const TOPICS_LAST: Duration = Duration::from_secs(10);

pub(super) struct KafkaSink {
    writer: Writer,
    /// None before the first call.
    runtime: Option<SinkRuntime>,
}

struct Writer {
    to: KafkaTopic,
    /// It outlasts failures, since it knows the brokers that the settings do not name.
    client: Client,
    id: WriterId,
    /// Its name in its marks, and the serial of the last that it is known to have committed.
    name: Uuid,
    last_serial: Option<u64>,
    is_fenced: bool,
    /// About the most bytes for a transaction. Under a quota or on a slow link, a large one would
    /// time out again and again.
    budget: usize,
    batch_limits: BatchLimits,
    session: Option<Session>,
}

/// What lasts from an opening to the next failure.
struct Session {
    client: Client,
    producer: Producer,
    cursor: Cursor,
    /// The newest that is committed.
    mark: Mark,
    topics: HashMap<Arc<str>, Topic>,
    topics_asked: Instant,
}

impl KafkaSink {
    pub fn new(to: KafkaTopic, id: WriterId) -> Result<Self, ConnectorError> {
        let writer = Writer {
            client: Client::new(&to.server.access()?),
            id,
            to,
            name: Uuid::new_v4(),
            last_serial: None,
            is_fenced: false,
            budget: MOST_BYTES,
            batch_limits: BatchLimits::new(),
            session: None,
        };
        Ok(Self {
            writer,
            runtime: None,
        })
    }

    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Writer) -> Result<T, ConnectorError>,
    ) -> io::Result<T> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(SinkRuntime::new()?),
        };
        let limit = self.writer.to.timeout;
        runtime.block_on(within(limit, "Kafka", work(&mut self.writer)))
    }
}

impl Sink<Outgoing> for KafkaSink {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        // The cursor is another kind of output's if the flow has been edited.
        let cursor = cursor.and_then(|it| serde_json::from_slice(it).ok());
        let cursor = self.run(async |writer| writer.open(cursor).await)?;
        Ok(serde_json::to_vec(&cursor)?)
    }

    fn write(&mut self, results: &[Arc<Outgoing>]) -> io::Result<Written> {
        let (results, began) = (&results[..results.len().min(MOST_RESULTS)], Instant::now());
        let (mut fitting, mut bytes) = (0, 0);
        while let Some(result) = results.get(fitting).filter(|_| bytes < self.writer.budget) {
            (fitting, bytes) = (fitting + 1, bytes + RECORD_BYTES + result.payload.len());
        }
        let written = self.run(async |writer| writer.write(results, fitting).await);
        let Writer { budget, to, .. } = &mut self.writer;
        // A request has a limit of its own, which a long `timeout` does not raise.
        let patience = to.timeout.min(REQUEST_TIMEOUT);
        if began.elapsed() > patience / 2 {
            *budget = (bytes / 4).max(1);
        } else if written.is_ok() && began.elapsed() < patience / 8 {
            *budget = (2 * bytes).clamp(*budget, MOST_BYTES);
        }
        let (count, rejected, cursor) = written?;
        let room = 1.0 - results.len() as f64 / MOST_RESULTS as f64;
        std::thread::sleep(
            BETWEEN_TRANSACTIONS
                .mul_f64(room)
                .saturating_sub(began.elapsed()),
        );
        Ok(Written::new(count, serde_json::to_vec(&cursor)?).rejecting(rejected))
    }
}

impl Writer {
    async fn open(&mut self, stored: Option<Cursor>) -> Result<Cursor, ConnectorError> {
        self.session = None;
        self.client.close_idle();
        let (client, timeout) = (self.client.clone(), self.to.timeout);
        let stream = stored.as_ref().map_or_else(Uuid::new_v4, |it| it.stream);
        let cursor = Cursor {
            stream,
            count: stored.as_ref().map_or(0, |it| it.count),
            transactional_id: match &self.id {
                WriterId::Fixed(id) => id.clone(),
                WriterId::ForEachState(start) => format!("{start}-{}", stream.simple()),
            },
        };
        let mut producer = Producer::locate(&client, &cursor.transactional_id, timeout).await?;
        // A writer that must stay out should not fence the rightful one on the way.
        self.check_turn(&newest(&producer, false).await?.1, &cursor)?;
        producer.start().await?;
        let (mut topic, mut mark) = newest(&producer, true).await?;
        self.check_turn(&mark, &cursor)?;

        // A note goes when its topic is deleted, and the serials must still rise.
        mark.serial = mark.serial.max(self.last_serial.unwrap_or(0));
        if mark.written_after(&cursor) == 0 {
            mark.cover(&cursor, &[], &BTreeMap::new());
        }
        // The last transaction before a change of the id may be one that our state does not know of.
        if let Some(old) = stored.filter(|it| it.transactional_id != cursor.transactional_id) {
            let mut old_producer =
                Producer::locate(&client, &old.transactional_id, timeout).await?;
            let is_ours = |it: &Mark| it.stream == stream && !it.is_far_past(&cursor);
            if is_ours(&newest(&old_producer, false).await?.1) {
                old_producer.start().await?;
                let (old_topic, old_mark) = newest(&old_producer, true).await?;
                if old_mark.written_after(&cursor) > 0 {
                    let (serial, is_inherited) = (mark.serial, true);
                    (topic, mark) = (
                        old_topic,
                        Mark {
                            serial,
                            is_inherited,
                            ..old_mark
                        },
                    );
                }
            }
        }
        let mut session = Session {
            client,
            producer,
            cursor: cursor.clone(),
            mark,
            topics: HashMap::new(),
            topics_asked: Instant::now(),
        };
        // A mark of our own tells the earlier writer to stay out, even while we have nothing to write.
        if let Some(topic) = self.to.fixed_topic().map(Arc::from).or(topic) {
            match session.announce(topic, self.name).await {
                Ok(serial) => self.last_serial = Some(serial),
                // A topic that some record once chose may be closed to us by now.
                Err(ConnectorError::Refused(_)) if self.to.topic.has_values() => {}
                Err(cause) => return Err(cause),
            }
        }
        self.session = Some(session);
        Ok(cursor)
    }

    fn check_turn(&mut self, mark: &Mark, cursor: &Cursor) -> Result<(), ConnectorError> {
        let id = &cursor.transactional_id;
        if mark.writer == self.name {
            self.last_serial = self.last_serial.max(Some(mark.serial));
        }
        self.is_fenced |= self.last_serial.is_some_and(|own| own < mark.serial);
        if self.is_fenced {
            return Err(ConnectorError::Refused(format!(
                "fenced: another process now writes to Kafka as `{id}`, so this one writes no more. \
                 If both are meant to run, give each its own `transactional_id`"
            )));
        }
        if mark.is_far_past(cursor) {
            return Err(stale(mark, cursor));
        }
        Ok(())
    }

    /// Writes the first `fitting` results, or skips those that are written. It gives how many are done
    /// with, those of them that are rejected, and the cursor.
    async fn write(
        &mut self,
        results: &[Arc<Outgoing>],
        fitting: usize,
    ) -> Result<(usize, BTreeMap<usize, String>, Cursor), ConnectorError> {
        let closed = || ConnectorError::Unavailable("Kafka is not connected".into());
        let mut session = self.session.take().ok_or_else(closed)?;
        let Session { mark, cursor, .. } = &mut session;
        if mark.written_after(cursor) > 0 && !mark.matches(cursor, results) {
            // Changing the id is how to go on from a backup.
            if !mark.is_inherited {
                return Err(stale(mark, cursor));
            }
            mark.cover(cursor, &[], &BTreeMap::new());
        }
        let written = session
            .mark
            .written_after(&session.cursor)
            .min(results.len());
        let (count, rejected) = if written > 0 {
            let mut causes = Records::of(&results[..written], &self.to).rejected;
            let places = session.mark.rejected_after(&session.cursor).into_iter();
            let unknown = || {
                "Kafka refused it for its size, its key or its topic, just before a restart".into()
            };
            let rejected = places
                .filter(|it| *it < written)
                .map(|it| (it, causes.remove(&it).unwrap_or_else(unknown)));
            (written, rejected.collect())
        } else {
            let results = &results[..fitting];
            let mut records = Records::of(results, &self.to);
            let choose = self.to.topic.has_values();
            let topics = (session.send(&mut records, choose, &mut self.batch_limits)).await?;
            if !topics.is_empty() {
                session
                    .mark
                    .cover(&session.cursor, results, &records.rejected);
                self.last_serial = Some(session.commit(&topics, self.name).await?);
            }
            (results.len(), records.rejected)
        };
        session.cursor.count += count as u64;
        Ok((count, rejected, self.session.insert(session).cursor.clone()))
    }
}

impl Session {
    async fn learn_topics(&mut self, mut names: Vec<Arc<str>>) -> Result<(), ConnectorError> {
        if self.topics_asked.elapsed() > TOPICS_LAST {
            (self.topics, self.topics_asked) = (HashMap::new(), Instant::now());
        }
        self.topics.retain(|_, topic| topic.check().is_ok());
        names.retain(|name| !self.topics.contains_key(name));
        if !names.is_empty() {
            let topics = self.client.topics(Some(&names)).await?;
            self.topics
                .extend(topics.into_iter().map(|it| (it.name.clone(), it)));
        }
        Ok(())
    }

    /// Sends the records in a new transaction, and gives some of their topics. It gives none if all
    /// were rejected before a transaction began.
    ///
    /// A topic that is missing or forbidden is its records' fault if they `choose` it. Otherwise it is
    /// the output's, and they wait.
    async fn send(
        &mut self,
        records: &mut Records,
        choose: bool,
        limits: &mut BatchLimits,
    ) -> Result<Vec<Arc<str>>, ConnectorError> {
        self.learn_topics(records.by_topic.keys().cloned().collect())
            .await?;
        let mut queues = Vec::new();
        for (name, entries) in records.by_topic.drain() {
            let unknown =
                || ConnectorError::Unavailable(format!("Kafka says nothing of its topic `{name}`"));
            let topic = self.topics.get(&name).ok_or_else(unknown)?;
            let usable = match topic.is_internal {
                true => Err(ConnectorError::Refused(format!(
                    "the topic `{name}` is Kafka's own"
                ))),
                false => topic.check(),
            };
            if let (true, Err(ConnectorError::Refused(cause))) = (choose, &usable) {
                records
                    .rejected
                    .extend(entries.iter().map(|it| (it.place, cause.clone())));
                continue;
            }
            usable?;
            let mut dealt: BTreeMap<_, VecDeque<_>> = BTreeMap::new();
            for entry in entries {
                let index = entry.partition(topic.leaders.len(), self.mark.serial);
                dealt.entry(index).or_default().push_back(entry);
            }
            for (index, entries) in dealt {
                let partition = topic.partition(index);
                let leader = topic.leaders[index]
                    .clone()
                    .ok_or_else(|| partition.has_no_leader())?;
                queues.push(Queue {
                    partition,
                    leader,
                    entries,
                });
            }
        }
        while !queues.is_empty() {
            let forbidden = self.producer.enlist(&queues).await?;
            if forbidden.is_empty() {
                let mut topics = Vec::from_iter(queues.iter().map(|it| it.partition.topic.clone()));
                topics.dedup();
                topics.truncate(NOTE_COPIES);
                self.producer
                    .send(queues, &records.contents, limits, &mut records.rejected)
                    .await?;
                return Ok(topics);
            }
            for queue in queues.extract_if(.., |it| forbidden.contains(&it.partition.topic)) {
                let cause = format!(
                    "Kafka does not let us write to its topic `{}`",
                    queue.partition.topic
                );
                if !choose {
                    return Err(ConnectorError::Refused(cause));
                }
                records
                    .rejected
                    .extend(queue.entries.iter().map(|it| (it.place, cause.clone())));
            }
        }
        Ok(Vec::new())
    }

    /// Commits a mark with no record.
    async fn announce(&mut self, topic: Arc<str>, writer: Uuid) -> Result<u64, ConnectorError> {
        self.learn_topics(vec![topic.clone()]).await?;
        self.topics.values().try_for_each(Topic::check)?;
        self.commit(&[topic], writer).await
    }

    /// Commits with the next mark, kept under `topics`, and gives its serial.
    async fn commit(&mut self, topics: &[Arc<str>], writer: Uuid) -> Result<u64, ConnectorError> {
        (self.mark.serial, self.mark.writer) = (self.mark.serial + 1, writer);
        let note = serde_json::to_string(&self.mark).map_err(ConnectorError::setting)?;
        self.producer.commit(topics, &note).await?;
        Ok(self.mark.serial)
    }
}

fn stale(mark: &Mark, cursor: &Cursor) -> ConnectorError {
    ConnectorError::Refused(format!(
        "Kafka has results from `{}` that this state does not know of ({} against {}), so it is a backup \
         or an old copy. To go on from it and write some results again, set another `transactional_id`",
        cursor.transactional_id, mark.to, cursor.count
    ))
}

/// The newest mark, and the topic that it is kept under if there is one.
async fn newest(
    producer: &Producer,
    is_final: bool,
) -> Result<(Option<Arc<str>>, Mark), ConnectorError> {
    let notes = producer.notes(is_final).await?.into_iter();
    let marks = notes
        .filter_map(|(topic, note)| Some((Some(topic), serde_json::from_str::<Mark>(&note).ok()?)));
    Ok(marks
        .max_by_key(|(_, mark)| mark.serial)
        .unwrap_or_default())
}
