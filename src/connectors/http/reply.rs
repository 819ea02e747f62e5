//! What an endpoint's answer means.

use std::time::{Duration, SystemTime};

use gatherer_actors::Nack;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};

use crate::connectors::common::content::{self, Compression, ContentError};
use crate::connectors::common::patience::{Blame, Failed};
use crate::message::{Json, JsonError};

/// A wrong clock or unit on the destination must not stop an output for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How many characters of a refusal's text go into its cause.
const QUOTED: usize = 1000;

/// Why a request got no usable reply. The text names the host, but not the rest of the URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct ReplyError {
    /// What went wrong, with the start of what the endpoint said.
    pub cause: String,
    /// Whether another attempt may work: after a timeout, a lost connection, 408, 425, 429 or 5xx,
    /// or a 409 to a [repeat](crate::connectors::Outgoing::as_repeat).
    pub is_transient: bool,
    /// The reply's `Retry-After`. The client holds its requests back until then.
    pub retry_after: Option<Duration>,
    /// The body of a 2xx reply that cannot be read.
    pub unreadable: Option<Vec<u8>>,
    pub(super) blame: Blame,
}

impl ReplyError {
    pub(super) fn new(blame: Blame, cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            is_transient: !blame.is_deliberate(),
            retry_after: None,
            unreadable: None,
            blame,
        }
    }

    pub(super) fn lasting(cause: impl ToString) -> Self {
        Self::new(Blame::Record, cause)
    }
}

impl From<ReplyError> for Nack {
    fn from(error: ReplyError) -> Self {
        if error.is_transient {
            Self::retry(&error).after(error.retry_after.unwrap_or_default())
        } else {
            Self::reject(error)
        }
    }
}

impl From<ReplyError> for Failed {
    fn from(error: ReplyError) -> Self {
        error.blame.because(error.cause)
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: header::HeaderName) -> &str {
        let value = self.headers.get(name).and_then(|it| it.to_str().ok());
        value.unwrap_or_default().trim()
    }

    fn text(&self, max_size: usize) -> Result<String, ContentError> {
        let compression = Compression::named(self.header(header::CONTENT_ENCODING))?;
        let compression = compression.filter(|_| !self.body.is_empty());
        let plain = compression
            .map(|it| it.undo(&self.body, max_size))
            .transpose()?;
        let charset = content::charset_of(self.header(header::CONTENT_TYPE));
        let text = content::to_utf8(plain.as_ref().unwrap_or(&self.body), charset)?;
        String::from_utf8(text.into_owned()).map_err(|_| ContentError::NotText("UTF-8"))
    }

    pub fn value(&self, max_size: usize) -> Result<Json, String> {
        let text = self.text(max_size).map_err(|cause| cause.to_string())?;
        if text.is_empty() {
            return Ok(Json::NULL);
        }
        let kind = self.header(header::CONTENT_TYPE).to_lowercase();
        let is_json = kind.contains("json");
        if !is_json && (kind.starts_with("text/") || kind.contains("xml")) {
            return Ok(Json::string(&text));
        }
        match Json::parse(&text) {
            Err(JsonError::Syntax { .. }) if !is_json => Ok(Json::string(&text)),
            parsed => parsed.map_err(|cause| cause.to_string()),
        }
    }

    /// The start of its text, on one line. A server may repeat the request's `secrets` in it.
    pub fn quote(&self, secrets: &[String]) -> String {
        let text = self.text(1 << 20).unwrap_or_default();
        let text = (secrets.iter()).fold(text, |text, secret| text.replace(secret, "***"));
        let words = text.split(|it: char| it.is_whitespace() || it.is_control());
        let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
        format!("{line:.QUOTED$}")
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let given = self.header(header::RETRY_AFTER);
        let seconds = given.parse().ok();
        let seconds = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let until = || {
            // The destination's own clock is the one that its date is right for.
            let now = httpdate::parse_http_date(self.header(header::DATE));
            let now = now.unwrap_or_else(|_| SystemTime::now());
            let date = httpdate::parse_http_date(given).ok()?;
            Some(date.duration_since(now).unwrap_or_default())
        };
        Some(seconds.or_else(until)?.min(LONGEST_RETRY_AFTER))
    }

    /// For a status that is no success. `has_own_url` says that the record chose part of the URL.
    pub fn blame(&self, is_repeat: bool, has_own_url: bool) -> Blame {
        match self.status.as_u16() {
            401 | 407 | 408 | 425 | 429 | 503 => Blame::FarSide,
            // Some services give their rate limit as a 403.
            403 if self.retry_after().is_some() => Blame::FarSide,
            409 if is_repeat => Blame::Repeat,
            409 => Blame::Record,
            404 | 410 if has_own_url => Blame::Invalid,
            300..=399 | 402..=405 | 410 => Blame::Refusal,
            502 | 504 => Blame::Gateway,
            500.. => Blame::Fault,
            _ => Blame::Invalid,
        }
    }
}
