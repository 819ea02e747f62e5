//! Undoes what a sender says that it did to a body: compression, and a character set.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use regex::bytes::Regex;

use crate::message::Json;

/// Captures the name of the encoding in an XML declaration.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)\A<\?xml\s[^>]{0,100}?encoding\s*=\s*["']([\w.:-]{1,40})["']"#;
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ContentError {
    #[error("its content encoding is `{0:.40}`, and only gzip and deflate can be read")]
    UnknownCompression(String),
    #[error("its charset `{0:.40}` is unknown")]
    UnknownCharset(String),
    #[error("it cannot be decompressed: {0}")]
    Damaged(String),
    #[error("decompressed, it passes the limit of {0} bytes")]
    TooLarge(usize),
    #[error("it is not {0} text")]
    NotText(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    /// The one that a `Content-Encoding` names, if any.
    pub fn named(name: &str) -> Result<Option<Self>, ContentError> {
        match &*name.trim().to_ascii_lowercase() {
            "" | "identity" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            _ => Err(ContentError::UnknownCompression(name.into())),
        }
    }

    /// Stops at `limit` bytes, since a small body can hold a thousand times its size.
    pub fn undo(self, body: &[u8], limit: usize) -> Result<Vec<u8>, ContentError> {
        let decoder: &mut dyn Read = match self {
            Self::Gzip => &mut MultiGzDecoder::new(body),
            Self::Deflate => &mut ZlibDecoder::new(body),
        };
        let mut plain = Vec::new();
        let read = (decoder.take((limit as u64).saturating_add(1))).read_to_end(&mut plain);
        match read {
            Ok(size) if size <= limit => Ok(plain),
            Ok(_) => Err(ContentError::TooLarge(limit)),
            Err(cause) => Err(ContentError::Damaged(cause.to_string())),
        }
    }
}

/// The `charset` parameter of a `Content-Type`.
pub(crate) fn charset_of(content_type: &str) -> Option<&str> {
    let mut parameters = content_type.split(';').filter_map(|it| it.split_once('='));
    let (_, charset) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(charset.trim().trim_matches('"')).filter(|it| !it.is_empty())
}

pub(crate) fn encoding_named(label: &[u8]) -> Result<&'static Encoding, ContentError> {
    Encoding::for_label_no_replacement(label)
        .ok_or_else(|| ContentError::UnknownCharset(String::from_utf8_lossy(label).into()))
}

/// The encoding that an XML declaration at the start of `text` names, if that is a known one.
pub(crate) fn declared_encoding(text: &[u8]) -> Option<&'static Encoding> {
    let name = text
        .starts_with(b"<?xml")
        .then(|| DECLARATION.captures(text))??;
    Some(encoding_named(&name[1]).ok()?.output_encoding())
}

/// Decoded text, with UTF-8 as the encoding in its XML declaration.
pub(crate) fn declared_as_utf8(text: &str) -> Cow<'_, str> {
    match declared_encoding(text.as_bytes()).map(|_| to_utf8(text.as_bytes(), Some("utf-8"))) {
        Some(Ok(Cow::Owned(bytes))) => String::from_utf8_lossy(&bytes).into_owned().into(),
        _ => text.into(),
    }
}

/// Converts from the encoding that a byte-order mark names, or else `charset`, or else an XML
/// declaration. What is UTF-8 already is not checked, so that one bad line can fail alone.
pub(crate) fn to_utf8<'a>(
    body: &'a [u8],
    charset: Option<&str>,
) -> Result<Cow<'a, [u8]>, ContentError> {
    // No byte-order mark and no declaration starts like this, and most bodies do.
    if charset.is_none() && body.first().is_some_and(|it| it.is_ascii() && *it != b'<') {
        return Ok(body.into());
    }
    let declared = |text| DECLARATION.captures(text).and_then(|it| it.get(1));
    let (encoding, body) = match (Encoding::for_bom(body), charset, declared(body)) {
        (Some((encoding, mark)), ..) => (encoding, &body[mark..]),
        (_, Some(charset), _) => (encoding_named(charset.as_bytes())?, body),
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        (.., Some(name)) => (encoding_named(name.as_bytes())?.output_encoding(), body),
        _ => (UTF_8, body),
    };
    let mut text = Cow::Borrowed(body);
    if encoding != UTF_8 {
        let decoded = encoding.decode_without_bom_handling_and_without_replacement(body);
        let decoded = decoded.ok_or(ContentError::NotText(encoding.name()))?;
        text = decoded.into_owned().into_bytes().into();
    }
    // The text is sent on as UTF-8, and a stale declaration would have it misread there.
    let name = DECLARATION.captures(&text).and_then(|it| it.get(1));
    let stale = name.filter(|it| Encoding::for_label(it.as_bytes()) != Some(UTF_8));
    if let Some(place) = stale.map(|it| it.range()) {
        text.to_mut().splice(place, *b"UTF-8");
    }
    Ok(text)
}

/// A header is UTF-8, or else Latin-1 as HTTP first had it. Either way no byte is lost.
pub(crate) fn header_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes), Cow::Borrowed)
}

/// How a record holds bytes that are not text.
pub(crate) fn bytes_as_json(bytes: &[u8]) -> Json {
    Json::object([("base64", Json::string(&BASE64_STANDARD.encode(bytes)))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_comes_before_a_charset_and_that_before_a_declaration() {
        let xml = |name: &str, text: &[u8]| {
            let declaration = format!("<?xml version='1.0' encoding='{name}'?>");
            [declaration.as_bytes(), text].concat()
        };
        let converted = xml("UTF-8", "é".as_bytes());
        for (body, charset, expected) in [
            (&b"\xff\xfe\xe9\0"[..], Some("latin1"), "é".as_bytes()),
            (b"\xe9", Some("ISO-8859-1"), "é".as_bytes()),
            (&xml("ISO-8859-1", b"\xe9"), None, &converted),
            (&xml("latin1", "é".as_bytes()), Some("utf-8"), &converted),
            (&xml("utf-16", "é".as_bytes()), None, &converted),
        ] {
            assert_eq!(to_utf8(body, charset).unwrap(), expected);
        }
        let cut = to_utf8(b"\x82", Some("shift_jis"));
        assert_eq!(cut, Err(ContentError::NotText("Shift_JIS")));
    }
}
