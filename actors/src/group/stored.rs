//! An open group, and how it is stored: its key and a state, then the changes since.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Policy;
use crate::refusal::guarded;
use crate::{Aggregation, Error, Reason, StoreError, Time, codec};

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
}

/// Rebuilds a group by applying its stored changes.
pub(super) fn read<P: Policy>(
    name: &str,
    policy: &P,
    number: u64,
    entry: &[u8],
) -> Result<(P::Key, Group<P>), Error> {
    let unreadable = |cause| Error::undecodable(name, "open groups", cause);
    let (mut key, mut state, mut progress, mut snapshot) = (None, None, None, 0);
    for frame in codec::frames(entry) {
        match (frame?, &mut state) {
            ((KEY, bytes), _) => key = Some(codec::decode(bytes).map_err(unreadable)?),
            ((STATE, bytes), _) => {
                state = Some(codec::decode(bytes).map_err(unreadable)?);
                snapshot = bytes.len();
            }
            ((CHANGE, bytes), Some(state)) => {
                let change = codec::decode(bytes).map_err(unreadable)?;
                let applied = guarded(|| {
                    policy.apply(state, change);
                    Ok(())
                });
                applied.map_err(|cause| Error::undecodable(name, "open groups", cause))?;
            }
            ((PROGRESS, bytes), _) => progress = Some(bytes),
            _ => {
                return Err(StoreError::Damaged("an open group has an unknown part".into()).into());
            }
        }
    }
    let (Some(key), Some(mut state), Some(progress)) = (key, state, progress) else {
        return Err(StoreError::Damaged("an open group lacks a part".into()).into());
    };
    let progress = codec::decode_own(progress)?;
    guarded(|| {
        policy.restored(&mut state);
        Ok(())
    })
    .map_err(|cause| Error::undecodable(name, "open groups", cause))?;
    Ok((
        key,
        Group {
            number,
            progress,
            state,
            stored: entry.len(),
            snapshot,
            changed: false,
        },
    ))
}
