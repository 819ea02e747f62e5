//! What each partition tells all the others.
//!
//! An announcement stays true once it is made, so an old one can only make its reader wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::stamp::Position;
use crate::Time;

/// One of a partition's sources of items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::cluster) enum Sender {
    /// The input with this number.
    Input(u32),
    /// The stage with this number. Stage 0 has no steps: it passes on items that came to the wrong
    /// partition, as they can while a flow is being edited.
    Stage(u32),
}

impl Sender {
    pub fn feeds(self, stage: u32) -> bool {
        match self {
            Self::Input(_) => stage == 1,
            Self::Stage(own) => own < stage,
        }
    }
}

/// The way from a sender to a stage of some partition, as that partition names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::cluster) struct Lane {
    /// The sender's partition.
    pub from: u32,
    pub sender: Sender,
    pub stage: u32,
}

/// The items of a lane that its receiver has not acknowledged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Backlog {
    pub to: u32,
    pub stage: u32,
    pub first: u64,
    pub last: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct SenderState {
    pub sender: Sender,
    /// Every item before this is acknowledged, or is in one of the backlogs.
    pub frontier: Position,
    /// No later deadline may fire in the stages that it feeds.
    pub settled: Time,
    /// In order of partition and stage.
    pub backlogs: Vec<Backlog>,
}

impl SenderState {
    pub fn backlogs_for(&self, partition: u32) -> impl Iterator<Item = &Backlog> {
        let start = self.backlogs.partition_point(|it| it.to < partition);
        (self.backlogs[start..].iter()).take_while(move |it| it.to == partition)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Announcement {
    pub partition: u32,
    /// The sequence of its owner's claim in the journal, which is higher for each new owner.
    pub term: u64,
    pub worker: Uuid,
    pub senders: Vec<SenderState>,
}

impl Announcement {
    pub fn backlogs_for(&self, partition: u32) -> impl Iterator<Item = (Lane, &Backlog)> {
        self.senders.iter().flat_map(move |state| {
            state.backlogs_for(partition).map(|backlog| {
                let (from, sender, stage) = (self.partition, state.sender, backlog.stage);
                let lane = Lane {
                    from,
                    sender,
                    stage,
                };
                (lane, backlog)
            })
        })
    }

    pub fn frontier_of(&self, sender: Sender) -> Option<Position> {
        let state = self.senders.iter().find(|it| it.sender == sender);
        state.map(|state| state.frontier)
    }
}

/// The latest announcement of each partition that has been heard.
pub(in crate::cluster) type Announcements = BTreeMap<u32, Arc<Announcement>>;
