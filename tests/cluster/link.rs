//! A worker's way to one server, which a test can disturb.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Open,
    /// Nothing passes, and all of it arrives once the link is open again.
    Cut,
    /// The connection breaks as these bytes pass, so that no answer gets back. Then it is open.
    BreakAt(&'static str),
    /// Likewise, but these bytes are lost too.
    Lose(&'static str),
}

pub struct Link {
    port: u16,
    mode: Arc<(Mutex<Mode>, Condvar)>,
}

impl Link {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            mode: Arc::new((Mutex::new(Mode::Open), Condvar::new())),
        };
        let mode = link.mode.clone();
        thread::spawn(move || {
            for worker in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else {
                    return;
                };
                let ends = (worker.try_clone().unwrap(), server.try_clone().unwrap());
                carry(ends.0, ends.1, mode.clone());
                carry(server, worker, mode.clone());
            }
        });
        link
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, mode: Mode) {
        *self.mode.0.lock().unwrap() = mode;
        self.mode.1.notify_all();
    }

    pub fn is_open(&self) -> bool {
        *self.mode.0.lock().unwrap() == Mode::Open
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, mode: Arc<(Mutex<Mode>, Condvar)>) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let (bytes, now) = (&buffer[..length], mode.0.lock().unwrap());
            let mut now = mode.1.wait_while(now, |now| *now == Mode::Cut).unwrap();
            let has = |sign| String::from_utf8_lossy(bytes).contains(sign);
            match *now {
                Mode::BreakAt(sign) if has(sign) => {
                    let _ = from.shutdown(Shutdown::Write);
                    *now = Mode::Open;
                }
                Mode::Lose(sign) if has(sign) => {
                    *now = Mode::Open;
                    break;
                }
                _ => {}
            }
            drop(now);
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
