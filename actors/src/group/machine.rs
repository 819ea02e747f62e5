//! One key's state machine: items and the time go in; events, changes and the next deadline come
//! out. It has no clock and does no I/O.
//!
//! The caller gives it items in the order of their stamps, and calls [`Machine::save`] before it
//! works on another key, since the frames that are not saved yet are in a buffer of the shard's.

use uuid::Uuid;

use super::batch_time::BatchTime;
use super::command::{GroupCommand, KeyAction};
use super::config::GroupConfig;
use super::open_group::OpenGroup;
use super::policy::{Policy, Slot, StateOf};
use super::shard_state::{Cause, Envelope, GroupEvent};
use super::slot::merge;
use super::state::{Group, Unsaved};
use super::stored::{self, Parts, Progress};
use crate::fingerprint::Fingerprint;
use crate::refusal::guarded;
use crate::weight::weigh;
use crate::{Code, DecodeError, Reason, Refusal, Release, Time, codec};

/// A state replaces its changes once the entry is this many times its size, and not tiny. The cost
/// of the snapshots is then a fixed share of the cost of the changes.
const SNAPSHOT_RATIO: usize = 3;
const SNAPSHOT_FLOOR: usize = 4096;
/// The memory of a group's actor, mailbox, timer and slot.
pub(super) const ACTOR_BYTES: usize = 1400;
/// A list says what a group awaits only up to this size, where that takes little work and room.
const SMALL_GROUP: u64 = 32;

/// What a supervisor knows of an open group.
#[derive(Clone, Copy)]
pub(super) struct GroupMeta {
    pub id: Uuid,
    pub number: u64,
    pub deadline: Time,
    /// An estimate of its memory, in which its stored size stands in for its state.
    pub bytes: usize,
    pub is_resting: bool,
}

pub(super) struct Machine<P: Policy> {
    pub key: P::Key,
    pub print: Fingerprint,
    pub group: Option<Group<P::State>>,
}

/// The user's code panicked. The item has been refused, and the group is as it was.
pub(super) struct Panicked;

impl<P: Policy> Machine<P> {
    /// Rebuilds a group by applying its stored changes, or says why the types cannot.
    pub fn read(config: &GroupConfig<P>, number: u64, parts: &Parts<'_>) -> Result<Self, String> {
        with_users_types(|| {
            let (mut state, mut weight) = (codec::decode(parts.state)?, parts.state.len());
            for change in parts.changes() {
                config.policy.apply(&mut state, codec::decode(change)?);
                weight += change.len();
            }
            config.policy.restored(&mut state);
            let group = Some(Group {
                stored: parts.entry.len(),
                snapshot: parts.state.len(),
                weight,
                ..Group::new(number, parts.progress, state)
            });
            let key = codec::decode(parts.key)?;
            let print = Fingerprint::of(&key);
            Ok(Self { key, print, group })
        })
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        (self.group.as_ref()).map_or(Time::NEVER, |group| group.progress.due())
    }

    #[inline]
    pub fn meta(&self) -> Option<GroupMeta> {
        self.group.as_ref().map(|group| GroupMeta {
            id: group.progress.id,
            number: group.number,
            deadline: group.progress.due(),
            bytes: ACTOR_BYTES + group.stored.max(group.copied as usize),
            is_resting: group.progress.is_resting,
        })
    }

    #[inline]
    fn slot<'a>(
        &'a mut self,
        config: &'a GroupConfig<P>,
        shard: &'a mut StateOf<P>,
        (now, due): (Time, Time),
        cause: Cause,
    ) -> Slot<'a, P> {
        Slot {
            config,
            shard,
            key: &self.key,
            print: self.print,
            group: &mut self.group,
            now,
            due,
            cause,
            added: false,
            closed: None,
            opened: false,
            made_way: false,
        }
    }

    /// Fires each deadline that is at or before `due`. Only this comparison closes a group by time,
    /// so a timer that is late, early or left over from an earlier group changes nothing.
    #[inline(always)]
    pub fn expire(
        &mut self,
        config: &GroupConfig<P>,
        shard: &mut StateOf<P>,
        time: &BatchTime,
        due: Time,
    ) {
        if self.deadline() <= due {
            self.fire_deadlines(config, shard, time, due);
        }
    }

    fn fire_deadlines(
        &mut self,
        config: &GroupConfig<P>,
        shard: &mut StateOf<P>,
        time: &BatchTime,
        due: Time,
    ) {
        while let Some(group) = &self.group
            && let Some((deadline, reason)) = group.progress.extended_deadline()
            && deadline <= due
        {
            let (cause, is_resting) = (
                Cause::Deadline(deadline, group.number),
                group.progress.is_resting,
            );
            let times = match time.own {
                Some(_) => (time.now, due),
                None => (deadline.max(time.reached), deadline),
            };
            let mut slot = self.slot(config, shard, times, cause);
            if is_resting {
                return slot.discard();
            }
            run_hook(&mut slot, |slot| config.policy.on_deadline(slot, reason));
            if slot.deadline().is_some_and(|(next, _)| next <= deadline) {
                slot.close(reason);
            }
        }
    }

    #[inline]
    pub fn flush_if_below(
        &mut self,
        bound: u64,
        config: &GroupConfig<P>,
        shard: &mut StateOf<P>,
        time: &BatchTime,
    ) {
        if let Some(group) = &self.group
            && group.number < bound
            && !group.progress.is_resting
        {
            let (cause, due) = (Cause::Flush(group.number), time.own.unwrap_or(time.now));
            let mut slot = self.slot(config, shard, (time.now, due), cause);
            run_hook(&mut slot, |slot| config.policy.on_flush(slot));
            if (slot.group.as_ref()).is_some_and(|group| !group.progress.is_resting) {
                slot.close(Reason::Flush);
            }
        }
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        config: &GroupConfig<P>,
        shard: &mut StateOf<P>,
        time: &BatchTime,
        envelope: Envelope<P::Item>,
    ) -> Result<(), Panicked> {
        let (stamp, cause) = (envelope.stamp, envelope.cause());
        let own = config.policy.own_time(&envelope.item);
        self.expire(config, shard, time, own.unwrap_or(time.due_before(stamp)));
        if self.group.is_none()
            && let Some(late) = shard.lateness(&self.key, self.print, stamp.time)
        {
            shard.events.push(envelope.refused(late));
            return Ok(());
        }
        let mut slot = self.slot(
            config,
            shard,
            (stamp.time, own.unwrap_or(stamp.time)),
            cause,
        );
        let (verdict, item) = if config.keeps_inputs && stamp.input().is_some() {
            let receive = || config.policy.receive_owned(&mut slot, envelope.item);
            (guarded(receive), None)
        } else {
            let mut item = envelope.item;
            (
                guarded(|| config.policy.receive(&mut slot, &mut item)),
                Some(item),
            )
        };
        slot.undo_idle_opening();
        match verdict {
            Ok(()) => accept(&mut slot, item),
            Err(refusal) => {
                let panicked = refusal.code() == Code::Panic;
                slot.record(GroupEvent::refused(item, refusal));
                if panicked {
                    return Err(Panicked);
                }
            }
        }
        Ok(())
    }

    /// Puts what has changed into the shard's record.
    #[inline]
    pub fn save(&mut self, config: &GroupConfig<P>, shard: &mut StateOf<P>) {
        let changed = (self.group.as_mut()).filter(|group| group.unsaved != Unsaved::Nothing);
        let (Some(space), Some(group)) = (config.space, changed) else {
            return;
        };
        let length = group.stored + shard.frames.len();
        if !P::KEEPS_CHANGES && length > SNAPSHOT_FLOOR.max(group.snapshot * SNAPSHOT_RATIO) {
            // If the state does not encode, its changes still hold everything.
            if let Ok(snapshot) = snapshot(config, &self.key, &group.state) {
                (group.stored, group.snapshot) = (0, snapshot.len());
                shard.frames = snapshot;
            }
        }
        match (group.stored, group.unsaved) {
            (0, _) | (_, Unsaved::SizeOrDeadline) => group.progress.write(&mut shard.frames),
            _ => group.progress.write_arrivals(&mut shard.frames),
        }
        match group.stored {
            0 => shard.record.put(space.key(group.number), &shard.frames),
            _ => shard.record.append(space.key(group.number), &shard.frames),
        }
        group.stored += shard.frames.len();
        group.unsaved = Unsaved::Nothing;
        shard.frames.clear();
    }

    pub fn obey(
        &mut self,
        command: GroupCommand,
        config: &GroupConfig<P>,
        shard: &mut StateOf<P>,
        time: &BatchTime,
    ) {
        let Some(group) = &self.group else {
            return;
        };
        let now = (time.now, time.now);
        let (cause, progress) = (Cause::Flush(group.number), group.progress);
        match command {
            GroupCommand::Forget => return self.slot(config, shard, now, cause).discard(),
            _ if progress.is_resting => return,
            GroupCommand::ByKey => return self.act(config, shard, time),
            GroupCommand::Release => {
                self.flush_if_below(u64::MAX, config, shard, time);
                self.save(config, shard);
            }
            GroupCommand::Discard => {
                tracing::warn!(aggregator = config.name, id = %progress.id, progress.count, "an operator discarded a group");
                self.slot(config, shard, now, cause).discard();
                self.note_discarded(&progress, config, shard);
            }
            GroupCommand::List | GroupCommand::Show => {
                let with_body = command == GroupCommand::Show;
                return (shard.results.listed).push(describe(config, &self.key, group, with_body));
            }
        }
        shard.results.closed.push(progress.id);
    }

    fn act(&mut self, config: &GroupConfig<P>, shard: &mut StateOf<P>, time: &BatchTime) {
        self.expire(config, shard, time, time.due());
        self.save(config, shard);
        let open = self.group.as_mut().filter(|it| !it.progress.is_resting);
        let (Some(group), Some(action)) = (open, shard.key_action.take()) else {
            return;
        };
        match action {
            KeyAction::Peek => self.obey(GroupCommand::Show, config, shard, time),
            KeyAction::Release => self.obey(GroupCommand::Release, config, shard, time),
            KeyAction::Cancel => {
                let (cause, progress) = (Cause::Flush(group.number), group.progress);
                (self.slot(config, shard, (time.now, time.now), cause)).cancel();
                self.note_discarded(&progress, config, shard);
                shard.results.closed.push(progress.id);
            }
            KeyAction::Extend(by) => {
                if let Some((deadline, _)) = group.progress.extended_deadline() {
                    group.progress.extended_to = deadline + by;
                    group.unsaved = Unsaved::SizeOrDeadline;
                    self.save(config, shard);
                }
                self.obey(GroupCommand::List, config, shard, time);
            }
        }
    }

    fn note_discarded(&self, group: &Progress, config: &GroupConfig<P>, shard: &mut StateOf<P>) {
        shard.results.discarded_items += group.count;
        (shard.results.discarded_keys).extend(config.codec.to_bytes(&self.key));
    }
}

/// No item can be refused for a panic here, so the caller closes the group and nothing is lost.
#[inline]
fn run_hook<P: Policy>(slot: &mut Slot<'_, P>, hook: impl FnOnce(&mut Slot<'_, P>)) {
    let hook = || {
        hook(slot);
        Ok(())
    };
    if let Err(cause) = guarded(hook) {
        tracing::error!(aggregator = slot.config.name, %cause, "the policy failed, so its group is closed");
    }
}

#[inline]
fn accept<P: Policy>(slot: &mut Slot<'_, P>, item: Option<P::Item>) {
    if slot.config.incremental
        && slot.added
        && let Some(group) = slot.group.as_mut()
        && let Ok(state) = guarded(|| Ok(group.state.clone()))
    {
        group.copied = weigh(&state).try_into().unwrap_or(u32::MAX);
        let aggregation = group.progress.aggregation();
        slot.release(state, false, aggregation);
    }
    if slot.shard.receipts || slot.config.pass_through {
        let open = slot.group.as_ref().filter(|_| slot.shard.receipts);
        let open = open.map(|group| Box::new(group.progress.aggregation()));
        let item = item.filter(|_| slot.config.pass_through).map(Box::new);
        let aggregation = open.or(slot.closed.take());
        slot.record(GroupEvent::Accepted(item, aggregation));
    }
}

fn snapshot<P: Policy>(
    config: &GroupConfig<P>,
    key: &P::Key,
    state: &P::State,
) -> Result<Vec<u8>, Refusal> {
    let mut frames = Vec::new();
    config.codec.frame(stored::KEY, key, &mut frames)?;
    config.codec.frame(stored::STATE, state, &mut frames)?;
    Ok(frames)
}

fn describe<P: Policy>(
    config: &GroupConfig<P>,
    key: &P::Key,
    group: &Group<P::State>,
    with_body: bool,
) -> OpenGroup {
    let (progress, key_bytes) = (&group.progress, config.codec.to_bytes(key));
    let mut open = OpenGroup::new(
        &config.name,
        group.number,
        progress,
        key_bytes.unwrap_or_default(),
    );
    if with_body || progress.size.is_some_and(|size| size <= SMALL_GROUP) {
        // What cannot be merged is shown without a body, which `body` then reports.
        let _ = guarded(|| {
            let closing = (config.policy).closing(&group.state, progress.size, Reason::Flush);
            open.aggregation.missing = closing.missing;
            let release = with_body.then(|| Release {
                id: progress.id,
                key: key.clone(),
                body: group.state.clone(),
                partial: true,
                aggregation: progress.aggregation(),
            });
            if let Some(GroupEvent::Release(merged)) = release.map(|it| merge(config, it)) {
                open.body = config.codec.to_bytes(&merged.body)?;
            }
            Ok(())
        });
    }
    open
}

/// Runs the user's code on stored values. Its failure means that they no longer fit its types.
pub(super) fn with_users_types<V>(
    decode: impl FnOnce() -> Result<V, DecodeError>,
) -> Result<V, String> {
    let decoded = guarded(|| Ok(decode())).map_err(|panic| panic.to_string())?;
    decoded.map_err(|cause| cause.to_string())
}
