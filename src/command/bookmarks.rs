//! Where earlier runs stopped in each input file, under whatever name it had then.
//!
//! A position is stored under its file's path, and holds a hash of all the text before it. A file
//! takes over a position from another path only if it begins with that text, the file at that path
//! no longer does, and it is either the same file or named as a rotated copy of it. Equal text
//! alone is not enough: a new file may well repeat one that has been deleted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gatherer::Feed;
use gatherer::connectors::{Position, Source};
use gatherer::flow::{Input, Intake};
use serde::{Deserialize, Serialize};

use super::Failure;
use super::run::Running;

/// How many files that have left a path can still be recognised.
const EARLIER_FILES: usize = 32;

/// What is stored for a path. Format 1 stored the position alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    pub position: Position,
    /// In the files that were at this path before, newest first.
    #[serde(default)]
    earlier: Vec<Position>,
}

impl Bookmark {
    /// Keeps the position in a file that has left this path.
    pub fn remember(&mut self, position: Position) {
        if position.offset() > 0 && !self.earlier.contains(&position) {
            self.earlier.insert(0, position);
            self.earlier.truncate(EARLIER_FILES);
        }
    }

    fn replace(&mut self, position: Position) {
        self.remember(self.position);
        self.position = position;
    }
}

/// What is stored for an inode: where its file was last read.
#[derive(PartialEq, Serialize, Deserialize)]
struct LastSeen {
    path: String,
    /// An inode is used again once its file is deleted.
    created: Option<SystemTime>,
}

/// The bookmarks that the files of one run need.
pub struct Bookmarks<'a> {
    running: &'a Running,
    input: &'a Input,
    by_key: HashMap<String, Bookmark>,
    changed: Vec<String>,
    seen: Vec<(String, LastSeen)>,
}

/// A file that is named twice is read twice, as it is without a store. So each mention, from 1,
/// has its own bookmark.
pub fn key(mention: u32, path: &Path) -> String {
    format!("{mention}:{}", path.display())
}

impl<'a> Bookmarks<'a> {
    pub fn new(running: &'a Running, input: &'a Input) -> Self {
        Self {
            running,
            input,
            by_key: HashMap::new(),
            changed: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub async fn get(&mut self, key: &str) -> Result<&mut Bookmark, Failure> {
        Ok(match self.by_key.entry(key.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(self.running.position(key).await?.unwrap_or_default())
            }
        })
    }

    /// Moves a bookmark to `path`, if the file there has been read further under another name.
    pub async fn follow_rename(
        &mut self,
        source: &Source,
        path: &Path,
        mention: u32,
    ) -> Result<(), Failure> {
        let mut names = names_before_rotation(path);
        names.extend(self.last_name(path, mention).await?);
        let mut found = Vec::new();
        for name in names {
            let bookmark = self.get(&key(mention, &name)).await?;
            let positions = [&[bookmark.position], &bookmark.earlier[..]].concat();
            if let Some(position) = self.furthest(source, &positions)?
                && !self.is_still_at(&name, position)
            {
                found.push((position, name));
            }
        }
        let Some((position, name)) = found.into_iter().max_by_key(|(it, _)| it.offset()) else {
            return Ok(());
        };
        let (old_key, new_key) = (key(mention, &name), key(mention, path));
        // Otherwise `--follow` would look for the rotated file, and read its rest a second time.
        let old = self.get(&old_key).await?;
        if old.position == position {
            old.replace(Position::default());
            self.changed.push(old_key);
        }
        let own = self.get(&new_key).await?.position;
        if own.offset() < position.offset() || self.furthest(source, &[own])?.is_none() {
            let (new, old) = (source.name(), name.display());
            tracing::warn!("{new} was read as {old}; going on from there");
            self.get(&new_key).await?.replace(position);
            self.changed.push(new_key);
        }
        Ok(())
    }

    /// Stores what has changed. Whatever prefix of this is committed, no position is lost: one
    /// that is replaced stays among the earlier ones, and a file's last name changes last.
    pub async fn save(&self) -> Result<(), Failure> {
        let mut feed = self.running.feed();
        for key in &self.changed {
            store(&mut feed, key, &self.by_key[key]).await?;
        }
        for (key, seen) in &self.seen {
            store(&mut feed, key, seen).await?;
        }
        let _ = feed.wait().await;
        (feed.failure()).map_or(Ok(()), |cause| Err(Failure::running(cause)))
    }

    /// The other path under which this very file was last read, if there is one.
    async fn last_name(&mut self, path: &Path, mention: u32) -> Result<Option<PathBuf>, Failure> {
        let Some((inode, created)) = identity(path) else {
            return Ok(None);
        };
        let key = format!("inode {mention}:{inode}");
        let path = path.display().to_string();
        let (before, now) = (
            self.running.position(&key).await?,
            LastSeen { path, created },
        );
        if before.as_ref() == Some(&now) {
            return Ok(None);
        }
        self.seen.push((key, now));
        Ok(before
            .filter(|it| it.created == created)
            .map(|it| it.path.into()))
    }

    fn furthest(
        &self,
        source: &Source,
        positions: &[Position],
    ) -> Result<Option<Position>, Failure> {
        (source.furthest(self.input, positions)).map_err(Failure::running)
    }

    fn is_still_at(&self, path: &Path, position: Position) -> bool {
        let found = Source::file(path).and_then(|file| file.furthest(self.input, &[position]));
        matches!(found, Ok(Some(_)))
    }
}

async fn store(feed: &mut Feed<Intake>, key: &str, value: &impl Serialize) -> Result<(), Failure> {
    (feed.push_at(Vec::new(), key, value).await).map_err(Failure::running)
}

/// The files beside this one that it may be a rotation of: `app.log`, for `app.log.1` or
/// `app-2024-05-01.log`.
fn names_before_rotation(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = name.rfind('.').map_or("", |dot| &name[dot..]);
    let starts = name
        .match_indices(['.', '-', '_'])
        .map(|(at, _)| &name[..at]);
    starts
        .flat_map(|start| [start.to_owned(), format!("{start}{extension}")])
        .map(|name| path.with_file_name(name))
        .filter(|other| other != path && other.is_file())
        .collect()
}

/// What stays the same when a file is renamed. A device's number may change at a restart.
fn identity(path: &Path) -> Option<(u64, Option<SystemTime>)> {
    let metadata = path.metadata().ok()?;
    let created = metadata.created().ok();
    #[cfg(unix)]
    let number = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let number = created?
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?
        .as_nanos() as u64;
    Some((number, created))
}

#[cfg(test)]
mod tests {
    use gatherer::Codec;

    use super::*;

    #[test]
    fn a_position_that_was_stored_alone_is_a_bookmark() {
        let old = serde_json::json!({"offset": 7, "hash": u64::MAX, "line_feeds": 2, "within_line": true});
        let bytes = Codec::SelfDescribing.to_bytes(&old).unwrap();
        let bookmark: Bookmark = Codec::from_bytes(&bytes).unwrap();
        assert_eq!(serde_json::to_value(bookmark.position).unwrap(), old);
    }
}
