//! Which deadlines fire in a batch, and before which of its items.

use crate::Time;
use crate::stamp::Stamp;

#[derive(Clone, Copy)]
pub(crate) struct BatchTime {
    /// The time at the batch's end. No item is later.
    pub now: Time,
    /// No later deadline fires, since input that waited then has not been read.
    pub hold: Time,
    /// The time at the end of the batch before. A deadline that was held past it fires at this
    /// time, so that the next steps never see time go back.
    pub reached: Time,
    /// For a step whose deadlines go by a time of its own, such as a watermark: that time.
    pub own: Option<Time>,
}

impl BatchTime {
    /// Deadlines up to this time fire by the batch's end.
    #[inline]
    pub fn due(&self) -> Time {
        self.own.unwrap_or(self.now.min(self.hold))
    }

    /// Deadlines up to this time fire before the item with this stamp.
    #[inline]
    pub(super) fn due_before(&self, stamp: Stamp) -> Time {
        // It comes from a held deadline, which may have been earlier than this group's own.
        if stamp.cause == Stamp::DEADLINE && stamp.time <= self.reached {
            return Time::MIN;
        }
        stamp.time.min(self.hold)
    }
}
