//! Finds the records that were written, but not acknowledged, before a crash.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// The end of the acknowledged records. A stream's has no path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    pub offset: u64,
    path: String,
}

impl Cursor {
    pub fn new(path: &Path, offset: u64) -> Self {
        let path = path.to_string_lossy().into();
        Self { offset, path }
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (offset, path) = bytes.split_first_chunk()?;
        Some(Self {
            offset: u64::from_be_bytes(*offset),
            path: String::from_utf8_lossy(path).into(),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.offset.to_be_bytes(), self.path.as_bytes()].concat()
    }
}

/// The lines after a cursor: the first pending records in order, among whatever others appended.
#[derive(Debug)]
pub(super) struct Tail {
    path: PathBuf,
    lines: BufReader<File>,
    offset: u64,
}

impl Tail {
    /// Looks in the cursor's file, even if the output is now another. If that file is gone, it may
    /// have been moved to `present`.
    pub fn after(cursor: &Cursor, present: Option<&Path>) -> io::Result<Option<Self>> {
        let stored = Some(Path::new(&cursor.path)).filter(|path| path.is_file());
        let Some(path) = stored.or(present).filter(|_| !cursor.path.is_empty()) else {
            return Ok(None);
        };
        let (mut file, offset) = (File::open(path)?, cursor.offset);
        let length = file.metadata()?.len();
        if length < offset && present == stored {
            tracing::warn!(
                "{} was moved, replaced or truncated since the last run; \
                 the records written before are not written again",
                path.display()
            );
        }
        file.seek(SeekFrom::Start(offset))?;
        Ok((length > offset).then(|| Self {
            path: path.to_owned(),
            lines: BufReader::new(file),
            offset,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The end of what has been passed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn sync(&self) -> io::Result<()> {
        self.appender()?.sync_data()
    }

    /// Reads on until it is past the lines of one record, which it completes if the file ends
    /// within them. False if the record is not there.
    pub fn pass(&mut self, wanted: &[u8]) -> io::Result<bool> {
        let mut passed = 0;
        for line in wanted.split_inclusive(|byte| *byte == b'\n') {
            if !self.pass_line(line)? {
                break;
            }
            passed += line.len();
        }
        if passed > 0 && passed < wanted.len() {
            let mut last = [0];
            self.lines.seek(SeekFrom::End(-1))?;
            self.lines.read_exact(&mut last)?;
            let ending: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
            (self.appender()?).write_all(&[ending, &wanted[passed..]].concat())?;
            self.offset = self.lines.seek(SeekFrom::End(0))?;
        }
        Ok(passed > 0 || wanted.is_empty())
    }

    fn pass_line(&mut self, wanted: &[u8]) -> io::Result<bool> {
        let mut line = Vec::with_capacity(wanted.len());
        loop {
            line.clear();
            let mut start = (&mut self.lines).take(wanted.len() as u64);
            if start.read_until(b'\n', &mut line)? == 0 {
                return Ok(false);
            }
            if let Some(rest) = wanted.strip_prefix(&line[..]) {
                if !rest.is_empty() {
                    self.appender()?.write_all(rest)?;
                    self.lines.seek_relative(rest.len() as i64)?;
                }
                self.offset += wanted.len() as u64;
                return Ok(true);
            }
            self.offset += line.len() as u64;
            if !line.ends_with(b"\n") {
                self.offset += self.lines.skip_until(b'\n')? as u64;
            }
        }
    }

    fn appender(&self) -> io::Result<File> {
        OpenOptions::new().append(true).open(&self.path)
    }
}
