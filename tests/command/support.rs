//! A folder to run the command in.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use gatherer::flow::{Flow, Origin};
use gatherer::{Engine, Listener, Nack, operator};
use serde_json::Value;

/// Each message is released at once, as a list of one.
pub const SINGLES: &str = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 1\n";
pub const PAIRS: &str = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 2\n";

pub struct Folder(tempfile::TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A run whose input stays open. It is killed if a test fails first.
pub struct Live {
    pub child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Folder {
    /// With `flow` as `flow.toml`.
    pub fn with(flow: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("flow.toml", flow);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().append(true).open(self.path(name));
        file.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` is split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatherer"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .env_remove("GATHERER_LOG")
            .env_remove("GATHERER_TOKEN")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn call(&self, arguments: &str, input: impl AsRef<[u8]>) -> Finished {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        std::thread::scope(|scope| {
            // A refused call reads none of it.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap().into()
        })
    }

    pub fn run(&self, flags: &str, input: impl AsRef<[u8]>) -> Finished {
        self.call(&format!("run flow.toml {flags}"), input)
    }

    pub fn start(&self, flags: &str) -> Live {
        Live::of(&mut self.command(&format!("run flow.toml {flags}")))
    }

    /// What a subcommand that must succeed prints.
    #[track_caller]
    pub fn ask(&self, arguments: &str) -> String {
        let finished = self.call(arguments, "");
        assert_eq!(finished.expect(0, "").stderr, "");
        finished.stdout
    }

    /// The id of the open group in `state` with this key.
    pub fn id(&self, key: &str) -> String {
        let listed = self.ask(&format!("groups state --json --key {key}"));
        members(&listed, "/id").replace('"', "")
    }

    /// Runs the flow in this process, with an output that makes each record a dead letter.
    #[tokio::main]
    pub async fn plant(&self, engine: &Engine, lines: &[&str]) {
        let flow = Flow::load(self.path("flow.toml")).unwrap();
        let reject = |_| async { Err::<(), _>(Nack::reject("<b>no room\n\u{1b}[2J")) };
        let output = Listener::from_fn("output.output", reject);
        let running = flow
            .chain("flow")
            .0
            .listener(output)
            .start(engine)
            .await
            .unwrap();
        operator::remember(engine, "flow", &flow).await.unwrap();
        let origin = Origin::new("test", None);
        let messages = lines
            .iter()
            .filter_map(|line| flow.input().read(line, origin));
        running.send_all(messages).await.into_result().unwrap();
        engine.shutdown().await.unwrap();
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Finished {
    /// Checks the exit status, and that standard error has `words`.
    #[track_caller]
    pub fn expect(&self, status: i32, words: &str) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(words), "no {words:?}: {}", self.stderr);
        self
    }

    /// What the records of a run that succeeded have at a JSON pointer.
    #[track_caller]
    pub fn at(&self, pointer: &str) -> String {
        members(&self.expect(0, "").stdout, pointer)
    }

    #[track_caller]
    pub fn bodies(&self) -> String {
        self.at("/body")
    }
}

impl Live {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = child.stdout.take().map(BufReader::new);
        Self { child, stdout }
    }

    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the next record.
    pub fn body(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        members(&line, "/body")
    }

    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        let sent = Command::new("sh").args(["-c", &kill]).status();
        assert!(sent.unwrap().success());
    }

    /// Waits for the exit, without closing standard input.
    pub fn finish(&mut self) -> Finished {
        let stdout = self.stdout.take().map(std::io::read_to_string);
        let stderr = self.child.stderr.take().map(std::io::read_to_string);
        let _stdin = self.child.stdin.take();
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: stdout.transpose().unwrap().unwrap_or_default(),
            stderr: stderr.transpose().unwrap().unwrap_or_default(),
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The values at a JSON pointer in each line that has one, with spaces between.
pub fn members(lines: &str, pointer: &str) -> String {
    let values = lines.lines().filter_map(|line| {
        let record: Value = serde_json::from_str(line).unwrap();
        record.pointer(pointer).map(Value::to_string)
    });
    values.collect::<Vec<_>>().join(" ")
}

/// The lines `0` to `count - 1`.
pub fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

/// The bodies that [`SINGLES`] makes of [`numbers`].
pub fn singles(count: usize) -> String {
    let bodies: Vec<_> = (0..count).map(|number| format!("[{number}]")).collect();
    bodies.join(" ")
}
