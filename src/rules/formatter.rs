//! `FormatterArgument`: last touches to an aggregate.

use std::borrow::Cow;

use super::field::{View, is_jms};
use super::template::Template;
use super::text::number::{Kind, Number};
use super::text::{Substitution, quoted};
use crate::message::Json;

#[derive(Debug)]
pub(super) struct Format {
    /// The header to write, or else the body.
    pub header: Option<String>,
    /// A template starts a new piece of the text; the substitution beside it edits the latest piece.
    pub steps: Vec<(Option<Template>, Option<Substitution>)>,
    pub data_type: DataType,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum DataType {
    String,
    Integer { bits: u32 },
    Float,
    Double,
    Boolean,
}

impl Format {
    pub fn apply<'a>(&'a self, aggregate: &mut View<'a>) -> Result<(), String> {
        let (mut text, mut piece) = (String::new(), String::new());
        for (template, substitution) in &self.steps {
            if let Some(template) = template {
                text += &std::mem::replace(&mut piece, template.render(aggregate));
            }
            if let Some(substitution) = substitution {
                piece = substitution.apply(&piece, aggregate.now)?;
            }
        }
        text += &piece;
        match self.header.as_deref() {
            None => aggregate.body = Cow::Owned(Json::string(&text)),
            Some(name) if is_jms(name) || aggregate.header(name).is_some() => {
                aggregate.set_header(name, Json::string(&text))
            }
            Some(name) => aggregate.set_header(name, self.data_type.convert(&text)?),
        }
        Ok(())
    }
}

impl DataType {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "string" => Self::String,
            "byte" => Self::Integer { bits: 8 },
            "short" => Self::Integer { bits: 16 },
            "int" | "integer" => Self::Integer { bits: 32 },
            "long" => Self::Integer { bits: 64 },
            "float" => Self::Float,
            "double" => Self::Double,
            "boolean" => Self::Boolean,
            _ => return None,
        })
    }

    fn convert(self, text: &str) -> Result<Json, String> {
        let number = match self {
            Self::String => return Ok(Json::string(text)),
            Self::Boolean => return Ok(text.eq_ignore_ascii_case("true").into()),
            Self::Integer { bits } => {
                let fitting = text
                    .parse::<i64>()
                    .ok()
                    .filter(|value| matches!(value >> (bits - 1), 0 | -1));
                return fitting
                    .map(Json::from)
                    .ok_or_else(|| format!("{} is not an integer of {bits} bits", quoted(text)));
            }
            Self::Double => Kind::Double.read(text)?,
            Self::Float => {
                // By way of its shortest digits, so that 0.1 does not become 0.10000000149.
                let narrow = Kind::Double.read(text)?.as_f64() as f32;
                Number::Double(narrow.to_string().parse().unwrap_or(narrow.into()))
            }
        };
        // JSON has no number for NaN or Infinity.
        let text = number.to_string();
        Ok(Json::parse(&text).unwrap_or_else(|_| Json::string(&text)))
    }
}
