//! The messages of an inbox.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::parcel::Parcel;
use crate::{Codec, Refusal};

/// More than a [`Piece`] takes beside its bytes.
const HEADER: usize = 96;

/// Parcels from one source for one partition, with their numbers.
pub(super) type Consignment = Vec<(u64, Parcel)>;

/// As much of an encoded [`Consignment`] as fits one message.
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub source: u32,
    /// The number of the consignment's last parcel.
    pub highest: u64,
    /// Two owners of the source may be sending at once, and may have cut their consignments apart.
    pub consignment: Uuid,
    pub index: u64,
    pub is_last: bool,
    pub bytes: Bytes,
}

/// The messages that carry `parcels`, each of at most `capacity` bytes.
pub(super) fn messages(
    source: u32,
    parcels: &[(u64, &Parcel)],
    capacity: usize,
) -> Result<Vec<Bytes>, Refusal> {
    let whole = Bytes::from(Codec::Bincode.to_bytes(&parcels)?);
    let pieces = whole.chunks(capacity - HEADER);
    let (consignment, count) = (Uuid::new_v4(), pieces.len() as u64);
    let message = |(index, bytes)| {
        let piece = Piece {
            source,
            highest: parcels.last().map_or(0, |(number, _)| *number),
            consignment,
            index,
            is_last: index + 1 == count,
            bytes: whole.slice_ref(bytes),
        };
        Codec::Bincode.to_bytes(&piece).map(Bytes::from)
    };
    (0..).zip(pieces).map(message).collect()
}
