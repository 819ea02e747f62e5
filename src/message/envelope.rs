//! Reads a whole message from its JSON form.

use std::sync::Arc;

use gatherer_actors::Time;

use super::{Failure, Json, JsonError, Kind, Message, Parent, Sequence, TimeError, parse_time};

/// Why some text is not an envelope.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EnvelopeError {
    /// It is not JSON.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// A member holds the wrong kind of value.
    #[error("{what} must be {wanted}, not `{found:.60}`")]
    #[non_exhaustive]
    Wrong {
        /// The member.
        what: &'static str,
        /// What it takes.
        wanted: &'static str,
        /// What it holds.
        found: String,
    },
    /// A member has no place in a message, and would be lost.
    #[error("{within} has no member `{name:.60}`: your own data goes in `body` or `headers`")]
    #[non_exhaustive]
    Unknown {
        /// Where it is.
        within: &'static str,
        /// Its name.
        name: String,
    },
    /// `at` is not a time.
    #[error("`at`: {0}")]
    Time(#[from] TimeError),
}

type Result<T> = std::result::Result<T, EnvelopeError>;

impl Message {
    /// Reads an envelope, or a record that a flow wrote. A member that is `null` counts as absent.
    pub fn from_envelope(text: &str) -> Result<Self> {
        Envelope::read(text, parse_time).map(|envelope| envelope.message)
    }
}

/// A message, and what else its text says.
pub(crate) struct Envelope {
    pub message: Message,
    /// Whether it gave a correlation id of its own.
    pub is_correlated: bool,
    /// The step and the outlet that it left by, if it is a record.
    pub step: Option<Arc<str>>,
    pub outlet: Option<Arc<str>>,
}

impl Envelope {
    /// For a body that came alone.
    pub fn around(body: Json) -> Self {
        Self {
            message: Message::new(body),
            is_correlated: false,
            step: None,
            outlet: None,
        }
    }

    pub fn read(
        text: &str,
        read_time: impl Fn(&str) -> std::result::Result<Time, TimeError>,
    ) -> Result<Self> {
        const WHAT: &str = "an envelope";
        let envelope = object(WHAT, Json::parse_to_depth(text, Json::MAX_DEPTH + 1)?)?;
        let mut message = match envelope.get("id").filter(|id| !id.is_null()) {
            Some(given) => Message::with_id(id("`id`", &given)?, Json::NULL),
            None => Message::new(Json::NULL),
        };
        let (mut is_correlated, mut step, mut outlet) = (false, None, None);
        for (name, value) in envelope.members().filter(|(_, value)| !value.is_null()) {
            match &*name {
                "id" => {}
                "step" => step = Some(value),
                "outlet" => outlet = Some(value),
                "correlation_id" => {
                    message.correlation_id = id("`correlation_id`", &value)?;
                    is_correlated = true;
                }
                "sequence" => message.sequence = Some(sequence(value)?),
                "headers" => message.headers = object("`headers`", value)?,
                "body" => message.body = value,
                "at" => message.at = Some(read_time(&value.to_text())?),
                "aggregation" => message.aggregation = Some(object("`aggregation`", value)?),
                "error" => message.error = Some(Arc::new(failure(value)?)),
                _ => return Err(unknown(WHAT, &name)),
            }
        }
        let name = |value: Option<Json>| Some(value?.to_text().into());
        Ok(Self {
            message,
            is_correlated,
            step: name(step),
            outlet: name(outlet),
        })
    }
}

fn sequence(value: Json) -> Result<Sequence> {
    const WHAT: &str = "`sequence`";
    let mut sequence = Sequence::default();
    let given = object(WHAT, value)?;
    for (name, value) in given.members().filter(|(_, value)| !value.is_null()) {
        match &*name {
            "index" => sequence.index = Some(count("`sequence.index`", &value)?),
            "size" => sequence.size = Some(count("`sequence.size`", &value)?),
            "parent" => sequence.parent = Some(Arc::new(parent(value)?)),
            _ => return Err(unknown(WHAT, &name)),
        }
    }
    Ok(sequence)
}

fn parent(value: Json) -> Result<Parent> {
    let [correlation_id, outer] = only("`sequence.parent`", value, ["correlation_id", "sequence"])?;
    Ok(Parent {
        correlation_id: id("`sequence.parent.correlation_id`", &correlation_id)?,
        sequence: (!outer.is_null()).then(|| sequence(outer)).transpose()?,
    })
}

fn failure(value: Json) -> Result<Failure> {
    let [code, message] = only("`error`", value, ["code", "message"])?.map(|member| {
        if member.is_null() {
            String::new()
        } else {
            member.to_text().into_owned()
        }
    });
    Ok(Failure { code, message })
}

/// The named members of an object that may have no others.
fn only<const N: usize>(what: &'static str, value: Json, names: [&str; N]) -> Result<[Json; N]> {
    let given = object(what, value)?;
    match given.members().find(|(name, _)| !names.contains(&&**name)) {
        Some((name, _)) => Err(unknown(what, &name)),
        None => Ok(names.map(|name| given.get(name).unwrap_or_default())),
    }
}

fn object(what: &'static str, value: Json) -> Result<Json> {
    match value.kind() {
        Kind::Object => Ok(value),
        _ => Err(wrong(what, "an object", &value)),
    }
}

fn id(what: &'static str, value: &Json) -> Result<Arc<str>> {
    match value.kind() {
        Kind::String | Kind::Number => Ok(value.to_text().into()),
        _ => Err(wrong(what, "a string or a number", value)),
    }
}

fn count(what: &'static str, value: &Json) -> Result<u64> {
    (value.to_count()).ok_or_else(|| wrong(what, "a whole number, 0 or more", value))
}

fn wrong(what: &'static str, wanted: &'static str, found: &Json) -> EnvelopeError {
    let found = found.to_string();
    EnvelopeError::Wrong {
        what,
        wanted,
        found,
    }
}

fn unknown(within: &'static str, name: &str) -> EnvelopeError {
    let name = name.to_owned();
    EnvelopeError::Unknown { within, name }
}
