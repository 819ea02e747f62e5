//! Writes a file for each record.
//!
//! A file is first *staged*: written and synced under a hidden name. The cursor that says so is
//! committed, and only then is the file renamed into place. So after a crash, a staged file that
//! is gone has been published, even if somebody has since moved it away.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gatherer_actors::{Sink, Written};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use uuid::Uuid;

use super::Progress;
use super::encoder::{Diverted, Encoder};
use crate::connectors::explain;
use crate::flow::{Addressed, Folder, Layout};
use crate::message::Record;

const FILES_AT_ONCE: usize = 256;
/// For this many names that were taken, the next free number is remembered.
const REMEMBERED_NAMES: usize = 4096;

/// A [`Sink`] that writes each record to a file of its own, which appears whole or not at all.
///
/// On an engine with a store, each record gets exactly one file. No file is overwritten: if
/// `a.json` exists, the record goes to `a~2.json`.
#[derive(Debug)]
pub struct FolderSink {
    folder: Folder,
    /// Canonical.
    path: PathBuf,
    encoder: Encoder,
    sync: bool,
    cursor: Cursor,
    next_numbers: HashMap<PathBuf, u64>,
    progress: Progress,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Cursor {
    /// Keeps this sink's staged files apart from any other's.
    owner: Uuid,
    /// Where they are.
    folder: String,
    /// The numbers of the staged files, which belong to the next records in order.
    staged: Range<usize>,
}

impl FolderSink {
    /// Writes to `folder`, which is created if need be.
    pub fn create(folder: &Folder, layout: Layout) -> io::Result<Self> {
        let path = fs::create_dir_all(folder.path()).and_then(|()| folder.path().canonicalize());
        Ok(Self {
            path: path.map_err(|cause| explain("write to", folder.path().display(), cause))?,
            folder: folder.clone(),
            encoder: Encoder::new(layout),
            sync: true,
            cursor: Cursor::default(),
            next_numbers: HashMap::new(),
            progress: Progress::default(),
        })
    }

    /// Whether each file is synced to the disk, as by default. Without a store that gains nothing.
    #[must_use]
    pub fn sync(mut self, sync: bool) -> Self {
        self.sync = sync;
        self
    }

    /// A link that outlasts handing the sink to the engine.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    fn start(&mut self, stored: Option<&[u8]>) -> io::Result<()> {
        let stored = stored.and_then(|bytes| serde_json::from_slice::<Cursor>(bytes).ok());
        self.cursor = stored.unwrap_or_else(|| Cursor {
            owner: Uuid::new_v4(),
            ..Cursor::default()
        });
        let folder = self.path.to_string_lossy();
        // An earlier folder that is gone may have been moved here, with its staged files.
        if self.cursor.staged.is_empty() || !Path::new(&self.cursor.folder).is_dir() {
            self.cursor.folder = folder.into();
        }
        // What was staged and never committed is written again.
        let leftovers = (0..FILES_AT_ONCE).filter(|number| !self.cursor.staged.contains(number));
        for number in leftovers {
            match fs::remove_file(self.staged(number)) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }

    fn staged(&self, number: usize) -> PathBuf {
        let name = format!(".gatherer-{}-{number}.tmp", self.cursor.owner.simple());
        match self.cursor.folder == self.path.to_string_lossy() {
            true => self.path.join(name),
            false => Path::new(&self.cursor.folder).join(name),
        }
    }

    fn stage<'a>(&mut self, records: impl Iterator<Item = &'a Record>) -> io::Result<()> {
        self.cursor.folder = self.path.to_string_lossy().into();
        fs::create_dir_all(&self.path)?;
        let (mut bytes, mut diverted, mut count) = (Vec::new(), Diverted::default(), 0);
        for record in records.take(FILES_AT_ONCE) {
            bytes.clear();
            self.encoder.begin(&mut bytes);
            if self.encoder.encode(record, &mut bytes, &mut diverted) {
                let mut file = File::create(self.staged(count))?;
                file.write_all(&bytes)?;
                if self.sync {
                    file.sync_data()?;
                }
            }
            count += 1;
        }
        self.progress.print(&diverted)?;
        self.sync_folders([self.path.clone()]);
        self.cursor.staged = 0..count;
        Ok(())
    }

    fn publish<'a>(&mut self, records: impl Iterator<Item = &'a Record>) -> io::Result<usize> {
        let (mut folders, mut count) = (BTreeSet::from([self.path.clone()]), 0);
        for (number, record) in self.cursor.staged.clone().zip(records) {
            let staged = self.staged(number);
            if staged.try_exists()? {
                let folder = staged.parent().unwrap_or(&self.path);
                let name = folder.join(self.folder.name_for(&record.message));
                let subfolders = name.ancestors().skip(1).take_while(|it| *it != folder);
                folders.extend(subfolders.chain([folder]).map(Path::to_owned));
                name.parent().map(fs::create_dir_all).transpose()?;
                self.rename(&staged, name)?;
            }
            count += 1;
        }
        self.sync_folders(folders);
        self.cursor.staged.start += count;
        Ok(count)
    }

    /// To `name`, or else to the first free name with a number.
    fn rename(&mut self, staged: &Path, name: PathBuf) -> io::Result<()> {
        let mut file = TempPath::try_from_path(staged)?;
        file.disable_cleanup(true);
        let mut number = self.next_numbers.get(&name).copied().unwrap_or(1);
        while let Err(failed) = file.persist_noclobber(numbered(&name, number)) {
            if failed.error.kind() != io::ErrorKind::AlreadyExists {
                return Err(failed.error);
            }
            (file, number) = (failed.path, number + 1);
        }
        if number > 1 {
            if self.next_numbers.len() >= REMEMBERED_NAMES {
                self.next_numbers.clear();
            }
            self.next_numbers.insert(name, number + 1);
        }
        Ok(())
    }

    /// A name outlives a power cut only if its folder is synced, which not all systems allow.
    fn sync_folders(&self, folders: impl IntoIterator<Item = PathBuf>) {
        for folder in folders.into_iter().filter(|_| self.sync) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        explain("write to", self.folder.path().display(), cause)
    }
}

fn numbered(name: &Path, number: u64) -> PathBuf {
    if number == 1 {
        return name.to_owned();
    }
    let mut numbered = name.file_stem().unwrap_or_default().to_owned();
    numbered.push(format!("~{number}"));
    if let Some(extension) = name.extension() {
        numbered.extend([".".as_ref(), extension]);
    }
    name.with_file_name(numbered)
}

impl Sink<Addressed> for FolderSink {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.progress.watch(&self.encoder);
        self.start(cursor).map_err(|cause| self.explain(cause))?;
        Ok(serde_json::to_vec(&self.cursor)?)
    }

    fn write(&mut self, results: &[Arc<Addressed>]) -> io::Result<Written> {
        let records = results.iter().map(|result| &result.record);
        let count = match self.cursor.staged.is_empty() {
            true => self.stage(records).map(|()| 0),
            false => self.publish(records),
        };
        let count = count.map_err(|cause| self.explain(cause))?;
        self.progress.add_delivered(count);
        Ok(Written::new(count, serde_json::to_vec(&self.cursor)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::Flow;
    use crate::message::{Json, Message};

    fn sink(root: &Path, cursor: Option<&[u8]>) -> FolderSink {
        let text = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 1\nroute.done = 'out'\n\
            [output.out]\nfolder = 'out'\nname = 'same.txt'\nformat = 'body'";
        let flow = Flow::parse(text, root.join("flow.toml")).unwrap();
        let output = &flow.outputs()[1];
        let sink = FolderSink::create(output.folder().unwrap(), output.layout().clone());
        let mut sink = sink.unwrap().sync(false);
        sink.start(cursor).unwrap();
        sink
    }

    fn take_files(root: &Path) -> Vec<String> {
        let paths = (root.join("out").read_dir().unwrap()).map(|entry| entry.unwrap().path());
        let visible = paths.filter(|path| path.extension().unwrap() == "txt");
        let take = |path: PathBuf| (fs::read_to_string(&path).unwrap(), fs::remove_file(path)).0;
        visible.map(take).collect()
    }

    #[test]
    fn a_crash_at_any_step_gives_each_record_one_file_even_if_files_are_taken_away() {
        let records = ["a", "a", "b"].map(|body| Record {
            step: "s".into(),
            outlet: "done".into(),
            message: Message::new(Json::string(body)),
        });
        for (is_committed, published) in [(false, 0), (true, 0), (true, 1), (true, 3)] {
            let root = tempfile::tempdir().unwrap();
            let mut first = sink(root.path(), None);
            let mut stored = serde_json::to_vec(&first.cursor).unwrap();
            first.stage(records.iter()).unwrap();
            if is_committed {
                stored = serde_json::to_vec(&first.cursor).unwrap();
                first.publish(records.iter().take(published)).unwrap();
            }
            let mut files = take_files(root.path());
            assert_eq!(files.len(), published);

            let mut second = sink(root.path(), Some(&stored));
            for record in &records {
                if second.cursor.staged.is_empty() {
                    second.stage([record].into_iter()).unwrap();
                }
                assert_eq!(second.publish([record].into_iter()).unwrap(), 1);
            }
            files.extend(take_files(root.path()));
            files.sort();
            assert_eq!(files, ["a\n", "a\n", "b\n"]);
            assert_eq!(root.path().join("out").read_dir().unwrap().count(), 0);
        }
    }
}
