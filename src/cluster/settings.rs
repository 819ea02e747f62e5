//! A cluster's settings.

use std::path::PathBuf;
use std::time::Duration;

use uuid::Uuid;

use super::error::ClusterError;
use crate::connectors::NatsServer;

pub(crate) const MOST_PARTITIONS: u32 = 1024;
/// The most partitions on one worker. Each reserves a terabyte of address space for its copy, and
/// runs several threads.
pub(super) const CAPACITY: usize = 64;
pub(crate) const MOST_REPLICAS: usize = 5;
pub(crate) const SMALLEST_STREAM: u64 = 1 << 20;
pub(crate) const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// A cluster's name and settings, and this worker's. See the [module](super) for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    pub(super) name: String,
    pub(super) server: NatsServer,
    /// Empty if a flow's connector is the input.
    pub(super) subjects: Vec<String>,
    pub(crate) has_keyed_input: bool,
    pub(super) max_stream_bytes: Option<u64>,
    pub(super) partitions: u32,
    pub(super) replicas: usize,
    pub(super) lease: Duration,
    pub(super) snapshot_after: u64,
    memory_budget: usize,
    worker: Option<String>,
    state: Option<PathBuf>,
}

impl Cluster {
    /// The cluster of this name, which reads what producers publish to `subject`. It keeps a
    /// stream of its own for that, so no other stream may have the subject.
    pub fn new(name: impl Into<String>, server: NatsServer, subject: impl Into<String>) -> Self {
        Self::without_subjects(name.into(), server).also_reading(subject)
    }

    pub(crate) fn without_subjects(name: String, server: NatsServer) -> Self {
        Self {
            name,
            server,
            subjects: Vec::new(),
            has_keyed_input: false,
            max_stream_bytes: None,
            partitions: 16,
            replicas: 3,
            lease: Duration::from_secs(5),
            snapshot_after: 16 << 20,
            memory_budget: 1 << 30,
            worker: None,
            state: None,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads a further subject, which has a stream of its own and is read by another partition.
    /// Subjects can be added to a cluster that exists, and none can be taken away.
    pub fn also_reading(mut self, subject: impl Into<String>) -> Self {
        self.subjects.push(subject.into());
        self
    }

    /// Promises that all the messages with one first key come by the same subject. The first stage
    /// then runs where a message is read, with no hand-over. This and the subjects are then fixed
    /// for the cluster's life.
    pub fn keyed_input(mut self, is_keyed: bool) -> Self {
        self.has_keyed_input = is_keyed;
        self
    }

    /// The `max_bytes` of each stream that this worker makes. By default they have none, unless
    /// the account requires it. They then share half of the account's storage.
    pub fn max_stream_bytes(mut self, bytes: u64) -> Self {
        self.max_stream_bytes = Some(bytes);
        self
    }

    /// How many partitions keys hash to: 16 by default, and at most 1,024. It is fixed for the
    /// cluster's life. One worker runs at most 64.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// How many servers keep each stream, if this worker makes the cluster. The default is 3.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// How long this worker keeps its partitions once it is silent: 5 seconds by default, and at least 1.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// A snapshot replaces a partition's journal once that is this many bytes longer than twice
    /// its state. The default is 16 MiB.
    pub fn snapshot_after(mut self, bytes: u64) -> Self {
        self.snapshot_after = bytes;
        self
    }

    /// This worker's [memory budget](crate::EngineBuilder::memory_budget); 1 GiB by default. It
    /// is divided evenly among the most partitions that the worker can come to run.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// What the [`Status`](super::Status) calls this worker. By default it has a random name.
    pub fn worker(mut self, name: impl Into<String>) -> Self {
        self.worker = Some(name.into());
        self
    }

    /// Keeps this worker's copies of its partitions in LMDB under `directory`, and not in memory.
    /// Either way JetStream has all of the state.
    pub fn state(mut self, directory: impl Into<PathBuf>) -> Self {
        self.state = Some(directory.into());
        self
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        Some(self.state.as_ref()?.join(&self.name))
    }

    pub(super) fn budget_of_a_partition(&self) -> usize {
        self.memory_budget / CAPACITY.min(self.partitions as usize + 1)
    }

    pub(super) fn worker_name(&self, id: Uuid) -> String {
        (self.worker.clone()).unwrap_or_else(|| format!("{:08x}", id.as_fields().0))
    }

    pub(super) fn check(&self) -> Result<(), ClusterError> {
        let partitions = (1..=MOST_PARTITIONS).contains(&self.partitions);
        let replicas = (1..=MOST_REPLICAS).contains(&self.replicas);
        let rules = [
            (is_name(&self.name), format!("the name must be {NAME}")),
            (
                self.subjects.iter().all(|it| is_subject(it)),
                format!("the subject must be {SUBJECT}"),
            ),
            (
                (1..self.subjects.len())
                    .all(|it| !self.subjects[..it].contains(&self.subjects[it])),
                "a subject is given twice".into(),
            ),
            (
                self.max_stream_bytes.is_none_or(|it| it >= SMALLEST_STREAM),
                format!("`max_stream_bytes` must be {SMALLEST_STREAM} or more"),
            ),
            (
                partitions,
                format!("`partitions` must be from 1 to {MOST_PARTITIONS}"),
            ),
            (
                replicas,
                format!("`replicas` must be from 1 to {MOST_REPLICAS}"),
            ),
            (
                self.lease >= SHORTEST_LEASE,
                "`lease` must be a second or more".into(),
            ),
        ];
        let broken = rules.into_iter().filter(|(holds, _)| !holds);
        let problems: Vec<_> = broken.map(|(_, problem)| problem).collect();
        (problems.is_empty().then_some(())).ok_or(ClusterError::Config(problems))
    }
}

pub(crate) const NAME: &str = "up to 64 letters, digits and hyphens";
pub(crate) const SUBJECT: &str =
    "a NATS subject whose first word is neither `gatherer` nor a wildcard";

/// It goes into subjects and the names of streams and folders.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '-')
}

pub(crate) fn is_subject(subject: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && !word.contains(|it: char| it <= ' ');
    let mut words = subject.split('.');
    words.clone().all(is_word) && !matches!(words.next(), Some("gatherer" | "*" | ">"))
}
