//! Reading entries as one transaction sees them: the table, with the log's changes applied.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::ops::ControlFlow;
use std::sync::Arc;

use heed::{RoTxn, WithoutTls};

use super::index::{Changes, LogIndex, Piece, missing_row};
use super::rows;
use super::tables::{Tables, access};
use crate::store::error::StoreError;
use crate::store::interface::{Snapshot, Visitor};
use crate::store::record::EntryKey;

pub(super) struct View<'a> {
    tables: &'a Tables,
    txn: &'a RoTxn<'a>,
    next_row: u64,
    /// The rows of the log that have passed their checksums.
    checked: HashMap<u64, &'a [u8], foldhash::fast::RandomState>,
}

impl<'a> View<'a> {
    /// `next_row` is that of an index which has advanced to `txn`.
    pub fn new(tables: &'a Tables, txn: &'a RoTxn<'a>, next_row: u64) -> Self {
        let checked = HashMap::default();
        Self {
            tables,
            txn,
            next_row,
            checked,
        }
    }

    pub fn piece(&mut self, piece: Piece) -> Result<&'a [u8], StoreError> {
        let row = match self.checked.entry(piece.row(self.next_row)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let key = new.key().to_be_bytes();
                let row = self.tables.log.get(self.txn, &key).map_err(access)?;
                *new.insert(rows::read(&key, row.ok_or_else(missing_row)?)?)
            }
        };
        let start = usize::from(piece.start);
        (row.get(start..start + usize::from(piece.length))).ok_or_else(missing_row)
    }

    /// Visits the entries in `range`, which includes its end, and says whether `visit` stopped the
    /// scan. `changed` is what the index has in that range.
    pub fn scan<'c>(
        &mut self,
        range: (EntryKey, Option<EntryKey>),
        changed: impl Iterator<Item = (EntryKey, &'c Changes)>,
        visit: &mut Visitor<'_>,
    ) -> Result<ControlFlow<()>, StoreError> {
        let (tables, txn) = (self.tables, self.txn);
        let (mut changed, mut failure, mut value) = (changed.peekable(), None, Vec::new());
        let mut visit_changed = |key, stored: &[u8], changes: &Changes, visit: &mut Visitor<'_>| {
            if changes.pieces.is_empty() {
                return ControlFlow::Continue(());
            }
            if let Err(error) = self.apply(stored, changes, &mut value) {
                failure = Some(error);
                return ControlFlow::Break(());
            }
            visit(key, &value)
        };
        let mut flow = tables.scan_entries(txn, range, &mut |key, stored| {
            while let Some((new, changes)) = changed.next_if(|(changed, _)| *changed < key) {
                visit_changed(new, &[], changes, visit)?;
            }
            match changed.next_if(|(changed, _)| *changed == key) {
                Some((_, changes)) => visit_changed(key, stored, changes, visit),
                None => visit(key, stored),
            }
        })?;
        if flow.is_continue() {
            flow = changed.try_for_each(|(new, changes)| visit_changed(new, &[], changes, visit));
        }
        failure.map_or(Ok(flow), Err)
    }

    fn apply(
        &mut self,
        stored: &[u8],
        changes: &Changes,
        value: &mut Vec<u8>,
    ) -> Result<(), StoreError> {
        let stored = if changes.replaces { &[] } else { stored };
        let lengths = changes.pieces.iter().map(|it| usize::from(it.length));
        value.clear();
        value.reserve(stored.len() + lengths.sum::<usize>());
        value.extend_from_slice(stored);
        for piece in &changes.pieces {
            value.extend_from_slice(self.piece(*piece)?);
        }
        Ok(())
    }
}

/// The store as it stood at one commit.
pub(super) struct LmdbSnapshot {
    /// Declared first, so that it ends before the tables are let go.
    txn: RoTxn<'static, WithoutTls>,
    tables: Arc<Tables>,
    index: LogIndex,
    /// Keeps the file from being replaced by a compacted copy.
    pub lock: Option<File>,
}

impl LmdbSnapshot {
    pub fn of(tables: Arc<Tables>) -> Result<Self, StoreError> {
        let txn = tables.env.clone().static_read_txn().map_err(access)?;
        let mut index = LogIndex::default();
        index.advance(&tables, &txn)?;
        Ok(Self {
            txn,
            tables,
            index,
            lock: None,
        })
    }
}

impl Snapshot for LmdbSnapshot {
    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        View::new(&self.tables, &self.txn, self.index.next_row())
            .scan((from, None), self.index.range(from), visit)
            .map(drop)
    }
}
