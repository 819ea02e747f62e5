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
mod note;
mod outline;
mod print;
mod synapse;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod walk;

pub use note::{ImportError, Note};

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
        (note.file, note.line) = (file.map(text::one_line), line);
    }
    Ok(Import {
        flow: print::flow(&graph, &notes),
        notes,
    })
}
