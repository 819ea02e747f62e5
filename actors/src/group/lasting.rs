//! What a policy can do to a group that outlasts its releases, as a key's windows do.

use std::sync::Arc;

use uuid::Uuid;

use super::policy::{Policy, Slot};
use super::shard_state::GroupEvent;
use super::state::Unsaved;
use crate::{Aggregation, Reason, Release, Time};

impl<P: Policy> Slot<'_, P> {
    /// The attributes of the open group.
    pub fn aggregation(&self) -> Option<Aggregation> {
        (self.group.as_ref()).map(|group| group.progress.aggregation())
    }

    /// When, and for what reason, the open group closes by itself.
    pub fn deadline(&self) -> Option<(Time, Reason)> {
        self.group.as_ref()?.progress.deadline
    }

    /// Releases `body`, which stands for `count` items, and leaves the group open.
    pub fn emit(&mut self, body: P::Output, count: u64, reason: Reason) {
        if let Some(aggregation) = self.ending(count, reason) {
            self.emit_as(body, aggregation);
        }
    }

    /// The attributes of a complete release from the open group.
    pub(crate) fn ending(&self, count: u64, reason: Reason) -> Option<Aggregation> {
        let progress = &self.group.as_ref()?.progress;
        Some(Aggregation {
            count,
            complete: true,
            reason: Some(reason),
            closed_at: Some(self.closing_time(progress)),
            ..progress.aggregation()
        })
    }

    /// The release is partial unless the attributes say that it is complete.
    pub(crate) fn emit_as(&mut self, body: P::Output, aggregation: Aggregation) {
        self.record(GroupEvent::Release(Arc::new(Release {
            id: Uuid::new_v4(),
            key: self.key.clone(),
            body,
            partial: !aggregation.complete,
            aggregation,
        })));
    }

    /// Sets how many items the open group holds, once some have left it.
    pub fn set_count(&mut self, count: u64) {
        if let Some(group) = self.group.as_mut().filter(|it| it.progress.count != count) {
            self.shard.open_items = self.shard.open_items - group.progress.count + count;
            group.progress.count = count;
            group.unsaved = group.unsaved.max(Unsaved::Changes);
        }
    }

    /// Keeps the state of a group that has nothing left to release, and drops it at `until`.
    /// Meanwhile it counts as a remembered key, and no list or flush meets it.
    pub fn rest(&mut self, until: Time) {
        let Some(group) = self.group else {
            return;
        };
        // The opening was not idle, even if no item stays.
        self.made_way = true;
        self.shard.count_out(&group.progress);
        (group.progress.count, group.progress.is_resting) = (0, true);
        self.shard.count_in(&group.progress);
        group.unsaved = Unsaved::SizeOrDeadline;
        self.set_deadline(Some((until, Reason::Idle)));
    }

    /// Makes a group that [rests](Self::rest) an open one again, with no deadline.
    #[inline]
    pub fn resume(&mut self) {
        if let Some(group) = self.group.as_mut().filter(|it| it.progress.is_resting) {
            let progress = &mut group.progress;
            self.shard.count_out(progress);
            (progress.is_resting, progress.deadline) = (false, None);
            (progress.first_arrival, progress.last_arrival) = (self.now, self.now);
            self.shard.count_in(progress);
            group.unsaved = Unsaved::SizeOrDeadline;
        }
    }

    /// Deadlines up to this time have come.
    pub(crate) fn due(&self) -> Time {
        self.due
    }

    /// Drops the open group without a release.
    pub(crate) fn discard(&mut self) {
        self.remove();
    }

    /// Lends the state to code that changes only what is not stored of it.
    pub(crate) fn with_caches<V>(&mut self, work: impl FnOnce(&mut P::State) -> V) -> Option<V> {
        Some(work(&mut self.group.as_mut()?.state))
    }

    /// Stores a change that takes something out of the state, whatever the limits. `take` stands in
    /// for [`Policy::apply`], and must do to the state what that does.
    pub(crate) fn take<V>(
        &mut self,
        change: &P::Change,
        take: impl FnOnce(&mut P::State) -> V,
    ) -> Option<V> {
        self.group.as_ref()?;
        if let Err(cause) = self.encode_change(change) {
            self.shard.failure = Some(cause.into());
        }
        let group = self.group.as_mut()?;
        (group.full, group.undo) = (false, None);
        group.unsaved = group.unsaved.max(Unsaved::Changes);
        Some(take(&mut group.state))
    }
}
