//! What has come over the network, before it is read.

use std::borrow::Cow;

use gatherer_actors::{Digest, Time};

use super::content::{self, Compression, ContentError};
use crate::message::Json;

pub(crate) const DEFAULT_MAX_SIZE: usize = 16 << 20;

/// A request, or a broker's message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// What errors call it.
    pub origin: String,
    /// Its body, decompressed.
    pub payload: Vec<u8>,
    /// The id that it came with.
    pub id: Option<String>,
    /// The correlation id that it came with.
    pub correlation_id: Option<String>,
    /// An object, without the headers whose names mark a secret.
    pub headers: Json,
    /// The same each time that it is delivered, if it has an id or a place in a stream. To count it
    /// once, start the chain with a [`Validator`](crate::Validator) of this, which remembers at
    /// least [`REMEMBERED`](Self::REMEMBERED) of them.
    pub fingerprint: Option<String>,
    /// Whether the broker says that it may have been delivered before.
    pub is_redelivery: bool,
    /// Whether its sender waits for an answer, and so can be told that it is unreadable.
    pub is_request: bool,
    /// When it was made, if its broker says.
    pub at: Option<Time>,
    /// Whether it has no body at all, which in Kafka deletes its key. An empty body is not that.
    pub is_tombstone: bool,
    /// Whether its position is committed with it, so that it is never delivered again.
    pub(crate) is_read_once: bool,
    pub(crate) charset: Option<String>,
    /// Why it cannot be read, whatever its body is.
    pub(crate) flaw: Option<String>,
}

impl Incoming {
    /// A broker's redelivery comes within this many messages of the first delivery.
    pub const REMEMBERED: usize = 100_000;

    pub(crate) const TOO_MANY_COPIES: &str = "each line gets a copy of the headers, and these \
        pass 16 MiB plus 16 times the body; send fewer lines or shorter headers";

    /// With no ids, and from a sender that does not wait.
    pub(crate) fn new(origin: String, payload: Vec<u8>, headers: Json) -> Self {
        Self {
            origin,
            payload,
            headers,
            id: None,
            correlation_id: None,
            fingerprint: None,
            is_redelivery: false,
            is_request: false,
            at: None,
            is_tombstone: false,
            is_read_once: false,
            charset: None,
            flaw: None,
        }
    }

    /// Its body as text, in the encoding that its byte-order mark, its content type or its XML
    /// declaration names. That is UTF-8 by default.
    pub fn text(&self) -> Result<String, String> {
        let text = String::from_utf8(self.to_utf8()?.into_owned());
        text.map_err(|_| ContentError::NotText("UTF-8").to_string())
    }

    /// As [`text`](Self::text), but a body that claims to be UTF-8 is not checked.
    pub(crate) fn to_utf8(&self) -> Result<Cow<'_, [u8]>, String> {
        self.flaw.clone().map_or(Ok(()), Err)?;
        content::to_utf8(&self.payload, self.charset.as_deref()).map_err(|it| it.to_string())
    }

    /// A header's name as it came, and its text.
    fn header(&self, wanted: &str) -> Option<(String, String)> {
        let is_wanted = |name: &str| name.replace('_', "-").eq_ignore_ascii_case(wanted);
        let (name, value) = self.headers.members().find(|(name, _)| is_wanted(name))?;
        Some((name.into_owned(), value.text()?.into_owned()))
    }

    /// Whether its content type says that it is one JSON value.
    pub(crate) fn claims_to_be_json(&self) -> bool {
        self.header("content-type").is_some_and(|(_, kind)| {
            let kind = kind.split(';').next().unwrap_or_default();
            let kind = kind.trim().to_ascii_lowercase();
            kind.ends_with("/json") || kind.ends_with("+json")
        })
    }

    /// Acts on the content type and encoding in the headers of a broker's message.
    pub(crate) fn unpack(&mut self, limit: usize) {
        let (kind, encodings) = (self.header("content-type"), self.header("content-encoding"));
        self.charset = kind.and_then(|(_, kind)| Some(content::charset_of(&kind)?.into()));
        let Some((name, encodings)) = encodings else {
            return;
        };
        // AMQP clients also put a charset here, as in `UTF-8` and `gzip:UTF-8`, or just `binary`.
        for encoding in encodings.split([',', ':']).map(str::trim) {
            if content::encoding_named(encoding.as_bytes()).is_ok() {
                self.charset.get_or_insert_with(|| encoding.into());
            } else if let Ok(Some(compression)) = Compression::named(encoding) {
                match compression.undo(&self.payload, limit) {
                    Ok(plain) => self.payload = plain,
                    Err(cause) => {
                        self.flaw = Some(cause.to_string());
                        return;
                    }
                }
                self.headers = Json::object(self.headers.members().filter(|it| it.0 != name));
            }
        }
    }

    /// What its headers take beyond their own size, once each of `messages` is stored with them.
    pub(crate) fn copied_bytes(&self, messages: usize) -> usize {
        (self.headers.as_str().len()).saturating_mul(messages.saturating_sub(1))
    }

    pub(crate) fn can_be_cut_into(&self, messages: usize) -> bool {
        self.copied_bytes(messages) / 16 <= self.payload.len() + (1 << 20)
    }

    /// Senders reuse ids, so one counts as a repeat only with the same address and content.
    pub(crate) fn fingerprint_of(id: &str, address: &[&str], payload: &[u8]) -> String {
        let payload = xxhash_rust::xxh3::xxh3_128(payload);
        let texts = std::iter::once(&id).chain(address);
        let framed: String = texts
            .map(|text| format!(" {} {text}", text.len()))
            .collect();
        Digest::Sha256.hex(format!("{payload:x}{framed}"))
    }
}
