//! What travels between partitions, and which one a key belongs to.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Code, Codec, Refusal};

/// The partition that reads the cluster's subject. It has no keys.
pub(crate) const INPUT: u32 = 0;

/// An item on its way to a step on some partition. A partition's chain takes these, and only the
/// cluster makes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub(crate) partition: u32,
    /// None for what a producer published.
    pub(crate) step: Option<Arc<str>>,
    pub(crate) content: Bytes,
}

impl Parcel {
    pub(crate) fn published(content: Bytes) -> Self {
        Self {
            partition: INPUT,
            step: None,
            content,
        }
    }

    pub(crate) fn pack(
        partition: u32,
        step: &Arc<str>,
        item: &impl Serialize,
        codec: Codec,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            partition,
            step: Some(Arc::clone(step)),
            content: codec.to_bytes(item)?.into(),
        })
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

/// From 1 to `partitions`. Stored state depends on it, so it can never change.
pub(crate) fn partition_of(key: &[u8], partitions: u32) -> u32 {
    1 + (xxh3_64(key) % u64::from(partitions)) as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_fixed() {
        // XXH3's published value for no bytes.
        let expected = 1 + (0x2D06_8005_38D3_94C2_u64 % 1000) as u32;
        assert_eq!(super::partition_of(b"", 1000), expected);
    }
}
