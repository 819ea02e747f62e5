//! Opening a directory, and refusing one that must not be written to.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvOpenOptions, MdbError, WithoutTls};

use super::{LmdbStore, Table, access};
use crate::store::{FORMAT_VERSION, StoreError};

const DATA_FILE: &str = "data.mdb";
/// Locked while an engine runs, since LMDB would let a second process write. It has content once
/// the store exists, which tells a lost data file from a new store.
const LOCK_FILE: &str = "gatherer.lock";
const FORMAT_KEY: &[u8] = b"format";

/// Address space only: the file grows as it is used.
const MAP_SIZE: usize = 1 << if usize::BITS > 32 { 40 } else { 30 };

impl LmdbStore {
    /// Opens the store in `directory`, creating both if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StoreError> {
        let directory = directory.as_ref();
        let failed =
            |cause: &dyn std::fmt::Display| access(format!("{}: {cause}", directory.display()));
        fs::create_dir_all(directory).map_err(|cause| failed(&cause))?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(directory.join(LOCK_FILE));
        let mut lock = lock.map_err(|cause| failed(&cause))?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => StoreError::InUse(directory.into()),
            TryLockError::Error(cause) => failed(&cause),
        })?;

        let existed = lock.metadata().map_err(access)?.len() > 0;
        let data = directory.join(DATA_FILE);
        if existed && fs::metadata(&data).map_or(true, |file| file.len() == 0) {
            return Err(StoreError::Damaged(format!(
                "{} is missing or empty",
                data.display()
            )));
        }
        let env = open_env(directory).map_err(|cause| match cause {
            heed::Error::Mdb(MdbError::Invalid) if existed => {
                StoreError::Damaged(format!("{} has lost its header", data.display()))
            }
            heed::Error::Mdb(MdbError::Invalid | MdbError::VersionMismatch) => {
                StoreError::Foreign(directory.into())
            }
            cause => failed(&cause),
        })?;
        // Reading past the end of a mapped file is a fault, not an error.
        let (length, needed) = (env.real_disk_size().map_err(access)?, used_length(&env));
        if length < needed {
            let cause = format!(
                "{} is cut short, at {length} of {needed} bytes",
                data.display()
            );
            return Err(StoreError::Damaged(cause));
        }
        env.clear_stale_readers().map_err(access)?;
        let (journal, entries) = open_tables(&env, directory)?;
        if !existed {
            lock.write_all(b"gatherer\n")
                .map_err(|cause| failed(&cause))?;
            sync_names(directory).map_err(|cause| failed(&cause))?;
        }
        Ok(Self {
            env,
            journal,
            entries,
            covered: length.into(),
            _lock: lock,
        })
    }
}

#[allow(unsafe_code)]
fn open_env(directory: &Path) -> heed::Result<Env<WithoutTls>> {
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(MAP_SIZE).max_dbs(3);
    // SAFETY: the map is sound while nothing but LMDB changes the files. LMDB's own locking stays
    // on, and no unsafe flag is set.
    unsafe { options.open(directory) }
}

pub(super) fn used_length(env: &Env<WithoutTls>) -> u64 {
    (env.info().last_page_number as u64 + 1) * u64::from(env.unnamed_database_stat().page_size)
}

fn open_tables(env: &Env<WithoutTls>, directory: &Path) -> Result<(Table, Table), StoreError> {
    let new = env.unnamed_database_stat().entries == 0;
    let txn = env.write_txn().map_err(access)?;
    let tables = env.create_databases_and_commit(txn, |tables, txn| -> heed::Result<_> {
        if new {
            let about = tables.create_database::<Bytes, Bytes>(txn, Some("gatherer"))?;
            about.put(txn, FORMAT_KEY, &FORMAT_VERSION.to_be_bytes())?;
        }
        let about = tables.open_database::<Bytes, Bytes>(txn, Some("gatherer"))?;
        let format = about
            .map(|about| about.get(txn, FORMAT_KEY))
            .transpose()?
            .flatten();
        Ok(
            match format
                .and_then(|bytes| bytes.try_into().ok())
                .map(u32::from_be_bytes)
            {
                None => CommitOrAbort::Abort(StoreError::Foreign(directory.into())),
                Some(format) if format > FORMAT_VERSION => {
                    CommitOrAbort::Abort(StoreError::NewerFormat(format))
                }
                Some(_) => CommitOrAbort::Commit((
                    tables.create_database::<Bytes, Bytes>(txn, Some("journal"))?,
                    tables.create_database::<Bytes, Bytes>(txn, Some("entries"))?,
                )),
            },
        )
    });
    match tables.map_err(access)? {
        CommitOrAbort::Commit(tables) => Ok(tables),
        CommitOrAbort::Abort(refused) => Err(refused),
    }
}

/// A new file outlives a power cut only once its directory, and that one's, have been synced.
fn sync_names(directory: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        for folder in directory.canonicalize()?.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(())
}
