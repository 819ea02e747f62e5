//! A supervisor's active groups: their actors, found by key and by deadline, and their next mail.
//!
//! A key keeps its slot from its first mail until its actor reports that no group is open. All of
//! a key's items in a round are one mail, and an actor is stopped only between rounds. So no mail
//! can be waiting for an actor that has stopped.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr};
use hashbrown::HashTable;

use super::actor::{GroupActor, GroupReport, Items, Lifecycle, Mail, ShardContext};
use super::command::GroupCommand;
use super::deadline_index::DeadlineIndex;
use super::machine::{GroupMeta, Machine};
use super::passivated::Passivated;
use super::policy::Policy;
use super::shard_state::Envelope;
use crate::Time;
use crate::budget::Generations;
use crate::fingerprint::Fingerprint;

/// Actors whose group has closed wait for another key, up to this many: starting one costs several
/// times as much as a message to it.
const SPARE_ACTORS: usize = 4096;
/// Actors get their mail this many at a time, so that each runs while it is still in the cache.
const WAVE: usize = 256;
/// The room that a mail makes at its second item.
const SEVERAL_ITEMS: usize = 10;
/// Activating a group reads all of it. So a large one stays active until it has been idle for a
/// second for each this many bytes, which keeps that reading a small share of the time.
const BYTES_FOR_AN_IDLE_SECOND: usize = 8 << 20;
const NO_MAIL: u32 = u32::MAX;

/// What is needed of a slot for each item. It is apart from the rest, to stay in the cache.
struct KeySlot<K> {
    key: Option<K>,
    print: Fingerprint,
    /// The number of its mail in this round.
    mail: u32,
}

struct ActorSlot<P: Policy> {
    /// None until its first mail, and once it has been stopped.
    actor: Option<Addr<GroupActor<P>>>,
    /// As of its last report, and so as it is in the deadline index.
    group: Option<GroupMeta>,
    /// Of that report.
    generation: u64,
}

impl<P: Policy> ActorSlot<P> {
    fn stop(&mut self) {
        if let Some(actor) = self.actor.take() {
            actor.do_send(Lifecycle::Stop);
        }
    }
}

pub(super) struct GroupTable<P: Policy> {
    context: Rc<ShardContext<P>>,
    keys: Vec<KeySlot<P::Key>>,
    actors: Vec<ActorSlot<P>>,
    by_key: HashTable<u32>,
    by_deadline: DeadlineIndex,
    /// This round's mail that has not been sent, and how much has been.
    outgoing: VecDeque<(u32, Mail<P>)>,
    sent: u32,
    /// Slots whose actor waits for a key, and slots that have no actor.
    spare: Vec<u32>,
    vacant: Vec<u32>,
    generations: Generations,
    /// The next slot to be considered for passivation.
    hand: usize,
    /// The memory that the groups take, and how many take less than each power of two.
    bytes: usize,
    by_size: [u32; usize::BITS as usize + 1],
    /// From this size a group is large. For each that is: until when it stays active.
    large_from: usize,
    large: HashMap<u32, Instant>,
    /// How many actors were replaced after a panic.
    pub restarts: u64,
}

fn size_class(bytes: usize) -> usize {
    (usize::BITS - bytes.leading_zeros()) as usize
}

impl<P: Policy> GroupTable<P> {
    pub fn new(context: Rc<ShardContext<P>>, generations: Generations, large_from: usize) -> Self {
        Self {
            context,
            keys: Vec::new(),
            actors: Vec::new(),
            by_key: HashTable::new(),
            by_deadline: DeadlineIndex::default(),
            outgoing: VecDeque::new(),
            sent: 0,
            spare: Vec::new(),
            vacant: Vec::new(),
            generations,
            hand: 0,
            bytes: 0,
            by_size: [0; _],
            large_from,
            large: HashMap::new(),
            restarts: 0,
        }
    }

    /// How many slots have a key.
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn slots(&self) -> usize {
        self.actors.len()
    }

    pub fn next_deadline(&self) -> Time {
        self.by_deadline.earliest()
    }

    /// The memory of the groups that could be passivated.
    pub fn passivatable_bytes(&self) -> usize {
        let kept = (self.large.keys()).filter(|slot| self.stays_active(**slot));
        let kept = kept.filter_map(|slot| self.actors[*slot as usize].group);
        self.bytes - kept.map(|group| group.bytes).sum::<usize>()
    }

    fn stays_active(&self, slot: u32) -> bool {
        (self.large.get(&slot)).is_some_and(|until| Instant::now() < *until)
    }

    pub fn largest_group(&self) -> usize {
        let class = self.by_size.iter().rposition(|groups| *groups > 0);
        class.map_or(0, |class| 1 << class)
    }

    #[inline(always)]
    pub fn find(&self, key: &P::Key, print: Fingerprint) -> Option<u32> {
        let has_key = |slot: &u32| self.keys[*slot as usize].key.as_ref() == Some(key);
        self.by_key.find(print.for_table(), has_key).copied()
    }

    pub fn is_resting(&self, slot: u32) -> bool {
        (self.actors[slot as usize].group).is_some_and(|group| group.is_resting)
    }

    /// The groups from this slot upward, but for those that rest.
    pub fn groups(&self, from: usize) -> impl Iterator<Item = (u32, &GroupMeta)> {
        let slots = (from as u32..).zip(self.actors.get(from..).unwrap_or_default());
        slots
            .filter_map(|(number, slot)| Some((number, slot.group.as_ref()?)))
            .filter(|(_, group)| !group.is_resting)
    }

    /// Gives the key to an actor that has none, with its mail in this round.
    pub fn assign(&mut self, key: P::Key, print: Fingerprint) -> u32 {
        let slot = self.occupy(key.clone(), print);
        self.new_mail(slot, Some((key, print)), Items::new(), None);
        slot
    }

    /// Adds the item to the actor's mail in this round.
    #[inline(always)]
    pub fn post(&mut self, slot: u32, item: Envelope<P::Item>) {
        self.call(slot, None);
        let mail = self.keys[slot as usize].mail;
        let items = &mut self.outgoing[(mail - self.sent) as usize].1.items;
        if items.len() == 1 {
            items.grow(SEVERAL_ITEMS);
        }
        items.push(item);
    }

    /// Gives the actor a mail with no items, unless it has one in this round.
    #[inline]
    pub fn call(&mut self, slot: u32, command: Option<GroupCommand>) {
        if self.keys[slot as usize].mail == NO_MAIL {
            self.new_mail(slot, None, Items::new(), command);
        }
    }

    /// Calls the actors whose group is due or is to be flushed.
    pub fn call_due(&mut self, due: Time, flush_below: u64) {
        let due = self.by_deadline.iter().take_while(|(time, _)| *time <= due);
        let mut slots: Vec<_> = due.map(|(_, slot)| *slot as u32).collect();
        if flush_below > 0 {
            let flushed = self.groups(0).filter(|(_, it)| it.number < flush_below);
            slots.extend(flushed.map(|(slot, _)| slot));
        }
        slots.into_iter().for_each(|slot| self.call(slot, None));
    }

    #[inline]
    fn new_mail(
        &mut self,
        slot: u32,
        key: Option<(P::Key, Fingerprint)>,
        items: Items<P::Item>,
        command: Option<GroupCommand>,
    ) {
        self.keys[slot as usize].mail = self.sent + self.outgoing.len() as u32;
        let mail = Mail {
            key,
            items,
            command,
        };
        self.outgoing.push_back((slot, mail));
    }

    pub fn has_mail(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// The keys in the next wave that have no group yet.
    pub fn new_keys_of_wave(&self) -> impl Iterator<Item = Fingerprint> {
        let wave = self.outgoing.iter().take(WAVE);
        wave.filter_map(|(_, mail)| Some(mail.key.as_ref()?.1))
    }

    /// Sends the next few actors their mail, and says how many.
    pub fn send_wave(&mut self) -> usize {
        let wave = self.outgoing.len().min(WAVE);
        for (slot, mail) in self.outgoing.drain(..wave) {
            let start = || GroupActor::new(self.context.clone(), slot).start();
            (self.actors[slot as usize].actor.get_or_insert_with(start)).do_send(mail);
        }
        self.sent = match self.outgoing.is_empty() {
            true => 0,
            false => self.sent + wave as u32,
        };
        wave
    }

    #[inline]
    pub fn take_report(&mut self, slot: u32, report: GroupReport<P>) {
        self.keys[slot as usize].mail = NO_MAIL;
        match report {
            GroupReport::Open(group) => self.update(slot, Some(group)),
            GroupReport::Closed => self.free(slot),
            GroupReport::Panicked(rest) => {
                tracing::error!(
                    aggregator = self.context.config.name,
                    "an item caused a panic; its group has a new actor"
                );
                let (machine, items) = *rest;
                self.restarts += 1;
                self.actors[slot as usize].actor = None;
                self.tell(slot, Lifecycle::Adopt(Box::new(machine)));
                self.new_mail(slot, None, items, None);
            }
        }
    }

    /// Gives an actor to a group that comes from the store.
    pub fn activate(&mut self, machine: Machine<P>) -> u32 {
        let slot = self.occupy(machine.key.clone(), machine.print);
        self.update(slot, machine.meta());
        self.tell(slot, Lifecycle::Adopt(Box::new(machine)));
        slot
    }

    /// Takes their actors from about `bytes` of groups whose changes are all committed, going
    /// round the slots.
    pub fn passivate(&mut self, mut bytes: usize) -> Vec<Passivated> {
        let mut passivated = Vec::new();
        for _ in 0..self.actors.len() {
            if bytes == 0 {
                break;
            }
            let slot = self.hand;
            self.hand = (slot + 1) % self.actors.len();
            if let Some(group) = self.actors[slot].group
                && self.generations.is_committed(self.actors[slot].generation)
                && !(group.bytes >= self.large_from && self.stays_active(slot as u32))
            {
                bytes = bytes.saturating_sub(group.bytes);
                passivated.push(Passivated::new(self.keys[slot].print, group));
                self.tell(slot as u32, Lifecycle::Passivate);
                self.free(slot as u32);
            }
        }
        passivated
    }

    fn tell(&mut self, slot: u32, message: Lifecycle<P>) {
        let start = || GroupActor::new(self.context.clone(), slot).start();
        (self.actors[slot as usize].actor.get_or_insert_with(start)).do_send(message);
    }

    #[inline]
    fn occupy(&mut self, key: P::Key, print: Fingerprint) -> u32 {
        let slot = self.spare.pop().or_else(|| self.vacant.pop());
        let slot = slot.unwrap_or_else(|| self.add_slot());
        let own = &mut self.keys[slot as usize];
        (own.key, own.print) = (Some(key), print);
        let hash_of = |slot: &u32| self.keys[*slot as usize].print.for_table();
        self.by_key.insert_unique(print.for_table(), slot, hash_of);
        slot
    }

    fn add_slot(&mut self) -> u32 {
        self.keys.push(KeySlot {
            key: None,
            print: Fingerprint::default(),
            mail: NO_MAIL,
        });
        self.actors.push(ActorSlot {
            actor: None,
            group: None,
            generation: 0,
        });
        self.actors.len() as u32 - 1
    }

    #[inline]
    fn free(&mut self, slot: u32) {
        self.update(slot, None);
        let own = &mut self.keys[slot as usize];
        own.key = None;
        if let Ok(entry) = (self.by_key).find_entry(own.print.for_table(), |other| *other == slot) {
            entry.remove();
        }
        if self.spare.len() < SPARE_ACTORS {
            self.spare.push(slot);
        } else {
            self.actors[slot as usize].stop();
            self.vacant.push(slot);
        }
    }

    #[inline]
    fn update(&mut self, slot: u32, group: Option<GroupMeta>) {
        let own = &mut self.actors[slot as usize];
        let before = std::mem::replace(&mut own.group, group);
        own.generation = self.generations.current();
        if let Some(GroupMeta { bytes, .. }) = before {
            self.bytes -= bytes;
            self.by_size[size_class(bytes)] -= 1;
            if bytes >= self.large_from {
                self.large.remove(&slot);
            }
        }
        if let Some(GroupMeta { bytes, .. }) = group {
            self.bytes += bytes;
            self.by_size[size_class(bytes)] += 1;
            if bytes >= self.large_from {
                let idle = Duration::from_secs(1 + (bytes / BYTES_FOR_AN_IDLE_SECOND) as u64);
                self.large.insert(slot, Instant::now() + idle);
            }
        }
        let deadline_of = |group: Option<GroupMeta>| group.map_or(Time::NEVER, |it| it.deadline);
        let (indexed, deadline) = (deadline_of(before), deadline_of(group));
        if indexed != deadline && indexed != Time::NEVER {
            self.by_deadline.remove((indexed, slot.into()));
        }
        if indexed != deadline && deadline != Time::NEVER {
            self.by_deadline.insert((deadline, slot.into()));
        }
    }
}

impl<P: Policy> Drop for GroupTable<P> {
    /// A pending timer would keep an actor alive after its address is gone.
    fn drop(&mut self) {
        self.actors.iter_mut().for_each(ActorSlot::stop);
    }
}
