//! Asks a stream for one message, whatever its headers are.
//!
//! A server stores any bytes as headers, but the client drops its connection when it is delivered
//! some that it cannot parse. Asked for like this, they come in base64.

use async_nats::header::{HeaderMap, HeaderName};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{Context, ErrorCode, Message};
use async_nats::{Error, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

pub(crate) struct Stored {
    pub sequence: u64,
    /// As the consumer would have delivered it, so that it can be acknowledged.
    pub message: Message,
    /// Whether its delivery would end the connection.
    pub is_malformed: bool,
}

#[derive(Deserialize)]
struct Answer {
    message: Raw,
}

#[derive(Deserialize)]
struct Raw {
    subject: String,
    seq: u64,
    time: String,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stored {
    /// The first message on `subjects` whose sequence is at least `from`.
    pub async fn fetch(
        context: &Context,
        stream: &str,
        consumer: &str,
        subjects: &str,
        from: u64,
    ) -> Result<Option<Self>, Error> {
        let request = serde_json::json!({ "seq": from, "next_by_subj": subjects });
        let answer = context.request(format!("STREAM.MSG.GET.{stream}"), &request);
        let raw = match answer.await? {
            Response::Ok(Answer { message }) => message,
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => {
                return Ok(None);
            }
            Response::Err { error } => return Err(error.into()),
        };
        let time = chrono::DateTime::parse_from_rfc3339(&raw.time)?;
        let (sequence, nanos) = (raw.seq, time.timestamp_nanos_opt().unwrap_or_default());
        let (headers, is_malformed) = mend(&BASE64_STANDARD.decode(raw.hdrs)?);
        let payload = BASE64_STANDARD.decode(raw.data)?;
        // The server finds what is acknowledged by its sequence in the stream.
        let reply = format!("$JS.ACK.{stream}.{consumer}.2.{sequence}.1.{nanos}.0");
        let message = async_nats::Message {
            subject: raw.subject.into(),
            reply: Some(reply.into()),
            length: payload.len(),
            payload: payload.into(),
            headers: Some(headers),
            status: None,
            description: None,
        };
        let context = context.clone();
        Ok(Some(Self {
            sequence,
            message: Message { message, context },
            is_malformed,
        }))
    }

    pub fn warn_if_malformed(&self, stream: &str) {
        if self.is_malformed {
            let sequence = self.sequence;
            tracing::warn!(stream, sequence, "mending a message's malformed headers");
        }
    }
}

/// What can be made of a block of headers, and whether the client would refuse it.
fn mend(block: &[u8]) -> (HeaderMap, bool) {
    let lines = block.split_inclusive(|byte| *byte == b'\n');
    let text = String::from_iter(lines.map(crate::connectors::common::content::header_text));
    let (mut headers, mut lines) = (HeaderMap::new(), text.lines().peekable());
    let is_version = |line: &str| {
        let rest = line.strip_prefix("NATS/1.0").map(str::trim);
        let status = rest.and_then(|rest| rest.split(' ').next());
        status.is_some_and(|it| it.is_empty() || it.trim().parse::<StatusCode>().is_ok())
    };
    let mut is_sound = lines.next().is_none_or(is_version) && str::from_utf8(block).is_ok();
    while let Some(line) = lines.next() {
        let Some((name, value)) = line.split_once(':') else {
            is_sound &= line.is_empty();
            continue;
        };
        let mut value = value.to_owned();
        while let Some(more) = lines.next_if(|it| it.starts_with(char::is_whitespace)) {
            value.push_str(more);
        }
        let mended = name.replace(|it: char| !it.is_ascii_graphic(), "_");
        is_sound &= mended == name;
        if let Ok(name) = mended.parse::<HeaderName>() {
            headers.append(name, value.trim().replace('\r', " "));
        }
    }
    (headers, !is_sound)
}
