//! What a policy can do to the group of one key.

use std::sync::Arc;

use uuid::Uuid;

use super::config::GroupConfig;
use super::policy::{Closing, EventOf, Policy, Slot};
use super::shard_state::{Cause, GroupEvent, ShardState};
use super::state::{Group, Unsaved, too_heavy};
use super::stored::{self, Progress};
use crate::refusal::guarded;
use crate::{Aggregation, Code, Error, Reason, Refusal, Release, Time, codec};

impl<P: Policy> Slot<'_, P> {
    /// The key.
    pub fn key(&self) -> &P::Key {
        self.key
    }

    /// The time at which the item arrived.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The open group's state, if one is open.
    pub fn state(&self) -> Option<&P::State> {
        self.group.as_ref().map(|group| &group.state)
    }

    /// How many items have been added to the open group.
    pub fn count(&self) -> u64 {
        self.group.as_ref().map_or(0, |group| group.progress.count)
    }

    /// The size that was set for the open group.
    pub fn size(&self) -> Option<u64> {
        self.group.as_ref()?.progress.size
    }

    /// Opens a group. An item can open one, while none is open.
    ///
    /// If the item adds nothing, that is undone, unless it closed a group first. Then the new one
    /// may carry state over, so it stays, and is released in its turn even with a count of 0.
    pub fn open(&mut self, state: P::State) -> Result<(), Refusal> {
        let (Cause::Item(place, ..), None, false) = (self.cause, &self.group, self.opened) else {
            return Err(Refusal::new(
                Code::AggregatorConfig,
                "the policy opened a second group",
            ));
        };
        self.shard.frames.clear();
        self.encode_opening(&state)
            .inspect_err(|_| self.shard.frames.clear())?;
        let (id, now) = (Uuid::new_v4(), self.now);
        let progress = Progress {
            id,
            count: 0,
            size: None,
            first_arrival: now,
            last_arrival: now,
            deadline: None,
            is_resting: false,
            extended_to: stored::not_extended(),
        };
        *self.group = Some(Group {
            snapshot: self.shard.frames.len(),
            unsaved: Unsaved::SizeOrDeadline,
            ..Group::new(self.shard.first_number + u64::from(place), progress, state)
        });
        self.opened = true;
        self.shard.openings.add(now);
        Ok(())
    }

    /// Drops the open group without a release, if no item has been added to it.
    pub fn discard_if_empty(&mut self) {
        if self.count() == 0 {
            self.remove();
        }
    }

    /// Drops a group that this item opened to no purpose.
    #[inline]
    pub(super) fn undo_idle_opening(&mut self) {
        if self.opened && !self.made_way {
            self.discard_if_empty();
        }
    }

    /// Stores and applies a change that adds the item to the open group.
    #[inline(always)]
    pub fn add(&mut self, change: P::Change) -> Result<(), Refusal> {
        self.note(change)?;
        if let Some(Group { progress, .. }) = self.group {
            progress.count += 1;
            progress.last_arrival = self.now;
            self.shard.open_items += 1;
            self.added = true;
        }
        Ok(())
    }

    /// Stores and applies a change to the open group that does not count as an item.
    #[inline(always)]
    pub fn note(&mut self, change: P::Change) -> Result<(), Refusal> {
        let before = self.shard.frames.len();
        let bytes = self.encode_change(&change)?;
        let Some(group) = self.group else {
            self.shard.frames.truncate(before);
            return Err(Refusal::new(
                Code::AggregatorConfig,
                "the policy changed a group that is not open",
            ));
        };
        if let Some(limit) = self.config.limits.group_bytes {
            group
                .weigh(bytes, limit, self.config.codec, !P::KEEPS_CHANGES)
                .inspect_err(|_| self.shard.frames.truncate(before))?;
        }
        group.unsaved = group.unsaved.max(Unsaved::Changes);
        let policy = &*self.config.policy;
        let mut logged = None;
        let applied = guarded(|| {
            logged = (!P::APPLIES_SAFELY).then(|| group.prepare_undo(&change));
            policy.apply(&mut group.state, change);
            Ok(())
        });
        if applied.is_err() {
            // Stored, the change would panic again at every start.
            self.shard.frames.truncate(before);
            if let Some(Err(error)) = logged.map(|length| undo(policy, group, length)) {
                self.shard.failure = Some(error);
            }
        }
        applied
    }

    /// Sets the size that the open group's attributes show. It closes nothing by itself.
    #[inline]
    pub fn set_size(&mut self, size: Option<u64>) {
        if let Some(group) = self.group.as_mut().filter(|it| it.progress.size != size) {
            group.progress.size = size;
            group.unsaved = Unsaved::SizeOrDeadline;
        }
    }

    /// Sets when, and for what reason, the open group closes by itself. A restart does not move it.
    pub fn set_deadline(&mut self, deadline: Option<(Time, Reason)>) {
        if let Some(group) = (self.group.as_mut()).filter(|it| it.progress.deadline != deadline) {
            // What is due has already fired, so the earliest is a moment later.
            let earliest = self.due + std::time::Duration::from_millis(1);
            let deadline = deadline.filter(|(time, _)| *time != Time::NEVER);
            let deadline = deadline.map(|(time, reason)| (time.max(earliest), reason));
            if std::mem::replace(&mut group.progress.deadline, deadline) != deadline {
                group.unsaved = Unsaved::SizeOrDeadline;
            }
        }
    }

    /// Closes and releases the open group, if there is one.
    pub fn close(&mut self, reason: Reason) {
        self.undo_idle_opening();
        let Some(Group {
            progress, state, ..
        }) = self.remove()
        else {
            return;
        };
        self.made_way = true;
        let Closing {
            complete,
            partial,
            missing,
            ..
        } = self.remember_closed(&state, progress.size, reason);
        tracing::debug!(aggregator = self.config.name, id = %progress.id, count = progress.count, %reason, "group closed");
        let (reason, closed_at) = (Some(reason), Some(self.closing_time(&progress)));
        let aggregation = Aggregation {
            complete,
            reason,
            missing,
            closed_at,
            ..progress.aggregation()
        };
        self.closed = self.shard.receipts.then(|| Box::new(aggregation.clone()));
        self.release(state, partial, aggregation);
    }

    /// Drops the open group without a release, and remembers its key as a flush would.
    pub(super) fn cancel(&mut self) {
        if let Some(group) = self.remove() {
            self.remember_closed(&group.state, group.progress.size, Reason::Flush);
        }
    }

    /// Asks the policy how a group ends, and remembers its key for as long as that says.
    #[inline]
    fn remember_closed(&mut self, state: &P::State, size: Option<u64>, reason: Reason) -> Closing {
        let closing = guarded(|| Ok(self.config.policy.closing(state, size, reason)));
        let closing = closing.unwrap_or_else(|cause| {
            tracing::error!(aggregator = self.config.name, %cause, "the policy cannot say how a group ends");
            Closing::usual(reason)
        });
        if !closing.remember.is_zero() {
            let ShardState {
                closed,
                record,
                failure,
                ..
            } = self.shard;
            let timed_out = matches!(reason, Reason::Timeout | Reason::Flush);
            let key = (self.key, self.print);
            if let Err(error) = closed.insert(key, timed_out, self.now, closing.remember, record) {
                *failure = Some(error);
            }
        }
        closing
    }

    pub(super) fn closing_time(&self, progress: &Progress) -> Time {
        match self.cause {
            // A deadline that waited for unread input fires after its time.
            Cause::Deadline(deadline, _) => deadline.max(progress.last_arrival),
            _ => self.now,
        }
    }

    /// Tells, before the open group is closed to make way, whether the next one could be stored.
    pub(crate) fn check_storable(
        &mut self,
        state: &P::State,
        change: &P::Change,
    ) -> Result<(), Refusal> {
        let before = self.shard.frames.len();
        let encoded = self
            .encode_opening(state)
            .and_then(|()| self.encode_change(change));
        self.shard.frames.truncate(before);
        match (encoded?, self.config.limits.group_bytes) {
            (bytes, Some(limit)) if bytes > limit => Err(too_heavy(limit)),
            _ => Ok(()),
        }
    }

    fn encode_opening(&mut self, state: &P::State) -> Result<(), Refusal> {
        let (
            codec,
            ShardState {
                frames, spot_check, ..
            },
        ) = (self.config.codec, &mut *self.shard);
        if self.config.space.is_some() {
            codec.checked_frame(stored::KEY, self.key, spot_check, frames)?;
            codec.checked_frame(stored::STATE, state, spot_check, frames)?;
        }
        Ok(())
    }

    /// Returns the bytes that it takes, unless they are neither stored nor limited.
    #[inline]
    pub(super) fn encode_change(&mut self, change: &P::Change) -> Result<usize, Refusal> {
        let ShardState {
            frames, spot_check, ..
        } = self.shard;
        let before = frames.len();
        if self.config.space.is_some() {
            self.config
                .codec
                .checked_frame(stored::CHANGE, change, spot_check, frames)?;
        } else if self.config.limits.group_bytes.is_some() {
            self.config.codec.frame(stored::CHANGE, change, frames)?;
            return Ok(frames.drain(before..).len());
        }
        Ok(frames.len() - before)
    }

    /// Takes the group away, with whatever is stored or about to be stored of it.
    pub(super) fn remove(&mut self) -> Option<Group<P::State>> {
        let group = self.group.take()?;
        self.shard.frames.clear();
        self.shard.count_out(&group.progress);
        self.added = false;
        if let Some(space) = self.config.space.filter(|_| group.stored > 0) {
            self.shard.record.delete(space.key(group.number));
        }
        Some(group)
    }

    pub(crate) fn release(&mut self, state: P::State, partial: bool, aggregation: Aggregation) {
        let release = Release {
            id: Uuid::new_v4(),
            key: self.key.clone(),
            body: state,
            partial,
            aggregation,
        };
        self.record(merge(self.config, release));
    }

    pub(super) fn record(&mut self, event: EventOf<P>) {
        self.shard.events.push((self.now, self.cause, event));
    }
}

/// Rebuilds the state from the first `length` bytes of its undo log.
fn undo<P: Policy>(policy: &P, group: &mut Group<P::State>, length: usize) -> Result<(), Error> {
    let Some(undo) = group.undo.take() else {
        return Ok(());
    };
    Ok(guarded(|| {
        group.state = undo.base;
        for change in stored::changes(&undo.changes[..length]) {
            let change = codec::decode(change)
                .map_err(|cause| Refusal::new(Code::Encoding, cause.to_string()))?;
            policy.apply(&mut group.state, change);
        }
        policy.restored(&mut group.state);
        Ok(())
    })?)
}

/// Turns a release of a state into a release of its output, without losing it if that fails.
pub(crate) fn merge<P: Policy>(
    config: &GroupConfig<P>,
    release: Release<P::Key, P::State>,
) -> EventOf<P> {
    let spare = (!P::FINISHES_SAFELY).then(|| config.codec.to_bytes(&release));
    let (release, state) = release.with_body(());
    let merged = guarded(|| {
        let release = release.with_body(config.policy.finish(state)).0;
        if !P::FINISHES_SAFELY {
            config.codec.to_bytes(&release.body)?;
        }
        Ok(Arc::new(release))
    });
    merged.map_or_else(
        |refusal| {
            GroupEvent::Unmerged(Box::new((
                refusal,
                spare.and_then(Result::ok).unwrap_or_default(),
            )))
        },
        GroupEvent::Release,
    )
}

impl<P: Policy> std::fmt::Debug for Slot<'_, P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Slot")
            .field("now", &self.now)
            .field("count", &self.count())
            .finish_non_exhaustive()
    }
}
