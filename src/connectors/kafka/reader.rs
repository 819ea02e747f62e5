//! Reads the partitions that it is given, and merges their records by timestamp.
//!
//! Each leader has one request under way, for those of its partitions that have little left in
//! memory. So the next records arrive while the caller works on these.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use gatherer_actors::Time;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::address::Address;
use super::batch::{Flaw, Record};
use super::client::{Client, Isolation, Partition, named};
use super::connection::check;
use super::log::{Log, Next};
use crate::connectors::ConnectorError;

/// How long a leader may wait for records, and so how often the ends of idle partitions are learnt.
const POLL: Duration = Duration::from_millis(100);
/// The memory for fetched records, which the partitions share, and the bounds of one's share.
const BUFFER_BYTES: usize = 32 << 20;
const SHARE_BYTES: (usize, usize) = (64 << 10, 1 << 20);
const FETCH_BYTES: i32 = 16 << 20;
/// How long the merge waits for a partition whose next record may be the earliest.
const MERGE_PATIENCE: Duration = Duration::from_secs(2);
/// What one call of [`Reader::hand_out`] stops at.
const HANDFUL_BYTES: usize = 4 << 20;

/// Why reading cannot go on without losing records.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fatal {
    #[error("{0}; set `accept_loss = true` to go on all the same")]
    Loss(String),
    #[error("{0} cannot be read from offset {1}: {2}")]
    Unreadable(Partition, i64, Flaw),
}

impl Fatal {
    pub fn into_error(self) -> ConnectorError {
        ConnectorError::Refused(self.to_string())
    }
}

pub(super) struct Reader {
    client: Client,
    /// The caller adds to them, and tells them their leaders. A log keeps its place here.
    pub logs: Vec<Log>,
    accepts_loss: bool,
    requests: JoinSet<Answer>,
    leaders: HashMap<Address, Leader>,
    /// When each log last got records. A leader gives a large batch only to the first that it is
    /// asked for, so they take turns.
    served: HashMap<usize, Instant>,
    waiting_since: Option<Instant>,
}

#[derive(Default)]
struct Leader {
    is_busy: bool,
    asked: Option<Instant>,
}

struct Answer {
    leader: Address,
    /// The logs that it is about, each with where it stood.
    about: Vec<(usize, Next)>,
    content: Result<Content, ConnectorError>,
}

enum Content {
    Offsets(Vec<Result<i64, ConnectorError>>),
    Records(FetchResponse, Time),
}

impl Reader {
    pub fn new(client: Client, accepts_loss: bool) -> Self {
        Self {
            client,
            logs: Vec::new(),
            accepts_loss,
            requests: JoinSet::new(),
            leaders: HashMap::new(),
            served: HashMap::new(),
            waiting_since: None,
        }
    }

    /// Sends the requests that are due. `now` is the time that the ends in their answers count for.
    pub fn request(&mut self, now: Time) {
        let share = (BUFFER_BYTES / self.logs.len().max(1)).clamp(SHARE_BYTES.0, SHARE_BYTES.1);
        if !self.has_room() {
            return;
        }
        let mut led: HashMap<_, Vec<_>> = HashMap::new();
        for (number, log) in self.logs.iter().enumerate() {
            if let Some(address) = &log.leader
                && !self.leaders.get(address).is_some_and(|it| it.is_busy)
            {
                led.entry(address.clone()).or_default().push(number);
            }
        }
        for (address, all) in led {
            let having = |holds: &dyn Fn(&Log) -> bool| {
                Vec::from_iter(all.iter().copied().filter(|it| holds(&self.logs[*it])))
            };
            // What was fetched before a missing offset is handed out first.
            let seeking = having(&|log| log.next.question().is_some() && log.buffered == 0);
            let hungry = having(&|log| log.next.question().is_none() && log.buffered < share);
            let leader = self.leaders.entry(address.clone()).or_default();
            // A fetch that waits would hold up the partitions that are left out of it.
            let may_wait = hungry.len() == all.len();
            let is_due = may_wait
                || hungry.iter().any(|it| self.logs[*it].is_behind())
                || leader.asked.is_none_or(|asked| asked.elapsed() >= POLL);
            if seeking.is_empty() && (hungry.is_empty() || !is_due) {
                continue;
            }
            (leader.is_busy, leader.asked) = (true, Some(Instant::now()));
            match seeking.is_empty() {
                true => self.fetch(address, hungry, share, may_wait, now),
                false => self.seek(address, &seeking),
            }
        }
    }

    /// The shares alone bound nothing, since there may be many logs and a batch grows when it is read.
    fn has_room(&self) -> bool {
        self.logs.iter().map(|log| log.buffered).sum::<usize>() < 2 * BUFFER_BYTES
    }

    fn about(&self, numbers: &[usize]) -> Vec<(usize, Next)> {
        Vec::from_iter(numbers.iter().map(|it| (*it, self.logs[*it].next)))
    }

    fn seek(&mut self, leader: Address, numbers: &[usize]) {
        let logs = numbers.iter().map(|it| &self.logs[*it]);
        let wanted = logs.filter_map(|log| Some((log.partition.clone(), log.next.question()?)));
        let (wanted, about) = (Vec::from_iter(wanted), self.about(numbers));
        let client = self.client.clone();
        self.requests.spawn(async move {
            let offsets = client.offsets(&leader, &wanted, Isolation::Committed).await;
            Answer {
                content: offsets.map(Content::Offsets),
                leader,
                about,
            }
        });
    }

    fn fetch(
        &mut self,
        leader: Address,
        mut numbers: Vec<usize>,
        share: usize,
        may_wait: bool,
        now: Time,
    ) {
        numbers.sort_by_key(|it| (!self.logs[*it].is_behind(), self.served.get(it).copied()));
        let mut topics: Vec<FetchTopic> = Vec::new();
        for log in numbers.iter().map(|it| &self.logs[*it]) {
            let Next::Offset(offset) = log.next else {
                continue;
            };
            let entry = FetchPartition::default()
                .with_partition(log.partition.index)
                .with_current_leader_epoch(log.leader_epoch)
                .with_fetch_offset(offset)
                .with_last_fetched_epoch(log.fetched_epoch)
                .with_partition_max_bytes(share as i32);
            match topics.last_mut() {
                Some(last) if *last.topic.0 == *log.partition.topic => last.partitions.push(entry),
                _ => topics.push(
                    FetchTopic::default()
                        .with_topic(named(&log.partition.topic))
                        .with_topic_id(log.topic_id)
                        .with_partitions(vec![entry]),
                ),
            }
        }
        let request = FetchRequest::default()
            .with_max_wait_ms(if may_wait { POLL.as_millis() as i32 } else { 0 })
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_isolation_level(Isolation::Committed as i8)
            .with_topics(topics);
        let (client, about) = (self.client.clone(), self.about(&numbers));
        self.requests.spawn(async move {
            let answer = client.call(&leader, &request).await.and_then(|answer| {
                check(answer.error_code, &leader).map(|()| Content::Records(answer, now))
            });
            Answer {
                content: answer,
                leader,
                about,
            }
        });
    }

    /// Waits a moment at most for an answer. Cancelling this loses nothing.
    pub async fn wait(&mut self) -> Result<(), Fatal> {
        if self.requests.is_empty() {
            tokio::time::sleep(POLL).await;
        } else if let Ok(Some(Ok(answer))) = timeout(POLL, self.requests.join_next()).await {
            self.take(answer)?;
        }
        self.collect()
    }

    /// Takes the answers that have come.
    pub fn collect(&mut self) -> Result<(), Fatal> {
        while let Some(Ok(answer)) = self.requests.try_join_next() {
            self.take(answer)?;
        }
        Ok(())
    }

    fn take(&mut self, answer: Answer) -> Result<(), Fatal> {
        self.leaders.entry(answer.leader).or_default().is_busy = false;
        let mut outcomes = Vec::new();
        match answer.content {
            Ok(Content::Offsets(offsets)) => {
                for (&(number, next), offset) in answer.about.iter().zip(offsets) {
                    if let (true, Ok(offset)) = (self.stands_at(number, next), &offset) {
                        let next = self.go_on_from(number, *offset)?;
                        self.logs[number].restart(next);
                    }
                    outcomes.push(offset.map(drop));
                }
            }
            Ok(Content::Records(response, asked)) => {
                outcomes = self.take_records(&answer.about, response, asked)?;
            }
            Err(cause) => outcomes.resize(answer.about.len(), Err(cause)),
        }
        for ((number, _), outcome) in answer.about.into_iter().zip(outcomes) {
            let log = &mut self.logs[number];
            log.failure = outcome.err();
            log.leader.take_if(|_| log.failure.is_some());
        }
        Ok(())
    }

    /// An answer is stale if the log has had another meanwhile, from a new leader.
    fn stands_at(&self, number: usize, next: Next) -> bool {
        self.logs[number].next == next
    }

    /// Where a log stands, given the offset that it asked for.
    fn go_on_from(&self, number: usize, offset: i64) -> Result<Next, Fatal> {
        let Log {
            partition, next, ..
        } = &self.logs[number];
        let Next::Missing(missing) = *next else {
            return Ok(next.answered(offset));
        };
        let (loss, next) = if missing < offset {
            let last = offset - 1;
            let loss =
                format!("{partition} has deleted offsets {missing} to {last}, which were not read");
            (loss, Next::Offset(offset))
        } else {
            let loss = format!(
                "{partition} ends before offset {missing}, which it had reached. It has lost \
                 records, and new ones may have taken their offsets"
            );
            (loss, Next::Latest)
        };
        self.lose(loss).map(|()| next)
    }

    pub fn lose(&self, loss: String) -> Result<(), Fatal> {
        if !self.accepts_loss {
            return Err(Fatal::Loss(loss));
        }
        tracing::error!("{loss}");
        Ok(())
    }

    fn take_records(
        &mut self,
        about: &[(usize, Next)],
        response: FetchResponse,
        asked: Time,
    ) -> Result<Vec<Result<(), ConnectorError>>, Fatal> {
        // An answer has either a topic's name or its id, by its version.
        let (mut by_id, mut by_name) = (HashMap::new(), HashMap::new());
        for topic in response.responses {
            for data in topic.partitions {
                let index = data.partition_index;
                match topic.topic_id.is_nil() {
                    true => by_name.insert((topic.topic.clone(), index), data),
                    false => by_id.insert((topic.topic_id, index), data),
                };
            }
        }
        let mut outcomes = Vec::new();
        for &(number, next) in about {
            let is_current = self.stands_at(number, next);
            let log = &mut self.logs[number];
            let Partition { topic, index } = &log.partition;
            let data = by_id.remove(&(log.topic_id, *index));
            let data = data.or_else(|| by_name.remove(&(named(topic), *index)));
            let (Some(data), Next::Offset(offset), true) = (data, next, is_current) else {
                outcomes.push(Ok(()));
                continue;
            };
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                log.next = Next::Missing(offset);
                outcomes.push(Ok(()));
                continue;
            }
            let cut_at = data.diverging_epoch.end_offset;
            if data.error_code == 0 && cut_at >= 0 {
                let position = log.position().unwrap_or(offset);
                let loss = format!(
                    "{} has lost its records from offset {cut_at} on, and new ones may have taken \
                     their offsets. It had been read up to {position}",
                    log.partition
                );
                self.lose(loss)?;
                self.logs[number].restart(Next::Offset(position.min(cut_at)));
                outcomes.push(Ok(()));
                continue;
            }
            let outcome = check(data.error_code, &log.partition);
            if outcome.is_ok() {
                log.append(offset, data, asked)
                    .map_err(|it| unreadable(log, it))?;
                if log.next != next {
                    self.served.insert(number, Instant::now());
                }
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    /// Gives `take` up to `most` records, each with the number of its log, and says how many.
    /// `take` returns the bytes that it has made of one, which may be far more than it had.
    ///
    /// They are in order within a log, and otherwise the earliest goes first. So a backlog comes in
    /// about the order in which it would have come live.
    pub fn hand_out(
        &mut self,
        most: usize,
        now: Time,
        mut take: impl FnMut(usize, &Partition, Record<'_>) -> usize,
    ) -> Result<usize, Fatal> {
        let is_awaited =
            |log: &Log| log.next_timestamp().is_none() && log.is_behind() && log.leader.is_some();
        let has_room = self.has_room();
        if !self.logs.iter().any(is_awaited) {
            self.waiting_since = None;
        } else if self
            .waiting_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            < MERGE_PATIENCE
            && has_room
        {
            return Ok(0);
        }
        // A record from a clock that is ahead must not hold its partition back until that time.
        let turn = |log: &Log, number| {
            Some(Reverse((
                log.next_timestamp()?.min(now.as_millis()),
                number,
            )))
        };
        let turns = self
            .logs
            .iter()
            .zip(0..)
            .filter_map(|(log, number)| turn(log, number));
        let (mut turns, mut count, mut bytes) = (BinaryHeap::from_iter(turns), 0, 0);
        while count < most
            && bytes < HANDFUL_BYTES
            && let Some(mut first) = turns.peek_mut()
        {
            let Reverse((_, number)) = *first;
            let log: &mut Log = &mut self.logs[number];
            let handed = log.hand_out(|partition, record| bytes += take(number, partition, record));
            handed.map_err(|it| unreadable(log, it))?;
            count += 1;
            match turn(log, number) {
                Some(next) => *first = next,
                None if is_awaited(log) => break,
                None => drop(PeekMut::pop(first)),
            }
        }
        Ok(count)
    }

    /// A time by which all that had come to any log has been handed out.
    pub fn read_up_to(&mut self, now: Time) -> Option<Time> {
        let logs = self.logs.iter_mut().filter(|log| !log.is_retired);
        logs.map(Log::read_up_to).fold(Some(now), Option::min)
    }

    /// Why some log is not being read, if that is so.
    pub fn failure(&self) -> Option<&ConnectorError> {
        let mut logs = self.logs.iter().filter(|log| !log.is_retired);
        logs.find_map(|log| log.failure.as_ref())
    }
}

fn unreadable(log: &Log, flaw: Flaw) -> Fatal {
    Fatal::Unreadable(
        log.partition.clone(),
        log.position().unwrap_or_default(),
        flaw,
    )
}
