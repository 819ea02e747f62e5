//! The files that a folder or a glob stands for.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use glob::MatchOptions;

/// What programs call a file that they are still writing.
const UNFINISHED: [&str; 5] = ["tmp", "part", "partial", "crdownload", "filepart"];

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As it was given.
    path: PathBuf,
    is_folder: bool,
    /// The files and folders that the run writes. They are never input.
    excluded: Vec<PathBuf>,
}

impl Pattern {
    /// None for a path that names one file, or is meant to.
    pub fn of(path: &Path) -> Option<Self> {
        let is_glob = || !path.exists() && path.to_string_lossy().contains(['*', '?', '[']);
        let is_folder = path.is_dir();
        (is_folder || is_glob()).then(|| Self {
            path: path.to_owned(),
            is_folder,
            excluded: Vec::new(),
        })
    }

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Leaves out these files, and what is in these folders. They need not exist yet.
    pub fn exclude(&mut self, paths: Vec<PathBuf>) {
        self.excluded.extend(paths);
    }

    /// The regular files that it matches now, by name, with `2` before `10`, and a log after its
    /// rotations. Hidden files are left out, and so are a folder's subfolders and unfinished files.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        let explain = |cause: io::Error| {
            let message = format!("cannot read {}: {cause}", self.path.display());
            io::Error::new(cause.kind(), message)
        };
        let listed = if self.is_folder {
            self.entries()
        } else {
            self.matches()
        };
        let mut files = listed.map_err(explain)?;
        let excluded = Vec::from_iter(self.excluded.iter().flat_map(|it| it.canonicalize()));
        let is_input = |path: PathBuf| !excluded.iter().any(|it| path.starts_with(it));
        files.retain(|path| path.is_file() && path.canonicalize().is_ok_and(is_input));
        let names = HashSet::<_>::from_iter(files.iter().map(|it| it.display().to_string()));
        files.sort_by_cached_key(|path| {
            let name = path.to_string_lossy();
            let rotation = rotation(&name).filter(|(log, _)| names.contains(*log));
            let (log, age) = rotation.unwrap_or((&name, 0));
            (
                natural_key(log),
                Reverse(age),
                natural_key(&name),
                path.clone(),
            )
        });
        Ok(files)
    }

    fn entries(&self) -> io::Result<Vec<PathBuf>> {
        let entries = self.path.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut paths: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_unfinished = UNFINISHED
                .iter()
                .any(|it| path.extension() == Some(it.as_ref()));
            // `~$` marks the lock that Excel keeps beside an open file.
            !name.starts_with('.') && !name.starts_with("~$") && !is_unfinished
        });
        Ok(paths)
    }

    fn matches(&self) -> io::Result<Vec<PathBuf>> {
        let options = MatchOptions {
            require_literal_leading_dot: true,
            ..MatchOptions::new()
        };
        let paths = glob::glob_with(&self.path.to_string_lossy(), options);
        let paths = paths.map_err(|cause| io::Error::other(cause.msg))?;
        // A folder may be removed while it is searched.
        let paths = paths.map(|path| path.map_err(io::Error::from));
        let is_gone = |cause: &io::Error| cause.kind() == io::ErrorKind::NotFound;
        paths
            .filter(|it| !it.as_ref().is_err_and(is_gone))
            .collect()
    }
}

/// The log that `app.log.2.gz` or `app.log-20240501` is a rotation of, and a number from 1 that is
/// higher for an older one. Dates all have 1, since they sort by name.
fn rotation(name: &str) -> Option<(&str, u32)> {
    let plain = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let log = plain.trim_end_matches(|it: char| it.is_ascii_digit());
    match &plain[log.len()..] {
        date if date.len() >= 8 => Some((log.strip_suffix(['-', '.'])?, 1)),
        number if number.len() <= 3 => {
            Some((log.strip_suffix('.')?, number.parse::<u32>().ok()? + 1))
        }
        _ => None,
    }
}

/// The text with each run of digits padded, so that it sorts as a number.
fn natural_key(text: &str) -> Vec<u8> {
    const DIGITS: usize = 20;
    let runs = (text.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padded = runs.flat_map(|run| {
        let zeros = if run[0].is_ascii_digit() {
            DIGITS.saturating_sub(run.len())
        } else {
            0
        };
        std::iter::repeat_n(b'0', zeros).chain(run.iter().copied())
    });
    padded.collect()
}
