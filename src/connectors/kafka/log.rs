//! One partition as it is being read: what has been fetched, and how far that is handed out. No I/O.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use gatherer_actors::Time;
use kafka_protocol::messages::fetch_response::PartitionData;
use uuid::Uuid;

use super::address::Address;
use super::batch::{Batch, Flaw, Head, Record};
use super::client::{EARLIEST, LATEST, Partition, Topic};
use crate::connectors::ConnectorError;

pub(super) const NO_EPOCH: i32 = -1;
/// Ends that are nearer in time than this are kept as one, so that few wait behind a backlog.
const BETWEEN_ENDS: Duration = Duration::from_millis(50);

/// Where to fetch from, or what to ask the leader to find that out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Offset(i64),
    Earliest,
    Latest,
    /// The first record from this time on, or else `end`. That is asked first, so that no record
    /// can come between the two answers.
    Time {
        millis: i64,
        end: Option<i64>,
    },
    /// The leader does not have this offset.
    Missing(i64),
}

pub(super) struct Log {
    pub partition: Partition,
    pub topic_id: Uuid,
    pub leader: Option<Address>,
    /// The newest that any broker has named.
    pub leader_epoch: i32,
    /// Why the last request for it failed. It is asked again once it is given a leader.
    pub failure: Option<ConnectorError>,
    /// Its topic is gone, and nothing waits for it.
    pub is_retired: bool,
    pub next: Next,
    /// The leader epoch of the last batch fetched. By it a leader can tell that its log was cut.
    pub fetched_epoch: i32,
    /// The committed batches that were fetched, and the next record of the first.
    batches: VecDeque<Batch>,
    head: Option<Head>,
    /// A fetch gives the whole batch that its offset is in. Records before this one are skipped.
    wanted: i64,
    pub buffered: usize,
    /// The offset of its first open transaction, or else its end, when it was last fetched.
    stable_end: Option<i64>,
    /// Where its end was at each time, for the ends that are yet to be reached.
    ends: VecDeque<(i64, Time)>,
    reached: Option<Time>,
    /// The most bytes in a decompressed batch.
    limit: usize,
}

impl Next {
    /// The time to ask the leader for the offset of, unless the offset is known.
    pub fn question(self) -> Option<i64> {
        match self {
            Self::Offset(_) => None,
            Self::Earliest | Self::Missing(_) => Some(EARLIEST),
            Self::Latest | Self::Time { end: None, .. } => Some(LATEST),
            Self::Time { millis, .. } => Some(millis.max(0)),
        }
    }

    pub fn answered(self, offset: i64) -> Self {
        match self {
            Self::Time { millis, end: None } => Self::Time {
                millis,
                end: Some(offset),
            },
            Self::Time { end: Some(end), .. } if offset < 0 => Self::Offset(end),
            _ => Self::Offset(offset),
        }
    }
}

impl Log {
    pub fn new(partition: Partition, topic_id: Uuid, next: Next, limit: usize) -> Self {
        Self {
            partition,
            topic_id,
            leader: None,
            leader_epoch: NO_EPOCH,
            fetched_epoch: NO_EPOCH,
            failure: None,
            is_retired: false,
            next,
            batches: VecDeque::new(),
            head: None,
            wanted: 0,
            buffered: 0,
            stable_end: None,
            ends: VecDeque::new(),
            reached: None,
            limit,
        }
    }

    /// The offset after all that has been handed out, once that is known. It passes the offsets of
    /// markers, of aborted records and of those that compaction removed.
    pub fn position(&self) -> Option<i64> {
        match (&self.head, self.next) {
            (Some(head), _) => Some(head.offset),
            (None, Next::Offset(offset) | Next::Missing(offset)) => Some(offset),
            (None, _) => None,
        }
    }

    /// The leader epoch that goes with its position.
    pub fn epoch(&self) -> i32 {
        (self.batches.front()).map_or(self.fetched_epoch, |batch| batch.leader_epoch)
    }

    /// Takes its leader from what a broker says, unless that is out of date.
    pub fn route(&mut self, topic: &Topic) {
        let index = self.partition.index as usize;
        let epoch = topic
            .epochs
            .get(index)
            .filter(|it| **it >= self.leader_epoch);
        if let Some(epoch) = epoch {
            (self.leader, self.leader_epoch) = (topic.leaders[index].clone(), *epoch);
        }
        (self.is_retired, self.topic_id) = (false, topic.id);
        if self.leader.is_none() {
            self.failure = Some(self.partition.has_no_leader());
        }
    }

    /// Forgets what it has fetched and not handed out, and goes on from `next`.
    pub fn restart(&mut self, next: Next) {
        self.batches.clear();
        self.ends.clear();
        (self.head, self.buffered) = (None, 0);
        (self.next, self.fetched_epoch) = (next, NO_EPOCH);
    }

    pub fn retire(&mut self) {
        (self.is_retired, self.leader) = (true, None);
    }

    pub fn has_been_fetched(&self) -> bool {
        self.stable_end.is_some()
    }

    /// The timestamp of its next record, if that has been fetched.
    pub fn next_timestamp(&self) -> Option<i64> {
        self.head.as_ref().map(|head| head.timestamp)
    }

    /// Whether the leader may have records that could be fetched at once.
    pub fn is_behind(&self) -> bool {
        match (self.next, self.stable_end) {
            (Next::Offset(offset), Some(end)) => offset < end,
            _ => true,
        }
    }

    /// A time by which all that had come has been handed out.
    pub fn read_up_to(&mut self) -> Option<Time> {
        let position = self.position()?;
        while let Some((_, time)) = self.ends.pop_front_if(|(end, _)| *end <= position) {
            self.reached = Some(time);
        }
        self.reached
    }

    /// Takes the answer to a fetch from `offset` that was sent at `asked`.
    pub fn append(&mut self, offset: i64, data: PartitionData, asked: Time) -> Result<(), Flaw> {
        let mut aborted = data.aborted_transactions.unwrap_or_default();
        aborted.sort_by_key(|it| std::cmp::Reverse(it.first_offset));
        let mut aborting = HashSet::new();
        // A copy, or the slowest partition would keep the whole answer in memory.
        let mut records = Bytes::copy_from_slice(&data.records.unwrap_or_default());
        let (mut batches, mut next, mut epoch) = (Vec::new(), offset, self.fetched_epoch);
        while let Some(batch) = Batch::split_from(&mut records)? {
            next = next.max(batch.last_offset.saturating_add(1));
            while let Some(begun) = aborted.pop_if(|it| it.first_offset <= batch.last_offset) {
                aborting.insert(begun.producer_id.0);
            }
            epoch = batch.leader_epoch;
            let producer = batch.producer_id;
            if batch.is_control() {
                if batch.aborts()? {
                    aborting.remove(&producer);
                }
            } else if !(batch.is_transactional() && aborting.contains(&producer)) {
                batches.push(batch);
            }
        }
        self.buffered += batches.iter().map(Batch::size).sum::<usize>();
        self.batches.extend(batches);
        self.fetched_epoch = epoch;
        (self.next, self.stable_end) = (Next::Offset(next), Some(data.last_stable_offset));
        self.note_end(data.high_watermark, asked);
        if self.head.is_none() {
            self.wanted = offset;
            self.advance()?;
        }
        Ok(())
    }

    /// Records behind an open transaction have come, so the end is past those too.
    fn note_end(&mut self, end: i64, at: Time) {
        match self.ends.make_contiguous() {
            [.., last] if last.0 == end => last.1 = at,
            [.., (_, earlier), last] if last.1.since(*earlier) < BETWEEN_ENDS => *last = (end, at),
            _ => self.ends.push_back((end, at)),
        }
    }

    /// Gives `take` the next record, if one has been fetched.
    pub fn hand_out(&mut self, take: impl FnOnce(&Partition, Record<'_>)) -> Result<(), Flaw> {
        if let Some((head, batch)) = self.head.as_ref().zip(self.batches.front()) {
            take(&self.partition, batch.record(head)?);
            self.wanted = head.offset.saturating_add(1);
        }
        self.advance()
    }

    /// After an error, the position is at the record that cannot be read.
    fn advance(&mut self) -> Result<(), Flaw> {
        self.head = None;
        while let Some(batch) = self.batches.front_mut() {
            self.buffered -= batch.size();
            let head = batch.next_head(self.limit);
            self.buffered += batch.size();
            match head {
                Ok(Some(head)) if head.offset < self.wanted => {}
                Ok(Some(head)) => {
                    self.head = Some(head);
                    break;
                }
                Ok(None) => {
                    self.buffered -= batch.size();
                    self.batches.pop_front();
                }
                Err(flaw) => {
                    self.restart(Next::Offset(self.wanted));
                    return Err(flaw);
                }
            }
        }
        Ok(())
    }
}
