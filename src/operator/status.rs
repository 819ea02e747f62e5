//! A whole chain at one moment, as an operator is shown it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ControlError, wire};
use crate::connectors::Readiness;
use crate::flow::AbsentPath;
use crate::{Counts, ListenerStats, Stats, StepStats, StoreStats, Time};

/// What a chain holds and has done.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// False if it was read from a store.
    pub running: bool,
    /// Why its service takes no input now: it is stopping, or its input is not connected.
    #[serde(default)]
    pub problem: Option<String>,
    /// How its input connector is doing, if it is running with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<InputStatus>,
    /// The time on the chain's clock, which ages are measured against.
    #[serde(with = "wire")]
    pub now: Time,
    /// Upstream steps first. A flow begins with the step `input`.
    pub steps: Vec<StepStatus>,
    /// In a flow, these are the outputs.
    pub listeners: Vec<ListenerStatus>,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// Actions that wait for its next start.
    pub queued_actions: u64,
    /// Its store, if it is running on one.
    pub store: Option<StoreStatus>,
    /// Empty unless it is part of a cluster.
    pub partitions: Vec<Partition>,
    /// The partitions that gave no answer, and so are in none of the figures. Each has a `problem`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<u32>,
}

/// The input connector of a [`Status`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputStatus {
    /// Whether it is serving, or connected.
    pub connected: bool,
    /// Why it is not, if that is for a failure.
    pub failure: Option<String>,
    /// How many messages wait unread in each of its partitions or tables, if it can tell.
    pub lag: BTreeMap<String, u64>,
}

impl From<&Readiness> for InputStatus {
    fn from(input: &Readiness) -> Self {
        Self {
            connected: input.is_ready(),
            failure: input.failure(),
            lag: BTreeMap::from_iter(input.lag()),
        }
    }
}

/// One step of a [`Status`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepStatus {
    /// Its name.
    pub name: String,
    /// Its `type`, in a flow.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Groups that are open.
    pub open_groups: u64,
    /// How many of them sleep in the store. All do, unless the chain is running.
    pub sleeping_groups: u64,
    /// Items in the open groups.
    pub open_items: u64,
    /// When the oldest of those groups opened.
    #[serde(with = "wire")]
    pub oldest_arrival: Option<Time>,
    /// The time up to which its windows have closed, if it has one watermark.
    #[serde(with = "wire", default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Time>,
    /// Events on its queue.
    pub queued: u64,
    /// Closed or seen ids that it holds.
    pub remembered_ids: u64,
    /// What it has done since the store was new. A step without state has none.
    pub counts: Option<Counts>,
    /// Its outlets, in a flow.
    pub outlets: Vec<OutletStatus>,
    /// The paths in its expressions that no message of this run has had.
    #[serde(default)]
    pub absent_paths: Vec<AbsentPath>,
}

/// One outlet of a flow's step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutletStatus {
    /// Its name.
    pub name: String,
    /// The steps and outputs that it leads to.
    pub to: Vec<String>,
    /// How many messages have left by it in this run. A store does not tell.
    pub count: Option<u64>,
}

/// One subscription of a [`Status`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListenerStatus {
    /// The step that it listens to.
    pub step: String,
    /// Its name. A flow's output is `output.NAME`.
    pub name: String,
    /// Releases that it has not acknowledged.
    pub backlog: u64,
    /// Whether nothing is taking them.
    pub away: bool,
    /// Why its latest delivery failed, while it is retrying.
    #[serde(default)]
    pub failure: Option<String>,
    /// Whether its destination refuses everything, until somebody changes that or the flow.
    #[serde(default)]
    pub refused: bool,
}

/// A [`StoreStats`], with durations in seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// What it holds.
    pub bytes: u64,
    /// Whether that is past its limit.
    pub full: bool,
    /// Whether the latest commit failed.
    pub failing: bool,
    /// Commits that succeeded in this run.
    pub commits: u64,
    /// Commits that failed.
    pub failed_commits: u64,
    /// How long those that succeeded took together.
    pub commit_seconds: f64,
    /// For some durations, ascending, how many of those took no longer.
    pub commits_within: Vec<(f64, u64)>,
}

/// One partition of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Partition {
    /// Its number.
    pub number: u32,
    /// The name of the worker that has its lease, if any does.
    pub owner: Option<String>,
    /// The unread messages of its inputs, and the items under way to it; none unless it is running.
    pub lag: Option<u64>,
    /// What holds it up.
    pub problem: Option<String>,
}

impl Status {
    /// Lays the engine's counts over the `outline` of a flow, which may be empty.
    pub(super) fn of(stats: Stats, outline: Vec<StepStatus>, running: bool) -> Self {
        let mut steps = outline;
        for mut held in stats.steps {
            if !running {
                held.sleeping_groups = held.open_groups;
            }
            match steps.iter_mut().find(|step| step.name == held.name) {
                Some(step) => *step = std::mem::take(step).holding(held),
                None => steps.push(StepStatus::default().holding(held)),
            }
        }
        Self {
            running,
            problem: None,
            input: None,
            now: stats.now.unwrap_or_else(|| chrono::Utc::now().into()),
            steps,
            listeners: stats.listeners.into_iter().map(listener).collect(),
            dead_letters: stats.dead_letters,
            queued_actions: stats.queued_actions,
            store: stats.store.map(store),
            partitions: Vec::new(),
            left_out: Vec::new(),
        }
    }

    pub(super) fn check_step(&self, name: &str) -> Result<(), ControlError> {
        let known = Vec::from_iter(self.steps.iter().map(|step| &*step.name));
        if known.contains(&name) {
            return Ok(());
        }
        let known = known.join(", ");
        let cause = format!("there is no step `{name}`; the steps are {known}");
        Err(ControlError::NotFound(cause))
    }
}

impl StepStatus {
    fn holding(self, held: StepStats) -> Self {
        Self {
            name: held.name,
            open_groups: held.open_groups as u64,
            sleeping_groups: held.sleeping_groups as u64,
            open_items: held.open_items,
            oldest_arrival: held.oldest_arrival,
            watermark: held.watermark,
            queued: held.queued,
            remembered_ids: held.remembered_ids as u64,
            counts: Some(held.counts),
            ..self
        }
    }
}

fn listener(stats: ListenerStats) -> ListenerStatus {
    ListenerStatus {
        step: stats.step,
        name: stats.name,
        backlog: stats.backlog as u64,
        away: stats.away,
        failure: stats.failure,
        refused: stats.refused,
    }
}

fn store(stats: StoreStats) -> StoreStatus {
    let within = stats.commits_within.iter();
    StoreStatus {
        bytes: stats.bytes,
        full: stats.full,
        failing: stats.failing,
        commits: stats.commits,
        failed_commits: stats.failed_commits,
        commit_seconds: stats.commit_time.as_secs_f64(),
        commits_within: Vec::from_iter(within.map(|(bound, count)| (bound.as_secs_f64(), *count))),
    }
}
