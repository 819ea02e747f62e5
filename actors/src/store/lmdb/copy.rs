//! Copies of a store: backups, and the smaller file that replaces a grown one.

use std::fs::{self, File};
use std::path::Path;

use heed::CompactionOption;

use super::open::{self, DATA_FILE, failed_in};
use super::{LmdbStore, Tables};
use crate::store::{Store, StoreError};

/// A copy has this name until it is whole and synced.
const UNFINISHED: &str = "data.mdb.unfinished";

impl LmdbStore {
    /// Copies the store in `directory` into the new or empty directory `to`, as it stands at one
    /// commit. Another process's engine may be running on it. The copy opens like any store.
    pub fn back_up_directory(
        directory: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> Result<(), StoreError> {
        let (tables, _lock) = open::for_reading(directory.as_ref())?;
        tables.back_up(to.as_ref())
    }

    /// Gives the free space in the store's file back to the system, and returns the file's length
    /// before and after. It needs room for a copy of what is in use, and no engine may be running.
    pub fn shrink(directory: impl AsRef<Path>) -> Result<(u64, u64), StoreError> {
        let directory = directory.as_ref();
        let failed = |cause| failed_in(directory, cause);
        let data = open::existing_data(directory)?;
        let store = Self::open(directory)?;
        data.try_lock()
            .map_err(|_| StoreError::InUse(directory.into()))?;
        let before = data.metadata().map_err(failed)?.len();
        store.compact()?;
        store.tables.copy_into(directory)?;
        let Self { tables, _lock, .. } = store;
        drop(tables);
        finish_copy(directory).map_err(failed)?;
        Ok((
            before,
            fs::metadata(directory.join(DATA_FILE))
                .map_err(failed)?
                .len(),
        ))
    }
}

impl Tables {
    pub(super) fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        let failed = |cause| failed_in(to, cause);
        fs::create_dir_all(to).map_err(failed)?;
        if fs::read_dir(to).map_err(failed)?.next().is_some() {
            return Err(failed_in(to, "a backup needs a new or empty directory"));
        }
        // Marked first, so that a backup which was cut short is refused, and not taken for a new store.
        let mark = fs::write(to.join(open::LOCK_FILE), open::MARK);
        mark.map_err(failed)?;
        self.copy_into(to)?;
        finish_copy(to).map_err(failed)
    }

    fn copy_into(&self, directory: &Path) -> Result<(), StoreError> {
        let path = directory.join(UNFINISHED);
        let copy = || -> heed::Result<()> {
            let mut file = File::create(&path)?;
            file.set_permissions(self.env.try_clone_inner_file()?.metadata()?.permissions())?;
            self.env
                .copy_to_file(&mut file, CompactionOption::Enabled)?;
            Ok(file.sync_all()?)
        };
        copy().map_err(|cause| {
            let _ = fs::remove_file(&path);
            failed_in(directory, cause)
        })
    }
}

fn finish_copy(directory: &Path) -> std::io::Result<()> {
    fs::rename(directory.join(UNFINISHED), directory.join(DATA_FILE))?;
    open::sync_names(directory)
}
