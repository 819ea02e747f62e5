//! An open source, which gives batches.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::batch::{Batch, Gathered, Unparsed};
use super::opened::Opened;
use super::{Mode, Position, Source, follow};
use crate::connectors::explain;
use crate::flow::{Input, Origin};

const BATCH_MESSAGES: usize = 4096;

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
    input: Arc<Input>,
    limit: usize,
    opened: Opened,
    /// Of the files that a followed source has left behind.
    bytes_before: u64,
    /// The position that the caller knows of.
    reported: Position,
    /// For the next batch.
    left_behind: Option<Position>,
}

impl Reader {
    pub(super) fn new(
        source: &Source,
        (input, limit): (&Input, usize),
        mut opened: Opened,
        stopped: Option<Position>,
    ) -> Self {
        let position = opened.pieces.position();
        Self {
            source: source.clone(),
            input: Arc::new(input.clone()),
            limit,
            reported: stopped.unwrap_or(position),
            left_behind: stopped.filter(|it| it.offset() > position.offset()),
            opened,
            bytes_before: 0,
        }
    }

    /// Waits for more input, and takes what is there. False once everything has been given.
    /// A followed file is waited for only a moment, so that the caller can stop.
    ///
    /// The error is of the kind `InvalidInput` if the source cannot be read in the input's format.
    pub fn fill(&mut self) -> io::Result<bool> {
        let filled = match self.opened.fill(&self.input) {
            Ok(false) if self.source.mode == Mode::Followed => self.reopen().map(|()| true),
            filled => filled,
        };
        filled.map_err(|cause| explain("read", &self.source.name, cause))
    }

    fn reopen(&mut self) -> io::Result<()> {
        match self.source.resume(&self.input, self.limit, None) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => follow::pause(),
            opened => {
                let mut old = std::mem::replace(&mut self.opened, opened?);
                self.bytes_before += old.bytes_read();
                self.left_behind = Some(old.pieces.position())
                    .filter(|it| it.offset() > 0)
                    .or(self.left_behind);
                // The old file's position stands until the new one has a line, and one of its own.
                self.reported = self.opened.pieces.position();
            }
        }
        Ok(())
    }

    /// The next messages that have arrived whole. It never waits.
    pub fn batch(&mut self) -> Option<Batch> {
        self.unparsed().map(Unparsed::parse)
    }

    /// The same, with the parsing left to the caller's threads.
    pub fn unparsed(&mut self) -> Option<Unparsed> {
        let mut pieces = Gathered::with_capacity(self.opened.pieces.text.unread().len());
        while pieces.len() < BATCH_MESSAGES
            && let Some(piece) = self.opened.next()
        {
            pieces.push(piece);
        }
        if let Some(line) = self.opened.doubtful_header.take() {
            let origin = Origin::new(&self.source.name, Some(line));
            tracing::warn!(
                "{origin} is taken for the header, and the shorter rows above it for titles"
            );
        }
        if let Some((line, cause)) = self.opened.pieces.deferred.take() {
            let origin = Origin::new(&self.source.name, Some(line));
            let next = match self.source.mode {
                Mode::Polled => "more",
                _ => "the next run",
            };
            tracing::warn!("{origin} {cause}; it waits for {next}");
        }
        let position = self.opened.pieces.position();
        let moved = std::mem::replace(&mut self.reported, position) != position;
        (moved || pieces.len() > 0).then(|| Unparsed {
            position,
            left_behind: self.left_behind.take(),
            file: Arc::clone(self.source.log.as_ref().unwrap_or(&self.source.name)),
            input: Arc::clone(&self.input),
            rows: self.opened.rows.clone(),
            pieces,
        })
    }

    /// Whether some text has been read that is not yet a whole message.
    pub fn has_rest(&self) -> bool {
        self.opened.pieces.has_rest()
    }

    /// Whether the last [`fill`](Self::fill) found a followed or a polled file at its end.
    pub fn is_idle(&self) -> bool {
        self.opened.pieces.text.is_idle
    }

    /// Whether a [polled](Source::polled) file has ended without being told to.
    pub fn was_truncated(&self) -> bool {
        let waits = self.opened.waits.load(Ordering::Relaxed);
        self.source.mode == Mode::Polled && waits && self.opened.pieces.text.ended
    }

    /// Lets a [polled](Source::polled) file end where it ends now.
    pub fn finish(&mut self) {
        self.opened.waits.store(false, Ordering::Relaxed);
    }

    /// What [`bytes_read`](Self::bytes_read) will be once all that is in the source now has been
    /// read. Only a regular file can tell.
    pub fn end(&self) -> Option<u64> {
        let length = |file: &same_file::Handle| file.as_file().metadata().map_or(0, |it| it.len());
        let open = self.opened.file.as_ref()?;
        let present = (self.source.followed()).and_then(|it| same_file::Handle::from_path(it).ok());
        let successor = present.filter(|it| it != open).map_or(0, |it| length(&it));
        Some(self.bytes_before + length(open).max(self.opened.bytes_read()) + successor)
    }

    /// How many bytes of the source have been read or skipped, as they are stored.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_before + self.opened.bytes_read()
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader")
            .field("name", &self.source.name)
            .finish_non_exhaustive()
    }
}
