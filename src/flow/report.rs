//! What is wrong with a flow file, shown at its lines.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::options::{Problem, Source};

/// Why there is no [`Flow`](super::Flow).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// The file cannot be read, or is not text.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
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

/// Errors and warnings, in the order of their files and lines. It prints each with its line.
#[derive(Clone, Debug)]
pub struct Report {
    file: Arc<Source>,
    problems: Vec<Problem>,
}

/// One entry of a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// False for a warning.
    pub is_error: bool,
    /// The flow file, or a node file that it names.
    pub file: &'a str,
    /// Counted from 1.
    pub line: usize,
    /// What is wrong.
    pub message: &'a str,
    /// What to do about it.
    pub help: Option<&'a str>,
}

impl Report {
    pub(crate) fn new(file: Arc<Source>, mut problems: Vec<Problem>) -> Self {
        let file = Arc::new(file.without_secrets());
        for problem in &mut problems {
            let text = &problem.file.as_ref().unwrap_or(&file).text;
            let start = text.floor_char_boundary(problem.span.start);
            problem.span = start..text.ceil_char_boundary(problem.span.end.max(start));
        }
        problems.sort_by_cached_key(|problem| {
            let path = problem.file.as_ref().map(|file| file.path.clone());
            (path, problem.span.start)
        });
        Self { file, problems }
    }

    pub(super) fn without_harmless(&self) -> Self {
        let mut report = self.clone();
        report.problems.retain(|problem| !problem.is_harmless);
        report
    }

    fn file_of<'a>(&'a self, problem: &'a Problem) -> &'a Source {
        problem.file.as_ref().unwrap_or(&self.file)
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        self.problems.is_empty()
    }

    /// The entries, for a program to read.
    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.problems.iter().map(|problem| Finding {
            is_error: problem.is_error,
            file: &self.file_of(problem).path,
            line: line_at(&self.file_of(problem).text, problem.span.start),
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
        let file = self.file_of(problem);
        let snippet = Snippet::source(&file.text).path(&file.path);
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

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    1 + before.filter(|byte| *byte == b'\n').count()
}
