//! Copies of a store: backups, and the smaller file that replaces a grown one.

use std::fs::{self, File};
use std::path::Path;

use heed::CompactionOption;

use super::open::{self, DATA_FILE, failed_in};
use super::tables::Tables;
use crate::store::error::StoreError;

/// A copy has this name until it is whole and synced.
const UNFINISHED: &str = "data.mdb.unfinished";

pub(super) fn back_up(tables: &Tables, to: &Path) -> Result<(), StoreError> {
    let failed = |cause| failed_in(to, cause);
    open::create_directory(to).map_err(failed)?;
    if fs::read_dir(to).map_err(failed)?.next().is_some() {
        return Err(failed_in(to, "a backup needs a new or empty directory"));
    }
    // Marked first, so that a backup which was cut short is refused, and not taken for a new store.
    fs::write(to.join(open::LOCK_FILE), open::MARK).map_err(failed)?;
    write_unfinished(tables, to)?;
    finish(to).map_err(failed)
}

pub(super) fn write_unfinished(tables: &Tables, directory: &Path) -> Result<(), StoreError> {
    let path = directory.join(UNFINISHED);
    let copy = || -> heed::Result<()> {
        let mut file = File::create(&path)?;
        file.set_permissions(tables.env.try_clone_inner_file()?.metadata()?.permissions())?;
        (tables.env).copy_to_file(&mut file, CompactionOption::Enabled)?;
        Ok(file.sync_all()?)
    };
    copy().map_err(|cause| {
        let _ = fs::remove_file(&path);
        failed_in(directory, cause)
    })
}

pub(super) fn finish(directory: &Path) -> std::io::Result<()> {
    fs::rename(directory.join(UNFINISHED), directory.join(DATA_FILE))?;
    open::sync_names(directory)
}
