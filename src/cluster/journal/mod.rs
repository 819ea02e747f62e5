//! A partition's store: a journal in JetStream, and a local copy that the engine reads.
//!
//! A record counts once JetStream has all of it, and only the partition's latest owner can write
//! one. The copy never holds more than the journal, so losing it loses nothing.

mod compression;
mod frame;
mod local;
mod log;
mod replay;
mod restore;
mod table;
mod trim;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::watch;

use self::frame::Kind;
use self::local::Local;
pub(super) use self::local::discard;
pub(super) use self::log::Log;
pub(super) use self::table::Table;
use super::stream::Stream;
use super::sync::lock;
use crate::StoreError;
use crate::store::{EntryKey, Record, Snapshot, Store, Visitor};

/// How much of a snapshot is written while the engine's commits wait.
const SLICE_BYTES: usize = 4 << 20;
/// The copy is written once this much has been committed, and before it is read.
const UNSAVED_BYTES: usize = 4 << 20;
const UNSAVED_RECORDS: usize = 4096;

/// Any failure to write ends it for good. The write may yet be stored, so the engine must not go on
/// as if it were not; the next term reads the truth from the journal.
#[derive(Clone)]
pub(super) struct Journal(Arc<Shared>);

struct Shared {
    stream: Stream,
    /// The sequence of this owner's claim.
    term: u64,
    /// The bytes of the records that this owner has committed, before compression.
    written: AtomicU64,
    writer: Mutex<Writer>,
    local: RwLock<Option<Local>>,
    ended: watch::Sender<Option<StoreError>>,
    runtime: Handle,
}

struct Writer {
    log: Log,
    /// Committed, and not yet in the copy. So most commits wait for no local disk.
    unsaved: Vec<Record>,
}

impl Journal {
    /// Reads everything before the claim, into the copy in `directory` or else into memory.
    pub async fn restore(log: Log, directory: Option<&Path>) -> Result<Self, StoreError> {
        let local = restore::restore(&log, directory).await?;
        let unsaved = Vec::new();
        Ok(Self(Arc::new(Shared {
            stream: log.stream.clone(),
            term: log.head.sequence,
            written: 0.into(),
            writer: Mutex::new(Writer { log, unsaved }),
            local: RwLock::new(Some(local)),
            ended: watch::Sender::new(None),
            runtime: Handle::current(),
        })))
    }

    /// A number that is higher for each new owner.
    pub fn term(&self) -> u64 {
        self.0.term
    }

    /// Commits changes to the cluster's own entries, between the engine's commits.
    pub async fn commit(&self, record: Record) -> Result<(), StoreError> {
        if record.as_bytes().is_empty() {
            return Ok(());
        }
        let journal = self.clone();
        let committed = tokio::task::spawn_blocking(move || journal.append(&[record]));
        committed.await.unwrap_or(Err(StoreError::Closed))
    }

    /// A table's entries with their owners and numbers, in order, or those of one owner. It blocks.
    pub fn load<T: DeserializeOwned>(
        &self,
        table: Table,
        owner: Option<u32>,
    ) -> Result<Vec<(u32, u64, T)>, StoreError> {
        table.load(self, owner)
    }

    /// Waits until it can write no more, and says why.
    pub async fn ended(&self) -> StoreError {
        let mut ended = self.0.ended.subscribe();
        let cause = ended.wait_for(Option::is_some).await;
        (cause.ok().and_then(|cause| cause.clone())).unwrap_or(StoreError::Closed)
    }

    /// Blocks a thread of the engine's on `work`, unless the journal ends first.
    pub fn block_on<V>(&self, work: impl Future<Output = V>) -> Result<V, StoreError> {
        // The persistence actor calls this from a task of its own runtime, where tokio's `block_on`
        // would panic, and where that task's budget must not hold `work` up.
        let _reactor = self.0.runtime.enter();
        futures_executor::block_on(tokio::task::unconstrained(async {
            tokio::select! {
                biased;
                cause = self.ended() => Err(cause),
                value = work => Ok(value),
            }
        }))
    }

    /// Ends it and lets go of the copy. It blocks.
    pub fn close(&self) {
        self.end(StoreError::Closed);
        let _writer = lock(&self.0.writer);
        (self.0.local.write().unwrap_or_else(PoisonError::into_inner)).take();
    }

    /// Writes every entry again, between the engine's commits, and returns the sequence before
    /// which the journal is then needless. It blocks.
    fn write_snapshot(&self) -> Result<u64, StoreError> {
        let start = self.write(|Writer { log, .. }| {
            self.block_on(log.write(Kind::SnapshotStart, &[]))??;
            Ok(log.head.sequence)
        })?;
        let mut next = Some(EntryKey::default());
        while let Some(from) = next {
            let began = std::time::Instant::now();
            next = self.write(|writer| {
                self.save(writer)?;
                let (record, rest) = self.read(|local| local.slice(from, SLICE_BYTES))?;
                self.block_on(writer.log.write_record(record.as_bytes()))??;
                Ok(rest)
            })?;
            // The lock is not fair, so the engine is given as long as the slice took.
            self.block_on(async { tokio::time::sleep(began.elapsed()).await })?;
        }
        self.write(|writer| {
            self.block_on(writer.log.write(Kind::SnapshotEnd, &[]))??;
            // Or the copy would end with a message that is about to be trimmed.
            writer.unsaved.push(Record::default());
            self.save(writer)
        })?;
        Ok(start)
    }

    fn write<V>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<V, StoreError>,
    ) -> Result<V, StoreError> {
        let locked = || {
            let mut writer = lock(&self.0.writer);
            let ended = self.0.ended.borrow().clone();
            (ended.map_or_else(|| work(&mut writer), Err)).inspect_err(|it| self.end(it.clone()))
        };
        // Whoever has the lock may be waiting for NATS, which takes a free thread of this runtime.
        match Handle::try_current().is_ok_and(|it| it.id() == self.0.runtime.id()) {
            true => tokio::task::block_in_place(locked),
            false => locked(),
        }
    }

    fn read<V>(&self, work: impl FnOnce(&Local) -> Result<V, StoreError>) -> Result<V, StoreError> {
        let local = self.0.local.read().unwrap_or_else(PoisonError::into_inner);
        work(local.as_ref().ok_or(StoreError::Closed)?)
    }

    fn save(&self, Writer { log, unsaved }: &mut Writer) -> Result<(), StoreError> {
        if unsaved.is_empty() {
            return Ok(());
        }
        self.read(|local| local.save(unsaved, Some(log.head)))
    }

    fn update_copy(&self) -> Result<(), StoreError> {
        self.write(|writer| self.save(writer))
    }

    fn end(&self, cause: StoreError) {
        self.0.ended.send_modify(|ended| {
            ended.get_or_insert(cause);
        });
    }
}

impl Store for Journal {
    fn append(&self, records: &[Record]) -> Result<(), StoreError> {
        let pieces: Vec<_> = records.iter().map(Record::as_bytes).collect();
        let joined = pieces.concat();
        self.0.written.fetch_add(joined.len() as u64, Relaxed);
        self.write(|writer| {
            self.block_on(writer.log.write_record(&joined))??;
            writer.unsaved.push(Record::from_bytes(joined));
            Ok(())
        })?;
        let is_due = |unsaved: &[Record]| {
            unsaved.len() >= UNSAVED_RECORDS
                || unsaved.iter().map(|it| it.as_bytes().len()).sum::<usize>() >= UNSAVED_BYTES
        };
        // The records are committed. A failure here ends the journal, and is the next call's error.
        let _ = self.write(|writer| {
            if is_due(&writer.unsaved) {
                self.save(writer)
            } else {
                Ok(())
            }
        });
        Ok(())
    }

    fn scan(&self, from: EntryKey, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.update_copy()?;
        self.read(|local| local.0.scan(from, visit))
    }

    fn checkpoint(&self) -> Result<bool, StoreError> {
        self.write(|writer| {
            self.save(writer)?;
            self.read(|local| local.0.checkpoint())
        })
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>, StoreError> {
        self.update_copy()?;
        self.read(|local| local.0.snapshot())
    }

    fn back_up(&self, to: &Path) -> Result<(), StoreError> {
        self.update_copy()?;
        self.read(|local| local.0.back_up(to))
    }

    fn size(&self) -> Result<u64, StoreError> {
        self.read(|local| local.0.size())
    }
}
