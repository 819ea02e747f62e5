//! Private NATS servers on loopback. The cluster's tests and its benchmark use them too.

#[path = "ports.rs"]
mod ports;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub use self::ports::free_port;

/// Long enough for a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(180);
const ELECTION: Duration = Duration::from_secs(30);

/// It is killed when dropped.
pub struct Server {
    pub port: u16,
    program: OsString,
    folder: tempfile::TempDir,
    child: Option<Child>,
}

/// Three servers that form a cluster, named `n0` to `n2`. `settings` are further lines for each
/// one's configuration file.
pub fn three(settings: &str) -> Vec<Server> {
    // When routes race at the start, a server can miss the election, or the leader can miss it, for good.
    let attempts = std::iter::repeat_with(|| start_three(settings));
    let formed = attempts.take(5).find(|servers| {
        let start = Instant::now();
        while start.elapsed() < ELECTION {
            if can_replicate(servers) {
                return true;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        false
    });
    formed.expect("three servers form a cluster")
}

/// Whether they all know their leader, and it can put a stream on all three.
fn can_replicate(servers: &[Server]) -> bool {
    let probe = r#"{"name":"probe","num_replicas":3,"max_bytes":1000000}"#;
    let works = |call, body| {
        let answer = servers[0].request(&format!("$JS.API.STREAM.{call}.probe"), body);
        answer.is_some_and(|it| !it.contains(r#""error""#))
    };
    (servers.iter()).all(|it| it.log().contains("metadata leader"))
        && works("CREATE", probe)
        && works("DELETE", "")
}

fn start_three(settings: &str) -> Vec<Server> {
    let ports = [free_port(), free_port(), free_port()];
    let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
    let start = |(number, port)| {
        let settings = format!(
            "server_name: n{number}\n{settings}\ncluster {{ name: local, listen: \"127.0.0.1:{port}\", \
             routes: {routes:?}, no_advertise: true }}"
        );
        Server::start(program(), &settings)
    };
    ports.into_iter().enumerate().map(start).collect()
}

/// `NATS_SERVER`, or else the one on the path.
pub fn program() -> OsString {
    std::env::var_os("NATS_SERVER").unwrap_or("nats-server".into())
}

pub fn urls(servers: &[Server]) -> String {
    Vec::from_iter(servers.iter().map(Server::url)).join(",")
}

impl Server {
    pub fn start(program: OsString, settings: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\njetstream {{ store_dir: {:?} }}\n{settings}\n",
            folder.path()
        );
        fs::write(folder.path().join("nats.conf"), config).unwrap();
        let mut server = Self {
            port,
            program,
            folder,
            child: None,
        };
        server.revive();
        server
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// The answer to a request, if it is JSON and comes in time.
    fn request(&self, subject: &str, body: &str) -> Option<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(3))).ok()?;
        let request = format!("PUB {subject} _INBOX.probe {}\r\n{body}\r\n", body.len());
        write!(stream, "CONNECT {{}}\r\nSUB _INBOX.probe 1\r\n{request}").ok()?;
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.find(|line| line.starts_with('{'))
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it again, on the same port and data.
    pub fn revive(&mut self) {
        let log = self.folder.path().join("log");
        let child = Command::new(&self.program)
            .arg("--config")
            .arg(self.folder.path().join("nats.conf"))
            .stderr(File::create(&log).unwrap())
            .spawn();
        let child = child.expect("nats-server is on the path, or NATS_SERVER names it");
        let child = self.child.insert(child);
        wait_until("nats-server is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {log}");
            log.contains("Server is ready")
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- {}\n{}", self.url(), self.log());
        }
        self.kill();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
