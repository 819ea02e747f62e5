//! What an import has to say about a configuration.

use std::fmt;

/// Something in the configuration that the flow does not do, or does differently.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Note {
    /// The file that it is in, if several XML files were given.
    pub file: Option<String>,
    /// Its line in the configuration, from 1.
    pub line: usize,
    /// What it is, on one line.
    pub message: String,
    /// Whether the flow holds `<untranslated>` in its place.
    pub blocking: bool,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file
            .iter()
            .try_for_each(|file| write!(f, "{file}, "))?;
        write!(f, "line {}: {}", self.line, self.message)
    }
}

/// Why there is no flow at all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The text cannot be read as XML.
    #[error("{0}")]
    Xml(String),
    /// No element becomes a step.
    #[error(
        "nothing to import: found no Mule aggregator or idempotent-message-validator, \
         and no Synapse split, iterate, clone or aggregate"
    )]
    NoSteps,
    /// Following the scopes and references would take too long.
    #[error("line {0}: scopes and references nest too deeply or repeat too often")]
    TooComplex(usize),
}
