//! A run with `--console`, and plain requests to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread::JoinHandle;

use serde_json::Value;

use super::{PATIENCE, wait_until};
use crate::command::{Folder, Live};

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

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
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
        wait_until("it is ready", || served.get("/readyz").status == 200);
        served
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn get(&self, path: &str) -> Answer {
        request(&self.address, &format!("GET {path}"), &[], "")
    }

    pub fn act(&self, headers: &[&str], action: &str) -> Answer {
        request(&self.address, "POST /api/actions", headers, action)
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

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Written by hand, since a client would mend the headers that some tests get wrong on purpose.
pub fn request(address: &str, line: &str, headers: &[&str], body: &str) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut text = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        text += &format!("Host: {address}\r\n");
    }
    text.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
    stream.write_all((text + "\r\n" + body).as_bytes()).unwrap();

    let mut stream = BufReader::new(stream);
    let head = read_head(&mut stream).to_lowercase();
    let length = head
        .lines()
        .find_map(|it| it.strip_prefix("content-length:"));
    let body = stream.take(length.unwrap().trim().parse().unwrap());
    Answer {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        body: std::io::read_to_string(body).unwrap(),
        head,
    }
}

pub fn read_head(stream: &mut impl BufRead) -> String {
    let lines = stream.lines().map_while(Result::ok);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
}
