//! Turns an inbox's messages into the parcels that are new. It has no I/O.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::wire::{Consignment, Piece};
use crate::cluster::parcel::Parcel;
use crate::{Codec, DecodeError};

/// How far a partition has read. It is committed with the parcels.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// No message of the inbox up to this one is needed again.
    pub done: u64,
    /// The number of the last parcel taken from each source.
    highest: BTreeMap<u32, u64>,
}

pub(super) struct Receiver {
    /// Its `done` is the last message read.
    position: Position,
    unfinished: HashMap<Uuid, Unfinished>,
}

/// A consignment that lacks its last pieces.
struct Unfinished {
    source: u32,
    highest: u64,
    /// Of its first piece, in the inbox.
    sequence: u64,
    pieces: u64,
    bytes: Vec<u8>,
}

impl Receiver {
    pub fn at(position: Position) -> Self {
        Self {
            position,
            unfinished: HashMap::new(),
        }
    }

    /// Notes that a message has been read, and returns how many were missing before it.
    pub fn reach(&mut self, sequence: u64) -> u64 {
        let previous = std::mem::replace(&mut self.position.done, sequence);
        sequence.saturating_sub(previous + 1)
    }

    /// The new parcels that the message just reached completes.
    pub fn take(&mut self, message: &[u8]) -> Result<Vec<Parcel>, DecodeError> {
        let piece: Piece = Codec::from_bytes(message)?;
        let highest = self.position.highest.entry(piece.source).or_default();
        if piece.highest <= *highest {
            return Ok(Vec::new());
        }
        if piece.index == 0 {
            self.unfinished
                .entry(piece.consignment)
                .or_insert(Unfinished {
                    source: piece.source,
                    highest: piece.highest,
                    sequence: self.position.done,
                    pieces: 0,
                    bytes: Vec::new(),
                });
        }
        let so_far = self.unfinished.get_mut(&piece.consignment);
        let Some(so_far) = so_far.filter(|so_far| so_far.pieces == piece.index) else {
            return Ok(Vec::new());
        };
        so_far.pieces += 1;
        so_far.bytes.extend_from_slice(&piece.bytes);
        if !piece.is_last {
            return Ok(Vec::new());
        }
        let mut parcels: Consignment = Codec::from_bytes(&so_far.bytes)?;
        parcels.retain(|(number, _)| number > highest);
        *highest = piece.highest;
        // Those of a sender that died end here too, once its successor has caught up.
        (self.unfinished).retain(|_, it| it.source != piece.source || it.highest > piece.highest);
        Ok(parcels.into_iter().map(|(_, parcel)| parcel).collect())
    }

    /// Where to go on after a restart, which is before the pieces that are only in memory.
    pub fn position(&self) -> Position {
        let held = self.unfinished.values().map(|it| it.sequence - 1);
        Position {
            done: held.min().unwrap_or(self.position.done),
            highest: self.position.highest.clone(),
        }
    }
}
