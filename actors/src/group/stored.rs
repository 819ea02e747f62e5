//! How an open group is stored: its key and a state, then a frame for each change since. Adding an
//! item therefore rewrites nothing.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Aggregation, Reason, StoreError, Time, codec};

pub(super) const KEY: u8 = 1;
pub(super) const STATE: u8 = 2;
pub(super) const CHANGE: u8 = 3;
/// The last one counts.
const PROGRESS: u8 = 4;
/// Brings the last progress up to date: the count, and the milliseconds from the first arrival to
/// the last.
const ARRIVALS: u8 = 5;
/// Follows the progress of a group that rests.
const RESTING: u8 = 6;
/// Follows the progress of a group whose deadline was extended.
const EXTENDED_TO: u8 = 7;

/// What the engine knows of an open group, whatever its policy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Progress {
    pub id: Uuid,
    pub count: u64,
    pub size: Option<u64>,
    pub first_arrival: Time,
    pub last_arrival: Time,
    pub deadline: Option<(Time, Reason)>,
    /// It holds no items, and is kept only for its state.
    #[serde(skip)]
    pub is_resting: bool,
    /// No deadline fires before this. It is kept apart from the deadline, which a policy may read,
    /// and set again at any item.
    #[serde(skip, default = "not_extended")]
    pub extended_to: Time,
}

pub(super) fn not_extended() -> Time {
    Time::MIN
}

impl Progress {
    /// Its deadline, or [`Time::NEVER`].
    #[inline]
    pub fn due(&self) -> Time {
        self.extended_deadline()
            .map_or(Time::NEVER, |(time, _)| time)
    }

    #[inline]
    pub fn extended_deadline(&self) -> Option<(Time, Reason)> {
        (self.deadline).map(|(time, reason)| (time.max(self.extended_to), reason))
    }

    pub fn aggregation(&self) -> Aggregation {
        Aggregation {
            id: self.id,
            count: self.count,
            size: self.size,
            complete: false,
            reason: None,
            missing: Vec::new(),
            first_arrival: self.first_arrival,
            last_arrival: self.last_arrival,
            closed_at: None,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        codec::own_frame(PROGRESS, self, out);
        if self.extended_to != not_extended() {
            codec::own_frame(EXTENDED_TO, &self.extended_to, out);
        }
        if self.is_resting {
            codec::raw_frame(RESTING, &[], out);
        }
    }

    /// Enough while the size and the deadline are those that were last written.
    pub fn write_arrivals(&self, out: &mut Vec<u8>) {
        let span = (self.last_arrival.as_millis()).wrapping_sub(self.first_arrival.as_millis());
        codec::own_frame(ARRIVALS, &(self.count, span), out);
    }
}

/// The frames of an entry.
pub(super) struct Parts<'a> {
    pub key: &'a [u8],
    pub state: &'a [u8],
    pub entry: &'a [u8],
    pub progress: Progress,
}

impl<'a> Parts<'a> {
    pub fn of(entry: &'a [u8]) -> Result<Self, StoreError> {
        let damaged = |how| StoreError::Damaged(format!("an open group {how}"));
        let (mut key, mut state, mut progress, mut arrivals) = (None, None, None, None);
        let (mut is_resting, mut extended_to) = (false, not_extended());
        for frame in codec::frames(entry) {
            match frame? {
                (KEY, bytes) => key = Some(bytes),
                (STATE, bytes) => state = Some(bytes),
                (CHANGE, _) => {}
                (PROGRESS, bytes) => (progress, arrivals, is_resting) = (Some(bytes), None, false),
                (EXTENDED_TO, bytes) => extended_to = codec::decode_own(bytes)?,
                (RESTING, _) => is_resting = true,
                (ARRIVALS, bytes) => arrivals = Some(bytes),
                _ => return Err(damaged("has an unknown part")),
            }
        }
        let (Some(key), Some(state), Some(progress)) = (key, state, progress) else {
            return Err(damaged("lacks a part"));
        };
        let mut progress: Progress = codec::decode_own(progress)?;
        (progress.is_resting, progress.extended_to) = (is_resting, extended_to);
        if let Some(arrivals) = arrivals {
            let (count, span) = codec::decode_own(arrivals)?;
            let last = progress.first_arrival.as_millis().wrapping_add(span);
            (progress.count, progress.last_arrival) = (count, Time::from_millis(last));
        }
        Ok(Self {
            key,
            state,
            entry,
            progress,
        })
    }

    pub fn changes(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        changes(self.entry)
    }
}

pub(super) fn changes(frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    (codec::frames(frames).flatten()).filter_map(|(tag, bytes)| (tag == CHANGE).then_some(bytes))
}
