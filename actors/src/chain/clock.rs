//! A chain's own time: it never runs backward, and under replay it is stored.

use std::sync::Arc;

use super::context::ChainContext;
use crate::persistence::{Role, Space};
use crate::refusal::guarded;
use crate::store::Record;
use crate::{Error, Refusal, StoreError, Time, codec};

pub(super) type TimeOf<T> = Arc<dyn Fn(&T) -> Option<Time> + Send + Sync>;

/// The one frame of the one entry: the time under replay, and none on the engine's clock.
const REPLAY_TIME: u8 = 1;

pub(crate) fn stored_replay_time(entry: &[u8]) -> Result<Option<Time>, StoreError> {
    codec::decode_own(codec::find_frame(entry, REPLAY_TIME)?)
}

pub(super) struct ChainClock<T> {
    now: Time,
    time_of: Option<TimeOf<T>>,
    space: Option<Space>,
    /// What the store holds, if anything.
    stored: Option<Option<Time>>,
}

impl<T> ChainClock<T> {
    pub async fn load(context: &ChainContext, time_of: Option<TimeOf<T>>) -> Result<Self, Error> {
        let now = if time_of.is_some() {
            Time::EPOCH
        } else {
            Time::MIN
        };
        let mut clock = Self {
            now,
            time_of,
            space: context.claim("", Role::Clock).await?,
            stored: None,
        };
        clock.reload(context)?;
        Ok(clock)
    }

    pub fn reload(&mut self, context: &ChainContext) -> Result<(), Error> {
        let Some(space) = self.space else {
            return Ok(());
        };
        let entry = context.persistence.get(space, 0)?;
        self.stored = entry.map(|entry| stored_replay_time(&entry)).transpose()?;
        let cause = match (self.stored, self.time_of.is_some()) {
            (Some(Some(_)), false) => "it was stored under replay, and now runs on the real clock",
            (Some(None), true) => "it was stored on the real clock, and now runs under replay",
            (stored, replay) => {
                if replay {
                    self.now = stored.flatten().unwrap_or(Time::EPOCH);
                }
                return Ok(());
            }
        };
        let cause = format!("{cause}. A store keeps its mode: run as before, or use another store");
        Err(Error::Mismatch {
            name: context.chain.clone(),
            cause,
        })
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn is_replay(&self) -> bool {
        self.time_of.is_some()
    }

    /// Returns the time that it then shows.
    pub fn advance_to(&mut self, time: Time) -> Time {
        self.now = self.now.max(time);
        self.now
    }

    /// The time at which an item arrives under replay.
    #[inline]
    pub fn time_of(&mut self, item: &T) -> Result<Time, Refusal> {
        let own = guarded(|| Ok(self.time_of.as_ref().and_then(|time_of| time_of(item))))?;
        Ok(self.advance_to(own.unwrap_or(self.now)))
    }

    pub fn save(&mut self, has_writes: bool, record: &mut Record) {
        let value = self.is_replay().then_some(self.now);
        // A run that stored nothing does not fix the mode.
        let untouched =
            !has_writes && self.stored.is_none() && value.is_none_or(|now| now == Time::EPOCH);
        if let Some(space) = self
            .space
            .filter(|_| self.stored != Some(value) && !untouched)
        {
            record.put(space.key(0u8), &codec::own_entry(REPLAY_TIME, &value));
            self.stored = Some(value);
        }
    }
}
