//! What the parts of one worker share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use tokio::sync::{Semaphore, watch};
use uuid::Uuid;

use super::exchange::Transport;
use super::layout::{Layout, Streams};
use super::lease::Leases;
use super::parcel::Parcel;
use super::partition::Program;
use super::peers::{Peers, Running};
use super::settings::Cluster;
use super::status::Status;
use super::sync::lock;
use crate::Handle;
use crate::connectors::PartitionedSource;

/// What the worker's threads tell its program.
pub(super) struct WorkerState<Out> {
    pub id: Uuid,
    pub name: String,
    pub peers: OnceLock<Peers>,
    pub status: watch::Sender<Status>,
    /// Until when its last beat that came back keeps its leases.
    pub alive_until: Mutex<Option<Instant>>,
    running: Mutex<Running<Out>>,
}

impl<Out> WorkerState<Out> {
    pub fn new(cluster: &Cluster) -> Self {
        let id = Uuid::new_v4();
        Self {
            id,
            name: cluster.worker_name(id),
            peers: OnceLock::new(),
            status: watch::Sender::default(),
            alive_until: Mutex::default(),
            running: Mutex::new(BTreeMap::new()),
        }
    }

    pub fn is_alive(&self) -> bool {
        lock(&self.alive_until).is_some_and(|until| Instant::now() < until)
    }

    pub fn running(&self) -> Running<Out> {
        lock(&self.running).clone()
    }

    pub fn set_running(&self, partition: u32, running: Option<Handle<Parcel, Out>>) {
        match running {
            Some(running) => lock(&self.running).insert(partition, running),
            None => lock(&self.running).remove(&partition),
        };
    }
}

/// What all of a worker's partitions use.
pub(super) struct WorkerContext<Out> {
    pub cluster: Cluster,
    pub program: Program<Out>,
    pub layout: watch::Receiver<Layout>,
    pub source: Arc<dyn PartitionedSource>,
    pub streams: Streams,
    pub leases: Leases,
    pub transport: Arc<Transport>,
    /// Bounds the memory and the bandwidth that restoring takes.
    pub restores: Semaphore,
    pub state: Arc<WorkerState<Out>>,
}

impl<Out> WorkerContext<Out> {
    pub fn copy_of(&self, partition: u32) -> Option<PathBuf> {
        Some(self.cluster.folder()?.join(partition.to_string()))
    }
}
