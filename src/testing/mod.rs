//! A flow's `[[test]]` tables, and other ways to try it on samples.
//!
//! A [`Suite`] reads the tests. Each [`Test`] has a sample for the flow that [`Suite::trial`] gives,
//! and tells how the records that come out differ from those that it expects.

mod compare;
mod probe;
mod read;
mod shape;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gatherer_actors::Time;

pub use compare::Difference;
pub use probe::{Probe, ProbeError};

use crate::flow::{Addressed, Flow, FlowError, Output};
use crate::message::Json;
use crate::options::Source;
use crate::steps::{Replies, Reply};

/// The tests in a flow file, and those in `NAME.test.toml` beside it.
#[derive(Debug)]
pub struct Suite {
    path: PathBuf,
    source: Arc<Source>,
    flow: Flow,
    tests: Vec<Test>,
}

/// One `[[test]]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Test {
    /// What it shows.
    pub name: String,
    /// Where it is, as in `orders.toml:12`.
    pub place: String,
    /// What the flow is given.
    pub sample: Sample,
    /// Where the clock goes once the sample ends.
    pub until: Option<Time>,
    /// What then becomes of open groups.
    pub ending: Ending,
    expected: Vec<Json>,
    replies: Vec<Reply>,
}

/// The input of a [`Test`].
#[derive(Clone, Debug)]
pub enum Sample {
    /// Whole messages, for [`Input::as_envelopes`](crate::flow::Input::as_envelopes).
    Envelopes(Vec<Json>),
    /// The text of a file in the flow's format.
    Text(String),
    /// A file in the flow's format.
    File {
        /// The folder of the file that holds the test.
        folder: PathBuf,
        /// From that folder, as the test gives it.
        path: PathBuf,
    },
}

/// What becomes of the groups that are open at the end of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// They are released.
    #[default]
    Flush,
    /// They stay open.
    Keep,
    /// Their timers fire, and the rest are released.
    Wait,
}

/// A flow that reads files whatever its input is, and whose `call` steps send nothing.
#[derive(Debug)]
pub struct Trial {
    flow: Flow,
    replies: Arc<Replies>,
    awaits_end: bool,
}

impl Suite {
    /// Reads and checks a flow and its tests. There may be none.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FlowError> {
        let path = path.as_ref();
        let unreadable = |path: &Path, cause| FlowError::Unreadable {
            path: path.to_owned(),
            cause,
        };
        let source = Source::read(path).map_err(|cause| unreadable(path, cause))?;
        let flow = Flow::parse(&source.text, path)?;
        let is_node = (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("json"));
        let mut tests = match is_node {
            true => Vec::new(),
            false => read::tests(&source.text, path, &flow, read::Place::InFlow)?,
        };
        let beside = Self::file_beside(path);
        match Source::read(&beside) {
            Ok(file) => tests.extend(read::tests(
                &file.text,
                &beside,
                &flow,
                read::Place::Beside,
            )?),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(unreadable(&beside, cause)),
        }
        Ok(Self {
            path: path.to_owned(),
            source,
            flow,
            tests,
        })
    }

    /// The file that may hold more tests of this flow.
    pub fn file_beside(flow: &Path) -> PathBuf {
        flow.with_extension("test.toml")
    }

    /// The flow as it is written.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// The flow's own first, in the order written.
    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    /// A new copy of the flow, whose `call` steps get the replies of these tests.
    pub fn trial(&self, tests: &[Test], is_replayed: bool) -> Result<Trial, FlowError> {
        let replies = tests.iter().flat_map(|test| &test.replies).cloned();
        let replies = Arc::new(Replies::new(replies.collect()));
        let flow = Flow::parse(&self.source.text, &self.path)?.offline(&replies);
        let flow = if is_replayed { flow.replayed() } else { flow };
        Ok(Trial {
            flow,
            replies,
            awaits_end: false,
        })
    }
}

impl Trial {
    /// The flow. Its outputs are unchanged, so give its chain a listener of your own.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// As [`Flow::read_whole_files`].
    pub fn read_whole_files(&mut self) {
        self.awaits_end = self.flow.read_whole_files();
    }

    /// Whether a step must be told when the input ends.
    pub fn awaits_end(&self) -> bool {
        self.awaits_end
    }

    /// Describes the first call that no reply suited.
    pub fn unanswered(&self) -> Option<&str> {
        self.replies.unanswered()
    }
}

impl Test {
    /// How these [records](record) differ from the expected ones.
    pub fn differences(&self, records: &[Json]) -> Vec<Difference> {
        compare::differences(&self.expected, records)
    }
}

/// A record as an object. One for a named output starts with the member `output`.
pub fn record(addressed: &Addressed) -> Json {
    let record = addressed.record.to_json();
    if &*addressed.output == Output::DEFAULT {
        return record;
    }
    let output = ("output".into(), Json::string(&addressed.output));
    Json::object([output].into_iter().chain(record.members()))
}
