//! A record's key as text. Any bytes come back from their text as they were.

use std::borrow::Cow;

const HEX: &str = "hex:";

pub(super) fn to_text(key: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(key) {
        Ok(text) if !text.starts_with(HEX) => text.into(),
        _ => {
            let digits = key.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let digits = digits.filter_map(|digit| char::from_digit(digit.into(), 16));
            HEX.chars().chain(digits).collect()
        }
    }
}

/// Text that [`to_text`] would never give stands for itself.
pub(super) fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    let decoded = text.strip_prefix(HEX).and_then(|digits| {
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Vec<u8> = (0..digits.len())
            .step_by(2)
            .map(byte)
            .collect::<Option<_>>()?;
        (to_text(&bytes) == text).then_some(bytes)
    });
    decoded.map_or(text.as_bytes().into(), Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_back_from_its_text() {
        for key in [&b"plain"[..], b"", b"\0\0\0\x80", b"hex:ff", b"hex:"] {
            assert_eq!(to_bytes(&to_text(key)), key);
        }
        for text in ["hex:41", "hex:f", "hex:FF", "hex:\u{e9}"] {
            assert_eq!(to_bytes(text), text.as_bytes());
        }
    }
}
