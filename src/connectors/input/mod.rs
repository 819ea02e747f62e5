//! Reads files and standard input, in batches that know where they end.

mod array;
mod batch;
mod compression;
mod cut;
mod follow;
mod opened;
mod pieces;
mod reader;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use self::batch::{Batch, Unparsed};
use self::compression::{Packing, Unpacked};
use self::follow::Growing;
use self::opened::Opened;
pub use self::pieces::Position;
pub use self::reader::Reader;
use super::explain;
use crate::flow::Input;

/// A file or standard input, not yet opened. It may be compressed with gzip or Zstandard.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    /// The name that it had before it was rotated.
    log: Option<Arc<str>>,
    path: Option<PathBuf>,
    /// Only a regular file has one.
    length: Option<u64>,
    mode: Mode,
    is_resumed: bool,
}

/// What the end of a file means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Once,
    Followed,
    Polled,
}

impl Source {
    /// Standard input.
    pub fn stdin() -> Self {
        Self {
            name: "standard input".into(),
            log: None,
            path: None,
            length: None,
            mode: Mode::Once,
            is_resumed: false,
        }
    }

    /// The file at `path`, if it can be read. A named pipe is not opened yet, since that waits.
    pub fn file(path: &Path) -> io::Result<Self> {
        let name: Arc<str> = path.display().to_string().into();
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
            log: None,
            path,
            length,
            mode: Mode::Once,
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
            if source.is_compressed() {
                return Err(io::Error::other("it is compressed"));
            }
            // A link in the last place is kept, since rotation may point it elsewhere.
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path).canonicalize()?;
            Ok(folder.join(path.file_name().unwrap_or_default()))
        };
        let path = Some(locate().map_err(|cause| explain("follow", &source.name, cause))?);
        Ok(Self {
            path,
            mode: Mode::Followed,
            ..source
        })
    }

    /// For a regular file that may grow, and is not compressed. At its end, [`Reader::fill`] takes
    /// nothing and does not wait. It ends when it is truncated, or after [`Reader::finish`].
    pub fn polled(self) -> Self {
        Self {
            mode: Mode::Polled,
            ..self.resumed_later()
        }
    }

    /// Says that a later run will go on from the last position. A regular file then leaves it a
    /// last line that has no ending and stops within a JSON value, a row or a character.
    pub fn resumed_later(self) -> Self {
        Self {
            is_resumed: true,
            ..self
        }
    }

    /// The same source, which messages call by another name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        let name = name.into();
        Self { name, ..self }
    }

    /// If it was begun as `log`, its remaining messages have that same `source.file`.
    #[must_use]
    pub fn rotated_from(self, log: Option<&str>) -> Self {
        let log = log.map(Arc::from);
        Self { log, ..self }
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

    /// Whether it is a regular file that starts as a compressed one does.
    pub fn is_compressed(&self) -> bool {
        let mut head = Vec::new();
        let file = self.regular().and_then(|path| File::open(path).ok());
        file.is_some_and(|file| file.take(16).read_to_end(&mut head).is_ok())
            && Packing::of(&head).is_some()
    }

    /// Looks at the start of a regular file, and fails if it cannot be read as `input` says, as
    /// when it lacks a CSV column that the flow reads.
    pub fn check(&self, input: &Input) -> io::Result<()> {
        let check = |path| {
            let mut opened = Opened::new(File::open(path)?, input, 0);
            while opened.fill(input)? && opened.lacks_header() {}
            Ok(())
        };
        (self.regular().map_or(Ok(()), check)).map_err(|cause| explain("read", &self.name, cause))
    }

    fn regular(&self) -> Option<&Path> {
        self.path().filter(|_| self.length.is_some())
    }

    fn followed(&self) -> Option<&Path> {
        self.path().filter(|_| self.mode == Mode::Followed)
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
        let opened = (self.verify()).and_then(|()| self.resume(input, limit, stopped));
        let opened = opened.map_err(|cause| explain("read", &self.name, cause))?;
        Ok(Reader::new(self, (input, limit), opened, stopped))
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
            let mut pieces = Opened::new(File::open(path)?, input, 0).pieces;
            (positions.into_iter()).try_fold(None, |found, &position| {
                Ok(pieces.skip_to(position)?.then_some(position).or(found))
            })
        };
        search().map_err(|cause| explain("read", &self.name, cause))
    }

    /// A checksum comes after its text, and what a damaged archive gave could not be taken back.
    fn verify(&self) -> io::Result<()> {
        match self.regular().filter(|_| self.is_compressed()) {
            Some(path) => {
                io::copy(&mut Unpacked::new(File::open(path)?), &mut io::sink()).map(drop)
            }
            None => Ok(()),
        }
    }

    fn resume(&self, input: &Input, limit: usize, stopped: Option<Position>) -> io::Result<Opened> {
        if let Some(pieces) = self.open_at(input, limit, stopped)? {
            return Ok(pieces);
        }
        let (name, followed) = (&self.name, self.followed());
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
        let bytes: Box<dyn Read + Send> = match (&self.path, self.mode) {
            (Some(path), Mode::Once) => Box::new(File::open(path)?),
            (Some(path), mode) => Box::new(Growing::open(path, mode, waits.clone())?),
            (None, _) => Box::new(io::stdin()),
        };
        let mut opened = Opened::new(bytes, input, limit);
        opened.waits = waits;
        opened.file = (self.regular().map(same_file::Handle::from_path)).transpose()?;
        // A followed file ends only when it is left behind, and then nothing more will come.
        opened.pieces.defers =
            self.is_resumed && self.length.is_some() && self.mode != Mode::Followed;
        let is_same = opened.skip_to(stopped.unwrap_or_default(), input)?;
        Ok(is_same.then_some(opened))
    }
}
