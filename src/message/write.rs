//! Appends JSON text to a buffer.

use gatherer_actors::Time;
use serde::Serialize;

use super::Json;

/// Appends a string or a number.
pub(super) fn scalar(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a scalar can always be written to memory");
}

/// An object that is being appended. The names are our own, so they need no escapes.
pub(super) struct Object<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl<'a> Object<'a> {
    pub fn begin(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, empty: true }
    }

    /// Starts a member, and returns the place for its value.
    pub fn member(&mut self, name: &'static str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    pub fn scalar(&mut self, name: &'static str, value: &(impl Serialize + ?Sized)) {
        scalar(self.member(name), value);
    }

    pub fn json(&mut self, name: &'static str, value: &Json) {
        self.member(name)
            .extend_from_slice(value.as_str().as_bytes());
    }

    pub fn time(&mut self, name: &'static str, time: Time) {
        self.scalar(name, &format_args!("{time}"));
    }

    pub fn end(self) {
        self.out.push(b'}');
    }
}
