//! What travels between partitions, and which one a key belongs to.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::connectors::Incoming;
use crate::{Code, Codec, Refusal};

/// Cuts what a producer published into lines, and addresses each. It must always cut the same way.
pub(crate) type Route = Arc<dyn Fn(Incoming, Place) -> Vec<Parcel> + Send + Sync>;

/// An item on its way to a step on some partition. A partition's chain takes these, and only the
/// cluster makes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub(crate) partition: u32,
    /// None for input that is for no step, since it cannot be read.
    pub(crate) step: Option<Arc<str>>,
    pub(crate) content: Bytes,
    /// The stage that it is to be handed over to. None once it has arrived.
    #[serde(skip)]
    pub(crate) stage: Option<u32>,
}

impl Parcel {
    pub(crate) fn unread(partition: u32, content: Bytes) -> Self {
        Self {
            partition,
            step: None,
            content,
            stage: None,
        }
    }

    pub(crate) fn pack(
        partition: u32,
        step: &Arc<str>,
        item: &impl Serialize,
        codec: Codec,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            step: Some(Arc::clone(step)),
            ..Self::unread(partition, codec.to_bytes(item)?.into())
        })
    }

    pub(crate) fn bound_for(self, stage: u32) -> Self {
        let stage = Some(stage);
        Self { stage, ..self }
    }

    pub(crate) fn unpack<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        Codec::from_bytes(&self.content).map_err(|cause| {
            let message = format!("another partition sent an item of another type: {cause}");
            Refusal::new(Code::Encoding, message)
        })
    }

    /// The refusal of a parcel for a step that this worker lacks.
    pub(crate) fn misaddressed(&self) -> Refusal {
        let step = self.step.as_deref().unwrap_or_default();
        let message = format!("another partition sent this to step `{step}`, which is gone");
        Refusal::new(Code::AggregatorConfig, message)
    }
}

/// A partition's place among the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub number: u32,
    pub partitions: u32,
    /// All the messages with one key of the first step come by one input, so that step keeps the
    /// key on the partition that reads the input.
    pub has_keyed_input: bool,
}

impl Place {
    /// From 1 to `partitions`. Stored state depends on it, so it can never change.
    pub fn owner_of(self, key: &[u8]) -> u32 {
        1 + (xxh3_64(key) % u64::from(self.partitions)) as u32
    }

    /// The inputs are dealt to the partitions in turn, from partition 0.
    pub fn reads(self, input: u32) -> bool {
        input % (self.partitions + 1) == self.number
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_fixed() {
        let place = super::Place {
            number: 0,
            partitions: 1000,
            has_keyed_input: false,
        };
        // XXH3's published value for no bytes.
        let expected = 1 + (0x2D06_8005_38D3_94C2_u64 % 1000) as u32;
        assert_eq!(place.owner_of(b""), expected);
    }
}
