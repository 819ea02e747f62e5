//! Opening a directory, and refusing one that must not be used.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvFlags, EnvOpenOptions, MdbError, WithoutTls};

use super::tables::{Table, Tables, access, explain};
use crate::store::error::{FORMAT_VERSION, StoreError};

pub(super) const DATA_FILE: &str = "data.mdb";
/// Locked while an engine runs, since LMDB would let a second process write. It holds the mark once
/// the store exists, which tells a lost data file from a new store.
pub(super) const LOCK_FILE: &str = "gatherer.lock";
pub(super) const MARK: &[u8] = b"gatherer\n";
/// LMDB's own lock file, and its size for the default of 126 readers.
const READERS_FILE: &str = "lock.mdb";
const READERS_BYTES: u64 = 8192;

const ABOUT: Option<&str> = Some("gatherer");
const LOG: Option<&str> = Some("journal");
const ENTRIES: Option<&str> = Some("entries");
const FORMAT_KEY: &[u8] = b"format";

/// Address space only: the file grows as it is used.
pub(super) const LARGEST_MAP: usize = 1 << if usize::BITS > 32 { 40 } else { 30 };
/// Where address space is limited, the map starts at this size and doubles when it is full.
const SMALLEST_MAP: usize = 64 << 20;

/// Opens or creates the store, and returns it with the lock that keeps other engines out.
pub(super) fn exclusively(directory: &Path) -> Result<(Tables, File), StoreError> {
    let failed = |cause| failed_in(directory, cause);
    create_directory(directory).map_err(failed)?;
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
    let tables = for_writing(directory, 0).inspect_err(|_| {
        if is_new {
            let _ = fs::remove_file(&data);
        }
    })?;
    if !is_marked(directory) {
        lock.write_all(MARK)
            .and_then(|()| sync_names(directory))
            .map_err(failed)?;
    }
    Ok((tables, lock))
}

/// The caller holds the directory's lock.
pub(super) fn for_writing(directory: &Path, least_map: usize) -> Result<Tables, StoreError> {
    let failed = |cause| failed_in(directory, explain(cause));
    let env = open_env(directory, EnvFlags::empty(), least_map)?;
    env.clear_stale_readers().map_err(access)?;
    if env.unnamed_database_stat().entries == 0 && !is_marked(directory) {
        create_tables(&env).map_err(failed)?;
    }
    let (tables, about, format) = open_tables(env, directory)?;
    if format < FORMAT_VERSION {
        migrate(&tables.env, about).map_err(failed)?;
    }
    Ok(tables)
}

/// Format 2 only adds kinds of change and of frame, so the rows of format 1 stay as they are. The
/// new number keeps out the builds that would misread those kinds. It is one transaction, so a
/// kill leaves the store whole in one format or the other.
fn migrate(env: &Env<WithoutTls>, about: Table) -> heed::Result<()> {
    let mut txn = env.write_txn()?;
    about.put(&mut txn, FORMAT_KEY, &FORMAT_VERSION.to_be_bytes())?;
    txn.commit()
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
    let env = open_env(directory, EnvFlags::READ_ONLY, 0)?;
    Ok((open_tables(env, directory)?.0, data))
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

fn open_env(
    directory: &Path,
    flags: EnvFlags,
    least_map: usize,
) -> Result<Env<WithoutTls>, StoreError> {
    let (data, existed) = (directory.join(DATA_FILE), is_marked(directory));
    let damaged = |how: &str| StoreError::Damaged(format!("{} {how}", data.display()));
    if existed && fs::metadata(&data).map_or(true, |file| file.len() == 0) {
        return Err(damaged("is missing or empty"));
    }
    let env = map(directory, flags, LARGEST_MAP).or_else(|cause| match &cause {
        heed::Error::Io(io) if io.kind() == ErrorKind::OutOfMemory => {
            let length = fs::metadata(&data).map_or(0, |file| file.len() as usize);
            let needed = (length + SMALLEST_MAP).max(least_map);
            map(directory, flags, needed.next_multiple_of(SMALLEST_MAP))
        }
        _ => Err(cause),
    });
    let env = env.map_err(|cause| match cause {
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
fn map(directory: &Path, flags: EnvFlags, size: usize) -> heed::Result<Env<WithoutTls>> {
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(size).max_dbs(3);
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
        tables.create_database::<Bytes, Bytes>(txn, LOG)?;
        tables.create_database::<Bytes, Bytes>(txn, ENTRIES)?;
        Ok(CommitOrAbort::<(), ()>::Commit(()))
    })
    .map(drop)
}

/// Also returns the table that says what the store is, and its format.
fn open_tables(env: Env<WithoutTls>, directory: &Path) -> Result<(Tables, Table, u32), StoreError> {
    let mut stored_format = FORMAT_VERSION;
    let opened = env.open_databases_and_commit(env.read_txn().map_err(access)?, |tables, txn| {
        let open = |name| tables.open_database::<Bytes, Bytes>(txn, name);
        let about = open(ABOUT)?;
        let format = about.map(|it| it.get(txn, FORMAT_KEY)).transpose()?;
        let format = (format.flatten())
            .and_then(|bytes| bytes.try_into().ok())
            .map(u32::from_be_bytes);
        if let Some(format) = format.filter(|format| *format > FORMAT_VERSION) {
            return Ok(CommitOrAbort::Abort(StoreError::NewerFormat(format)));
        }
        heed::Result::Ok(match (about.zip(format), open(LOG)?.zip(open(ENTRIES)?)) {
            (Some((about, format)), Some((log, entries))) => {
                stored_format = format;
                CommitOrAbort::Commit((about, log, entries))
            }
            _ => CommitOrAbort::Abort(StoreError::Foreign(directory.into())),
        })
    });
    match opened.map_err(|cause| failed_in(directory, cause))? {
        CommitOrAbort::Commit((about, log, entries)) => {
            Ok((Tables { env, log, entries }, about, stored_format))
        }
        CommitOrAbort::Abort(refused) => Err(refused),
    }
}

/// Creates the directory and the parents that it lacks, so that each outlives a power cut.
pub(super) fn create_directory(directory: &Path) -> std::io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let new = directory.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(&directory)?;
    directory.ancestors().skip(1).take(new).try_for_each(sync)
}

/// A new file outlives a power cut only once its directory, and that one's, have been synced.
pub(super) fn sync_names(directory: &Path) -> std::io::Result<()> {
    let directory = directory.canonicalize()?;
    directory.ancestors().take(2).try_for_each(sync)
}

fn sync(directory: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        File::open(directory)?.sync_all()?;
    }
    Ok(())
}
