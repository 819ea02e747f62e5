//! What is wrong with a flow file, shown at its lines.

use std::fmt;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::steps::options::Problem;

/// Why there is no [`Flow`](super::Flow).
#[derive(Debug, thiserror::Error)]
pub enum FlowError {
    /// The file cannot be read, or is not text.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The flow file.
        path: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The file has errors. These are all of them.
    #[error("{0}")]
    Invalid(Report),
}

/// Errors, or else warnings, in the order of their lines. It prints each with its line.
#[derive(Clone, Debug)]
pub struct Report {
    path: String,
    text: String,
    problems: Vec<Problem>,
}

/// One entry of a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// False for a warning.
    pub is_error: bool,
    /// Counted from 1.
    pub line: usize,
    /// What is wrong.
    pub message: &'a str,
    /// What to do about it.
    pub help: Option<&'a str>,
}

impl Report {
    pub(super) fn new(path: String, text: &str, mut problems: Vec<Problem>) -> Self {
        for problem in &mut problems {
            let start = text.floor_char_boundary(problem.span.start);
            problem.span = start..text.ceil_char_boundary(problem.span.end.max(start));
        }
        problems.sort_by_key(|problem| problem.span.start);
        let text = text.to_owned();
        Self {
            path,
            text,
            problems,
        }
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        self.problems.is_empty()
    }

    /// The entries, for a program to read.
    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.problems.iter().map(|problem| Finding {
            is_error: problem.is_error,
            line: line_at(&self.text, problem.span.start),
            message: &problem.message,
            help: problem.help.as_deref(),
        })
    }

    /// As it prints, with a terminal's colours.
    pub fn colored(&self) -> String {
        self.render(&Renderer::styled())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let each = (self.problems.iter()).map(|problem| renderer.render(&[self.group(problem)]));
        each.collect::<Vec<_>>().join("\n\n")
    }

    fn group<'a>(&'a self, problem: &'a Problem) -> Group<'a> {
        let level = if problem.is_error {
            Level::ERROR
        } else {
            Level::WARNING
        };
        let place = AnnotationKind::Primary.span(problem.span.clone());
        let snippet = Snippet::source(&self.text).path(&self.path);
        (level.primary_title(&problem.message))
            .element(snippet.annotation(place))
            .elements(problem.help.iter().map(|help| Level::HELP.message(help)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    1 + before.filter(|byte| *byte == b'\n').count()
}
