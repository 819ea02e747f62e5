//! The store as it stood at one commit, read without writing to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::ControlFlow;

use heed::{RoTxn, WithoutTls};

use super::journal::Journal;
use super::{Tables, access};
use crate::store::{EntryKey, Snapshot, StoreError, Visitor};

pub(super) struct LmdbSnapshot {
    txn: RoTxn<'static, WithoutTls>,
    tables: Tables,
    /// What the journal does to each entry.
    journal: BTreeMap<EntryKey, Change>,
    /// Keeps the file from being replaced by a compacted copy.
    pub lock: Option<File>,
}

struct Change {
    replaces: bool,
    /// None if the entry ends up deleted.
    bytes: Option<Vec<u8>>,
}

impl LmdbSnapshot {
    pub fn of(tables: &Tables) -> Result<Self, StoreError> {
        let txn = tables.env.clone().static_read_txn().map_err(access)?;
        let journal = Journal::read(tables.journal, &txn)?;
        let changes = journal.entries().map(|folded| {
            let bytes = (!folded.is_deleted()).then(|| Vec::from_iter(folded.pieces()).concat());
            let replaces = folded.replaces;
            (folded.key, Change { replaces, bytes })
        });
        Ok(Self {
            journal: changes.collect(),
            txn,
            tables: tables.clone(),
            lock: None,
        })
    }
}

impl Snapshot for LmdbSnapshot {
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let mut changes = self.journal.range(from..).peekable();
        let mut visit = |key, stored: &[u8], change: Option<&Change>| match change {
            None => visit(key, stored),
            Some(Change { bytes: None, .. }) => ControlFlow::Continue(()),
            Some(Change {
                replaces: true,
                bytes: Some(bytes),
            }) => visit(key, bytes),
            Some(Change {
                replaces: false,
                bytes: Some(bytes),
            }) => visit(key, &[stored, bytes].concat()),
        };
        let flow = self.tables.scan(&self.txn, from, &mut |key, stored| {
            while let Some((new, change)) = changes.next_if(|(changed, _)| **changed < key) {
                visit(*new, &[], Some(change))?;
            }
            visit(
                key,
                stored,
                changes
                    .next_if(|(changed, _)| **changed == key)
                    .map(|(_, change)| change),
            )
        })?;
        if flow.is_continue() {
            let _ = changes.try_for_each(|(new, change)| visit(*new, &[], Some(change)));
        }
        Ok(())
    }
}
