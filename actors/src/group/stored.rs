//! An open group, and how it is stored: its key and a state, then the changes since.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Policy;
use crate::refusal::guarded;
use crate::{
    Aggregation, Code, Codec, DecodeError, Error, Reason, Refusal, StoreError, Time, codec,
};

pub(super) const KEY: u8 = 1;
pub(super) const STATE: u8 = 2;
pub(super) const CHANGE: u8 = 3;
/// The last one counts.
pub(super) const PROGRESS: u8 = 4;

/// What the engine knows of an open group, whatever its policy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Progress {
    pub id: Uuid,
    pub count: u64,
    pub size: Option<u64>,
    pub first_arrival: Time,
    pub last_arrival: Time,
    pub deadline: Option<(Time, Reason)>,
}

impl Progress {
    pub fn aggregation(&self) -> Aggregation {
        let Self {
            id,
            count,
            size,
            first_arrival,
            last_arrival,
            ..
        } = *self;
        Aggregation {
            id,
            count,
            size,
            complete: false,
            reason: None,
            missing: Vec::new(),
            first_arrival,
            last_arrival,
            closed_at: None,
        }
    }
}

pub(super) struct Group<P: Policy> {
    /// Its place in the order of opening, and its entry's id.
    pub number: u64,
    pub progress: Progress,
    pub state: P::State,
    /// The bytes of its entry, and how many of them it began with. Zero until it has one.
    pub stored: usize,
    pub snapshot: usize,
    /// Whether it differs from its entry.
    pub changed: bool,
    /// The encoded bytes of its state and its changes, kept up while there is a limit on them.
    pub weight: usize,
    /// Its state alone is near that limit, so measuring it again would not make room.
    pub full: bool,
}

impl<P: Policy> Group<P> {
    /// Counts a change of this many bytes, unless that would pass the limit.
    pub fn weigh(&mut self, bytes: usize, limit: usize, codec: Codec) -> Result<(), Refusal> {
        // A fold's state may be far smaller than its changes were.
        if self.weight + bytes > limit && bytes <= limit && !P::KEEPS_CHANGES && !self.full {
            self.weight = codec.to_bytes(&self.state)?.len();
            self.full = self.weight > limit - limit / 8;
        }
        if self.weight + bytes > limit {
            return Err(too_heavy(limit));
        }
        self.weight += bytes;
        Ok(())
    }
}

pub(super) fn too_heavy(limit: usize) -> Refusal {
    Refusal::new(
        Code::LimitExceeded,
        format!("the item would take its group past the limit of {limit} bytes"),
    )
}

/// The frames of an entry.
pub(super) struct Parts<'a> {
    pub key: &'a [u8],
    pub state: &'a [u8],
    pub changes: Vec<&'a [u8]>,
    pub progress: Progress,
}

impl<'a> Parts<'a> {
    pub fn of(entry: &'a [u8]) -> Result<Self, StoreError> {
        let (mut key, mut state, mut changes, mut progress) = (None, None, Vec::new(), None);
        for frame in codec::frames(entry) {
            match frame? {
                (KEY, bytes) => key = Some(bytes),
                (STATE, bytes) => state = Some(bytes),
                (CHANGE, bytes) => changes.push(bytes),
                (PROGRESS, bytes) => progress = Some(bytes),
                _ => {
                    return Err(StoreError::Damaged(
                        "an open group has an unknown part".into(),
                    ));
                }
            }
        }
        let (Some(key), Some(state), Some(progress)) = (key, state, progress) else {
            return Err(StoreError::Damaged("an open group lacks a part".into()));
        };
        Ok(Self {
            key,
            state,
            changes,
            progress: codec::decode_own(progress)?,
        })
    }
}

/// Rebuilds a group by applying its stored changes.
pub(super) fn read<P: Policy>(
    name: &str,
    policy: &P,
    number: u64,
    entry: &[u8],
) -> Result<(P::Key, Group<P>), Error> {
    let Parts {
        key,
        state,
        changes,
        progress,
    } = Parts::of(entry)?;
    let (snapshot, weight) = (
        state.len(),
        changes
            .iter()
            .chain([&state])
            .map(|bytes| bytes.len())
            .sum(),
    );
    let rebuild = || {
        let mut state = codec::decode(state)?;
        for change in changes {
            policy.apply(&mut state, codec::decode(change)?);
        }
        policy.restored(&mut state);
        let group = Group {
            number,
            progress,
            state,
            stored: entry.len(),
            snapshot,
            changed: false,
            weight,
            full: false,
        };
        Ok::<_, DecodeError>((codec::decode(key)?, group))
    };
    let rebuilt = guarded(|| Ok(rebuild()))
        .map_err(|panic| Error::undecodable(name, "open groups", panic))?;
    rebuilt.map_err(|cause| Error::undecodable(name, "open groups", cause))
}
