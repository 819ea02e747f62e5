//! What a worker runs on each of its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::ClusterError;
use super::exchange::StageLinks;
use super::parcel::{Parcel, Place, Route};
use super::peers::Respond;
use super::upgrade::Upgrade;
use crate::connectors::PartitionedSource;
use crate::{Chain, Data};

type Build<Out> = dyn Fn(&Partition) -> Result<Chain<Parcel, Out>, ClusterError> + Send + Sync;

pub(crate) struct Program<Out> {
    /// What it reads, if not the cluster's subjects.
    pub source: Option<Arc<dyn PartitionedSource>>,
    pub route: Route,
    /// How many stages its chain has.
    pub stages: u32,
    /// For each step that has a name and a key, whether it runs where a keyed input is read.
    pub on_readers: BTreeMap<String, bool>,
    /// Called each time that a partition comes to this worker.
    pub chain: Arc<Build<Out>>,
    /// Answers an operator who asks at another worker.
    pub respond: Respond<Out>,
}

/// A partition whose chain is being put together.
///
/// Each stage's steps go between [`enter`](Self::enter) and [`leave`](Self::leave), in the order of
/// the stages. The chain leaves stage 0 before it enters stage 1, and does not leave the last.
pub(crate) struct Partition {
    pub place: Place,
    pub(super) cluster: String,
    pub(super) links: Arc<StageLinks>,
    pub(super) upgrade: Option<Upgrade>,
}

impl Partition {
    /// A chain in which every refusal is a dead letter, since no producer waits to be told.
    pub fn chain(&self) -> Chain<Parcel> {
        Chain::new(&self.cluster).flat_map(|parcel: &Parcel| Some(parcel.clone()))
    }

    /// `has_watermark` says whether the stage has a window with one watermark for all its keys.
    pub fn enter<T: Data>(
        &self,
        chain: Chain<Parcel, T>,
        stage: u32,
        has_watermark: bool,
    ) -> Chain<Parcel, T> {
        let links = self.links.clone();
        chain.tap(move |tap| links.enter(stage, has_watermark, tap))
    }

    /// Takes the parcels that are bound for a stage out of the chain, and hands them over.
    pub fn leave<T: Data>(
        &self,
        chain: Chain<Parcel, T>,
        stage: u32,
        parcel_of: fn(&T) -> Option<&Parcel>,
    ) -> Chain<Parcel, T> {
        let links = self.links.clone();
        chain.tap(move |tap| links.leave(stage, parcel_of, tap))
    }

    /// In a cluster that the first release made, adds the listener that had its hand-overs.
    pub fn with_old_outbox<T: Data>(
        &self,
        chain: Chain<Parcel, T>,
        parcel_of: fn(&T) -> Option<&Parcel>,
    ) -> Chain<Parcel, T> {
        match &self.upgrade {
            Some(upgrade) => chain.deliver_if(|_| false, upgrade.listener(parcel_of)),
            None => chain,
        }
    }
}
