//! What a policy can do to the group of one key.

use uuid::Uuid;

use super::stored::{self, Group, Progress};
use super::workbench::{Cause, Event, Released, Workbench};
use super::{Closing, Policy, Rules};
use crate::fingerprint::Fingerprint;
use crate::refusal::guarded;
use crate::{Aggregation, Code, Reason, Refusal, Release, Time};

/// The place of one key's group, which may or may not be open, at one moment.
pub struct Slot<'a, P: Policy> {
    pub(super) rules: &'a Rules<P>,
    pub(super) bench: &'a mut Workbench<P>,
    pub(super) key: &'a P::Key,
    pub(super) print: Fingerprint,
    pub(super) group: &'a mut Option<Group<P>>,
    pub(super) now: Time,
    pub(super) cause: Cause,
    /// Whether this item was added to the group that is open now.
    pub(super) added: bool,
    /// The attributes of the last group that closed, if senders want receipts.
    pub(super) closed: Option<Box<Aggregation>>,
    /// Whether this item has opened a group. Its place numbers that one, so it cannot open another.
    pub(super) opened: bool,
}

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

    /// Opens a group. An item can open one, while none is open; if it adds nothing, that is undone.
    pub fn open(&mut self, state: P::State) -> Result<(), Refusal> {
        let (Cause::Item(place, ..), None, false) = (self.cause, &self.group, self.opened) else {
            return Err(Refusal::new(
                Code::AggregatorConfig,
                "the policy opened a second group",
            ));
        };
        self.bench.frames.clear();
        self.encode_opening(&state)
            .inspect_err(|_| self.bench.frames.clear())?;
        let (id, now) = (Uuid::new_v4(), self.now);
        *self.group = Some(Group {
            number: self.bench.first_number + u64::from(place),
            progress: Progress {
                id,
                count: 0,
                size: None,
                first_arrival: now,
                last_arrival: now,
                deadline: None,
            },
            state,
            stored: 0,
            snapshot: self.bench.frames.len(),
            changed: true,
            weight: 0,
            full: false,
        });
        self.opened = true;
        self.bench.openings.add(now);
        Ok(())
    }

    /// Stores and applies a change that adds the item to the open group.
    #[inline]
    pub fn add(&mut self, change: P::Change) -> Result<(), Refusal> {
        self.note(change)?;
        if let Some(Group { progress, .. }) = self.group {
            progress.count += 1;
            progress.last_arrival = self.now;
            self.bench.open_items += 1;
            self.added = true;
        }
        Ok(())
    }

    /// Stores and applies a change to the open group that does not count as an item.
    #[inline]
    pub fn note(&mut self, change: P::Change) -> Result<(), Refusal> {
        let before = self.bench.frames.len();
        let bytes = self.encode_change(&change)?;
        let Some(group) = self.group else {
            self.bench.frames.truncate(before);
            return Err(Refusal::new(
                Code::AggregatorConfig,
                "the policy changed a group that is not open",
            ));
        };
        if let Some(limit) = self.rules.limits.group_bytes {
            group
                .weigh(bytes, limit, self.rules.codec)
                .inspect_err(|_| self.bench.frames.truncate(before))?;
        }
        group.changed = true;
        guarded(|| {
            self.rules.policy.apply(&mut group.state, change);
            Ok(())
        })
        // Stored, it would panic again at every start.
        .inspect_err(|_| self.bench.frames.truncate(before))
    }

    /// Sets the size that the open group's attributes show. It closes nothing by itself.
    pub fn set_size(&mut self, size: Option<u64>) {
        if let Some(group) = self.group {
            group.progress.size = size;
            group.changed = true;
        }
    }

    /// Sets when, and for what reason, the open group closes by itself. A restart does not move it.
    pub fn set_deadline(&mut self, deadline: Option<(Time, Reason)>) {
        if let Some(group) = self.group {
            // What is due now has already fired, so the earliest is a moment later.
            let earliest = self.now + std::time::Duration::from_millis(1);
            let deadline = deadline.filter(|(time, _)| *time != Time::NEVER);
            group.progress.deadline = deadline.map(|(time, reason)| (time.max(earliest), reason));
            group.changed = true;
        }
    }

    /// Closes and releases the open group, if there is one.
    pub fn close(&mut self, reason: Reason) {
        let Some(Group {
            progress, state, ..
        }) = self.remove().filter(|group| group.progress.count > 0)
        else {
            return;
        };
        let closing = guarded(|| Ok(self.rules.policy.closing(&state, progress.size, reason)));
        let Closing {
            complete,
            partial,
            missing,
            remember,
        } = closing.unwrap_or_else(|cause| {
            tracing::error!(aggregator = self.rules.name, %cause, "the policy cannot say how a group ends");
            Closing::usual(reason)
        });
        if !remember.is_zero() {
            let Workbench {
                closed,
                record,
                failure,
                ..
            } = self.bench;
            let timed_out = matches!(reason, Reason::Timeout | Reason::Flush);
            let key = (self.key, self.print);
            if let Err(error) = closed.insert(key, timed_out, self.now, remember, record) {
                *failure = Some(error);
            }
        }
        tracing::debug!(aggregator = self.rules.name, id = %progress.id, count = progress.count, %reason, "group closed");
        let (reason, closed_at) = (Some(reason), Some(self.now));
        let aggregation = Aggregation {
            complete,
            reason,
            missing,
            closed_at,
            ..progress.aggregation()
        };
        self.closed = self.bench.receipts.then(|| Box::new(aggregation.clone()));
        self.release(state, partial, aggregation);
    }

    /// Tells, before the open group is closed to make way, whether the next one could be stored.
    pub(crate) fn check_storable(
        &mut self,
        state: &P::State,
        change: &P::Change,
    ) -> Result<(), Refusal> {
        let before = self.bench.frames.len();
        let encoded = self
            .encode_opening(state)
            .and_then(|()| self.encode_change(change));
        self.bench.frames.truncate(before);
        match (encoded?, self.rules.limits.group_bytes) {
            (bytes, Some(limit)) if bytes > limit => Err(stored::too_heavy(limit)),
            _ => Ok(()),
        }
    }

    fn encode_opening(&mut self, state: &P::State) -> Result<(), Refusal> {
        let (
            codec,
            Workbench {
                frames, spot_check, ..
            },
        ) = (self.rules.codec, &mut *self.bench);
        if self.rules.space.is_some() {
            codec.checked_frame(stored::KEY, self.key, spot_check, frames)?;
            codec.checked_frame(stored::STATE, state, spot_check, frames)?;
        }
        Ok(())
    }

    /// Returns the bytes that it takes, unless they are neither stored nor limited.
    #[inline]
    fn encode_change(&mut self, change: &P::Change) -> Result<usize, Refusal> {
        let Workbench {
            frames, spot_check, ..
        } = self.bench;
        let before = frames.len();
        if self.rules.space.is_some() {
            self.rules
                .codec
                .checked_frame(stored::CHANGE, change, spot_check, frames)?;
        } else if self.rules.limits.group_bytes.is_some() {
            self.rules.codec.frame(stored::CHANGE, change, frames)?;
            return Ok(frames.drain(before..).len());
        }
        Ok(frames.len() - before)
    }

    /// Takes the group away, with whatever is stored or about to be stored of it.
    pub(super) fn remove(&mut self) -> Option<Group<P>> {
        let group = self.group.take()?;
        self.bench.frames.clear();
        self.bench.open_items -= group.progress.count;
        self.bench.openings.remove(group.progress.first_arrival);
        self.added = false;
        if let Some(space) = self.rules.space.filter(|_| group.stored > 0) {
            self.bench.record.delete(space.key(group.number));
        }
        Some(group)
    }

    pub(super) fn release(&mut self, state: P::State, partial: bool, aggregation: Aggregation) {
        let release = Release {
            id: Uuid::new_v4(),
            key: self.key.clone(),
            body: state,
            partial,
            aggregation,
        };
        self.emit(merge(self.rules, release));
    }

    pub(super) fn emit(&mut self, event: Event<P>) {
        self.bench.events.push((self.now, self.cause, event));
    }
}

/// Turns a release of a state into a release of its output, without losing it if that fails.
pub(super) fn merge<P: Policy>(rules: &Rules<P>, release: Release<P::Key, P::State>) -> Event<P> {
    let spare = (!P::FINISHES_SAFELY).then(|| rules.codec.to_bytes(&release));
    let (release, state) = release.with_body(());
    let merged = guarded(|| {
        let release: Released<P> = release.with_body(rules.policy.finish(state)).0;
        if !P::FINISHES_SAFELY {
            rules.codec.to_bytes(&release.body)?;
        }
        Ok(Box::new(release))
    });
    merged.map_or_else(
        |refusal| {
            Event::Unmerged(Box::new((
                refusal,
                spare.and_then(Result::ok).unwrap_or_default(),
            )))
        },
        Event::Release,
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
