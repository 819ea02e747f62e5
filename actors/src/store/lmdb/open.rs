//! Opening a directory, and refusing one that must not be used.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvFlags, EnvOpenOptions, MdbError, WithoutTls};

use super::snapshot::LmdbSnapshot;
use super::{LmdbStore, Tables, access, explain};
use crate::store::{FORMAT_VERSION, Snapshot, StoreError};

pub(super) const DATA_FILE: &str = "data.mdb";
/// Locked while an engine runs, since LMDB would let a second process write. It holds the mark once
/// the store exists, which tells a lost data file from a new store.
pub(super) const LOCK_FILE: &str = "gatherer.lock";
pub(super) const MARK: &[u8] = b"gatherer\n";
/// LMDB's own lock file, and its size for the default of 126 readers.
const READERS_FILE: &str = "lock.mdb";
const READERS_BYTES: u64 = 8192;

const ABOUT: Option<&str> = Some("gatherer");
const JOURNAL: Option<&str> = Some("journal");
const ENTRIES: Option<&str> = Some("entries");
const FORMAT_KEY: &[u8] = b"format";

/// Address space only: the file grows as it is used.
const MAP_SIZE: usize = 1 << if usize::BITS > 32 { 40 } else { 30 };

impl LmdbStore {
    /// Opens the store in `directory`, creating both if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StoreError> {
        let directory = directory.as_ref();
        let failed = |cause| failed_in(directory, cause);
        fs::create_dir_all(directory).map_err(failed)?;
        let mut lock = File::options()
            .create(true)
            .append(true)
            .open(directory.join(LOCK_FILE))
            .map_err(failed)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => StoreError::InUse(directory.into()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        allocate_reader_table(directory).map_err(failed)?;
        let data = directory.join(DATA_FILE);
        let is_new = !is_marked(directory) && !data.try_exists().map_err(failed)?;
        // Half a header, as a full disk leaves, would pass for another program's file ever after.
        let tables = for_writing(directory).inspect_err(|_| {
            if is_new {
                let _ = fs::remove_file(&data);
            }
        })?;
        if !is_marked(directory) {
            lock.write_all(MARK)
                .and_then(|()| sync_names(directory))
                .map_err(failed)?;
        }
        Ok(Self {
            tables,
            covered: 0.into(),
            _lock: lock,
        })
    }

    /// The store in `directory` as it stands. Another process's engine may be running on it.
    pub(crate) fn snapshot_of(
        directory: impl AsRef<Path>,
    ) -> Result<Box<dyn Snapshot>, StoreError> {
        let (tables, lock) = for_reading(directory.as_ref())?;
        let mut snapshot = LmdbSnapshot::of(&tables)?;
        snapshot.lock = Some(lock);
        Ok(Box::new(snapshot))
    }
}

fn for_writing(directory: &Path) -> Result<Tables, StoreError> {
    let env = open_env(directory, EnvFlags::empty())?;
    env.clear_stale_readers().map_err(access)?;
    if env.unnamed_database_stat().entries == 0 && !is_marked(directory) {
        create_tables(&env).map_err(|cause| failed_in(directory, explain(cause)))?;
    }
    open_tables(env, directory)
}

/// LMDB would map a sparse file, and on a full disk touching that is a fault, not an error.
fn allocate_reader_table(directory: &Path) -> std::io::Result<()> {
    let path = directory.join(READERS_FILE);
    let missing = READERS_BYTES.saturating_sub(fs::metadata(&path).map_or(0, |file| file.len()));
    // Closing the file would drop the locks that a reader in this process has on it.
    if missing == 0 {
        return Ok(());
    }
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).append(true).open(path)?;
    file.write_all(&vec![0; missing as usize])
}

/// The tables, and a lock that keeps their file from being replaced.
pub(super) fn for_reading(directory: &Path) -> Result<(Tables, File), StoreError> {
    let data = existing_data(directory)?;
    // Windows would enforce the lock against the engine's writes, and refuses the replacement anyway.
    if cfg!(unix) {
        data.try_lock_shared()
            .map_err(|_| StoreError::InUse(directory.into()))?;
    }
    Ok((
        open_tables(open_env(directory, EnvFlags::READ_ONLY)?, directory)?,
        data,
    ))
}

pub(super) fn existing_data(directory: &Path) -> Result<File, StoreError> {
    File::open(directory.join(DATA_FILE))
        .map_err(|cause| failed_in(directory, format!("no store can be read there: {cause}")))
}

pub(super) fn failed_in(directory: &Path, cause: impl Display) -> StoreError {
    access(format!("{}: {cause}", directory.display()))
}

fn is_marked(directory: &Path) -> bool {
    fs::metadata(directory.join(LOCK_FILE)).is_ok_and(|lock| lock.len() > 0)
}

fn open_env(directory: &Path, flags: EnvFlags) -> Result<Env<WithoutTls>, StoreError> {
    let (data, existed) = (directory.join(DATA_FILE), is_marked(directory));
    let damaged = |how: &str| StoreError::Damaged(format!("{} {how}", data.display()));
    if existed && fs::metadata(&data).map_or(true, |file| file.len() == 0) {
        return Err(damaged("is missing or empty"));
    }
    let env = map(directory, flags).map_err(|cause| match cause {
        heed::Error::Mdb(MdbError::Invalid) if existed => damaged("has lost its header"),
        heed::Error::Mdb(MdbError::Invalid | MdbError::VersionMismatch) => {
            StoreError::Foreign(directory.into())
        }
        heed::Error::EnvAlreadyOpened => StoreError::InUse(directory.into()),
        cause => failed_in(directory, cause),
    })?;
    // Reading past the end of a mapped file is a fault, not an error.
    let needed = used_length(&env);
    match env.real_disk_size().map_err(access)? {
        length if length < needed => Err(damaged(&format!(
            "is cut short, at {length} of {needed} bytes"
        ))),
        _ => Ok(env),
    }
}

#[allow(unsafe_code)]
fn map(directory: &Path, flags: EnvFlags) -> heed::Result<Env<WithoutTls>> {
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(MAP_SIZE).max_dbs(3);
    // SAFETY: the map is sound while nothing but LMDB changes the files. LMDB's own locking and
    // syncing stay on: the only flag ever given is `READ_ONLY`.
    unsafe { options.flags(flags).open(directory) }
}

pub(super) fn used_length(env: &Env<WithoutTls>) -> u64 {
    (env.info().last_page_number as u64 + 1) * u64::from(env.unnamed_database_stat().page_size)
}

fn create_tables(env: &Env<WithoutTls>) -> heed::Result<()> {
    env.create_databases_and_commit(env.write_txn()?, |tables, txn| {
        let about = tables.create_database::<Bytes, Bytes>(txn, ABOUT)?;
        about.put(txn, FORMAT_KEY, &FORMAT_VERSION.to_be_bytes())?;
        tables.create_database::<Bytes, Bytes>(txn, JOURNAL)?;
        tables.create_database::<Bytes, Bytes>(txn, ENTRIES)?;
        Ok(CommitOrAbort::<(), ()>::Commit(()))
    })
    .map(drop)
}

fn open_tables(env: Env<WithoutTls>, directory: &Path) -> Result<Tables, StoreError> {
    let opened = env.open_databases_and_commit(env.read_txn().map_err(access)?, |tables, txn| {
        let open = |name| tables.open_database::<Bytes, Bytes>(txn, name);
        let format = open(ABOUT)?
            .map(|about| about.get(txn, FORMAT_KEY))
            .transpose()?
            .flatten();
        let format = format
            .and_then(|bytes| bytes.try_into().ok())
            .map(u32::from_be_bytes);
        if let Some(format) = format.filter(|format| *format > FORMAT_VERSION) {
            return Ok(CommitOrAbort::Abort(StoreError::NewerFormat(format)));
        }
        heed::Result::Ok(match (format, open(JOURNAL)?, open(ENTRIES)?) {
            (Some(_), Some(journal), Some(entries)) => CommitOrAbort::Commit((journal, entries)),
            _ => CommitOrAbort::Abort(StoreError::Foreign(directory.into())),
        })
    });
    match opened.map_err(|cause| failed_in(directory, cause))? {
        CommitOrAbort::Commit((journal, entries)) => Ok(Tables {
            env,
            journal,
            entries,
        }),
        CommitOrAbort::Abort(refused) => Err(refused),
    }
}

/// A new file outlives a power cut only once its directory, and that one's, have been synced.
pub(super) fn sync_names(directory: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        for folder in directory.canonicalize()?.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(())
}
