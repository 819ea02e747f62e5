//! Rewrites the frames of a message that the client would end its connection on.
//!
//! A broker passes on any bytes as a name or an id, and headers of any depth and size. lapin
//! cannot parse such a frame, and drops the connection. A quorum queue counts that as a failed
//! delivery of every message that was prefetched, and deletes them all after 20.

use std::collections::BTreeSet;
use std::fmt::Write;

use gatherer_actors::Digest;

/// A frame's type, channel and length.
const HEAD: usize = 7;
const END: u8 = 0xCE;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const CONNECTION_TUNE: [u8; 4] = [0, 10, 0, 30];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
/// lapin's limit on tables and arrays inside one another.
const DEEPEST: usize = 64;
/// lapin's limit where the broker sets none.
const LARGEST_FRAME: usize = 16 << 20;
/// Room in a frame for all but the headers: nine short strings, and the note of what was left out.
const PROPERTY_BYTES: usize = 3 << 10;
/// The header that says why another was left out.
pub(super) const FLAW: &str = "x-gatherer-flaw";

enum Property {
    Text(&'static str),
    Headers,
    Bytes(usize),
}

/// In the order of their flags, from the highest bit.
const PROPERTIES: [Property; 14] = [
    Property::Text("content_type"),
    Property::Text("content_encoding"),
    Property::Headers,
    Property::Bytes(1),
    Property::Bytes(1),
    Property::Text("correlation_id"),
    Property::Text("reply_to"),
    Property::Text("expiration"),
    Property::Text("message_id"),
    Property::Bytes(8),
    Property::Text("type"),
    Property::Text("user_id"),
    Property::Text("app_id"),
    Property::Text("cluster_id"),
];

/// Text as it is. Other bytes become hexadecimal, so that different ids stay different.
pub(super) fn as_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| hex(bytes), Into::into)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold("hex:".into(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// Takes what one connection receives, in order.
#[derive(Debug)]
pub(super) struct Mender {
    frame_max: usize,
    logged: BTreeSet<&'static str>,
}

impl Mender {
    /// `frame_max` is the URL's, if it asks for one.
    pub fn new(frame_max: Option<u32>) -> Self {
        let asked = frame_max.filter(|it| *it > 0);
        Self {
            frame_max: asked.map_or(LARGEST_FRAME, |it| it as usize),
            logged: BTreeSet::new(),
        }
    }

    /// Appends the whole frames at the start of `received` to `out`, and gives their length.
    pub fn mend(&mut self, received: &[u8], out: &mut Vec<u8>) -> usize {
        let mut rest = received;
        while let Some(&[kind, _, _, size @ ..]) = rest.first_chunk::<HEAD>() {
            let size = u32::from_be_bytes(size) as usize;
            if !(1..=8).contains(&kind) || size > LARGEST_FRAME {
                // This is no AMQP broker, which the client is left to say.
                out.extend(std::mem::take(&mut rest));
                break;
            }
            let Some(frame) = rest.split_off(..HEAD + size + 1) else {
                break;
            };
            let (start, payload) = (out.len(), &frame[HEAD..HEAD + size]);
            out.extend(&frame[..3]);
            match sized(out, |out| self.payload(kind, payload, out)) {
                Some(()) => out.push(END),
                None => {
                    out.truncate(start);
                    out.extend(frame);
                }
            }
        }
        received.len() - rest.len()
    }

    /// None if the frame is to stay as it is.
    fn payload(&mut self, kind: u8, mut from: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let from = &mut from;
        match (kind, *from.first_chunk()?) {
            (METHOD, CONNECTION_TUNE) => {
                let offered = u32::from_be_bytes(*from.get(6..)?.first_chunk()?) as usize;
                self.frame_max = self.frame_max.min(Some(offered).filter(|it| *it > 0)?);
                None
            }
            (METHOD, BASIC_DELIVER) => {
                copy(4, from, out)?;
                self.text("consumer tag", from, out)?;
                copy(9, from, out)?;
                self.text("exchange", from, out)?;
                self.text("routing key", from, out)
            }
            (CONTENT_HEADER, _) => {
                let flags = u16::from_be_bytes(*from.get(12..)?.first_chunk()?);
                copy(14, from, out)?;
                for (bit, property) in (0..16).rev().zip(&PROPERTIES) {
                    match property {
                        _ if flags & (1 << bit) == 0 => {}
                        Property::Text(name) => self.text(name, from, out)?,
                        Property::Headers => sized(out, |out| self.headers(long(from)?, out))?,
                        Property::Bytes(count) => copy(*count, from, out)?,
                    }
                }
                Some(())
            }
            _ => None,
        }
    }

    fn text(&mut self, what: &'static str, from: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let length = *from.split_off_first()?;
        let bytes = from.split_off(..usize::from(length))?;
        if str::from_utf8(bytes).is_ok() {
            out.push(length);
            out.extend(bytes);
            return Some(());
        }
        if self.logged.insert(what) {
            tracing::warn!("a message's {what} is not UTF-8; such values are read as `hex:…`");
        }
        let text = Some(hex(bytes)).filter(|text| text.len() <= u8::MAX.into());
        let text = text.unwrap_or_else(|| format!("sha256:{}", Digest::Sha256.hex(bytes)));
        out.push(text.len() as u8);
        out.extend(text.bytes());
        Some(())
    }

    /// Leaves out the headers that cannot be made readable, and adds [`FLAW`] if there are any.
    fn headers(&mut self, mut from: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (room, mut flaw) = (self.frame_max.saturating_sub(PROPERTY_BYTES), None);
        let (mut entries, mut is_deep) = (Vec::new(), false);
        while !from.is_empty() {
            let mut entry = Vec::new();
            self.text("header name", &mut from, &mut entry)?;
            self.value(1, &mut is_deep, &mut from, &mut entry)?;
            if std::mem::take(&mut is_deep) {
                flaw = Some(format!("a header is nested over {DEEPEST} levels deep"));
            } else {
                entries.push(entry);
            }
        }
        // The broker's own, such as a stream's offset, are short and so are kept.
        entries.sort_by_key(Vec::len);
        let start = out.len();
        for entry in entries {
            if out.len() - start + entry.len() > room {
                flaw = Some(format!("its headers pass the limit of {room} bytes"));
                break;
            }
            out.extend(entry);
        }
        if let Some(flaw) = flaw {
            out.push(FLAW.len() as u8);
            out.extend(FLAW.bytes().chain([b'S']));
            out.extend(
                (flaw.len() as u32)
                    .to_be_bytes()
                    .into_iter()
                    .chain(flaw.bytes()),
            );
        }
        Some(())
    }

    fn value(
        &mut self,
        depth: usize,
        is_deep: &mut bool,
        from: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let kind = *from.split_off_first()?;
        out.push(kind);
        match kind {
            b'V' => Some(()),
            b't' | b'b' | b'B' => copy(1, from, out),
            b's' | b'U' | b'u' => copy(2, from, out),
            b'I' | b'i' | b'f' => copy(4, from, out),
            b'D' => copy(5, from, out),
            b'L' | b'l' | b'd' | b'T' => copy(8, from, out),
            b'S' | b'x' => sized(out, |out| long(from).map(|bytes| out.extend(bytes))),
            b'A' | b'F' if depth >= DEEPEST => long(from).map(|_| *is_deep = true),
            b'A' | b'F' => sized(out, |out| {
                let mut inner = long(from)?;
                while !inner.is_empty() {
                    if kind == b'F' {
                        self.text("header name", &mut inner, out)?;
                    }
                    self.value(depth + 1, is_deep, &mut inner, out)?;
                }
                Some(())
            }),
            _ => None,
        }
    }
}

fn copy(count: usize, from: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    from.split_off(..count).map(|bytes| out.extend(bytes))
}

/// Takes bytes that follow their length.
fn long<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(from.split_off(..4)?.try_into().ok()?);
    from.split_off(..length as usize)
}

/// Puts its length before what `write` appends.
fn sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let start = out.len();
    out.extend([0; 4]);
    write(out)?;
    let length = u32::try_from(out.len() - start - 4).ok()?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Some(())
}
