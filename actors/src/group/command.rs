//! What an operator asks of single groups, and what comes of it.

use std::ops::Range;
use std::time::Duration;

use uuid::Uuid;

use super::open_group::OpenGroup;
use super::unreadable::Unreadable;
use crate::{Code, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupCommand {
    Release,
    Discard,
    /// For a group that rests. The others pass over such a group.
    Forget,
    List,
    Show,
    /// The shard holds the [`KeyAction`], which would make every mail larger.
    ByKey,
}

/// What a program asks of a key's group. Unlike an operator, it never finds one that is overdue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyAction {
    Peek,
    Release,
    Cancel,
    Extend(Duration),
}

/// Which of a shard's active groups are listed.
#[derive(Clone)]
pub(crate) enum Listing {
    Oldest(usize),
    /// Those in these slots of its table. A group keeps its slot for as long as it is active.
    Slots(Range<usize>),
}

/// One pass's commands for one aggregator. Every shard gets all of them.
#[derive(Clone)]
pub(crate) struct GroupCommands<K> {
    /// A passivated group is activated first, even if its key has no command.
    pub by_key: Vec<(K, Option<GroupCommand>)>,
    /// Passivated groups to be set aside, since their keys cannot be read.
    pub keyless: Vec<u64>,
    /// For active groups only.
    pub by_id: Vec<(Uuid, GroupCommand)>,
    pub list: Option<Listing>,
    pub key_action: Option<KeyAction>,
    /// Asks whether this key is remembered as closed.
    pub lateness_of: Option<K>,
    /// Closed keys, each with the caller's number for it.
    pub forget: Vec<(usize, K)>,
}

impl<K: Key> GroupCommands<K> {
    /// Adds a command for a group that was found in the store.
    pub fn add(&mut self, group: &OpenGroup, command: Option<GroupCommand>) {
        match group.key() {
            Ok(key) => self.by_key.push((key, command)),
            Err(_) => self.keyless.push(group.number),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
            && self.keyless.is_empty()
            && self.by_id.is_empty()
            && self.list.is_none()
            && self.lateness_of.is_none()
            && self.forget.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct CommandResults {
    /// The groups that were released or discarded, and the numbers of the keys that were forgotten.
    pub closed: Vec<Uuid>,
    pub forgotten: Vec<usize>,
    pub discarded_items: u64,
    /// As they are encoded.
    pub discarded_keys: Vec<Vec<u8>>,
    pub lateness: Option<Code>,
    pub listed: Vec<OpenGroup>,
    /// Passivated groups that were needed, and are to become dead letters.
    pub unreadable: Vec<Unreadable>,
    /// There are slots past those that were listed.
    pub more_slots: bool,
}

impl CommandResults {
    pub fn add(&mut self, more: Self) {
        self.closed.extend(more.closed);
        self.forgotten.extend(more.forgotten);
        self.discarded_items += more.discarded_items;
        self.discarded_keys.extend(more.discarded_keys);
        self.lateness = self.lateness.or(more.lateness);
        self.listed.extend(more.listed);
        self.unreadable.extend(more.unreadable);
        self.more_slots |= more.more_slots;
    }
}
