//! Appends records to a file or to standard output, or writes a file for each.

mod encoder;
mod folder;
mod tail;
#[cfg(test)]
mod tests;
mod usage;

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use gatherer_actors::{Sink, Written};
use same_file::Handle;

use self::encoder::{Diverted, Encoder};
pub use self::folder::FolderSink;
use self::tail::{Cursor, Tail};
pub use self::usage::AbsentColumn;
use self::usage::ColumnUsage;
use super::explain;
use crate::flow::{Addressed, Layout};
use crate::message::Record;

/// One write takes no further record once it has this many bytes.
const WRITE_BYTES: usize = 8 << 20;

/// A [`Sink`] that appends each record as a line of JSON, or in another [layout](Self::layout).
///
/// On an engine with a store, a regular file gets each record exactly once: after a crash, the
/// records that already follow the stored cursor are recognised, and a torn one is completed.
/// Nothing in the file is ever removed or overwritten. A pipe may get records again after a crash.
#[derive(Debug)]
pub struct FileSink {
    name: String,
    target: Target,
    encoder: Encoder,
    sync: bool,
    cursor: Cursor,
    /// What follows the stored cursor. Until it is dealt with, nothing new is written.
    tail: Option<Tail>,
    /// Whether the cursor has been moved to the end of the target since the sink was opened.
    placed: bool,
    progress: Progress,
    buffer: Vec<u8>,
}

#[derive(Debug)]
enum Target {
    File(File, PathBuf),
    Stdout(Handle),
    /// A named pipe or a device. Opening one can wait, so that is left to the sink's thread.
    Special(Option<File>, PathBuf),
}

/// A link to a [`FileSink`] or a [`FolderSink`] that the engine has taken over.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    delivered: AtomicU64,
    unfit: AtomicU64,
    recovered: AtomicBool,
    /// Set when the sink is opened, since its layout is final then.
    columns: OnceLock<Arc<ColumnUsage>>,
}

impl Progress {
    /// How many records the sink has written, or found already written.
    pub fn delivered(&self) -> u64 {
        self.0.delivered.load(Ordering::SeqCst)
    }

    /// How many results did not fit the columns of a CSV file, and went to standard error.
    pub fn unfit(&self) -> u64 {
        self.0.unfit.load(Ordering::SeqCst)
    }

    /// The names in the layout's `columns` that no row has had since the sink was opened.
    pub fn absent_columns(&self) -> Vec<AbsentColumn> {
        self.0.columns.get().map_or(Vec::new(), |it| it.absent())
    }

    fn watch(&self, encoder: &Encoder) {
        self.0.columns.get_or_init(|| encoder.usage());
    }

    fn add_delivered(&self, count: usize) {
        self.0.delivered.fetch_add(count as u64, Ordering::SeqCst);
    }

    fn print(&self, diverted: &Diverted) -> io::Result<()> {
        self.0.unfit.fetch_add(diverted.unfit, Ordering::SeqCst);
        diverted.print()
    }

    /// Says that the records of earlier runs are all delivered. From then on, a line that somebody
    /// else appended between runs is not mistaken for a new record with the same bytes.
    pub fn finish_recovery(&self) {
        self.0.recovered.store(true, Ordering::SeqCst);
    }
}

impl FileSink {
    /// Appends to the file at `path`, which is created if need be.
    pub fn append(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        let is_special = (path.metadata()).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let open = || {
            if is_special {
                return Ok(Target::Special(None, path.to_owned()));
            }
            let mut options = OpenOptions::new();
            let file = options.read(true).append(true).create(true).open(path)?;
            Ok(Target::File(file, path.canonicalize()?))
        };
        let target = open().map_err(|cause| explain("write to", &name, cause))?;
        Ok(Self::of(name, target))
    }

    /// Writes to standard output.
    pub fn stdout() -> io::Result<Self> {
        let target = Target::Stdout(Handle::stdout()?);
        Ok(Self::of("standard output".into(), target))
    }

    fn of(name: String, target: Target) -> Self {
        Self {
            name,
            target,
            encoder: Encoder::default(),
            sync: true,
            cursor: Cursor::default(),
            tail: None,
            placed: false,
            progress: Progress::default(),
            buffer: Vec::new(),
        }
    }

    /// Writes records in this layout. Unless that shows their errors, refused messages go to
    /// standard error. It fails if the file is CSV with other columns than those asked for.
    pub fn layout(mut self, layout: Layout) -> io::Result<Self> {
        self.encoder = Encoder::new(layout);
        if let Target::File(file, path) = &self.target
            && file.metadata()?.len() > 0
        {
            (self.encoder.resume(path)).map_err(|cause| explain("write to", &self.name, cause))?;
        }
        Ok(self)
    }

    /// Whether each write is synced to the disk, as by default. Without a store that gains nothing.
    #[must_use]
    pub fn sync(mut self, sync: bool) -> Self {
        self.sync = sync;
        self
    }

    /// A link that outlasts handing the sink to the engine.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    fn start(&mut self, stored: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.cursor = stored.and_then(Cursor::read).unwrap_or_default();
        self.placed = false;
        let present = match &mut self.target {
            Target::File(_, path) => Some(path.as_path()),
            Target::Special(file @ None, path) => {
                *file = Some(OpenOptions::new().append(true).open(path)?);
                None
            }
            _ => None,
        };
        self.tail = Tail::after(&self.cursor, present)?;
        match &self.tail {
            None => self.move_to_end()?,
            Some(_) if self.cursor.offset == 0 => self.encoder.begin(&mut Vec::new()),
            Some(tail) => self.encoder.resume(tail.path())?,
        }
        Ok(self.cursor.to_bytes())
    }

    /// Takes some records or moves the cursor. To the engine, doing neither is a failure.
    fn take<'a>(&mut self, records: impl Iterator<Item = &'a Record> + Clone) -> io::Result<usize> {
        let recovering = !self.progress.0.recovered.load(Ordering::SeqCst);
        if let Some(mut tail) = self.tail.take().filter(|_| recovering) {
            let found = self.find(&mut tail, records.clone())?;
            if found > 0 {
                self.tail = Some(tail);
                return Ok(found);
            }
        }
        if !self.placed || self.has_shrunk()? {
            let stored = self.cursor.clone();
            self.move_to_end()?;
            // The place of a write must be stored before it, or a restart could not find it.
            if self.cursor != stored {
                return Ok(0);
            }
        }
        self.write_lines(records)
    }

    /// Counts the first of `records` that are in the tail, and moves the cursor past them.
    fn find<'a>(
        &mut self,
        tail: &mut Tail,
        records: impl Iterator<Item = &'a Record>,
    ) -> io::Result<usize> {
        let mut found = 0;
        for record in records {
            let mut diverted = Diverted::default();
            self.buffer.clear();
            self.encoder.encode(record, &mut self.buffer, &mut diverted);
            if !tail.pass(&self.buffer)? {
                break;
            }
            self.progress.print(&diverted)?;
            found += 1;
            self.cursor.offset = tail.offset();
        }
        if found > 0 {
            // The run that wrote them may not have lived to sync them.
            tail.sync()?;
        }
        Ok(found)
    }

    fn has_shrunk(&self) -> io::Result<bool> {
        let Target::File(file, _) = &self.target else {
            return Ok(false);
        };
        Ok(file.metadata()?.len() < self.cursor.offset)
    }

    /// Ends a last line that has no line feed, so that the next record has a line of its own, or
    /// starts an empty file with its header.
    fn move_to_end(&mut self) -> io::Result<()> {
        self.placed = true;
        let mut header = Vec::new();
        self.encoder.begin(&mut header);
        let Target::File(file, path) = &mut self.target else {
            self.cursor = Cursor::default();
            return self.file()?.write_all(&header);
        };
        if file.seek(SeekFrom::End(0))? == 0 {
            file.write_all(&header)?;
        } else {
            self.encoder.resume(path)?;
            let mut last = [0];
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        let end = Cursor::new(path, file.stream_position()?);
        if self.sync && end != self.cursor {
            file.sync_data()?;
            // A new file outlives a power cut only if its folder is synced, which not all allow.
            let _ = (path.parent()).map(|folder| File::open(folder)?.sync_all());
        }
        self.cursor = end;
        Ok(())
    }

    fn file(&self) -> io::Result<&File> {
        match &self.target {
            Target::File(file, _) | Target::Special(Some(file), _) => Ok(file),
            Target::Stdout(handle) => Ok(handle.as_file()),
            Target::Special(None, _) => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    fn write_lines<'a>(&mut self, records: impl Iterator<Item = &'a Record>) -> io::Result<usize> {
        self.buffer.clear();
        let (mut count, mut diverted) = (0, Diverted::default());
        for record in records {
            self.encoder.encode(record, &mut self.buffer, &mut diverted);
            count += 1;
            if self.buffer.len() >= WRITE_BYTES {
                break;
            }
        }
        self.progress.print(&diverted)?;
        let mut file = self.file()?;
        file.write_all(&self.buffer)?;
        if self.sync && file.metadata()?.is_file() {
            file.sync_data()?;
        }
        if let Target::File(..) = self.target {
            self.cursor.offset = file.stream_position()?;
        }
        self.buffer.clear();
        self.buffer.shrink_to(2 * WRITE_BYTES);
        Ok(count)
    }
}

impl Sink<Addressed> for FileSink {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.progress.watch(&self.encoder);
        (self.start(cursor)).map_err(|cause| explain("write to", &self.name, cause))
    }

    fn write(&mut self, results: &[Arc<Addressed>]) -> io::Result<Written> {
        let records = results.iter().map(|result| &result.record);
        let count = self.take(records).map_err(|cause| {
            // Part of the write may have reached the file, as in a crash.
            self.progress.0.recovered.store(false, Ordering::SeqCst);
            explain("write to", &self.name, cause)
        })?;
        self.progress.add_delivered(count);
        Ok(Written::new(count, self.cursor.to_bytes()))
    }
}
