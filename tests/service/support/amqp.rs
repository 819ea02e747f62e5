//! An AMQP publisher for what lapin will not send, such as an id that is not text.

use std::io::{Read, Write};
use std::net::TcpStream;

pub const HEADERS: u16 = 1 << 13;
pub const CORRELATION_ID: u16 = 1 << 10;

pub fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub struct Publisher(TcpStream);

impl Publisher {
    pub fn connect(port: u16) -> Self {
        let mut this = Self(TcpStream::connect(("127.0.0.1", port)).unwrap());
        this.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        this.receive();
        let login = [
            long(b""),
            short(b"PLAIN"),
            long(b"\0guest\0guest"),
            short(b"en_US"),
        ];
        this.method(0, [10, 11], &login.concat());
        let tune = this.receive();
        this.method(0, [10, 31], &tune[4..]);
        this.method(0, [10, 40], b"\x01/\0\0");
        this.receive();
        for opening in [[20, 10], [85, 10]] {
            this.method(1, opening, b"\0");
            this.receive();
        }
        this
    }

    /// `properties` are those that `flags` name, in order. It returns once that is confirmed.
    pub fn publish(
        &mut self,
        [exchange, key]: [&[u8]; 2],
        flags: u16,
        properties: &[u8],
        body: &str,
    ) {
        self.method(
            1,
            [60, 40],
            &[&[0, 0][..], &short(exchange), &short(key), &[0]].concat(),
        );
        let size = (body.len() as u64).to_be_bytes();
        self.frame(
            2,
            1,
            &[&[0, 60, 0, 0][..], &size, &flags.to_be_bytes(), properties].concat(),
        );
        self.frame(3, 1, body.as_bytes());
        assert_eq!(self.receive()[..4], [0, 60, 0, 80]);
    }

    fn method(&mut self, channel: u8, [class, method]: [u8; 2], arguments: &[u8]) {
        self.frame(1, channel, &[&[0, class, 0, method], arguments].concat());
    }

    fn frame(&mut self, kind: u8, channel: u8, payload: &[u8]) {
        let frame = [&[kind, 0, channel][..], &long(payload), &[0xCE]].concat();
        self.0.write_all(&frame).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.0.read_exact(&mut head).unwrap();
        let [_, _, _, size @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes(size) as usize + 1];
        self.0.read_exact(&mut payload).unwrap();
        payload.pop();
        payload
    }
}
