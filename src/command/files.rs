//! The files of a run, checked before anything is read.

use std::io;
use std::path::{Path, PathBuf};

use gatherer::connectors::Source;
use gatherer::flow::{Flow, Format, Input};
use same_file::Handle;

use super::arguments::Run;
use super::failure::Failure;
use super::pattern::Pattern;

/// What a run reads: these in order, and then the files of a pattern as they come.
#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<Source>,
    pub watched: Option<Pattern>,
}

impl Inputs {
    /// Only the last input can be followed.
    pub fn open(flow: &Flow, arguments: &Run) -> Result<Self, Failure> {
        let (mut paths, input) = (&arguments.inputs[..], flow.input());
        let followed = paths.split_off_last().filter(|last| !is_stdin(last));
        if !arguments.follow {
            paths = &arguments.inputs;
        }
        let mut found = Vec::new();
        for path in paths {
            found.extend(sources_at(path, pattern(path, flow, arguments)?));
        }
        let mut watched = None;
        if arguments.follow {
            let cause = "--follow needs a file, a folder or a glob as the last input";
            let path = followed.ok_or_else(|| Failure::call(cause))?;
            watched = pattern(path, flow, arguments)?;
            match (&watched, input.format()) {
                (Some(pattern), _) => found.extend(pattern.files().err().map(Err)),
                (None, Format::Document | Format::Array) => {
                    return Err(Failure::call(
                        "--follow on one file needs a format of lines or rows; \
                         for new documents or arrays, follow their folder",
                    ));
                }
                (None, _) => found.push(Source::follow(path)),
            }
        } else if paths.is_empty() {
            found.push(Ok(Source::stdin()));
        }
        let sources = checked(found, input)?;
        Ok(Self { sources, watched })
    }
}

/// The sources of a command that writes no file, and follows none.
pub fn sources(paths: &[PathBuf], input: &Input) -> Result<Vec<Source>, Failure> {
    let found = (paths.iter()).flat_map(|path| sources_at(path, Pattern::of(path)));
    let stdin = paths.is_empty().then(|| Ok(Source::stdin()));
    checked(found.chain(stdin).collect(), input)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

/// Reports every input that cannot be read, not only the first.
fn checked(found: Vec<io::Result<Source>>, input: &Input) -> Result<Vec<Source>, Failure> {
    let (mut sources, mut problems) = (Vec::new(), Vec::new());
    for source in found {
        match source.and_then(|source| source.check(input).map(|()| source)) {
            Ok(source) => sources.push(source),
            Err(cause) => problems.push(cause.to_string()),
        }
    }
    match problems.is_empty() {
        true => Ok(sources),
        false => Err(Failure::Call(problems.join("\nerror: "))),
    }
}

/// The pattern that `path` is, if it is one, less what the run itself writes.
fn pattern(path: &Path, flow: &Flow, arguments: &Run) -> Result<Option<Pattern>, Failure> {
    let Some(mut pattern) = Pattern::of(path) else {
        return Ok(None);
    };
    let mut own = vec![arguments.flow.clone()];
    own.extend(arguments.state.iter().chain(&arguments.output).cloned());
    for output in flow.outputs() {
        own.extend(output.file().map(Path::to_owned));
        let Some(folder) = output.folder().map(|it| it.path()) else {
            continue;
        };
        let base = path.ancestors().find(|it| it.is_dir());
        if same_file::is_same_file(folder, base.unwrap_or(Path::new("."))).unwrap_or(false) {
            let (name, path) = (output.name(), path.display());
            return Err(Failure::Call(format!(
                "the folder of the output `{name}` is also that of an input ({path}); \
                 give the output a folder of its own"
            )));
        }
        own.push(folder.to_owned());
    }
    pattern.exclude(own);
    Ok(Some(pattern))
}

/// An empty folder is an ordinary thing, and a glob that matches nothing a likely mistake.
fn sources_at(path: &Path, pattern: Option<Pattern>) -> Vec<io::Result<Source>> {
    let pattern = match pattern {
        _ if is_stdin(path) => return vec![Ok(Source::stdin())],
        None => return vec![Source::file(path)],
        Some(pattern) => pattern,
    };
    let name = path.display();
    match pattern.files() {
        Ok(files) if files.is_empty() && !pattern.is_folder() => {
            vec![Err(io::Error::other(format!("no file matches {name}")))]
        }
        Ok(files) => files.iter().map(|file| Source::file(file)).collect(),
        Err(cause) => vec![Err(cause)],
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

/// Whether they are all named regular files, and so have an end that is worth waiting for.
pub fn are_named(sources: &[Source]) -> bool {
    let is_file = |source: &Source| source.path().and(source.length()).is_some();
    !sources.is_empty() && sources.iter().all(is_file)
}
