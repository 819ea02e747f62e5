//! Text with a message's values in it, which stay data.

use std::fmt::{self, Write};
use std::time::SystemTime;

use gatherer_actors::Time;

use super::{ConnectorError, Secret};
use crate::expression::{CheckError, Expression, Scope};
use crate::message::{Json, Message};
use crate::xml::Namespaces;

/// A subject, routing key, path or header, such as `orders.{{ body.region }}`.
///
/// In each value, the characters that mean something at that place are percent-encoded.
///
/// ```
/// # use gatherer::connectors::Template;
/// assert!("orders.{{ body.region }}".parse::<Template>().is_ok());
/// assert!("orders.{{ bdy.region }}".parse::<Template>().is_err());
/// ```
#[derive(Clone, Default)]
pub struct Template(Vec<Part>);

#[derive(Clone)]
enum Part {
    Text(String),
    Value(Expression),
    Secret(Secret),
}

/// Whether a character must be encoded. `%` always is, so that no two values become one.
pub(crate) type Special = fn(char) -> bool;

impl Template {
    /// Checks the expressions between `{{` and `}}`. `namespaces` are the prefixes for `xpath`.
    pub(crate) fn parse(text: &str, namespaces: &Namespaces) -> Result<Self, CheckError> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once("{{") {
            let (source, after) = after.split_once("}}").ok_or_else(|| CheckError {
                cause: "a `{{` has no `}}`".into(),
                help: None,
            })?;
            parts.push(Part::Text(before.into()));
            parts.push(Part::Value(Expression::parse(source.trim(), namespaces)?));
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }

    /// The text with `x` for each value, to check the rest by.
    pub(crate) fn outline(&self) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Value(_) | Part::Secret(_) => "x",
        });
        parts.collect()
    }

    /// What it has besides its values.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(text) => Some(&**text),
            Part::Value(_) | Part::Secret(_) => None,
        })
    }

    pub(crate) fn has_values(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Value(_)))
    }

    /// Those of its values that are the same at every attempt to send `message`.
    pub(crate) fn steady_values(&self, message: &Message) -> impl Iterator<Item = Json> {
        self.0.iter().filter_map(|part| match part {
            Part::Value(of) if !of.reads_the_clock() => {
                let value = of.optional(Scope::of(message, Time::EPOCH));
                Some(value.ok().flatten().unwrap_or_default())
            }
            _ => None,
        })
    }

    /// This with its secret read, which is done once, as a connector starts.
    pub(crate) fn revealed(&self) -> Result<Self, ConnectorError> {
        let reveal = |part: &Part| match part {
            Part::Secret(secret) => secret.reveal_line().map(Part::Text),
            other => Ok(other.clone()),
        };
        self.0
            .iter()
            .map(reveal)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// For a header or a parameter, which is left out if a value is none.
    pub(crate) fn fill(
        &self,
        message: &Message,
        special: Option<Special>,
    ) -> Result<Option<String>, String> {
        match self.fill_in(message, special, true)? {
            Ok(text) => Ok(Some(text)),
            Err(_) => Ok(None),
        }
    }

    /// For what decides where a message goes, where a missing value would send it elsewhere.
    pub(crate) fn fill_address(
        &self,
        message: &Message,
        special: Special,
    ) -> Result<String, String> {
        (self.fill_in(message, Some(special), false)?)
            .map_err(|missing| format!("`{missing}` is none or empty"))
    }

    /// A value as [`fill_address`](Self::fill_address) writes it.
    pub(crate) fn escape(text: &str, special: Special) -> String {
        escape(text, special)
    }

    fn fill_in(
        &self,
        message: &Message,
        special: Option<Special>,
        allows_empty: bool,
    ) -> Result<Result<String, &Expression>, String> {
        let now = Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled.push_str(text),
                Part::Secret(secret) => filled += &secret.reveal().map_err(|it| it.to_string())?,
                Part::Value(of) => {
                    let value = of.optional(Scope::of(message, now));
                    let value = value.map_err(|cause| cause.to_string())?;
                    let text = value.as_ref().map(|value| value.to_text());
                    match (
                        text.filter(|text| allows_empty || !text.is_empty()),
                        special,
                    ) {
                        (Some(text), Some(special)) => filled += &escape(&text, special),
                        (Some(text), None) => filled += &text,
                        (None, _) => return Ok(Err(of)),
                    }
                }
            }
        }
        Ok(Ok(filled))
    }
}

pub(crate) fn escape(text: &str, special: Special) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '%' || special(character) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(escaped, "%{byte:02X}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Named templates, as headers and query parameters are.
pub(crate) fn reveal_all(
    named: &[(String, Template)],
) -> Result<Vec<(String, Template)>, ConnectorError> {
    let reveal = |(name, value): &(String, Template)| Ok((name.clone(), value.revealed()?));
    named.iter().map(reveal).collect()
}

pub(crate) fn fill_all(
    named: &[(String, Template)],
    message: &Message,
    special: Option<Special>,
) -> Result<Vec<(String, String)>, String> {
    let mut filled = Vec::new();
    for (name, value) in named {
        filled.extend((value.fill(message, special)?).map(|value| (name.clone(), value)));
    }
    Ok(filled)
}

impl std::str::FromStr for Template {
    type Err = CheckError;

    fn from_str(text: &str) -> Result<Self, CheckError> {
        Self::parse(text, &Namespaces::default())
    }
}

/// The secret as it is.
impl From<Secret> for Template {
    fn from(secret: Secret) -> Self {
        Self(vec![Part::Secret(secret)])
    }
}

// Its text may be a key that somebody wrote out.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template(..)")
    }
}
