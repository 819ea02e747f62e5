//! Flows from Mule and Synapse configurations.
//!
//! ```
//! let imported = gatherer::import::translate(
//!     r##"<idempotent-message-validator idExpression="#[payload.id]"/>
//!         <logger/>"##,
//! )?;
//! assert!(imported.flow.contains(r#"id = "body.id""#));
//! assert_eq!(imported.notes[0].to_string(), "line 2: <logger> is not translated");
//! # Ok::<(), gatherer::import::ImportError>(())
//! ```

mod dataweave;
mod element;
mod endpoint;
mod graph;
mod mule;
mod print;
mod store;
mod synapse;
#[cfg(test)]
mod tests;
mod values;
mod walk;

use std::fmt;

/// A translated configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Import {
    /// The text of the flow file, with the notes as comments.
    pub flow: String,
    /// Everything that was not translated, in the order of its lines.
    pub notes: Vec<Note>,
}

impl Import {
    /// Whether the flow can run as it is. If not, `gatherer check` refuses it until it is edited.
    pub fn is_runnable(&self) -> bool {
        !self.notes.iter().any(|note| note.blocking)
    }
}

/// Something in the configuration that the flow does not do, or does differently.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Note {
    /// Its line in the configuration, from 1.
    pub line: usize,
    /// What it is, on one line.
    pub message: String,
    /// Whether the flow holds `<untranslated>` in its place.
    pub blocking: bool,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
         and no Synapse split, iterate or aggregate"
    )]
    NoSteps,
    /// Following the scopes and references would take too long.
    #[error("line {0}: scopes and references nest too deeply or repeat too often")]
    TooComplex(usize),
}

/// Translates a whole Mule or Synapse file, or a fragment of one.
pub fn translate(xml: &str) -> Result<Import, ImportError> {
    let root = element::read(xml).map_err(|cause| ImportError::Xml(cause.to_string()))?;
    let (graph, mut notes) = walk::Importer::run(&root)?;
    if graph.steps.is_empty() {
        return Err(ImportError::NoSteps);
    }
    root.report_unread(&mut notes);
    notes.sort();
    notes.dedup();
    Ok(Import {
        flow: print::flow(&graph, &notes),
        notes,
    })
}
