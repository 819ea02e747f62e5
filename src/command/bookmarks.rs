//! Where earlier runs stopped in each input file, under whatever name it had then.
//!
//! A position is stored under its file's path, and holds a hash of all the text before it. A file
//! takes over a position from another path only if it begins with that text, the file at that path
//! no longer does, and it is either the same file or named as a rotated copy of it. Equal text
//! alone is not enough: a new file may well repeat one that has been deleted.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gatherer::connectors::{Position, Source};
use gatherer::flow::{Input, Intake};
use gatherer::{Feed, Refusal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime;

use super::running::Running;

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
    /// The file name of the log that is rotated to this path.
    #[serde(default)]
    log: Option<String>,
}

impl Bookmark {
    /// Where to go on from, unless that is the start.
    pub fn stopped(&self) -> Option<Position> {
        Some(self.position).filter(|it| it.offset() > 0)
    }

    /// The name under which `source` was begun, if it has been rotated since.
    pub fn log_of(&self, source: &Source) -> Option<String> {
        let log = self.log.as_ref().filter(|_| self.stopped().is_some())?;
        Some(
            Path::new(source.name())
                .with_file_name(log)
                .display()
                .to_string(),
        )
    }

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
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastSeen {
    path: String,
    /// An inode is used again once its file is deleted.
    created: Option<SystemTime>,
}

/// A file's inode, and when that was made.
pub type Identity = (u64, Option<SystemTime>);

/// Something to store, and its key.
pub enum Change {
    Bookmark(String, Bookmark),
    Seen(String, LastSeen),
}

impl Change {
    pub async fn store(&self, feed: &mut Feed<Intake>) -> Result<(), Refusal> {
        match self {
            Self::Bookmark(key, bookmark) => feed.push_at(Vec::new(), key, bookmark).await,
            Self::Seen(key, seen) => feed.push_at(Vec::new(), key, seen).await,
        }
    }
}

/// The bookmarks that the files of one run need, for the thread that reads them. Each is loaded
/// once, and is then ahead of the store by what has yet to be committed.
pub struct Bookmarks {
    store: Option<(Running, runtime::Handle)>,
    input: Input,
    by_key: HashMap<String, Bookmark>,
    by_inode: HashMap<String, Option<LastSeen>>,
    changed: Vec<String>,
    seen: Vec<Change>,
}

/// A file that is named twice is read twice, as it is without a store. So each mention, from 1,
/// has its own bookmark.
pub fn key(mention: u32, path: &Path) -> String {
    format!("{mention}:{}", path.display())
}

impl Bookmarks {
    /// Without a `store`, they last as long as the run.
    pub fn new(store: Option<&Running>, input: &Input) -> Self {
        Self {
            store: store.map(|running| (running.clone(), runtime::Handle::current())),
            input: input.clone(),
            by_key: HashMap::new(),
            by_inode: HashMap::new(),
            changed: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub fn are_stored(&self) -> bool {
        self.store.is_some()
    }

    pub fn get(&mut self, key: &str) -> io::Result<&mut Bookmark> {
        let is_new = !self.by_key.contains_key(key);
        let stored = if is_new { self.load(key)? } else { None };
        let bookmark = self.by_key.entry(key.to_owned());
        Ok(bookmark.or_insert_with(|| stored.unwrap_or_default()))
    }

    fn load<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        let Some((running, runtime)) = &self.store else {
            return Ok(None);
        };
        (runtime.block_on(running.position(key))).map_err(|it| io::Error::other(it.to_string()))
    }

    /// Moves a bookmark to `path`, if the file there has been read further under another name.
    /// Gives that name, if it loses its bookmark.
    pub fn follow_rename(
        &mut self,
        source: &Source,
        path: &Path,
        mention: u32,
    ) -> io::Result<Option<PathBuf>> {
        let logs = names_before_rotation(path);
        let mut names = logs.clone();
        if source.is_compressed() {
            names.extend(names_before_compression(path));
        }
        names.extend(self.last_name(path, mention)?);
        let mut found = Vec::new();
        for name in names {
            let bookmark = self.get(&key(mention, &name))?;
            let positions = [&[bookmark.position], &bookmark.earlier[..]].concat();
            if let Some(position) = source.furthest(&self.input, &positions)?
                && !self.is_still_at(&name, position)
            {
                found.push((position, name));
            }
        }
        let Some((position, name)) = found.into_iter().max_by_key(|(it, _)| it.offset()) else {
            return Ok(None);
        };
        let (old_key, new_key) = (key(mention, &name), key(mention, path));
        // Otherwise `--follow` would look for the rotated file, and read its rest a second time.
        let old = self.get(&old_key)?;
        let log = name.file_name().filter(|_| logs.contains(&name));
        let log = (old.log.clone()).or(log.map(|it| it.to_string_lossy().into()));
        let is_moved = old.position == position;
        if is_moved {
            old.replace(Position::default());
            self.changed.push(old_key);
        }
        let own = self.get(&new_key)?.position;
        if own.offset() < position.offset() || source.furthest(&self.input, &[own])?.is_none() {
            let (new, old) = (source.name(), name.display());
            tracing::warn!("{new} was read as {old}; going on from there");
            let new = self.get(&new_key)?;
            new.replace(position);
            new.log = log;
            self.changed.push(new_key);
        }
        Ok(is_moved.then_some(name))
    }

    /// What is to be stored, in order. Whatever prefix of this is committed, no position is lost:
    /// one that is replaced stays among the earlier ones, and a file's last name changes last.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let with_value = |key: String| Change::Bookmark(key.clone(), self.by_key[&key].clone());
        let changed = self.changed.drain(..).map(with_value);
        let changes = Vec::from_iter(changed.chain(self.seen.drain(..)));
        if self.are_stored() {
            changes
        } else {
            Vec::new()
        }
    }

    /// Whether this very file has been read, under whatever name.
    pub fn has_seen(&mut self, (inode, created): Identity) -> io::Result<bool> {
        let seen = self.last_seen(&inode_key(1, inode))?;
        Ok(seen.as_ref().is_some_and(|it| it.created == created))
    }

    fn last_seen(&mut self, key: &str) -> io::Result<&mut Option<LastSeen>> {
        let is_new = !self.by_inode.contains_key(key);
        let stored = if is_new { self.load(key)? } else { None };
        Ok(self.by_inode.entry(key.to_owned()).or_insert(stored))
    }

    /// The other path under which this very file was last read, if there is one.
    fn last_name(&mut self, path: &Path, mention: u32) -> io::Result<Option<PathBuf>> {
        let Some((inode, created)) = path.metadata().ok().as_ref().and_then(identity) else {
            return Ok(None);
        };
        let (key, path) = (inode_key(mention, inode), path.display().to_string());
        let now = LastSeen { path, created };
        let before = self.last_seen(&key)?.replace(now.clone());
        if before.as_ref() == Some(&now) {
            return Ok(None);
        }
        self.seen.push(Change::Seen(key, now));
        Ok(before
            .filter(|it| it.created == created)
            .map(|it| it.path.into()))
    }

    fn is_still_at(&self, path: &Path, position: Position) -> bool {
        let found = Source::file(path).and_then(|file| file.furthest(&self.input, &[position]));
        matches!(found, Ok(Some(_)))
    }
}

fn inode_key(mention: u32, inode: u64) -> String {
    format!("inode {mention}:{inode}")
}

/// The files beside this one that it may be a rotation of: `app.log`, for `app.log.1` or
/// `app-2024-05-01.log`.
pub fn names_before_rotation(path: &Path) -> Vec<PathBuf> {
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

/// The names that a compressed file may have had, whether or not they still exist: `app.log` for
/// `app.log.gz`, and for `app.log.2.gz` also `app.log.1`, since a rotation may do both at once.
fn names_before_compression(path: &Path) -> Vec<PathBuf> {
    let plain = path.with_extension("");
    let number = (plain.extension()).and_then(|number| number.to_str()?.parse::<usize>().ok());
    let lower = 0..number.unwrap_or(0).min(EARLIER_FILES);
    let mut names = Vec::from_iter(lower.map(|number| plain.with_extension(number.to_string())));
    names.extend((plain != path).then_some(plain));
    names
}

/// What stays the same when a file is renamed. A device's number may change at a restart.
pub fn identity(metadata: &Metadata) -> Option<Identity> {
    let created = metadata.created().ok();
    #[cfg(unix)]
    let number = std::os::unix::fs::MetadataExt::ino(metadata);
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
