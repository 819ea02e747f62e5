//! What the whole journal does to each entry, read in place.

use std::io::Read;

use heed::RoTxn;

use super::{Table, access, rows};
use crate::store::record::{Header, unreadable};
use crate::store::{EntryKey, Operation, StoreError};

type Change<'a> = (EntryKey, Operation<'a>);

/// In order of key, and then of commit. A change that spans rows goes on as appends.
pub(super) struct Journal<'a>(Vec<Change<'a>>);

/// One entry's net change. What came and went within the journal is not in it.
pub(super) struct Folded<'a> {
    pub key: EntryKey,
    pub replaces: bool,
    changes: &'a [Change<'a>],
}

impl<'a> Journal<'a> {
    pub fn read(table: Table, txn: &'a RoTxn) -> Result<Self, StoreError> {
        let mut rows = table.iter(txn).map_err(access)?.map(|row| {
            let (key, row) = row.map_err(access)?;
            rows::read(key, row)
        });
        let mut changes = Vec::new();
        while let Some(mut row) = rows.next().transpose()? {
            let mut next_row = || rows.next().unwrap_or_else(|| Err(unreadable()));
            while !row.is_empty() {
                let (mut header, mut filled) = ([0; Header::LENGTH], 0);
                loop {
                    filled += row.read(&mut header[filled..]).map_err(access)?;
                    if filled == Header::LENGTH {
                        break;
                    }
                    row = next_row()?;
                }
                let header = Header::read(&header).ok_or_else(unreadable)?;
                let mut piece;
                (piece, row) = row.split_at(header.length.min(row.len()));
                changes.push((header.key, header.operation(piece)));
                let mut left = header.length - piece.len();
                while left > 0 {
                    row = next_row()?;
                    (piece, row) = row.split_at(left.min(row.len()));
                    changes.push((header.key, Operation::Append(piece)));
                    left -= piece.len();
                }
            }
        }
        changes.sort_by_key(|(key, _)| *key);
        Ok(Self(changes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = Folded<'_>> {
        self.0.chunk_by(|a, b| a.0 == b.0).map(|changes| {
            let replacement = (changes.iter())
                .rposition(|(_, operation)| !matches!(operation, Operation::Append(_)));
            Folded {
                key: changes[0].0,
                replaces: replacement.is_some(),
                changes: &changes[replacement.unwrap_or(0)..],
            }
        })
    }
}

impl<'a> Folded<'a> {
    pub fn is_deleted(&self) -> bool {
        self.pieces().next().is_none()
    }

    pub fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        (self.changes.iter()).filter_map(|(_, operation)| match operation {
            Operation::Put(piece) | Operation::Append(piece) => Some(*piece),
            Operation::Delete => None,
        })
    }
}
