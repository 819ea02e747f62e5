//! Walks over text that is already known to be valid JSON.

use std::borrow::Cow;

/// The offset just past the string whose opening quote is at `start`.
pub(super) fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    loop {
        at = super::check::plain_end(bytes, at);
        match bytes.get(at) {
            Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
            None => return bytes.len(),
        }
    }
}

/// The offset just past the value that begins at `start`, in compact text.
pub(super) fn value_end(bytes: &[u8], start: usize) -> usize {
    let mut depth = 0_usize;
    let mut at = start;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => {
                at = string_end(bytes, at);
                continue;
            }
            b',' | b']' | b'}' if depth == 0 => break,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

/// The text without space between its tokens, or `None` if it nests deeper than `max_depth`.
pub(super) fn compact(text: &str, max_depth: usize) -> Option<Cow<'_, str>> {
    let bytes = text.as_bytes();
    let mut kept = String::new();
    let (mut at, mut copied, mut depth) = (0, 0, 0_usize);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => {
                at = string_end(bytes, at);
                continue;
            }
            b'[' | b'{' if depth == max_depth => return None,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                if copied == 0 {
                    kept.reserve(text.len());
                }
                kept.push_str(&text[copied..at]);
                copied = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 {
        return Some(Cow::Borrowed(text));
    }
    kept.push_str(&text[copied..]);
    Some(Cow::Owned(kept))
}

/// What a quoted string says. Half a surrogate pair reads as replacement characters.
pub(super) fn unquote(quoted: &str) -> Cow<'_, str> {
    let inner = &quoted[1..quoted.len() - 1];
    if !inner.as_bytes().contains(&b'\\') {
        return Cow::Borrowed(inner);
    }
    // Asked for bytes, serde_json decodes every escape that it let through as valid.
    let mut reader = serde_json::Deserializer::from_str(quoted);
    let text = serde::Deserializer::deserialize_bytes(&mut reader, LossyText);
    text.map_or(Cow::Borrowed(inner), Cow::Owned)
}

struct LossyText;

impl serde::de::Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
