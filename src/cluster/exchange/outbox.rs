//! What a partition's senders have committed, and their receivers have not. It has no I/O.
//!
//! Items are added together with the frontier that they lead up to, under one lock. So nobody can
//! see a frontier without the items before it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::announcement::{Announcement, Backlog, Lane, Sender, SenderState};
use super::stamp::{Position, Stamp};
use crate::Time;
use crate::cluster::parcel::Parcel;
use crate::cluster::sync::lock;

/// About what an entry takes in memory beside its content.
const ENTRY_BYTES: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Entry {
    /// From 1, and rising at each sender. It is the same whichever worker runs the sender.
    pub number: u64,
    pub stage: u32,
    pub stamp: Stamp,
    pub parcel: Parcel,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        Self::bytes_for(&self.parcel)
    }

    pub fn bytes_for(parcel: &Parcel) -> usize {
        ENTRY_BYTES + parcel.content.len()
    }
}

/// A receiver's request for the next items of a lane.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Fetch {
    pub lane: Lane,
    pub to: u32,
    pub after: u64,
    /// The answer ends with the item that reaches this size.
    pub bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Fetched {
    pub entries: Vec<Entry>,
    /// The lane's later items are not before this.
    pub frontier: Position,
}

struct Outbox {
    /// By the receiver's partition and stage. None is empty.
    lanes: BTreeMap<(u32, u32), VecDeque<Entry>>,
    frontier: Position,
    bytes: usize,
    settled: Time,
    /// Later times, each with the number up to which items must be acknowledged first.
    settling: VecDeque<(u64, Time)>,
}

impl Outbox {
    fn oldest(&self) -> Option<u64> {
        self.lanes.values().map(|it| it[0].number).min()
    }

    fn settle(&mut self) {
        let oldest = self.oldest().unwrap_or(u64::MAX);
        while let Some((_, time)) = self.settling.pop_front_if(|(last, _)| *last < oldest) {
            self.settled = time;
        }
    }
}

/// The outboxes of one partition, for one term.
pub(in crate::cluster) struct Outboxes {
    pub partition: u32,
    term: u64,
    senders: Mutex<BTreeMap<Sender, Outbox>>,
    has_news: AtomicBool,
    announcer: Arc<Notify>,
}

impl Outboxes {
    pub fn new(partition: u32, term: u64, announcer: Arc<Notify>) -> Self {
        Self {
            partition,
            term,
            senders: Mutex::default(),
            has_news: true.into(),
            announcer,
        }
    }

    /// Adds committed items, each with the partition that is to fetch it, and raises the frontier.
    pub fn add(
        &self,
        sender: Sender,
        entries: impl IntoIterator<Item = (u32, Entry)>,
        frontier: Position,
    ) {
        let mut senders = lock(&self.senders);
        let mut has_changed = !senders.contains_key(&sender);
        let outbox = senders.entry(sender).or_insert_with(|| Outbox {
            lanes: BTreeMap::new(),
            frontier,
            bytes: 0,
            // For an input, the frontier says it all.
            settled: match sender {
                Sender::Input(_) => Time::NEVER,
                Sender::Stage(_) => frontier.time(),
            },
            settling: VecDeque::new(),
        });
        has_changed |= frontier > outbox.frontier;
        outbox.frontier = outbox.frontier.max(frontier);
        for (to, entry) in entries {
            (outbox.bytes, has_changed) = (outbox.bytes + entry.bytes(), true);
            (outbox.lanes.entry((to, entry.stage)).or_default()).push_back(entry);
        }
        if has_changed {
            self.note_news();
        }
    }

    /// The stage has settled up to `time`, once its items up to the number `last` are acknowledged.
    pub fn settle(&self, stage: u32, last: u64, time: Time) {
        if let Some(outbox) = lock(&self.senders).get_mut(&Sender::Stage(stage))
            && time > outbox.settled
        {
            outbox.settling.pop_back_if(|(same, _)| *same == last);
            outbox.settling.push_back((last, time));
            outbox.settle();
            self.note_news();
        }
    }

    pub fn fetch(&self, request: Fetch) -> Option<Fetched> {
        let senders = lock(&self.senders);
        let outbox = senders.get(&request.lane.sender)?;
        let (mut entries, mut frontier, mut bytes) = (Vec::new(), outbox.frontier, 0);
        if let Some(lane) = outbox.lanes.get(&(request.to, request.lane.stage)) {
            let start = lane.partition_point(|it| it.number <= request.after);
            for entry in lane.range(start..) {
                if bytes >= request.bytes {
                    frontier = frontier.min(entry.stamp.position);
                    break;
                }
                bytes += entry.bytes();
                entries.push(entry.clone());
            }
        }
        Some(Fetched { entries, frontier })
    }

    /// Forgets the lane's items up to `number`, which the partition `to` has committed.
    pub fn acknowledge(&self, lane: Lane, to: u32, number: u64) {
        let (mut senders, key) = (lock(&self.senders), (to, lane.stage));
        if let Some(outbox) = senders.get_mut(&lane.sender)
            && let Some(entries) = outbox.lanes.get_mut(&key)
        {
            while let Some(entry) = entries.pop_front_if(|it| it.number <= number) {
                outbox.bytes -= entry.bytes();
            }
            if entries.is_empty() {
                outbox.lanes.remove(&key);
            }
            outbox.settle();
            self.note_news();
        }
    }

    /// The lowest number that has been added and is not acknowledged.
    pub fn oldest(&self, sender: Sender) -> Option<u64> {
        lock(&self.senders).get(&sender)?.oldest()
    }

    /// The partition that has kept the sender waiting longest.
    pub fn slowest(&self, sender: Sender) -> Option<u32> {
        let senders = lock(&self.senders);
        let lanes = senders.get(&sender)?.lanes.iter();
        let ((partition, _), _) = lanes.min_by_key(|(_, lane)| lane[0].number)?;
        Some(*partition)
    }

    /// Whether the sender keeps `window` bytes, and should wait for its receivers. It must not wait
    /// if it keeps nothing before `cursor`, since they can then take nothing until it goes on.
    pub fn is_full(&self, sender: Sender, window: usize, cursor: Position) -> bool {
        lock(&self.senders).get(&sender).is_some_and(|outbox| {
            outbox.bytes >= window
                && (outbox.lanes.values()).any(|it| it[0].stamp.position < cursor)
        })
    }

    /// Whether anything has changed since this was last asked.
    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, SeqCst)
    }

    pub fn announcement(&self, worker: Uuid) -> Announcement {
        let backlog = |(&(to, stage), entries): (&(u32, u32), &VecDeque<Entry>)| Backlog {
            to,
            stage,
            first: entries[0].number,
            last: entries[entries.len() - 1].number,
            count: entries.len() as u64,
        };
        let state = |(&sender, outbox): (&Sender, &Outbox)| SenderState {
            sender,
            frontier: outbox.frontier,
            settled: outbox.settled,
            backlogs: outbox.lanes.iter().map(backlog).collect(),
        };
        Announcement {
            partition: self.partition,
            term: self.term,
            worker,
            senders: lock(&self.senders).iter().map(state).collect(),
        }
    }

    fn note_news(&self) {
        self.has_news.store(true, SeqCst);
        self.announcer.notify_one();
    }
}
