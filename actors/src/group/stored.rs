//! An open group, and how it is stored: its key and a state, then the changes since.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::machine::Machine;
use super::{Policy, Rules};
use crate::fingerprint::Fingerprint;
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
    /// Its deadline, or [`Time::NEVER`].
    pub fn due(&self) -> Time {
        self.deadline.map_or(Time::NEVER, |(time, _)| time)
    }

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
    entry: &'a [u8],
    pub progress: Progress,
}

impl<'a> Parts<'a> {
    pub fn of(entry: &'a [u8]) -> Result<Self, StoreError> {
        let (mut key, mut state, mut progress) = (None, None, None);
        for frame in codec::frames(entry) {
            match frame? {
                (KEY, bytes) => key = Some(bytes),
                (STATE, bytes) => state = Some(bytes),
                (CHANGE, _) => {}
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
            entry,
            progress: codec::decode_own(progress)?,
        })
    }

    pub fn changes(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let frames = codec::frames(self.entry).flatten();
        frames.filter_map(|(tag, bytes)| (tag == CHANGE).then_some(bytes))
    }
}

/// What can be told of a stored group without rebuilding it.
pub(super) struct Outline {
    pub print: Fingerprint,
    pub shard: usize,
    pub progress: Progress,
}

impl Outline {
    pub fn of<P: Policy>(rules: &Rules<P>, entry: &[u8], shards: usize) -> Result<Self, Error> {
        let Parts { key, progress, .. } = Parts::of(entry)?;
        let (print, shard) = with_users_types(rules, || {
            Ok(Fingerprint::with_shard(
                &codec::decode::<P::Key>(key)?,
                shards,
            ))
        })?;
        Ok(Self {
            print,
            shard,
            progress,
        })
    }
}

/// Rebuilds a group by applying its stored changes.
pub(super) fn read<P: Policy>(
    rules: &Rules<P>,
    number: u64,
    entry: &[u8],
) -> Result<Machine<P>, Error> {
    let parts = Parts::of(entry)?;
    with_users_types(rules, || {
        let (mut state, mut weight) = (codec::decode(parts.state)?, parts.state.len());
        for change in parts.changes() {
            rules.policy.apply(&mut state, codec::decode(change)?);
            weight += change.len();
        }
        rules.policy.restored(&mut state);
        let group = Some(Group {
            number,
            progress: parts.progress,
            state,
            stored: entry.len(),
            snapshot: parts.state.len(),
            changed: false,
            weight,
            full: false,
        });
        let key = codec::decode(parts.key)?;
        let print = Fingerprint::of(&key);
        Ok(Machine { key, print, group })
    })
}

fn with_users_types<P: Policy, V>(
    rules: &Rules<P>,
    decode: impl FnOnce() -> Result<V, DecodeError>,
) -> Result<V, Error> {
    guarded(|| Ok(decode()))
        .map_err(|panic| Error::undecodable(&rules.name, "open groups", panic))?
        .map_err(|cause| Error::undecodable(&rules.name, "open groups", cause))
}
