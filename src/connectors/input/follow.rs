//! Reads a file that grows, until it is rotated or truncated.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use same_file::Handle;

use super::Mode;

const PAUSE: Duration = Duration::from_millis(50);
/// This much of what was read must still be there. A length would miss a file that has grown again.
const CHECKED_BYTES: usize = 1024;

/// While nothing is new, a read is `Interrupted`, so that its caller can stop. For a followed
/// file it pauses first.
pub(super) struct Growing {
    path: PathBuf,
    mode: Mode,
    file: Handle,
    last_read: Vec<u8>,
    /// Unset while an earlier run's position is looked for, which the file may be too short for.
    waits: Arc<AtomicBool>,
}

impl Growing {
    pub fn open(path: &Path, mode: Mode, waits: Arc<AtomicBool>) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            mode,
            file: Handle::from_file(File::open(path)?)?,
            last_read: Vec::new(),
            waits,
        })
    }

    /// Reads on, unless what came before is gone. One read takes both, so nothing comes between.
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let (mut file, known) = (self.file.as_file(), self.last_read.len());
        file.seek_relative(-(known as i64))?;
        let length = file.read(buffer)?;
        if !buffer[..length].starts_with(&self.last_read) {
            return Ok(None);
        }
        self.last_read = buffer[length.saturating_sub(CHECKED_BYTES)..length].to_vec();
        buffer.copy_within(known..length, 0);
        Ok(Some(length - known))
    }

    /// The writer stays with the old file for a while after it is renamed, until it fills the new.
    fn is_replaced(&self) -> bool {
        let has_text = self
            .path
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() > 0);
        has_text && Handle::from_path(&self.path).is_ok_and(|present| present != self.file)
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Asked first, so that the old file is read once more after the writer has left it.
        let is_replaced = self.mode == Mode::Followed && self.is_replaced();
        let is_last = is_replaced || !self.waits.load(Ordering::Relaxed);
        match self.read_on(buffer)? {
            Some(0) if !is_last => {
                if self.mode == Mode::Followed {
                    pause();
                }
                Err(io::ErrorKind::Interrupted.into())
            }
            Some(0) if is_replaced => {
                warn_of_skipped(&self.path, &self.file);
                Ok(0)
            }
            Some(length) => Ok(length),
            None => {
                tracing::warn!("{} was truncated; starting over", self.path.display());
                Ok(0)
            }
        }
    }
}

/// What `app.log` may have been rotated to: `app.log.1`, `app-2024.log` and the like, newest first.
pub(super) fn rotated(path: &Path) -> Vec<PathBuf> {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    let entries = path.parent().and_then(|folder| folder.read_dir().ok());
    let mut found: Vec<_> = (entries.into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem))
        .map(|entry| entry.path())
        .filter(|other| other != path && other.is_file())
        .collect();
    found.sort_by_cached_key(|it| {
        std::cmp::Reverse(it.metadata().and_then(|it| it.modified()).ok())
    });
    found
}

/// Names what may have been at `path` after `finished`. It is not read, since a like name does not
/// show that a file is the same log, or is not a compressed copy.
pub(super) fn warn_of_skipped(path: &Path, finished: &Handle) {
    let modified = |file: &Handle| file.as_file().metadata().and_then(|it| it.modified()).ok();
    let present = Handle::from_path(path).ok();
    for other in rotated(path) {
        if let Ok(file) = Handle::from_path(&other)
            && file != *finished
            && Some(&file) != present.as_ref()
            && modified(&file) >= modified(finished)
        {
            let (path, other) = (path.display(), other.display());
            tracing::warn!("{path} may have been rotated more than once; {other} is not read");
        }
    }
}

pub(super) fn pause() {
    std::thread::sleep(PAUSE);
}
