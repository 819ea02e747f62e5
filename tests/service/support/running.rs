//! A run that goes on until it is told to stop.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::command::{Finished, Folder, members};
use super::{signal, wait_until};

/// Passes each message on as it is.
pub const PASS: &str = "[[step]]\nname = 'pass'\ntype = 'filter'\nwhen = true\n";
/// What each run has in the variable `SECRET`.
pub const SECRET: &str = "swordfish-4711";

/// It keeps its state in `state` and its records in `out`, and is killed when dropped.
pub struct Running<'a> {
    folder: &'a Folder,
    pub child: Child,
}

fn command(folder: &Folder, flags: &str) -> Command {
    in_memory(folder, &format!("--state state {flags}"))
}

fn in_memory(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command(&format!("run flow.toml --output out {flags}"));
    command.env("SECRET", SECRET).env("NO_PROXY", "*");
    command.stdin(Stdio::null());
    command.stderr(File::create(folder.path("log")).unwrap());
    command
}

impl<'a> Running<'a> {
    pub fn start(folder: &'a Folder, flags: &str) -> Self {
        let child = command(folder, flags).spawn().unwrap();
        Self { folder, child }
    }

    /// With no `--state`.
    pub fn in_memory(folder: &'a Folder, flags: &str) -> Self {
        let child = in_memory(folder, flags).spawn().unwrap();
        Self { folder, child }
    }

    /// With at most this many file descriptors.
    pub fn limited(folder: &'a Folder, flags: &str, descriptors: usize) -> Self {
        let program = env!("CARGO_BIN_EXE_gatherer");
        let run = format!("run flow.toml --state state --output out {flags}");
        let child = Command::new("sh")
            .args([
                "-c",
                &format!("ulimit -n {descriptors} && exec \"$0\" {run}"),
                program,
            ])
            .current_dir(folder.path(""))
            .stdin(Stdio::null())
            .stderr(File::create(folder.path("log")).unwrap())
            .spawn();
        let child = child.unwrap();
        Self { folder, child }
    }

    /// With every log that can be asked for.
    pub fn traced(folder: &'a Folder, flags: &str) -> Self {
        let child = command(folder, flags).env("GATHERER_LOG", "trace").spawn();
        let child = child.unwrap();
        Self { folder, child }
    }

    #[track_caller]
    fn wait_until(&mut self, what: &str, holds: impl Fn(&Folder) -> bool) {
        wait_until(what, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let holds = holds(self.folder);
            assert!(holds || !has_ended, "it ended: {}", self.folder.read("log"));
            holds
        });
    }

    /// Waits for a line of its log that has `words`, and gives what follows them.
    #[track_caller]
    pub fn says(&mut self, words: &str) -> String {
        let rest = |folder: &Folder| {
            let log = folder.read("log");
            Some(log.split_once(words)?.1.split_once('\n')?.0.to_owned())
        };
        self.wait_until(&format!("it says {words:?}"), |it| rest(it).is_some());
        rest(self.folder).unwrap()
    }

    /// The host and port of its HTTP input.
    pub fn address(&mut self) -> String {
        self.says("listening at http://")
    }

    /// The host and port of its console.
    pub fn console(&mut self) -> String {
        self.says("console at http://").trim_end_matches('/').into()
    }

    /// Waits for at least this many records.
    #[track_caller]
    pub fn writes(&mut self, count: usize) {
        self.wait_until(&format!("it has written {count} records"), |folder| {
            written(folder).lines().count() >= count
        });
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn stop(self) -> Finished {
        signal(&self.child, "TERM");
        self.finish()
    }

    /// Waits for the exit. Its `stdout` is what all runs have written to `out`.
    pub fn finish(mut self) -> Finished {
        wait_until("it has ended", || self.child.try_wait().unwrap().is_some());
        let stderr = self.folder.read("log");
        assert!(!stderr.contains(SECRET), "{stderr}");
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: written(self.folder),
            stderr,
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs to the end of a file that holds `input`.
pub fn run_over(folder: &Folder, input: &str) -> Finished {
    folder.write("in", input);
    Running::start(folder, "in").finish()
}

/// The whole lines in `out`.
pub fn written(folder: &Folder) -> String {
    let mut text = fs::read_to_string(folder.path("out")).unwrap_or_default();
    text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
    text
}

/// Whether any byte of the state directory's data spells `text`.
pub fn state_holds(folder: &Folder, text: &str) -> bool {
    let data = fs::read(folder.path("state/data.mdb")).unwrap();
    memchr::memmem::find(&data, text.as_bytes()).is_some()
}

pub fn bodies(folder: &Folder) -> String {
    members(&written(folder), "/body")
}

pub fn records(lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}
