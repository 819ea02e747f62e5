//! `--follow` on a folder or a glob: reads each file as it appears, and as it grows.
//!
//! A file's bookmark is always the end of what was sent, so its reader can be closed at any time
//! and opened again. Readers stay open only to spare that reading of the whole file.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use gatherer::connectors::{Batch, Reader, Source};
use gatherer::flow::{Format, Intake, Origin};

use super::bookmarks::{self, Identity};
use super::context::Context;
use super::courier::{Arrival, Courier, Event};
use super::pattern::Pattern;

const PAUSE: Duration = Duration::from_millis(100);
/// A file that has not changed for this long is taken to be whole.
const QUIET: Duration = Duration::from_secs(2);
/// The same for text, where nothing shows that a last line is only half of one.
const QUIET_FOR_TEXT: Duration = Duration::from_secs(60);
const MOST_OPEN: usize = 64;

pub struct Watcher {
    pattern: Pattern,
    context: Context,
    courier: Courier,
    /// By canonical path.
    files: HashMap<PathBuf, Watched>,
}

/// What shows that a file has changed.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    identity: Identity,
    length: u64,
    modified: Option<SystemTime>,
}

struct Watched {
    /// As the pattern gave it.
    name: PathBuf,
    stamp: Stamp,
    appeared: Instant,
    changed: Instant,
    /// Whether its bookmark has been looked for under its earlier names.
    is_planned: bool,
    /// Whether it has been read as far as its stamp, but for the rest that its reader holds.
    is_read: bool,
    reader: Option<Reader>,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            identity: bookmarks::identity(&metadata)?,
            length: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }
}

impl Watched {
    /// `age` is how long it is known to have been as it is.
    fn new(name: PathBuf, stamp: Stamp, age: Duration) -> Self {
        let since = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        Self {
            name,
            stamp,
            appeared: since,
            changed: since,
            is_planned: false,
            is_read: false,
            reader: None,
        }
    }

    /// A file that is rewritten in place may now be a rotated copy of another.
    fn plan_again(&mut self) {
        if std::mem::take(&mut self.is_planned) {
            (self.appeared, self.is_read) = (Instant::now(), false);
        }
    }
}

impl Watcher {
    pub fn new(pattern: Pattern, context: Context, courier: Courier) -> Self {
        Self {
            pattern,
            context,
            courier,
            files: HashMap::new(),
        }
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut is_first = true;
        while !self.courier.is_stopped() {
            let (now, started) = (self.context.engine.now(), Instant::now());
            let paths = self.look(std::mem::take(&mut is_first))?;
            // A folder of many files is looked at less often.
            let pause = PAUSE.max(started.elapsed() * 4);
            let mut due = self.plan(paths)?;
            // A rotated log comes before the one that took its place.
            due.sort_by_key(|(_, is_begun)| !is_begun);
            let before = self.courier.bytes_read;
            for (path, _) in due {
                self.read(&path)?;
            }
            self.courier.send(Event::ReadUpTo(now));
            if self.courier.bytes_read == before {
                std::thread::sleep(pause);
            }
        }
        Ok(())
    }

    /// Brings the stamps up to date, and gives the files in order.
    fn look(&mut self, is_first: bool) -> io::Result<Vec<PathBuf>> {
        let found = self.pattern.files()?.into_iter().filter_map(|name| {
            let path = name.canonicalize().ok()?;
            Some((Stamp::of(&path)?, path, name))
        });
        let found: Vec<_> = found.collect();
        let stamps: HashMap<_, _> = found.iter().map(|(stamp, path, _)| (path, stamp)).collect();
        let listed: HashSet<_> = found.iter().map(|(stamp, ..)| stamp.identity).collect();
        let has_left = |(path, file): &(&PathBuf, &Watched)| {
            (stamps.get(path)).is_none_or(|it| it.identity != file.stamp.identity)
        };
        let left = Vec::from_iter(self.files.iter().filter(has_left).map(|it| it.0.clone()));
        for path in left {
            let is_replaced = stamps.get(&path).is_some_and(|it| it.length > 0);
            let is_renamed = listed.contains(&self.files[&path].stamp.identity);
            if is_renamed || !self.finish_departed(&path, is_replaced)? {
                self.files.remove(&path);
            }
        }
        let mut paths = Vec::new();
        for (stamp, path, name) in found {
            let age = stamp.modified.and_then(|it| it.elapsed().ok());
            let age = age
                .filter(|_| is_first)
                .unwrap_or_default()
                .min(QUIET_FOR_TEXT);
            let file = self.files.entry(path.clone());
            let file = file.or_insert_with(|| Watched::new(name, stamp, age));
            if file.stamp.identity != stamp.identity {
                continue;
            }
            if file.stamp != stamp {
                if file.reader.is_none() {
                    file.plan_again();
                }
                (file.stamp, file.changed, file.is_read) = (stamp, Instant::now(), false);
            }
            paths.push(path);
        }
        Ok(paths)
    }

    /// Reads on in a file that no longer has a name which matches, since its writer may stay with
    /// it for a while. False once it is finished.
    fn finish_departed(&mut self, path: &Path, is_replaced: bool) -> io::Result<bool> {
        let quiet = self.quiet();
        let Some(file) = self.files.get_mut(path) else {
            return Ok(false);
        };
        let Some(reader) = &mut file.reader else {
            return Ok(false);
        };
        if reader.end() > Some(reader.bytes_read()) {
            file.changed = Instant::now();
        }
        if is_replaced || file.changed.elapsed() >= quiet {
            reader.finish();
        }
        self.drain(path, u64::MAX)?;
        Ok(self.files[path].reader.is_some())
    }

    /// Follows the renames of those that are new. Gives those that have something to read, and
    /// whether each has been begun.
    fn plan(&mut self, paths: Vec<PathBuf>) -> io::Result<Vec<(PathBuf, bool)>> {
        let (mut due, mut rotating) = (Vec::new(), HashSet::new());
        for path in paths {
            let file = &self.files[&path];
            let is_empty = file.stamp.length == 0 && file.reader.is_none();
            if is_empty || (file.is_read && !file.reader.as_ref().is_some_and(Reader::has_rest)) {
                continue;
            }
            if !file.is_planned && !self.follow_rename(&path)? {
                rotating.extend(bookmarks::names_before_rotation(&path));
                continue;
            }
            due.push(path);
        }
        // A log that has begun again waits for the rest of its copy, which comes first.
        due.retain(|path| {
            let file = &self.files[path];
            !rotating.contains(path) || file.reader.is_some() || file.appeared.elapsed() >= QUIET
        });
        let mut with_start = |path: PathBuf| {
            let bookmark = self.context.bookmarks.get(&bookmarks::key(1, &path))?;
            Ok((path, bookmark.stopped().is_some()))
        };
        due.into_iter().map(&mut with_start).collect()
    }

    /// False if it is too early to tell.
    fn follow_rename(&mut self, path: &Path) -> io::Result<bool> {
        let file = &self.files[path];
        // A copy is a rotation only once its original has been truncated, and it is whole.
        let may_be_copy = !bookmarks::names_before_rotation(path).is_empty();
        let is_new = !self.context.bookmarks.has_seen(file.stamp.identity)?;
        if may_be_copy && is_new && file.appeared.elapsed() < QUIET {
            return Ok(false);
        }
        let source = Source::file(&file.name);
        if source.as_ref().is_ok_and(Source::is_compressed) && file.changed.elapsed() < QUIET {
            return Ok(false);
        }
        let moved = source.and_then(|it| self.context.bookmarks.follow_rename(&it, path, 1));
        let old = match moved {
            Ok(old) => old,
            Err(cause) => {
                self.give_up(path, &cause);
                return Ok(false);
            }
        };
        if let Some(old) = old.and_then(|old| self.files.get_mut(&old)) {
            (old.reader, old.is_read) = (None, false);
        }
        for change in self.context.bookmarks.take_changes() {
            self.courier.send(Event::Changed(change));
        }
        (self.files.get_mut(path).into_iter()).for_each(|file| file.is_planned = true);
        Ok(true)
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        if self.courier.is_stopped() || (self.files[path].reader.is_none() && !self.open(path)?) {
            return Ok(());
        }
        let (quiet, stamp) = (self.quiet(), self.files[path].stamp);
        (self.files.get_mut(path).into_iter()).for_each(|file| file.is_read = true);
        self.drain(path, stamp.length)?;
        if let Some(file) = self.files.get_mut(path)
            && let Some(reader) = file.reader.as_mut().filter(|it| it.has_rest())
            && file.changed.elapsed() >= quiet
            && Stamp::of(path) == Some(stamp)
        {
            reader.finish();
            self.drain(path, u64::MAX)?;
        }
        Ok(())
    }

    /// False if it is not to be read now.
    fn open(&mut self, path: &Path) -> io::Result<bool> {
        self.make_room();
        let Context {
            input,
            limit,
            bookmarks,
            ..
        } = &mut self.context;
        let bookmark = bookmarks.get(&bookmarks::key(1, path))?;
        let Some(file) = self.files.get_mut(path) else {
            return Ok(false);
        };
        let opened = Source::file(&file.name).and_then(|source| {
            let is_whole = matches!(input.format(), Format::Document | Format::Array);
            let source = match is_whole || source.is_compressed() {
                true if file.changed.elapsed() < QUIET => return Ok(None),
                true => source.resumed_later(),
                false => source.polled(),
            };
            let log = bookmark.log_of(&source);
            let source = source.rotated_from(log.as_deref());
            source.open(input, *limit, bookmark.stopped()).map(Some)
        });
        // Another file may have taken the name since it was looked at.
        if Stamp::of(path).is_none_or(|it| it.identity != file.stamp.identity) {
            return Ok(false);
        }
        match opened {
            Ok(reader) => file.reader = reader,
            Err(cause) => self.give_up(path, &cause),
        }
        Ok(self.files[path].reader.is_some())
    }

    /// Closes the reader whose file has been unchanged longest, if too many are open.
    fn make_room(&mut self) {
        let open = self.files.values_mut().filter(|file| file.reader.is_some());
        let open: Vec<_> = open.collect();
        if open.len() >= MOST_OPEN
            && let Some(file) = open.into_iter().min_by_key(|file| file.changed)
        {
            file.is_read &= !file.reader.take().is_some_and(|it| it.has_rest());
        }
    }

    /// Reads until nothing is new, or until it is past `length`, so that the others get their turn.
    fn drain(&mut self, path: &Path, length: u64) -> io::Result<()> {
        let key = bookmarks::key(1, path);
        let stored_as = Some(&*key).filter(|_| self.context.bookmarks.are_stored());
        let bookmark = self.context.bookmarks.get(&key)?;
        let Some(file) = self.files.get_mut(path) else {
            return Ok(());
        };
        while let Some(reader) = &mut file.reader {
            match self.courier.forward(reader, stored_as, bookmark) {
                Ok(true) if reader.is_idle() || reader.bytes_read() > length => break,
                Ok(true) => {}
                Ok(false) => {
                    if reader.was_truncated() {
                        file.plan_again();
                    }
                    file.reader = None;
                }
                Err(cause) => {
                    self.give_up(path, &cause);
                    break;
                }
            }
        }
        Ok(())
    }

    /// One file must not stop the others. It gets a record, and another try when it changes.
    fn give_up(&mut self, path: &Path, cause: &io::Error) {
        let Some(file) = self.files.get_mut(path) else {
            return;
        };
        file.reader = None;
        // It may be only half written.
        file.is_read = file.changed.elapsed() >= QUIET;
        if file.is_read {
            let name = file.name.display().to_string();
            let cause = cause
                .to_string()
                .replace(&format!("cannot read {name}: "), "");
            let failure = Intake::unreadable("", Origin::new(&name, None), cause);
            self.courier.send(Event::Arrival(Arrival {
                batch: Batch::of(failure),
                bookmark: None,
                bytes_read: self.courier.bytes_read,
            }));
        }
    }

    fn quiet(&self) -> Duration {
        match self.context.input.format() {
            Format::Text => QUIET_FOR_TEXT,
            _ => QUIET,
        }
    }
}
