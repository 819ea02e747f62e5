//! A JSON value that stays as it was written.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::check::{Index, check};
use super::{scan, write};
use crate::decimal::Decimal;

const LARGE: usize = 1 << 20;

/// Any JSON value, held as its own compact text: numbers, escapes and member order pass through.
///
/// The text is checked once. Members and elements share it, so a lookup is a scan that allocates
/// nothing. Two values are equal when their texts are. Serde sees the text, as a string.
///
/// ```
/// # use gatherer::message::Json;
/// let order = Json::parse(r#"{ "total": 1.50, "id": 7 }"#)?;
/// assert_eq!(order.as_str(), r#"{"total":1.50,"id":7}"#);
/// assert_eq!(order.get("total").unwrap().as_str(), "1.50");
/// # Ok::<(), gatherer::message::JsonError>(())
/// ```
#[derive(Clone)]
pub struct Json(Text);

#[derive(Clone)]
enum Text {
    Fixed(&'static str),
    Shared(Arc<str>, Range<usize>),
    /// In the buffer that it was written to, since a copy would double the memory that it takes.
    Large(Arc<String>, Range<usize>),
    /// A whole object, some of whose members can be found without a scan.
    Indexed(Arc<str>, Index),
}

/// The six kinds of JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// Reads as part of a sentence: "a number", "an object".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "none",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "a list",
            Self::Object => "an object",
        })
    }
}

/// Why some text is not a [`Json`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// It breaks the grammar.
    #[error("not JSON: {cause} at {}column {column}", line_prefix(*.line))]
    #[non_exhaustive]
    Syntax {
        /// What is wrong.
        cause: String,
        /// Counted from 1.
        line: usize,
        /// In bytes, counted from 1.
        column: usize,
    },
    /// It nests deeper than [`Json::MAX_DEPTH`].
    #[error("the JSON is nested more than {} levels deep", Json::MAX_DEPTH)]
    TooDeep,
}

fn line_prefix(line: usize) -> String {
    if line > 1 {
        format!("line {line}, ")
    } else {
        String::new()
    }
}

impl Json {
    /// How deep the lists and objects of parsed text may nest.
    pub const MAX_DEPTH: usize = 128;
    /// `null`.
    pub const NULL: Self = Self(Text::Fixed("null"));
    /// `{}`.
    pub const EMPTY_OBJECT: Self = Self(Text::Fixed("{}"));

    /// Checks `text` and drops the space between its tokens.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        Self::parse_to_depth(text, Self::MAX_DEPTH)
    }

    /// The same, for a value of which these members will be read.
    pub(crate) fn parse_for(text: &str, members: &[String]) -> Result<Self, JsonError> {
        match check(text, Self::MAX_DEPTH, members) {
            Some((text, index)) => Ok(Self(Text::Indexed((*text).into(), index))),
            None => Self::parse(text),
        }
    }

    pub(super) fn parse_to_depth(text: &str, max_depth: usize) -> Result<Self, JsonError> {
        if let Some((compact, _)) = check(text, max_depth, &[]) {
            return Ok(Self::from_compact(&compact));
        }
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            let place = format!(" at line {line} column {column}");
            JsonError::Syntax {
                cause: error.to_string().replace(&place, ""),
                line,
                column,
            }
        })?;
        let compact = scan::compact(text, max_depth).ok_or(JsonError::TooDeep)?;
        Ok(Self::from_compact(&compact))
    }

    /// Whether its lists and objects nest no more than `levels` deep.
    pub(crate) fn is_within_depth(&self, levels: usize) -> bool {
        scan::compact(self.as_str(), levels).is_some()
    }

    fn from_compact(text: &str) -> Self {
        Self(Text::Shared(text.into(), 0..text.len()))
    }

    /// The value that `fill` writes, which must be valid and compact.
    pub(crate) fn written(fill: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut out = Vec::with_capacity(256);
        fill(&mut out);
        let text = String::from_utf8(out).expect("only text was written");
        match text.len() {
            length @ LARGE.. => Self(Text::Large(Arc::new(text), 0..length)),
            _ => Self::from_compact(&text),
        }
    }

    /// A string.
    pub fn string(text: &str) -> Self {
        Self::written(|out| write::string(out, text))
    }

    /// A number, unless `number` is infinite or NaN.
    pub fn float(number: f64) -> Option<Self> {
        let finite = number.is_finite();
        finite.then(|| Self::written(|out| write::scalar(out, &number)))
    }

    pub(crate) fn decimal(number: &Decimal) -> Self {
        Self::from_compact(&number.to_string())
    }

    /// A list.
    pub fn array(elements: impl IntoIterator<Item = impl Borrow<Self>>) -> Self {
        Self::container(*b"[]", elements, |out, element| {
            out.extend_from_slice(element.borrow().as_str().as_bytes());
        })
    }

    /// A list that is written without moving its buffer, and frees each element as it goes.
    pub(crate) fn list(elements: Vec<Self>) -> Self {
        let length: usize = elements.iter().map(|it| it.as_str().len() + 1).sum();
        let mut room = Some(length + 1);
        Self::container(*b"[]", elements, |out, element| {
            out.reserve(room.take().unwrap_or(0));
            out.extend_from_slice(element.as_str().as_bytes());
        })
    }

    /// An object with these members, in this order.
    pub fn object(members: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Self>)>) -> Self {
        Self::container(*b"{}", members, |out, (name, value)| {
            write::string(out, name.as_ref());
            out.push(b':');
            out.extend_from_slice(value.borrow().as_str().as_bytes());
        })
    }

    fn container<T>(
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Vec<u8>, T),
    ) -> Self {
        Self::written(|out| {
            out.push(open);
            for (index, item) in items.into_iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(out, item);
            }
            out.push(close);
        })
    }

    /// This object with `name` set to `value`: in its old place if it had one, else at the end.
    pub fn with_member(&self, name: &str, value: Self) -> Self {
        let mut members: Vec<_> = self.members().collect();
        match members.iter_mut().rfind(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => members.push((name.into(), value)),
        }
        Self::object(members)
    }

    /// The compact JSON text, always one line. A string keeps its quotes: see [`Self::text`].
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Text::Fixed(text) => text,
            Text::Shared(text, range) => &text[range.clone()],
            Text::Large(text, range) => &text[range.clone()],
            Text::Indexed(text, _) => text,
        }
    }

    /// Which kind of value this is.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.as_str().as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') => Kind::Null,
            _ => Kind::Number,
        }
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    /// The value of a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        self.as_str().parse().ok()
    }

    /// The nearest float to a number.
    pub fn as_f64(&self) -> Option<f64> {
        self.as_str().parse().ok()
    }

    /// A count, however it is written: `3`, `3.0` and `"3"` are all three.
    pub fn to_count(&self) -> Option<u64> {
        const EXACT_IN_A_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let text = self.to_text();
        text.trim().parse().ok().or_else(|| {
            let number: f64 = text.trim().parse().ok()?;
            let whole = number.fract() == 0.0 && (0.0..EXACT_IN_A_FLOAT).contains(&number);
            whole.then_some(number as u64)
        })
    }

    /// What a string says.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        (self.kind() == Kind::String).then(|| scan::unquote(self.as_str()))
    }

    /// What a string says, or the compact JSON of anything else.
    pub fn to_text(&self) -> Cow<'_, str> {
        self.text().unwrap_or(Cow::Borrowed(self.as_str()))
    }

    /// An object's member. Of two with one name, the later counts.
    pub fn get(&self, name: &str) -> Option<Self> {
        if let Some(span) = self.indexed(name) {
            return Some(self.slice(span));
        }
        let mut members = self.members();
        let mut found = None;
        while let Some((known, value)) = members.next_span() {
            if known == name {
                found = Some(value);
            }
        }
        found.map(|span| self.slice(span))
    }

    fn indexed(&self, name: &str) -> Option<Range<usize>> {
        let Text::Indexed(text, index) = &self.0 else {
            return None;
        };
        let (bytes, name) = (text.as_bytes(), name.as_bytes());
        let is_at = |start: &usize| {
            let end = start + name.len();
            *start > 0 && bytes.get(end) == Some(&b'"') && bytes[*start..end] == *name
        };
        let start = index.iter().map(|start| usize::from(*start)).find(is_at)?;
        let value = start + name.len() + b"\":".len();
        // A name with a quote could have matched across two members.
        (name.iter().all(|byte| *byte != b'"')).then(|| value..scan::value_end(bytes, value))
    }

    /// An object's members, in order. Anything else has none.
    pub fn members(&self) -> Members<'_> {
        Members(self.cursor(Kind::Object))
    }

    /// A list's elements, in order. Anything else has none.
    pub fn elements(&self) -> Elements<'_> {
        Elements(self.cursor(Kind::Array))
    }

    /// The same value with sorted members and plain escapes, at every level.
    pub fn canonical(&self) -> Self {
        match self.kind() {
            Kind::Array => Self::array(self.elements().map(|element| element.canonical())),
            Kind::Object => {
                let sorted: std::collections::BTreeMap<_, _> = self.members().collect();
                Self::object(sorted.iter().map(|(name, value)| (name, value.canonical())))
            }
            Kind::String => Self::string(&self.to_text()),
            _ => self.clone(),
        }
    }

    /// The same value, which no longer keeps a much larger document in memory.
    pub fn detached(self) -> Self {
        let whole = match &self.0 {
            Text::Shared(whole, _) => whole.len(),
            Text::Large(whole, _) => whole.len(),
            Text::Fixed(_) | Text::Indexed(..) => return self,
        };
        match self.as_str() {
            part if whole > 2 * part.len() + 64 => Self::from_compact(part),
            _ => self,
        }
    }

    /// Where this value begins in the document that it was taken from.
    pub(crate) fn offset(&self) -> usize {
        match &self.0 {
            Text::Fixed(_) | Text::Indexed(..) => 0,
            Text::Shared(_, range) | Text::Large(_, range) => range.start,
        }
    }

    fn cursor(&self, kind: Kind) -> Cursor<'_> {
        let text = self.as_str();
        let at = if self.kind() == kind { 1 } else { text.len() };
        let of = self;
        Cursor { of, text, at }
    }

    fn slice(&self, span: Range<usize>) -> Self {
        let within = |own: &Range<usize>| own.start + span.start..own.start + span.end;
        Self(match &self.0 {
            Text::Fixed(text) => Text::Fixed(&text[span]),
            Text::Indexed(text, _) => Text::Shared(Arc::clone(text), span),
            Text::Shared(text, own) => Text::Shared(Arc::clone(text), within(own)),
            Text::Large(text, own) => Text::Large(Arc::clone(text), within(own)),
        })
    }
}

#[derive(Clone, Debug)]
struct Cursor<'a> {
    of: &'a Json,
    text: &'a str,
    at: usize,
}

impl Cursor<'_> {
    /// The next token, which `end` measures, stepping over the punctuation after it.
    fn take(&mut self, end: impl Fn(&[u8], usize) -> usize) -> Option<Range<usize>> {
        if self.at + 1 >= self.text.len() {
            return None;
        }
        let span = self.at..end(self.text.as_bytes(), self.at);
        self.at = span.end + 1;
        Some(span)
    }
}

/// The names and values of an object.
#[derive(Clone, Debug)]
pub struct Members<'a>(Cursor<'a>);

impl<'a> Members<'a> {
    fn next_span(&mut self) -> Option<(Cow<'a, str>, Range<usize>)> {
        let name = self.0.take(scan::string_end)?;
        let value = self.0.take(scan::value_end)?;
        Some((scan::unquote(&self.0.text[name]), value))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Json);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.next_span()?;
        Some((name, self.0.of.slice(value)))
    }
}

/// The elements of a list.
#[derive(Clone, Debug)]
pub struct Elements<'a>(Cursor<'a>);

impl Iterator for Elements<'_> {
    type Item = Json;

    fn next(&mut self) -> Option<Json> {
        let span = self.0.take(scan::value_end)?;
        Some(self.0.of.slice(span))
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::NULL
    }
}

impl From<bool> for Json {
    fn from(value: bool) -> Self {
        Self(Text::Fixed(if value { "true" } else { "false" }))
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Json {
            fn from(number: $integer) -> Self {
                Self::written(|out| write::scalar(out, &number))
            }
        }
    )*};
}
from_integers!(i32, i64, i128, u32, u64, usize);

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::parse(text)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Has no depth limit: a merge may have wrapped a value that was just within it.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse_to_depth(&text, usize::MAX).map_err(serde::de::Error::custom)
    }
}
