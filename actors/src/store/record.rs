//! The log's unit: a list of changes to entries, stored all or nothing.

use super::error::StoreError;

/// Names an entry. Entries sort by space, then by id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey {
    /// The collection that it belongs to, such as one aggregator's open groups.
    pub space: u32,
    /// Its place in that collection.
    pub id: u128,
}

impl EntryKey {
    pub(super) const LENGTH: usize = 20;

    pub(super) fn to_bytes(self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..4].copy_from_slice(&self.space.to_be_bytes());
        bytes[4..].copy_from_slice(&self.id.to_be_bytes());
        bytes
    }

    pub(super) fn successor(self) -> Option<Self> {
        let (id, carry) = self.id.overflowing_add(1);
        let space = self.space.checked_add(carry.into())?;
        Some(Self { space, id })
    }

    /// The key at the start of `bytes`, and what follows it.
    pub(super) fn split_from(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (space, rest) = bytes.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        Some((
            Self {
                space: u32::from_be_bytes(*space),
                id: u128::from_be_bytes(*id),
            },
            rest,
        ))
    }
}

/// One change to an entry. These three are the stored format, so a [`Store`](super::Store) can
/// rely on there being no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    /// Sets the entry to these bytes.
    Put(&'a [u8]),
    /// Adds these bytes to the end of the entry, which may be new.
    Append(&'a [u8]),
    /// Removes the entry, if there is one.
    Delete,
}

pub(super) const PUT: u8 = 1;
pub(super) const APPEND: u8 = 2;
pub(super) const DELETE: u8 = 3;
/// Only an LMDB store's own log has these. The value is a row number, and the entry's changes in
/// the rows below it are in the table of entries.
pub(super) const CHECKPOINTED: u8 = 4;

/// What comes before a change's bytes.
pub(super) struct Header {
    pub kind: u8,
    pub key: EntryKey,
    pub length: usize,
}

impl Header {
    pub const LENGTH: usize = 1 + EntryKey::LENGTH + 4;

    pub fn read([kind, rest @ ..]: &[u8; Self::LENGTH]) -> Option<Self> {
        let (key, length) = EntryKey::split_from(rest)?;
        let (kind, length) = (*kind, u32::from_le_bytes(*length.first_chunk()?) as usize);
        (PUT..=CHECKPOINTED)
            .contains(&kind)
            .then_some(Self { kind, key, length })
    }

    fn operation<'a>(&self, value: &'a [u8]) -> Option<Operation<'a>> {
        match self.kind {
            PUT => Some(Operation::Put(value)),
            APPEND => Some(Operation::Append(value)),
            DELETE => Some(Operation::Delete),
            _ => None,
        }
    }
}

pub(super) fn unreadable() -> StoreError {
    StoreError::Damaged("a record of the log is unreadable".into())
}

const MOST_ROOM: usize = 16 << 20;

/// Changes to entries, in order. Two records joined end to end are a record.
#[derive(Clone, Debug, Default)]
pub struct Record(Vec<u8>);

impl Record {
    /// The record that [`as_bytes`](Self::as_bytes) gave these bytes for.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// Its stored form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Its changes, in order.
    pub fn operations(
        &self,
    ) -> impl Iterator<Item = Result<(EntryKey, Operation<'_>), StoreError>> {
        let mut bytes = self.as_bytes();
        std::iter::from_fn(move || {
            let whole = Some(std::mem::take(&mut bytes)).filter(|bytes| !bytes.is_empty())?;
            let change = whole.split_first_chunk().and_then(|(header, rest)| {
                let header = Header::read(header)?;
                let value;
                (value, bytes) = rest.split_at_checked(header.length)?;
                Some((header.key, header.operation(value)?))
            });
            Some(change.ok_or_else(unreadable))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the change that sets an entry to `value`.
    pub fn put(&mut self, key: EntryKey, value: &[u8]) {
        self.push(PUT, key, value);
    }

    pub(crate) fn append(&mut self, key: EntryKey, value: &[u8]) {
        self.push(APPEND, key, value);
    }

    /// Adds the change that removes an entry.
    pub fn delete(&mut self, key: EntryKey) {
        self.push(DELETE, key, &[]);
    }

    /// An empty record with room for a little more than `bytes`, which spares the copies of growing.
    pub(crate) fn with_room(bytes: usize) -> Self {
        Self(Vec::with_capacity((bytes + bytes / 4).min(MOST_ROOM)))
    }

    /// Leaves an empty record with room for as much again.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_room(self.0.len()))
    }

    /// Adds the changes of a later record.
    pub(crate) fn extend(&mut self, later: Self) {
        if self.is_empty() && self.0.capacity() <= later.0.capacity() {
            *self = later;
        } else {
            self.0.extend_from_slice(&later.0);
        }
    }

    pub(super) fn push(&mut self, kind: u8, key: EntryKey, value: &[u8]) {
        let (value, rest) = value.split_at(value.len().min(u32::MAX as usize));
        self.0.push(kind);
        self.0.extend_from_slice(&key.to_bytes());
        self.0
            .extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.0.extend_from_slice(value);
        if !rest.is_empty() {
            self.push(APPEND, key, rest);
        }
    }
}
