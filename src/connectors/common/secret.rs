//! Text that must stay out of logs and errors.

use std::env::{self, VarError};
use std::fmt;

use super::ConnectorError;

/// A password, a token, or a URL that may hold one. It is never printed.
///
/// ```
/// # use gatherer::connectors::Secret;
/// assert_eq!(format!("{:?}", Secret::from("hunter2")), "Secret(..)");
/// assert_eq!(format!("{:?}", Secret::env("TOKEN")), "Secret($TOKEN)");
/// ```
#[derive(Clone)]
pub struct Secret(Source);

#[derive(Clone)]
enum Source {
    Text(String),
    Variable(String),
}

impl Secret {
    /// The value that this environment variable has when the connector starts.
    pub fn env(variable: impl Into<String>) -> Self {
        Self(Source::Variable(variable.into()))
    }

    /// A variable loses the line ending that it often gets from the file that it was set from.
    pub(crate) fn reveal(&self) -> Result<String, ConnectorError> {
        let name = match &self.0 {
            Source::Text(text) => return Ok(text.clone()),
            Source::Variable(name) => name,
        };
        let flaw = match env::var(name) {
            Ok(value) if value.trim().is_empty() => "is empty",
            Ok(value) => return Ok(value.trim_end_matches(['\r', '\n']).to_owned()),
            Err(VarError::NotPresent) => "is not set",
            Err(VarError::NotUnicode(_)) => "is not UTF-8",
        };
        let cause = format!("the environment variable {name} {flaw}");
        Err(ConnectorError::Setting(cause))
    }

    /// A value for a header, which a second line would break out of.
    pub(crate) fn reveal_line(&self) -> Result<String, ConnectorError> {
        (Some(self.reveal()?).filter(|text| !text.contains(char::is_control)))
            .ok_or_else(|| self.is_not("one line of text"))
    }

    /// The error for a value that is not `wanted`. A parser's own words could quote it.
    pub(crate) fn is_not(&self, wanted: &str) -> ConnectorError {
        ConnectorError::Setting(match &self.0 {
            Source::Text(_) => format!("the value is not {wanted}"),
            Source::Variable(name) => format!("the environment variable {name} is not {wanted}"),
        })
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(Source::Text(text))
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Text(_) => f.write_str("Secret(..)"),
            Source::Variable(name) => write!(f, "Secret(${name})"),
        }
    }
}
