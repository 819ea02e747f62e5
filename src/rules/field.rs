//! A message seen as JMS sees it: named strings and a text body.

use std::borrow::Cow;
use std::sync::Arc;

use super::text::DateFormat;
use crate::Time;
use crate::message::{Json, Message};
use crate::zone::Zone;

pub(super) const TIMESTAMP: &str = "JMSTimestamp";
const CORRELATION_ID: &str = "JMSCorrelationID";

/// Every JMS field with its bit in a display mask. The bit, in digits, also names the field.
pub(super) const JMS_FIELDS: [(u32, &str); 13] = [
    (2, "JMSDate"),
    (8, "JMSDestination"),
    (16, "JMSMessageID"),
    (32, CORRELATION_ID),
    (128, "JMSExpiration"),
    (256, "JMSPriority"),
    (512, "JMSDeliveryMode"),
    (1024, "JMSXDeliveryCount"),
    (2048, TIMESTAMP),
    (4096, "JMSType"),
    (8192, "JMSReplyTo"),
    (16384, "JMSFamily"),
    (32768, "JMSAge"),
];

pub(super) fn is_jms(name: &str) -> bool {
    JMS_FIELDS.iter().any(|(_, known)| *known == name)
}

/// What a name in the configuration reads.
#[derive(Clone, Debug)]
pub(super) enum Field {
    Header(Arc<str>),
    /// A JMS field that has a value even when its header is absent.
    Preset(&'static str, &'static str),
    Timestamp,
    CorrelationId,
    Date(Arc<DateFormat>),
    Age,
    Body,
    Size,
    Missing,
}

impl Field {
    /// A property or a JMS field.
    pub fn new(name: &str, zone: Zone) -> Self {
        let by_bit = JMS_FIELDS.iter().find(|(bit, _)| bit.to_string() == name);
        match by_bit.map_or(name, |(_, name)| name) {
            "1" => Self::Body,
            "4" => Self::Size,
            TIMESTAMP => Self::Timestamp,
            CORRELATION_ID => Self::CorrelationId,
            "JMSAge" => Self::Age,
            "JMSDate" => DateFormat::new("yyyy/MM/dd HH:mm:ss.SSS zz", zone)
                .map_or(Self::Missing, |format| Self::Date(format.into())),
            "JMSPriority" => Self::Preset("JMSPriority", "4"),
            "JMSFamily" => Self::Preset("JMSFamily", "jms_text"),
            name if is_jms(name) => Self::Header(name.into()),
            name if name.starts_with("JMS") || name.bytes().all(|byte| byte.is_ascii_digit()) => {
                Self::Missing
            }
            name => Self::Header(name.into()),
        }
    }

    /// A property, and never a JMS field.
    pub fn property(name: &str) -> Self {
        if is_jms(name) {
            Self::Missing
        } else {
            Self::Header(name.into())
        }
    }

    /// The header that holds this field, if it can be written.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Header(name) => Some(name),
            Self::Preset(name, _) => Some(name),
            Self::Timestamp => Some(TIMESTAMP),
            Self::CorrelationId => Some(CORRELATION_ID),
            Self::Date(_) => Some("JMSDate"),
            Self::Age => Some("JMSAge"),
            Self::Body | Self::Size | Self::Missing => None,
        }
    }
}

/// The headers and body of a message, scanned once for many reads.
pub(super) struct View<'a> {
    pub headers: Vec<(Cow<'a, str>, Json)>,
    pub body: Cow<'a, Json>,
    /// Stands in for an absent `JMSTimestamp`.
    pub sent: Time,
    /// Stands in for an absent `JMSCorrelationID`.
    pub correlation_id: Option<&'a str>,
    pub now: Time,
}

impl<'a> View<'a> {
    pub fn new(message: &'a Message, now: Time) -> Self {
        let mut headers = Vec::with_capacity(12);
        headers.extend(message.headers.members());
        Self {
            headers,
            body: Cow::Borrowed(&message.body),
            sent: message.at.unwrap_or(now),
            correlation_id: message.own_correlation_id(),
            now,
        }
    }

    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        let (_, value) = self.headers.iter().rfind(|(known, _)| known == name)?;
        (!value.is_null()).then(|| value.to_text())
    }

    pub fn set_header(&mut self, name: impl Into<Cow<'a, str>>, value: Json) {
        let name = name.into();
        match self.headers.iter_mut().rfind(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.headers.push((name, value)),
        }
    }

    pub fn headers_json(&self) -> Json {
        Json::object(self.headers.iter().map(|(name, value)| (name, value)))
    }

    pub fn body(&self) -> Cow<'_, str> {
        if self.body.is_null() {
            Cow::Borrowed("")
        } else {
            self.body.to_text()
        }
    }

    /// Epoch milliseconds.
    pub fn timestamp(&self) -> i64 {
        self.header(TIMESTAMP)
            .and_then(|text| text.parse().ok())
            .unwrap_or(self.sent.as_millis())
    }

    pub fn get(&self, field: &Field) -> Option<Cow<'_, str>> {
        let computed = match field {
            Field::Header(name) => return self.header(name),
            Field::Preset(name, preset) => {
                return self.header(name).or(Some(Cow::Borrowed(preset)));
            }
            Field::CorrelationId => {
                return (self.header(CORRELATION_ID)).or(self.correlation_id.map(Cow::Borrowed));
            }
            Field::Body => return Some(self.body()),
            Field::Missing => return None,
            Field::Timestamp => self.timestamp().to_string(),
            Field::Date(format) => format.format(self.timestamp()).ok()?,
            Field::Age => self
                .now
                .as_millis()
                .saturating_sub(self.timestamp())
                .to_string(),
            Field::Size => self.body().encode_utf16().count().to_string(),
        };
        Some(computed.into())
    }

    /// A field that is there and not empty.
    pub fn filled(&self, field: &Field) -> Option<Cow<'_, str>> {
        self.get(field).filter(|value| !value.is_empty())
    }
}
