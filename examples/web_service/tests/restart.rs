//! Runs the service, ends it in mid-order, starts it again, and reads its database.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(directory: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_web_service"));
        let command = command.arg(directory).arg("127.0.0.1:0");
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = output.next().unwrap().unwrap().replace("listening on ", "");
        Self { process, address }
    }

    /// Returns the status of the answer.
    fn post(&self, id: &str, order: u32, of: u32, cents: u32) -> u16 {
        let body = format!(r#"{{"id": "{id}", "order": {order}, "of": {of}, "cents": {cents}}}"#);
        let request = format!(
            "POST /lines HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn end(mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Each order's number, lines and cents.
fn orders(directory: &Path) -> Vec<(u32, u32, u32)> {
    let database = rusqlite::Connection::open(directory.join("orders.sqlite")).unwrap();
    let query = "SELECT number, lines, cents FROM orders WHERE NOT partial ORDER BY number";
    let mut query = database.prepare(query).unwrap();
    let rows = query.query_map((), |row| row.try_into()).unwrap();
    rows.map(Result::unwrap).collect()
}

#[test]
fn every_order_is_written_once_through_a_sigterm_and_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let service = Service::start(directory.path());
    assert_eq!(service.post("a1", 1, 2, 500), 202);
    assert_eq!(service.post("a1", 1, 2, 500), 200);
    assert_eq!(service.post("b1", 2, 3, 10), 202);
    assert_eq!(service.post("a2", 1, 2, 250), 202);
    assert_eq!(service.post(" ", 1, 2, 250), 400);
    assert!(service.end(Signal::TERM).success());
    assert_eq!(orders(directory.path()), [(1, 2, 750)]);

    let service = Service::start(directory.path());
    assert_eq!(service.post("b1", 2, 3, 10), 200);
    assert_eq!(service.post("a3", 1, 2, 1), 409);
    assert_eq!(service.post("b2", 2, 3, 20), 202);
    assert_eq!(service.post("c1", 3, 1, 99), 202);
    service.end(Signal::KILL);

    let service = Service::start(directory.path());
    assert_eq!(service.post("b3", 2, 3, 30), 202);
    assert!(service.end(Signal::TERM).success());
    assert_eq!(
        orders(directory.path()),
        [(1, 2, 750), (2, 3, 60), (3, 1, 99)]
    );
}
