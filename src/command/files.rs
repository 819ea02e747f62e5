//! The files of a run, checked before anything is read.

use std::path::{Path, PathBuf};

use gatherer::connectors::Source;
use same_file::Handle;

use super::Failure;

/// Reports every input that cannot be read, not only the first. Only the last can be followed.
pub fn sources(paths: &[PathBuf], follow: bool) -> Result<Vec<Source>, Failure> {
    let (mut sources, mut problems) = (Vec::new(), Vec::new());
    let is_stdin = |path: &PathBuf| path == Path::new("-") || path == Path::new("/dev/stdin");
    if follow && paths.last().is_none_or(is_stdin) {
        return Err(Failure::call("--follow needs a file as the last input"));
    }
    for (number, path) in (1..).zip(paths) {
        let source = match path {
            _ if is_stdin(path) => Ok(Source::stdin()),
            _ if follow && number == paths.len() => Source::follow(path),
            _ => Source::file(path),
        };
        match source {
            Ok(source) => sources.push(source),
            Err(cause) => problems.push(cause.to_string()),
        }
    }
    if paths.is_empty() {
        sources.push(Source::stdin());
    }
    if problems.is_empty() {
        Ok(sources)
    } else {
        Err(Failure::Call(problems.join("\nerror: ")))
    }
}

/// The regular files that outputs write to, whatever path, link or redirection leads to them.
#[derive(Default)]
pub struct Claims(Vec<(Handle, String)>);

impl Claims {
    /// Adds an output's file, or standard output.
    pub fn add_output(&mut self, path: Option<&Path>, name: &str) -> Result<(), Failure> {
        let place = path.map_or("standard output".into(), |path| path.display().to_string());
        let role = format!("the output `{name}` ({place})");
        let file = path.map_or_else(|| Handle::stdout().ok(), identify);
        let file = file.filter(|file| file.as_file().metadata().is_ok_and(|it| it.is_file()));
        self.refuse(file.as_ref(), &role)?;
        self.0.extend(file.map(|file| (file, role)));
        Ok(())
    }

    pub fn check_inputs(&self, flow: &Path, sources: &[Source]) -> Result<(), Failure> {
        self.refuse(identify(flow).as_ref(), "the flow")?;
        sources.iter().try_for_each(|source| {
            let file = (source.path()).map_or_else(|| Handle::stdin().ok(), identify);
            self.refuse(file.as_ref(), &format!("an input ({})", source.name()))
        })
    }

    fn refuse(&self, file: Option<&Handle>, role: &str) -> Result<(), Failure> {
        let owner = self.0.iter().find(|(claimed, _)| Some(claimed) == file);
        owner.map_or(Ok(()), |(_, owner)| {
            let cause = format!("{owner} is also {role}; give each output a file of its own");
            Err(Failure::Call(cause))
        })
    }
}

/// Opening anything but a regular file could wait, or end another program's stream.
fn identify(path: &Path) -> Option<Handle> {
    path.is_file().then(|| Handle::from_path(path).ok())?
}
