//! Stored groups that the user's types cannot read back. Each becomes a dead letter that holds its
//! entry, and a replay brings it back.

use super::config::GroupConfig;
use crate::persistence::{DeadLetters, Persistence};
use crate::store::Record;
use crate::{Code, DeadLetter, Error, Origin, Refusal, Time};

/// A group that no shard knows of any more. It is still in the store.
pub(crate) struct Unreadable {
    pub(super) number: u64,
    pub(super) cause: Refusal,
}

impl Unreadable {
    pub(super) fn new(number: u64, cause: impl std::fmt::Display) -> Self {
        let message = format!("the stored group cannot be read: {cause}");
        Self {
            number,
            cause: Refusal::new(Code::Encoding, message),
        }
    }

    /// Moves its entry into a dead letter.
    pub fn set_aside<P>(
        self,
        config: &GroupConfig<P>,
        (persistence, dead_letters): (&Persistence, &DeadLetters),
        now: Time,
        record: &mut Record,
    ) -> Result<(), Error> {
        if let Some(space) = config.space
            && let Some(entry) = persistence.get(space, self.number.into())?
        {
            let origin = Origin::Group(config.name.clone());
            dead_letters.add(DeadLetter::new(origin, self.cause, now, entry), record);
            record.delete(space.key(self.number));
        }
        Ok(())
    }
}
