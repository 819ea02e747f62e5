//! Values to bytes and back. No other module knows the encodings.

mod de;
mod format;
mod ser;
#[cfg(test)]
mod tests;

use std::hash::Hash;

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::ser::Serializer;
use crate::refusal::guarded;
use crate::{Code, Refusal, StoreError};

/// What the engine needs of a value that it keeps. Derive `Clone`, `Serialize` and `Deserialize`.
pub trait Data: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// What the engine needs of a key: [`Data`], `Eq` and `Hash`. A key may have any length.
pub trait Key: Data + Eq + Hash {}

impl<T: Data + Eq + Hash> Key for T {}

/// How your values are stored. Each value names its codec, so this can change between runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with field names. It works with every serde attribute and with
    /// `serde_json::Value`, and old values still load after a field with a default is added.
    /// Nested options, 128-bit integers and `RawValue` come back as they went in. Serde cannot
    /// read the last two under `flatten`, `tag` or `untagged`, so such a value is refused.
    #[default]
    SelfDescribing,
    /// Smaller and faster, for plain types that do not change: no `flatten`, `skip_serializing_if`,
    /// `tag` or `untagged`, and no `serde_json::Value`.
    Bincode,
}

const SELF_DESCRIBING: u8 = 1;
const BINCODE: u8 = 2;
/// The same format as [`SELF_DESCRIBING`], for a value that only some types can read back.
const NEEDS_CHECK: u8 = 3;

/// A frame's length takes four bytes.
const LARGEST_VALUE: usize = u32::MAX as usize;
const LAYOUT: Configuration<LittleEndian, Varint, Limit<LARGEST_VALUE>> =
    bincode::config::standard().with_limit();

/// Why stored bytes are not a value of the type that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl Codec {
    /// Appends the user's value to `out`, which is left as it was on failure.
    pub(crate) fn encode(self, value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let start = out.len();
        guarded(|| {
            match self {
                Self::SelfDescribing => {
                    out.push(SELF_DESCRIBING);
                    let mut to = Serializer::new(out);
                    value.serialize(&mut to).map_err(unwritable)?;
                    if to.needs_check {
                        out[start] = NEEDS_CHECK;
                    }
                }
                Self::Bincode => {
                    out.push(BINCODE);
                    bincode::serde::encode_into_std_write(value, out, LAYOUT)
                        .map_err(unwritable)?;
                }
            }
            if out.len() - start > LARGEST_VALUE {
                return Err(unwritable("it is larger than 4 GiB"));
            }
            Ok(())
        })
        .inspect_err(|_| out.truncate(start))
    }

    /// The value as the engine would store it.
    pub fn to_bytes(self, value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::new();
        self.encode(value, &mut bytes).map(|()| bytes)
    }

    /// Bytes to hash a key by. They stay the same from one release to the next, which stored
    /// bytes need not, and a few unequal values share them.
    pub fn bytes_to_hash(key: &impl Serialize) -> Result<Vec<u8>, Refusal> {
        let mut bytes = vec![SELF_DESCRIBING];
        guarded(|| {
            key.serialize(&mut Serializer::plain(&mut bytes))
                .map_err(unwritable)
        })?;
        Ok(bytes)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave, in whichever codec.
    pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
        decode(bytes)
    }

    /// Appends the user's value to `out` as a frame.
    pub(crate) fn frame(
        self,
        tag: u8,
        value: &impl Serialize,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let start = open_frame(tag, out);
        self.encode(value, out)
            .inspect_err(|_| out.truncate(start))?;
        close_frame(start, out);
        Ok(())
    }

    /// Like [`frame`](Self::frame), for a value that must be readable again.
    pub(crate) fn checked_frame<T: Serialize + DeserializeOwned>(
        self,
        tag: u8,
        value: &T,
        spot: &mut SpotCheck,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let start = out.len();
        self.frame(tag, value, out)?;
        spot.check::<T>(&out[start + FRAME_HEADER..])
            .inspect_err(|_| out.truncate(start))
    }
}

fn unwritable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Encoding, format!("cannot be stored: {cause}"))
}

/// Reads a user's value, in whichever codec it was written.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    guarded(|| Ok(decode_unguarded(bytes)))
        .unwrap_or_else(|panic| Err(DecodeError(panic.message().into())))
}

/// Reads back the first values that a step stores, and every value that only some types can read.
/// A value that would not come back is so refused at once, and not found out at the next start.
#[derive(Default)]
pub(crate) struct SpotCheck(u8);

impl SpotCheck {
    const VALUES: u8 = 64;

    /// `value` has just been encoded from a `T`.
    #[inline]
    pub fn check<T: Serialize + DeserializeOwned>(&mut self, value: &[u8]) -> Result<(), Refusal> {
        if let [NEEDS_CHECK, value @ ..] = value {
            guarded(|| comes_back::<T>(value))?;
        } else if self.0 < Self::VALUES {
            decode::<T>(value).map_err(|cause| match value {
                [BINCODE, ..] => unreadable(format_args!("{cause}; try the default codec")),
                _ => unreadable(cause),
            })?;
            self.0 += 1;
        }
        Ok(())
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    let message = format!("would not be readable once stored: {cause}");
    Refusal::new(Code::Encoding, message)
}

fn comes_back<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<(), Refusal> {
    const HINT: &str =
        "serde reads no 128-bit integer or `RawValue` under `flatten`, `tag` or `untagged`";
    let (value, ambiguous) =
        de::read::<T>(bytes).map_err(|cause| unreadable(format_args!("{cause} ({HINT})")))?;
    if ambiguous > 0 {
        // The escapes are counted, since the bytes would differ with the order of a `HashMap`.
        let mut again = Vec::with_capacity(bytes.len());
        let mut to = Serializer::new(&mut again);
        value.serialize(&mut to).map_err(unwritable)?;
        if to.ambiguous != ambiguous {
            return Err(unreadable(
                "its type reads a nested option or a `RawValue` back as another value",
            ));
        }
    }
    Ok(())
}

fn decode_unguarded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bytes.split_first() {
        Some((&(SELF_DESCRIBING | NEEDS_CHECK), bytes)) => match de::read(bytes) {
            Ok((value, _)) => Ok(value),
            Err(cause) => Err(DecodeError(cause.to_string())),
        },
        Some((&BINCODE, bytes)) => decode_whole(bytes),
        _ => Err(DecodeError(
            "the value is missing or its codec is unknown".into(),
        )),
    }
}

fn decode_whole<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bincode::serde::decode_from_slice(bytes, LAYOUT) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(DecodeError("the stored value has more fields".into())),
        Err(cause) => Err(DecodeError(cause.to_string())),
    }
}

/// Appends one of the engine's own values to `out` as a frame.
pub(crate) fn own_frame(tag: u8, value: &impl Serialize, out: &mut Vec<u8>) {
    let start = open_frame(tag, out);
    bincode::serde::encode_into_std_write(value, out, LAYOUT)
        .expect("plain data encodes into memory");
    close_frame(start, out);
}

/// An entry that is one [`own_frame`].
pub(crate) fn own_entry(tag: u8, value: &impl Serialize) -> Vec<u8> {
    let mut entry = Vec::new();
    own_frame(tag, value, &mut entry);
    entry
}

/// Reads the first [`own_frame`] with this tag.
pub(crate) fn read_own<T: DeserializeOwned>(entry: &[u8], tag: u8) -> Result<T, StoreError> {
    decode_own(find_frame(entry, tag)?)
}

/// Appends bytes that are already encoded to `out` as a frame.
pub(crate) fn raw_frame(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    let start = open_frame(tag, out);
    out.extend_from_slice(bytes);
    close_frame(start, out);
}

/// Reads the content of an [`own_frame`].
pub(crate) fn decode_own<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    decode_whole(bytes).map_err(|cause| StoreError::Damaged(cause.0))
}

const FRAME_HEADER: usize = 5;

fn open_frame(tag: u8, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    start
}

fn close_frame(start: usize, out: &mut [u8]) {
    let length = (out.len() - start - FRAME_HEADER) as u32;
    out[start + 1..start + FRAME_HEADER].copy_from_slice(&length.to_le_bytes());
}

/// The tag and the content of each frame in a stored entry.
pub(crate) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u8, &[u8]), StoreError>> {
    std::iter::from_fn(move || {
        let (&tag, rest) = std::mem::take(&mut bytes).split_first()?;
        let frame = rest.split_first_chunk().and_then(|(length, rest)| {
            let (content, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            bytes = rest;
            Some((tag, content))
        });
        Some(frame.ok_or_else(|| StoreError::Damaged("an entry is cut short".into())))
    })
}

/// The content of the first frame with this tag.
pub(crate) fn find_frame(bytes: &[u8], tag: u8) -> Result<&[u8], StoreError> {
    for frame in frames(bytes) {
        let (found, content) = frame?;
        if found == tag {
            return Ok(content);
        }
    }
    Err(StoreError::Damaged("an entry lacks a part".into()))
}
