//! What a worker runs on each of its partitions.

use std::sync::Arc;

use super::handover::Sender;
use super::journal::Journal;
use super::layout::Streams;
use super::parcel::partition_of;
use super::{ClusterError, Parcel};
use crate::{Chain, Data, Listener, Refusal, Retry};

/// The listener that sends parcels to other partitions.
pub(super) const HANDOVER: &str = "(handover)";

/// Makes a parcel of what a producer published.
pub(crate) type Admit = fn(&async_nats::jetstream::Message) -> Result<Parcel, Refusal>;

type Build<Out> = dyn Fn(&Partition) -> Result<Chain<Parcel, Out>, ClusterError> + Send + Sync;

pub(crate) struct Program<Out> {
    pub admit: Admit,
    /// Called each time that a partition comes to this worker.
    pub chain: Arc<Build<Out>>,
}

/// A partition's place among the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub number: u32,
    partitions: u32,
}

impl Place {
    pub fn owner_of(self, key: &[u8]) -> u32 {
        partition_of(key, self.partitions)
    }
}

/// A partition whose chain is being put together.
pub(crate) struct Partition {
    pub place: Place,
    streams: Streams,
    journal: Journal,
}

impl Partition {
    pub(super) fn new(number: u32, partitions: u32, streams: Streams, journal: Journal) -> Self {
        Self {
            place: Place { number, partitions },
            streams,
            journal,
        }
    }

    /// A chain in which every refusal is a dead letter, since no producer waits to be told.
    pub fn chain(&self) -> Chain<Parcel> {
        Chain::new(&self.streams.cluster).flat_map(|parcel: &Parcel| Some(parcel.clone()))
    }

    /// Takes the items that are parcels for other partitions out of the chain, and sends them there.
    pub fn hand_over<T: Data>(
        &self,
        chain: Chain<Parcel, T>,
        parcel: fn(&T) -> Option<&Parcel>,
    ) -> Chain<Parcel, T> {
        let source = self.place.number;
        let sender = Sender {
            source,
            streams: self.streams.clone(),
            journal: self.journal.clone(),
            parcel,
            sent: 0,
        };
        chain.deliver_if(
            move |item| parcel(item).is_some_and(|parcel| parcel.partition != source),
            Listener::sink(HANDOVER, sender).retry(Retry::forever()),
        )
    }
}
