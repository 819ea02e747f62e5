//! A run with `--console`, and plain requests to it.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::thread::JoinHandle;

use super::command::{Folder, Live};
use super::http::{Exchange, request};
use super::wait_until;

pub const JSON: &str = "Content-Type: application/json";
pub const TOKEN: &str = "s3cr3t-t0ken";
pub const ORDERS: &str = "[[step]]\nname = 'orders'\ntype = 'group'\ngroup_by = 'body[0]'\n\
    content = 'body[1]'\nsize = 2\ntimeout = '1h'\neviction = 'forever'\n";

pub struct Served {
    pub run: Live,
    /// The host and the port.
    pub address: String,
    log: Option<JoinHandle<String>>,
}

impl Served {
    pub fn start(folder: &Folder, flags: &str) -> Self {
        Self::of(&mut Self::command(folder, flags))
    }

    pub fn command(folder: &Folder, flags: &str) -> Command {
        folder.command(&format!("run flow.toml --console 0 {flags}"))
    }

    /// Returns once it is ready.
    pub fn of(command: &mut Command) -> Self {
        let mut run = Live::of(command);
        let (mut stderr, mut log) = (
            BufReader::new(run.child.stderr.take().unwrap()),
            String::new(),
        );
        let address = loop {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "{log}");
            if let Some((_, rest)) = log.split_once("console at http://") {
                break rest.split(['"', '\n']).next().unwrap().to_owned();
            }
        };
        let rest = move || log + &std::io::read_to_string(stderr).unwrap();
        let log = Some(std::thread::spawn(rest));
        let served = Self { run, address, log };
        wait_until("it is ready", || served.get("/readyz").status() == 200);
        served
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn get(&self, path: &str) -> Exchange {
        request(&self.address, &format!("GET {path}"), &[], "").unwrap()
    }

    pub fn act(&self, headers: &[&str], action: &str) -> Exchange {
        request(&self.address, "POST /api/actions", headers, action).unwrap()
    }

    /// Sends lines, the last of which must release something, and returns that body.
    pub fn exchange(&mut self, lines: &str) -> String {
        self.run.send(lines);
        self.run.body()
    }

    /// Ends the input, and returns all of standard error.
    pub fn finish(&mut self) -> String {
        self.run.child.stdin = None;
        let status = self.run.finish().status;
        let log = self.log.take().unwrap().join().unwrap();
        assert_eq!(status, Some(0), "{log}");
        log
    }
}
