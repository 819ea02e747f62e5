//! Reads files and standard input, in batches that know where they end.

mod follow;
mod pieces;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::follow::Growing;
use self::pieces::Pieces;
pub use self::pieces::Position;
use super::explain;
use crate::flow::{Format, Input, Intake, Origin};

const BATCH_MESSAGES: usize = 4096;

/// A file or standard input, not yet opened.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    path: Option<PathBuf>,
    /// Only a regular file has one.
    length: Option<u64>,
    follows: bool,
    is_resumed: bool,
}

type Opened = Pieces<Box<dyn Read + Send>>;

/// An open [`Source`]. Call [`fill`](Self::fill), then [`batch`](Self::batch) until it gives none.
///
/// ```
/// # use gatherer::connectors::Source;
/// # use gatherer::flow::Input;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("numbers.jsonl");
/// std::fs::write(&path, "1\r\n2")?;
/// let mut reader = Source::file(&path)?.open(&Input::default(), 1024, None)?;
/// let mut messages = 0;
/// while reader.fill()? {
///     while let Some(batch) = reader.batch() {
///         messages += batch.messages.len(); // for `Feed::push_at`, with `batch.position`
///     }
/// }
/// assert_eq!(messages, 2);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Reader {
    source: Source,
    input: Input,
    limit: usize,
    pieces: Opened,
    /// Of the files that a followed source has left behind.
    bytes_before: u64,
    /// The position that the caller knows of.
    reported: Position,
    /// For the next batch.
    left_behind: Option<Position>,
}

/// Messages that arrived together.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// In their order, unreadable ones too. There may be none, if only the position has moved.
    pub messages: Vec<Intake>,
    /// The size of their text.
    pub bytes: usize,
    /// Where to go on after them.
    pub position: Position,
    /// How far the file that was at this path before had been read, if the source has just gone
    /// on to another. That file may turn up under a new name: see [`Source::furthest`].
    pub left_behind: Option<Position>,
}

impl Source {
    /// Standard input.
    pub fn stdin() -> Self {
        Self {
            name: "standard input".into(),
            path: None,
            length: None,
            follows: false,
            is_resumed: false,
        }
    }

    /// The file at `path`, if it can be read. A named pipe is not opened yet, since that waits.
    pub fn file(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        let inspect = || {
            let metadata = path.metadata()?;
            if metadata.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            if !metadata.is_file() {
                return Ok((path.to_owned(), None));
            }
            File::open(path)?;
            Ok((path.canonicalize()?, Some(metadata.len())))
        };
        let (path, length) = inspect().map_err(|cause| explain("read", &name, cause))?;
        let path = Some(path);
        Ok(Self {
            name,
            path,
            length,
            follows: false,
            is_resumed: false,
        })
    }

    /// Whichever regular file is at `path`, as it grows and is rotated or truncated. It never ends.
    /// A last line with no line feed waits for one, until its file is left behind.
    pub fn follow(path: &Path) -> io::Result<Self> {
        let source = Self::file(path)?;
        let locate = || {
            source
                .length
                .ok_or(io::Error::other("it is not a regular file"))?;
            // A link in the last place is kept, since rotation may point it elsewhere.
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path).canonicalize()?;
            Ok(folder.join(path.file_name().unwrap_or_default()))
        };
        let path = Some(locate().map_err(|cause| explain("follow", &source.name, cause))?);
        Ok(Self {
            path,
            follows: true,
            ..source
        })
    }

    /// Says that a later run will go on from the last position. A regular file then leaves it a
    /// last line that has no ending and stops within a JSON value or a character.
    pub fn resumed_later(self) -> Self {
        Self {
            is_resumed: true,
            ..self
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Standard input has none, and a regular file's is canonical.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The size of a regular file, which is the only kind of source that can resume.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// Opens it, to be read as `input` says. A message of more than `limit` bytes fails.
    ///
    /// A regular file goes on from `stopped` if it still begins with all that was read then.
    /// Otherwise it starts over, and a warning is logged. A followed one first finishes the file
    /// that it was rotated to, if that is beside it under a name that starts alike.
    pub fn open(
        &self,
        input: &Input,
        limit: usize,
        stopped: Option<Position>,
    ) -> io::Result<Reader> {
        let stopped = stopped.filter(|_| self.length.is_some());
        let pieces = self.resume(input, limit, stopped);
        let pieces = pieces.map_err(|cause| explain("read", &self.name, cause))?;
        Ok(Reader {
            source: self.clone(),
            input: input.clone(),
            limit,
            reported: stopped.unwrap_or_else(|| pieces.position()),
            left_behind: stopped.filter(|it| it.offset() != pieces.position().offset()),
            pieces,
            bytes_before: 0,
        })
    }

    /// The furthest of these positions that a regular file can go on from, since it begins with
    /// all that was read then. So a file is recognised after it was renamed.
    pub fn furthest(&self, input: &Input, positions: &[Position]) -> io::Result<Option<Position>> {
        let mut positions = Vec::from_iter(positions.iter().filter(|it| it.offset() > 0));
        positions.sort_by_key(|position| position.offset());
        let (Some(path), Some(_), [_, ..]) = (&self.path, self.length, &positions[..]) else {
            return Ok(None);
        };
        let search = || {
            let mut pieces = Pieces::new(File::open(path)?, input.format() == Format::Document, 0);
            (positions.into_iter()).try_fold(None, |found, &position| {
                Ok(pieces.skip_to(position)?.then_some(position).or(found))
            })
        };
        search().map_err(|cause| explain("read", &self.name, cause))
    }

    fn resume(&self, input: &Input, limit: usize, stopped: Option<Position>) -> io::Result<Opened> {
        if let Some(pieces) = self.open_at(input, limit, stopped)? {
            return Ok(pieces);
        }
        let (name, followed) = (&self.name, self.path.as_deref().filter(|_| self.follows));
        for path in followed.map(follow::rotated).unwrap_or_default() {
            if let Ok(Some(rest)) =
                Self::file(&path).and_then(|it| it.open_at(input, limit, stopped))
            {
                tracing::warn!(
                    "{name} was rotated since the last run; finishing {} first",
                    path.display()
                );
                if let (Some(followed), Ok(file)) = (followed, same_file::Handle::from_path(&path))
                {
                    follow::warn_of_skipped(followed, &file);
                }
                return Ok(rest);
            }
        }
        tracing::warn!("{name} was replaced or truncated since the last run; starting over");
        self.resume(input, limit, None)
    }

    /// None if it no longer begins with what was read up to `stopped`.
    fn open_at(
        &self,
        input: &Input,
        limit: usize,
        stopped: Option<Position>,
    ) -> io::Result<Option<Opened>> {
        let waits = Arc::new(AtomicBool::new(false));
        let bytes: Box<dyn Read + Send> = match &self.path {
            Some(path) if self.follows => Box::new(Growing::open(path, waits.clone())?),
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut pieces = Pieces::new(bytes, input.format() == Format::Document, limit);
        let regular = self.path.as_ref().filter(|_| self.length.is_some());
        pieces.file = regular.map(same_file::Handle::from_path).transpose()?;
        pieces.is_json = matches!(input.format(), Format::Json | Format::Envelope);
        // A followed file ends only when it is left behind, and then nothing more will come.
        pieces.defers = self.is_resumed && self.length.is_some() && !self.follows;
        let is_same = stopped.map_or(Ok(true), |stopped| pieces.skip_to(stopped))?;
        waits.store(true, Ordering::Relaxed);
        Ok(is_same.then_some(pieces))
    }
}

impl Reader {
    /// Waits for more input, and takes what is there. False once everything has been given.
    /// A followed file is waited for only a moment, so that the caller can stop.
    pub fn fill(&mut self) -> io::Result<bool> {
        let filled = match self.pieces.fill() {
            Ok(false) if self.source.follows => self.reopen().map(|()| true),
            filled => filled,
        };
        filled.map_err(|cause| explain("read", &self.source.name, cause))
    }

    fn reopen(&mut self) -> io::Result<()> {
        match self.source.resume(&self.input, self.limit, None) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => follow::pause(),
            opened => {
                let old = std::mem::replace(&mut self.pieces, opened?);
                self.bytes_before += old.bytes_read();
                self.left_behind = Some(old.position())
                    .filter(|it| it.offset() > 0)
                    .or(self.left_behind);
                // The old file's position stands until the new one has a line, and one of its own.
                self.reported = self.pieces.position();
            }
        }
        Ok(())
    }

    /// The next messages that have arrived whole. It never waits.
    pub fn batch(&mut self) -> Option<Batch> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < BATCH_MESSAGES
            && let Some(piece) = self.pieces.next()
        {
            bytes += piece.text.len();
            let (file, line) = (&*self.source.name, piece.line);
            let origin = Origin { file, line };
            messages.extend(match piece.flaw {
                None => self.input.read(&piece.text, origin),
                Some(flaw) => Some(Intake::unreadable(&piece.text, origin, flaw)),
            });
        }
        if let Some(line) = self.pieces.deferred.take() {
            let origin = Origin::new(&self.source.name, Some(line));
            tracing::warn!("{origin} has no ending and is not finished; it waits for the next run");
        }
        let position = self.pieces.position();
        let moved = std::mem::replace(&mut self.reported, position) != position;
        (moved || !messages.is_empty()).then(|| Batch {
            messages,
            bytes,
            position,
            left_behind: self.left_behind.take(),
        })
    }

    /// What [`bytes_read`](Self::bytes_read) will be once all that is in the source now has been
    /// read. Only a regular file can tell.
    pub fn end(&self) -> Option<u64> {
        let length = |file: &same_file::Handle| file.as_file().metadata().map_or(0, |it| it.len());
        let open = self.pieces.file.as_ref()?;
        let followed = self.source.path.as_ref().filter(|_| self.source.follows);
        let present = followed.and_then(|path| same_file::Handle::from_path(path).ok());
        let successor = present.filter(|it| it != open).map_or(0, |it| length(&it));
        Some(self.bytes_before + length(open).max(self.pieces.bytes_read()) + successor)
    }

    /// How many bytes of the source have been read or skipped.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_before + self.pieces.bytes_read()
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader")
            .field("name", &self.source.name)
            .finish_non_exhaustive()
    }
}
