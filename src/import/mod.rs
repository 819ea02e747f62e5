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

mod context;
mod element;
mod files;
mod graph;
mod mule;
mod outline;
mod print;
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

/// Translates a whole Mule or Synapse file, or a fragment of one.
pub fn translate(xml: &str) -> Result<Import, ImportError> {
    translate_files(&[("", xml)])
}

/// Translates files that refer to one another, each given as its name and its text. One whose name
/// ends in `.properties` has values for Mule's `${…}`.
pub fn translate_files(files: &[(&str, &str)]) -> Result<Import, ImportError> {
    let files = files::Files::read(files)?;
    let (graph, mut notes) = walk::Importer::run(&files)?;
    if graph.steps.is_empty() {
        return Err(ImportError::NoSteps);
    }
    for root in &files.roots {
        root.report_unread(&mut notes);
    }
    notes.sort();
    notes.dedup();
    for note in &mut notes {
        let (file, line) = files.locate(note.line);
        (note.file, note.line) = (file.map(print::one_line), line);
    }
    Ok(Import {
        flow: print::flow(&graph, &notes),
        notes,
    })
}
