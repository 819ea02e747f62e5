//! Reads the tables of a flow file, noting every problem instead of stopping at the first.
//!
//! A reader that returns `None` for a value that is present has noted why. The caller carries on
//! with a default, which never runs: a flow with an error is refused.

mod secret_names;
pub(crate) mod secrets;
mod setting;
mod source;
mod table;
mod times;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use secret_names::marks_a_secret;
pub(crate) use setting::{Setting, Span, parse_duration};
pub(crate) use source::Source;
pub(crate) use table::Table;
#[cfg(feature = "postgres")]
pub(crate) use times::LIKELY_SECONDS;
pub(crate) use times::{Times, system_time};

use crate::expression::{PathUsage, Years};
use crate::xml::Namespaces;

/// Something wrong with a flow file, or doubtful.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub is_error: bool,
    /// A warning of something that changes no result.
    pub is_harmless: bool,
    pub message: String,
    pub help: Option<String>,
    /// The file that it is in, unless that is the flow file.
    pub file: Option<Arc<Source>>,
    /// In bytes of the file's text.
    pub span: Range<usize>,
}

impl Problem {
    pub fn error(span: Range<usize>, message: impl ToString) -> Self {
        Self {
            is_error: true,
            is_harmless: false,
            file: None,
            message: message.to_string(),
            help: None,
            span,
        }
    }

    pub fn warning(span: Range<usize>, message: impl ToString) -> Self {
        Self {
            is_error: false,
            ..Self::error(span, message)
        }
    }

    pub fn name_step(&mut self, name: &str) {
        self.message = format!("step `{name}`: {}", self.message);
    }

    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        let help = help.into();
        Self { help, ..self }
    }
}

/// What every table of one file shares.
#[derive(Default)]
pub(crate) struct Reading {
    /// What paths are relative to.
    pub folder: PathBuf,
    pub namespaces: RefCell<Namespaces>,
    /// Whether the input, or a step read so far, gives messages correlation ids that can repeat.
    pub is_correlated: Cell<bool>,
    /// Whether those are still a broker's keys, which many different messages share.
    pub is_correlated_by_key: Cell<bool>,
    /// The stores that `dedupe` steps name, and whether each is durable.
    pub id_stores: RefCell<HashMap<String, bool>>,
    pub secrets: secrets::WrittenSecrets,
    /// Set by `first_year` in `[input]`.
    pub years: RefCell<Option<Arc<Years>>>,
    pub times: Cell<Times>,
    /// Whether a step reads times, even if `[input]` does not.
    pub has_windows: bool,
    /// Whether a window read so far has a watermark for each key.
    pub has_key_watermarks: Cell<bool>,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub is_clustered: Cell<bool>,
    /// Names what `[input]` reads, if every copy of the flow would read all of that.
    #[cfg(feature = "kafka")]
    pub shared_input: RefCell<Option<String>>,
    /// The paths in the expressions that have been read since these were last taken.
    pub paths: RefCell<Vec<Arc<PathUsage>>>,
    pub problems: RefCell<Vec<Problem>>,
}

impl Reading {
    pub fn note(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }
}

/// Help for a name that is not one of `known`: the nearest, or else all of them.
pub(crate) fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    crate::expression::did_you_mean(wrong, known.iter().copied())
        .unwrap_or_else(|| format!("the choices are {}", known.join(", ")))
}
