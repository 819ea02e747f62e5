//! Reads files and standard input, in batches that know where they end.

mod pieces;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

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
}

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
    name: String,
    input: Input,
    pieces: Pieces<Box<dyn Read + Send>>,
    /// The position that the caller knows of.
    reported: Position,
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
}

impl Source {
    /// Standard input.
    pub fn stdin() -> Self {
        Self {
            name: "standard input".into(),
            path: None,
            length: None,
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
        Ok(Self { name, path, length })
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
    /// Otherwise it starts over, and a warning is logged.
    pub fn open(
        &self,
        input: &Input,
        limit: usize,
        stopped: Option<Position>,
    ) -> io::Result<Reader> {
        let start = || {
            let bytes: Box<dyn Read + Send> = match &self.path {
                Some(path) => Box::new(File::open(path)?),
                None => Box::new(io::stdin()),
            };
            io::Result::Ok(Pieces::new(
                bytes,
                input.format() == Format::Document,
                limit,
            ))
        };
        let resume = || {
            let mut pieces = start()?;
            if let Some(stopped) = stopped.filter(|_| self.length.is_some())
                && !pieces.skip_to(stopped)?
            {
                let name = &self.name;
                tracing::warn!(
                    "{name} was replaced or truncated since the last run; starting over"
                );
                return start();
            }
            Ok(pieces)
        };
        let pieces = resume().map_err(|cause| explain("read", &self.name, cause))?;
        Ok(Reader {
            name: self.name.clone(),
            input: input.clone(),
            reported: stopped.unwrap_or_else(|| pieces.position()),
            pieces,
        })
    }
}

impl Reader {
    /// Waits for more input, and takes what is there. False once everything has been given.
    pub fn fill(&mut self) -> io::Result<bool> {
        (self.pieces.fill()).map_err(|cause| explain("read", &self.name, cause))
    }

    /// The next messages that have arrived whole. It never waits.
    pub fn batch(&mut self) -> Option<Batch> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < BATCH_MESSAGES
            && let Some(piece) = self.pieces.next()
        {
            bytes += piece.text.len();
            let (file, line) = (&*self.name, piece.line);
            let origin = Origin { file, line };
            messages.extend(match piece.flaw {
                None => self.input.read(&piece.text, origin),
                Some(flaw) => Some(Intake::unreadable(&piece.text, origin, flaw)),
            });
        }
        let position = self.pieces.position();
        let moved = std::mem::replace(&mut self.reported, position) != position;
        (moved || !messages.is_empty()).then_some(Batch {
            messages,
            bytes,
            position,
        })
    }

    /// How many bytes of the source have been read or skipped.
    pub fn bytes_read(&self) -> u64 {
        self.pieces.bytes_read()
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
