//! Merges the lanes that lead to one partition into the order of the input. It has no I/O.
//!
//! A stage's **cursor** is the position before which it has been given everything. It passes no
//! sender's frontier, and no item that is announced and not yet taken. An item that comes although
//! the cursor has passed it is taken at once.

use std::collections::{BTreeMap, VecDeque};

use super::announcement::{Announcements, Lane};
use super::outbox::{Entry, Fetch, Fetched};
use super::stamp::Position;
use crate::Time;

/// What a partition fetches ahead, over all its lanes and within the bounds for each.
const BUFFER_BYTES: usize = 8 << 20;
const LANE_BYTES: (usize, usize) = (64 << 10, 2 << 20);

/// How far a stage has got.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cluster) struct Reached {
    pub cursor: Position,
    /// Its deadlines up to this time may fire.
    pub due: Time,
}

impl Default for Reached {
    fn default() -> Self {
        let cursor = Position::MIN;
        Self {
            cursor,
            due: cursor.time(),
        }
    }
}

struct Buffer {
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The last numbers that were fetched, and that were taken.
    fetched: u64,
    taken: u64,
    frontier: Position,
}

impl Buffer {
    fn after(number: u64) -> Self {
        Self {
            entries: VecDeque::new(),
            bytes: 0,
            fetched: number,
            taken: number,
            frontier: Position::MIN,
        }
    }
}

pub(in crate::cluster) struct Merge {
    partition: u32,
    lanes: BTreeMap<Lane, Buffer>,
    /// Of stage 1 and upward.
    stages: Vec<Reached>,
}

impl Merge {
    /// `taken` is what [`taken`](Self::taken) gave for the last commit.
    pub fn new(partition: u32, stages: u32, taken: Vec<(Lane, u64)>) -> Self {
        let buffer = |(lane, number)| (lane, Buffer::after(number));
        Self {
            partition,
            lanes: taken.into_iter().map(buffer).collect(),
            stages: vec![Reached::default(); stages as usize],
        }
    }

    /// The last number taken from each lane, to be committed with the items.
    pub fn taken(&self) -> Vec<(Lane, u64)> {
        Vec::from_iter(self.lanes.iter().map(|(lane, it)| (*lane, it.taken)))
    }

    pub fn taken_from(&self, lane: Lane) -> u64 {
        self.lanes.get(&lane).map_or(0, |it| it.taken)
    }

    pub fn reached(&self) -> &[Reached] {
        &self.stages
    }

    /// What to ask for next.
    pub fn fetches(&self, announcements: &Announcements) -> Vec<Fetch> {
        let bytes = (BUFFER_BYTES / self.lanes.len().max(1)).clamp(LANE_BYTES.0, LANE_BYTES.1);
        let backlogs = (announcements.values()).flat_map(|it| it.backlogs_for(self.partition));
        let fetches = backlogs.filter_map(|(lane, backlog)| {
            let buffer = self.lanes.get(&lane);
            let after = buffer.map_or(0, |it| it.fetched);
            // The results of one line are taken together, however many they are.
            let has_room = buffer.is_none_or(|it| {
                let front = it.entries.front();
                it.bytes < bytes || front.is_some_and(|front| front.stamp.position >= it.frontier)
            });
            (backlog.last > after && has_room).then_some(Fetch {
                lane,
                to: self.partition,
                after,
                bytes,
            })
        });
        fetches.collect()
    }

    pub fn receive(&mut self, request: Fetch, fetched: Fetched) {
        let buffer = (self.lanes.entry(request.lane)).or_insert_with(|| Buffer::after(0));
        for entry in fetched.entries {
            if entry.number > buffer.fetched {
                (buffer.fetched, buffer.bytes) = (entry.number, buffer.bytes + entry.bytes());
                buffer.entries.push_back(entry);
            }
        }
        buffer.frontier = buffer.frontier.max(fetched.frontier);
    }

    /// The lowest frontier among a stage's senders, with the partition that has it, if it has any
    /// senders. The partitions below `awaited` count even before they have been heard.
    pub fn frontier(
        &self,
        stage: u32,
        announcements: &Announcements,
        awaited: u32,
    ) -> Option<(Position, u32)> {
        if let Some(silent) = (0..awaited).find(|it| !announcements.contains_key(it)) {
            return Some((Position::MIN, silent));
        }
        let states = (announcements.values())
            .flat_map(|it| it.senders.iter().map(|state| (it.partition, state)));
        let frontiers = states.filter(|(_, state)| state.sender.feeds(stage));
        let frontiers = frontiers.map(|(from, state)| {
            let sender = state.sender;
            let buffer = self.lanes.get(&Lane {
                from,
                sender,
                stage,
            });
            let (fetched, known) =
                buffer.map_or((0, Position::MIN), |it| (it.fetched, it.frontier));
            let is_behind = (state.backlogs_for(self.partition))
                .any(|it| it.stage == stage && it.last > fetched);
            match is_behind {
                true => (known, from),
                false => (known.max(state.frontier), from),
            }
        });
        frontiers.min()
    }

    /// Takes the stage's items before `frontier`, in order, and moves its cursor there.
    pub fn take(&mut self, stage: u32, frontier: Position, heard: &Announcements) -> Vec<Entry> {
        let senders = heard.values().flat_map(|it| &it.senders);
        let settled = senders
            .filter(|it| it.sender.feeds(stage))
            .map(|it| it.settled);
        let reached = &mut self.stages[stage as usize - 1];
        let cursor = reached.cursor.max(frontier);
        let due = reached.due.max(settled.fold(cursor.time(), Time::min));
        *reached = Reached { cursor, due };
        self.take_where(|lane| lane.stage == stage, cursor)
    }

    /// Takes the items for stages that only another worker's version of the flow has.
    pub fn take_unordered(&mut self) -> Vec<Entry> {
        let stages = self.stages.len() as u32;
        self.take_where(|lane| lane.stage > stages, Position::MAX)
    }

    fn take_where(&mut self, is_wanted: impl Fn(&Lane) -> bool, before: Position) -> Vec<Entry> {
        let mut taken = Vec::new();
        for (_, buffer) in self.lanes.iter_mut().filter(|(lane, _)| is_wanted(lane)) {
            while let Some(entry) = (buffer.entries).pop_front_if(|it| it.stamp.position < before) {
                (buffer.taken, buffer.bytes) = (entry.number, buffer.bytes - entry.bytes());
                taken.push(entry);
            }
        }
        taken.sort_by(|a, b| a.stamp.cmp(&b.stamp));
        taken
    }
}
