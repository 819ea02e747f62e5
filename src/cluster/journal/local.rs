//! A worker's copy of a partition. It only ever holds what the journal has committed.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use uuid::Uuid;

use super::frame::Mark;
use crate::StoreError;
use crate::store::{EntryKey, LmdbStore, MemoryStore, Record, Store};

/// Says how far the copy goes. It sorts after every entry of the engine's.
const MARK: EntryKey = EntryKey {
    space: u32::MAX,
    id: 0,
};

pub(super) struct Local(pub Box<dyn Store>);

impl Local {
    /// The copy in `directory` if that can be used, and otherwise an empty one.
    pub fn open(directory: Option<&Path>) -> Result<Self, StoreError> {
        // Looking up the mark reads the copy's whole log, which finds damage in it.
        let open = |directory| {
            let local = Self(Box::new(LmdbStore::open(directory)?));
            local.mark().map(|_| local)
        };
        match directory.map(open) {
            Some(Err(StoreError::Damaged(cause))) => {
                tracing::warn!(cause, "replacing a damaged copy from the journal");
                Self::empty(directory)
            }
            Some(local) => local,
            None => Self::empty(None),
        }
    }

    pub fn empty(directory: Option<&Path>) -> Result<Self, StoreError> {
        let Some(directory) = directory else {
            return Ok(Self(Box::new(MemoryStore::default())));
        };
        discard(directory)?;
        Ok(Self(Box::new(LmdbStore::open(directory)?)))
    }

    pub fn mark(&self) -> Result<Option<Mark>, StoreError> {
        let mut mark = None;
        self.0.scan(MARK, &mut |_, value| {
            mark = value.split_first_chunk().and_then(|(sequence, term)| {
                Some(Mark {
                    sequence: u64::from_be_bytes(*sequence),
                    term: Uuid::from_slice(term).ok()?,
                })
            });
            ControlFlow::Break(())
        })?;
        Ok(mark)
    }

    /// Takes the records, which bring the copy up to `mark`. Without a mark the
    /// copy is not yet whole, and a later owner starts afresh.
    pub fn save(&self, records: &mut Vec<Record>, mark: Option<Mark>) -> Result<(), StoreError> {
        if !records.is_empty() {
            records.extend(mark.map(record_of));
            self.0.append(&std::mem::take(records))?;
        }
        Ok(())
    }

    /// A record that sets about `bytes` of entries from `from` upward, and the key after those.
    pub fn slice(
        &self,
        from: EntryKey,
        bytes: usize,
    ) -> Result<(Record, Option<EntryKey>), StoreError> {
        let (mut record, mut rest) = (Record::default(), None);
        self.0.scan(from, &mut |key, value| {
            if key == MARK {
                return ControlFlow::Break(());
            }
            if record.as_bytes().len() >= bytes {
                rest = Some(key);
                return ControlFlow::Break(());
            }
            record.put(key, value);
            ControlFlow::Continue(())
        })?;
        Ok((record, rest))
    }
}

fn record_of(Mark { sequence, term }: Mark) -> Record {
    let (mut record, parts) = (
        Record::default(),
        [&sequence.to_be_bytes(), &term.as_bytes()[..]],
    );
    record.put(MARK, &parts.concat());
    record
}

/// Deletes a copy, if there is one.
pub(in crate::cluster) fn discard(directory: &Path) -> Result<(), StoreError> {
    match std::fs::remove_dir_all(directory) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(StoreError::Access(format!(
            "{}: {cause}",
            directory.display()
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_is_opened_again_knows_how_far_it_goes() {
        let (directory, term) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
        let mark = |sequence| Mark { sequence, term };
        let local = Local::open(Some(directory.path())).unwrap();
        (local.save(&mut vec![Record::default()], Some(mark(3)))).unwrap();
        local.0.append(&[record_of(mark(8))]).unwrap();
        drop(local);
        let local = Local::open(Some(directory.path())).unwrap();
        assert_eq!(local.mark(), Ok(Some(mark(8))));
    }
}
