//! A window step as a stage: it keeps the watermark, around the stage of its groups.
//!
//! The watermark is worked out here, item by item and before the items are dealt out. Each window is
//! then put back after the item that closed it. So results depend neither on batches nor on shards.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::partitions::Partitions;
use super::policy::{Read, Timed, Windows};
use super::rules::AT_THE_END;
use super::shape::{FURTHEST, before};
use super::silence::{LiveClock, TICK};
use super::timeline::{Results, Timeline};
use super::windowed::Windowed;
use crate::aggregator::selected::{Selector, select};
use crate::aggregator::stage::{GroupStage, Happening};
use crate::aggregator::standard::KeyOf;
use crate::chain::{
    ChainContext, Deferred, Epoch, Flush, PASS_BYTES, Refuser, Stage, Upstream, Work,
};
use crate::clock::Clock;
use crate::persistence::{Role, Space};
use crate::refusal::guarded;
use crate::stamp::{Stamp, Stamped};
use crate::weight::weigh;
use crate::{Code, Combine, Data, Error, Key, Refusal, StoreError, Time, codec};

const MARKS: u8 = 1;
/// About the least memory that a release takes.
const RELEASE_BYTES: usize = 256;
const RELEASES_AT_ONCE: usize = PASS_BYTES / RELEASE_BYTES;

/// What the step stores beside its groups.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Marks {
    /// The settings that the groups cannot be read without.
    layout: String,
    is_by_key: bool,
    /// The number of the next item.
    next: u64,
    /// The newest time of any item, or with a watermark for each key, that a replay was moved to.
    newest: Time,
    /// The step's own time, up to which deadlines have fired.
    due: Time,
    /// The live clock's reading, and what it read when silence began.
    live: Time,
    heard: Time,
}

impl Marks {
    fn watermark(&self) -> Option<Time> {
        Some(self.due).filter(|due| !self.is_by_key && *due > AT_THE_END)
    }
}

pub(crate) fn stored_watermark(entry: &[u8]) -> Result<Option<Time>, StoreError> {
    Ok(codec::read_own::<Marks>(entry, MARKS)?.watermark())
}

pub(super) struct Selectors<T, K> {
    pub key: KeyOf<T, K>,
    pub time: Option<Selector<T, Time>>,
    pub distinct_by: Option<Selector<T, String>>,
}

pub(super) struct Settings {
    pub layout: String,
    pub is_in_memory: bool,
    pub awaits_end: bool,
    /// The window steps that feed it, and what it tells those that it feeds.
    pub feeders: Vec<Upstream>,
    pub own: Upstream,
}

pub(super) struct WindowStage<T: Data, K: Key, F: Combine<T>> {
    groups: GroupStage<Windows<T, K, F>>,
    policy: Arc<Windows<T, K, F>>,
    selectors: Selectors<T, K>,
    settings: Settings,
    refuser: Refuser,
    space: Option<Space>,
    marks: Marks,
    /// None under replay.
    clock: Option<LiveClock>,
    /// None unless the watermark is the lowest of the input's partitions.
    partitions: Option<Partitions>,
    deferred: Deferred<T>,
    /// The weight of the largest window so far, if windows take updates.
    largest: Option<usize>,
}

type Taken<T, K, Part> = Vec<Stamped<Timed<T, K, Part>>>;

impl<T: Data, K: Key, F: Combine<T>> WindowStage<T, K, F> {
    pub fn new(
        groups: GroupStage<Windows<T, K, F>>,
        selectors: Selectors<T, K>,
        settings: Settings,
        refuser: Refuser,
    ) -> Self {
        let policy = groups.policy();
        Self {
            marks: Self::first_marks(&settings, &policy),
            groups,
            policy,
            selectors,
            settings,
            refuser,
            space: None,
            clock: None,
            partitions: None,
            deferred: Deferred::default(),
            largest: None,
        }
    }

    fn first_marks(settings: &Settings, policy: &Windows<T, K, F>) -> Marks {
        Marks {
            layout: settings.layout.clone(),
            is_by_key: policy.rules.is_by_key,
            next: 0,
            newest: Time::MIN,
            due: Time::MIN,
            live: Time::EPOCH,
            heard: Time::EPOCH,
        }
    }

    async fn start(&mut self, context: &ChainContext) -> Result<(), Error> {
        let name = &self.refuser.step;
        self.deferred = Deferred::default();
        self.marks = Self::first_marks(&self.settings, &self.policy);
        if !self.settings.is_in_memory {
            self.space = context.claim(name, Role::Watermark).await?;
        }
        let read = |entry: &[u8]| Ok(codec::read_own::<Marks>(entry, MARKS)?);
        let stored = (self.space).map(|space| context.persistence.read(space, 0, read));
        let stored = stored.transpose()?.flatten();
        let has_groups = match stored {
            Some(_) => has_entries(context, name).await?,
            None => false,
        };
        match stored {
            Some(stored) if stored.layout == self.marks.layout => self.marks = stored,
            Some(Marks { layout, .. }) if has_groups => {
                let cause = format!(
                    "it holds windows of {layout}, and now makes windows of {}. Give the step \
                     another name and abandon this one, after a flush if its windows are wanted",
                    self.marks.layout
                );
                let name = name.clone();
                return Err(Error::Mismatch { name, cause });
            }
            // What was late before is late still.
            Some(stored) if !stored.is_by_key && !self.marks.is_by_key => {
                let layout = self.settings.layout.clone();
                self.marks = Marks { layout, ..stored };
            }
            _ => {}
        }
        self.clock = context.timers.as_ref().map(|clock| {
            let mut live = LiveClock::standing_at(self.marks.live);
            live.is_manual = matches!(clock, Clock::Manual(_));
            live
        });
        // What a window step releases is in order of its own watermark, whatever the input's.
        let follows_input =
            !self.marks.is_by_key && !self.settings.awaits_end && self.settings.feeders.is_empty();
        let clock = self.clock.as_ref().filter(|_| follows_input);
        self.partitions = clock.and_then(|clock| {
            let (quiet, newest) = (self.policy.rules.quiet, self.marks.newest);
            Partitions::of(&context.partitioned, quiet, clock.is_manual, newest)
        });
        self.groups.own_time = Some(self.marks.due);
        self.groups.load(context).await
    }

    /// How much later than on time the steps that feed it may release. A step's watermark waits for
    /// theirs instead, where they have one.
    fn delay(&self) -> Duration {
        let feeders = self.settings.feeders.iter();
        let unknown = feeders.filter(|it| self.marks.is_by_key || it.watermark().is_none());
        unknown.map(|it| it.delay).max().unwrap_or_default()
    }

    #[inline]
    fn read(&self, item: &T, arrival: Time) -> Result<Read<K, F::Part>, Refusal> {
        let (rules, selectors) = (&self.policy.rules, &self.selectors);
        let key = (selectors.key)(item)?;
        let time = select(&selectors.time, item)?.unwrap_or(arrival);
        if !(-FURTHEST..FURTHEST).contains(&time.as_millis()) {
            let cause = "its time is more than 140,000 years from 1970";
            return Err(Refusal::new(Code::BadInput, cause));
        }
        let pane = rules.pane_of(time);
        if !rules.is_by_key && time < self.marks.due {
            rules.check_open(time, pane, before(self.marks.due, rules.updates_for))?;
        }
        Ok(Read {
            key,
            time,
            pane,
            distinct: select(&selectors.distinct_by, item)?,
            part: Some(self.policy.fold.read(item)?),
            floor: match rules.is_by_key && self.clock.is_some() {
                true => Time::MIN,
                false => self.marks.due,
            },
            heard: None,
            moves: false,
        })
    }

    /// Reads as many items as one pass can take, and moves the watermark after each.
    fn take(
        &mut self,
        items: Vec<Stamped<T>>,
        epoch: &mut Epoch,
    ) -> (Taken<T, K, F::Part>, Timeline) {
        let (policy, delay) = (self.policy.clone(), self.delay());
        let (rules, count) = (&policy.rules, self.deferred.begin(items, epoch));
        let (mut taken, mut made) = (Vec::with_capacity(count), 0);
        let mut timeline = Timeline {
            first: self.marks.next,
            items: Vec::with_capacity(count),
        };
        while let Some((stamp, item)) = self.deferred.next(made) {
            let (number, due) = (self.marks.next, self.marks.due);
            let mut read = guarded(|| self.read(&item, stamp.time)).map_err(Box::new);
            if let Ok(read) = &mut read {
                // What a flush gives comes in no order of time, so all of it is placed first.
                read.moves = !self.settings.awaits_end && stamp.cause != Stamp::ACTION;
                if rules.is_by_key {
                    let clock = self.clock.as_ref();
                    read.heard = clock.map(|clock| clock.reading_at(stamp.time) + delay);
                } else if let Some(partitions) = &mut self.partitions {
                    partitions.note(epoch.partition_of(stamp), read.time, stamp.time);
                    self.marks.newest = self.marks.newest.max(read.time);
                    if read.moves {
                        self.marks.due = due.max(before(partitions.lowest(), rules.wait));
                    }
                } else if read.time > self.marks.newest {
                    self.marks.newest = read.time;
                    if read.moves {
                        self.marks.due = due.max(before(read.time, rules.wait));
                    }
                }
                made += self.bytes_made(read, due, taken.len());
            }
            let (due, after) = match rules.is_by_key {
                true => (Time::MIN, Time::MIN),
                false => (due, self.marks.due),
            };
            self.marks.next += 1;
            timeline.items.push((stamp, after));
            taken.push((
                stamp,
                Timed {
                    item,
                    number,
                    due,
                    read,
                },
            ));
        }
        self.deferred.end(epoch);
        if let (Some(clock), Some((last, _))) = (&self.clock, taken.last()) {
            self.marks.heard = clock.reading_at(last.time) + delay;
        }
        (taken, timeline)
    }

    /// A guess at the copies that an item causes, as the `place`th of a pass, at the watermark `due`.
    #[inline]
    fn bytes_made(&mut self, read: &Read<K, F::Part>, due: Time, place: usize) -> usize {
        let rules = &self.policy.rules;
        let overlap = rules.hopping().map_or(1, |grid| grid.overlap() as usize);
        let mut bytes = 0;
        if !rules.updates_for.is_zero() && (rules.is_by_key || read.time < due) {
            let window = self.largest.unwrap_or(PASS_BYTES / 64);
            bytes += overlap.saturating_mul(window + place * RELEASE_BYTES / 64);
        }
        if let Some(grid) = rules.hopping() {
            let hops = (self.marks.due.since(due).as_millis() / grid.hop() as u128) as usize;
            let keys = self.groups.status.stats.open_groups.max(1);
            let windows = match rules.is_by_key {
                true => overlap.div_ceil(16),
                false => hops.min(overlap).saturating_mul(keys),
            };
            bytes += windows.saturating_mul(RELEASE_BYTES);
        }
        bytes.min(2 * PASS_BYTES)
    }

    /// Where the step's own time is to be at the end of the pass, or `Time::MIN` if it waits.
    fn target(&mut self, epoch: &Epoch) -> Time {
        let (rules, marks) = (&self.policy.rules, &mut self.marks);
        if !epoch.is_drained() {
            return Time::MIN;
        }
        if let Some(until) = epoch.until {
            let held_back = self.settings.feeders.iter().map(|it| it.wait).max();
            marks.newest = (marks.newest).max(before(until, held_back.unwrap_or_default()));
        }
        let has_ended = epoch.flush == Flush::EndOfInput
            || epoch.flushes(self.space.is_some())
            || epoch.until.is_some();
        if epoch.unfinished || (self.settings.awaits_end && !has_ended) {
            return Time::MIN;
        }
        let newest = before(marks.newest, rules.wait).max(AT_THE_END);
        let clock = self.clock.as_ref().filter(|_| !self.settings.awaits_end);
        match clock.and_then(|clock| clock.after(rules.quiet)) {
            Some(live) if rules.is_by_key => live,
            Some(live) if marks.newest > Time::MIN && live.since(marks.heard) >= rules.quiet => {
                let feeders = self.settings.feeders.iter().filter_map(Upstream::watermark);
                newest.max(feeders.fold(newest + live.since(marks.heard), Time::min))
            }
            _ => match &self.partitions {
                Some(partitions) if epoch.flush != Flush::EndOfInput => {
                    before(partitions.lowest(), rules.wait).max(AT_THE_END)
                }
                _ => newest,
            },
        }
    }

    /// Firing later deadlines than this in one commit could wake or release too much.
    fn horizon(&self) -> Time {
        let (rules, status) = (&self.policy.rules, &self.groups.status);
        let Some(grid) = rules.hopping().filter(|_| !rules.is_by_key) else {
            return status.horizon;
        };
        let hops = (RELEASES_AT_ONCE / status.stats.open_groups.max(1)) as u64;
        let span = Duration::from_millis(hops.saturating_mul(grid.hop() as u64));
        status.horizon.min(status.next_deadline + span)
    }

    /// Moves the step's own time at the end of a pass, as far as one commit should release.
    fn move_on(&mut self, epoch: &mut Epoch, has_items: bool) {
        // A shutdown has only this one epoch.
        let horizon = match epoch.flush {
            Flush::Volatile => Time::NEVER,
            _ => self.horizon(),
        };
        let target = self.target(epoch);
        self.marks.due = self.marks.due.max(target.min(horizon));
        if self.marks.due < target {
            (epoch.flush, epoch.unfinished) = (Flush::Nothing, true);
            epoch.context.wakeup.ask_for_tick();
        }
        // A key whose watermark has waited is due at any time but this.
        let waits = self.marks.is_by_key && target == Time::MIN;
        self.groups.own_time = Some(if waits { Time::MIN } else { self.marks.due });

        let mut is_flushing = false;
        if epoch.flush == Flush::Everything && self.flushes_in_pages() {
            (epoch.flush, epoch.unfinished) = (Flush::Nothing, true);
            is_flushing = !has_items && self.groups.status.next_deadline > self.marks.due;
            self.groups.own_time = Some(if is_flushing { horizon } else { self.marks.due });
        }
        self.policy.is_flushing.store(is_flushing, Relaxed);
    }

    /// Whether a flush would multiply the groups into too many windows for one commit. Their
    /// deadlines are then run out ahead of the watermark, unless that would drop what updates need.
    fn flushes_in_pages(&self) -> bool {
        let (rules, groups) = (&self.policy.rules, self.groups.status.stats.open_groups);
        let overlap = rules.hopping().map_or(0, |grid| grid.overlap() as usize);
        !rules.is_by_key
            && rules.updates_for.is_zero()
            && groups.saturating_mul(overlap) > RELEASES_AT_ONCE
    }

    /// Asks for the epochs in which silence is noticed.
    fn plan(&self, epoch: &mut Epoch) {
        let (rules, marks, status) = (&self.policy.rules, &self.marks, &self.groups.status);
        if self.partitions.as_ref().is_some_and(Partitions::is_waiting) {
            epoch.upcoming.tick = epoch.upcoming.tick.min(epoch.now + TICK);
        }
        let counts = !self.settings.awaits_end && self.settings.own.delay != Duration::MAX;
        let Some(clock) = self.clock.as_ref().filter(|_| counts && marks.next > 0) else {
            return;
        };
        let mut tick = epoch.now + TICK;
        if status.stats.open_groups > 0 {
            let ahead = status.next_deadline.since(before(marks.newest, rules.wait));
            let reading = match rules.is_by_key {
                true => status.next_deadline,
                false => marks.heard + ahead.max(rules.quiet),
            };
            let time = clock.time_of(reading, rules.quiet, epoch.now);
            // It may be overdue and still wait, for a step that feeds this one.
            let time = if time <= epoch.now { tick } else { time };
            epoch.upcoming.deadline = epoch.upcoming.deadline.min(time);
            tick = tick.min(time);
        }
        epoch.upcoming.tick = epoch.upcoming.tick.min(tick);
    }

    async fn gather(
        &mut self,
        mut items: Vec<Stamped<T>>,
        epoch: &mut Epoch,
    ) -> Result<Results<T, K, F::Output>, Error> {
        self.refuser.readmit(&mut items, epoch);
        if let Some(clock) = &mut self.clock {
            let follows_windows = !self.marks.is_by_key && !self.settings.feeders.is_empty();
            let is_behind = epoch.has_backlog
                || (epoch.awaits_windows && follows_windows)
                || epoch.context.turns_senders_away();
            let read = match is_behind {
                true => Time::MIN,
                false => epoch.deadline_limit(),
            };
            clock.observe(epoch.now, read, epoch.transit);
            self.marks.live = clock.reading;
        }
        let was = (self.marks.newest, self.marks.due);
        if let Some(partitions) = &mut self.partitions {
            partitions.discover(epoch.now);
        }
        let (taken, timeline) = self.take(items, epoch);
        if let Some(partitions) = self.partitions.as_mut().filter(|_| epoch.is_drained()) {
            partitions.observe(epoch.now, epoch.deadline_limit());
        }
        self.move_on(epoch, !taken.is_empty());
        let written = epoch.writes.bytes();
        let happenings = self.groups.run(taken, epoch).await?;

        // Silence that changes no group is not worth a commit.
        let is_silence = self.clock.is_some() && !self.settings.awaits_end;
        let has_moved = !is_silence && was != (self.marks.newest, self.marks.due);
        let has_changed = has_moved || !timeline.items.is_empty() || epoch.writes.bytes() > written;
        if let Some(space) = self.space.filter(|_| has_changed) {
            let entry = codec::own_entry(MARKS, &self.marks);
            epoch.writes.record.put(space.key(0u8), &entry);
        }
        let watermark = self.marks.watermark();
        let is_unused = self.groups.status.stats.open_groups == 0 && watermark.is_none();
        (self.settings.own).set_watermark(if is_unused {
            Time::NEVER
        } else {
            self.marks.due
        });
        if let Some(step) = (epoch.admin.stats.as_mut()).and_then(|it| it.steps.last_mut()) {
            step.watermark = watermark;
        }
        self.plan(epoch);
        if !self.policy.rules.updates_for.is_zero() {
            let weights = happenings
                .iter()
                .filter_map(|(_, happening)| match happening {
                    Happening::Release(release) => Some(weigh(&release.body) + RELEASE_BYTES),
                    _ => None,
                });
            self.largest = self.largest.max(weights.max());
        }
        Ok(timeline.put_in_order::<T, K, F>(happenings, epoch.now, &mut self.deferred.parts))
    }
}

async fn has_entries(context: &ChainContext, step: &str) -> Result<bool, Error> {
    let mut found = false;
    if let Some(space) = context.claim(step, Role::Groups).await? {
        context.persistence.scan(space, 0, |_, _| {
            found = true;
            Ok(false)
        })?;
    }
    Ok(found)
}

impl<T: Data, K: Key, F: Combine<T>> Stage<T, Happening<T, K, Windowed<F::Output>>>
    for WindowStage<T, K, F>
{
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.start(context))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Results<T, K, F::Output>> {
        Box::pin(self.gather(items, epoch))
    }
}
