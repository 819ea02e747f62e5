//! Flows: steps, routes and outputs, described in a TOML file and run as one [`Chain`].
//!
//! ```
//! use gatherer::flow::{Flow, Origin};
//! use gatherer::{Engine, Listener};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let text = "[[step]]\nname = 'pairs'\ntype = 'batch'\nsize = 2";
//! let flow = Flow::parse(text, "pairs.toml")?;
//!
//! let (records, mut received) = tokio::sync::mpsc::unbounded_channel();
//! let (chain, tally) = flow.chain("pairs");
//! let engine = Engine::in_memory();
//! let running = chain
//!     .listener(Listener::from_fn("all", move |out| std::future::ready(records.send(out))))
//!     .start(&engine)
//!     .await?;
//!
//! let origin = Origin::new("example", None);
//! let lines = ["1.50", "2"].into_iter().filter_map(|line| flow.input().read(line, origin));
//! running.send_all(lines).await.into_result()?;
//!
//! assert_eq!(received.recv().await.unwrap().record.message.body.as_str(), "[1.50,2]");
//! assert_eq!(tally.left_by("done"), 1);
//! # Ok(()) }
//! ```

mod chain;
#[cfg(feature = "cluster")]
mod cluster;
mod connectors;
mod destination;
mod file_options;
mod input;
mod layout;
mod offline;
mod outline;
mod output;
mod read;
mod receive;
mod rejoin;
mod report;
mod routes;
mod schema;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use gatherer_actors::Chain;

pub(crate) use file_options::CsvOptions;
pub use input::{Format, Input, Intake, Origin};
pub use layout::{Folder, Layout, OutputFormat};
pub(crate) use outline::Outline;
pub use output::{Addressed, Output};
pub(crate) use report::line_at;
pub use report::{Finding, FlowError, Report};
use routes::Node;
pub use schema::schema;
pub use tally::{AbsentPath, Count, Tally};

use crate::connectors::ConnectorError;
use crate::options::Source;

/// A flow file that has passed every check.
pub struct Flow {
    input: Input,
    outputs: Vec<Output>,
    /// Upstream steps first.
    nodes: Vec<Node>,
    paths: std::sync::Arc<[tally::StepPaths]>,
    #[cfg(feature = "cluster")]
    cluster: Option<crate::cluster::Cluster>,
    warnings: Report,
    source: std::sync::Arc<Source>,
    namespaces: crate::xml::Namespaces,
}

impl Flow {
    /// Reads and checks a file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FlowError> {
        let path = path.as_ref();
        let file = Source::read(path).map_err(|cause| FlowError::Unreadable {
            path: path.to_owned(),
            cause,
        })?;
        Self::parse(&file.text, path)
    }

    /// Checks the text of a flow file. Errors name `path`, and other files are relative to it.
    ///
    /// If `path` ends in `.json`, the text is a [node](crate::rules), and the flow is a `rules`
    /// step with the node's name that reads envelopes.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, FlowError> {
        // TOML would keep the carriage returns in a string of several lines.
        let (text, path) = (&text.replace("\r\n", "\n"), path.as_ref());
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("json") => read::node(text, path),
            _ => read::flow(text, path),
        }
    }

    /// This flow as `--replay` runs it. Its [`chain`](Self::chain) takes the clock from the
    /// messages, and its batches and `dedupe` steps go by each message's own time. Its
    /// [`input`](Self::input) refuses a time that is more than `max_ahead` in the future.
    pub fn replayed(mut self) -> Self {
        self.input.is_replayed = true;
        self
    }

    /// Tells it that its input is files with an end. A `window` with no `wait` then moves its
    /// watermark only at [`end_input`](crate::Handle::end_input) or a flush, so the order of the lines
    /// does not matter. Returns whether it has such a step.
    pub fn read_whole_files(&mut self) -> bool {
        let waiting = self.nodes.iter_mut().map(|node| node.step.await_end());
        waiting.filter(|waits| *waits).count() > 0
    }

    /// What is allowed, but probably not meant.
    pub fn warnings(&self) -> &Report {
        &self.warnings
    }

    /// The [warnings](Self::warnings) worth repeating at every run: all but those about a node's
    /// properties that have no effect.
    pub fn run_warnings(&self) -> Report {
        self.warnings.without_harmless()
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// How text becomes messages.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The default output, then the named ones.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The names of all the outlets that its steps have.
    pub fn outlets(&self) -> BTreeSet<&str> {
        let routes = self.nodes.iter().flat_map(|node| &node.routes);
        routes.map(|(outlet, _)| &*outlet.name).collect()
    }

    /// Whether the step is stored when the engine has a store, as it is unless `durable = false`.
    pub fn is_durable(&self, step: &str) -> bool {
        (self.nodes.iter()).all(|node| node.durable || &*node.name != step)
    }

    /// Reads the secrets and certificates of its `call` steps, and counts those steps. Without
    /// this, a wrong setting fails each message that needs it.
    pub fn open_calls(&self) -> Result<usize, ConnectorError> {
        let open = |node: &Node| {
            let named = |cause| ConnectorError::Setting(format!("step `{}`: {cause}", node.name));
            node.step.open().map(usize::from).map_err(named)
        };
        self.nodes.iter().map(open).sum()
    }

    /// The flow as a chain that has yet to get its listeners, and the tally that it will keep.
    ///
    /// `name` identifies its state in the store.
    pub fn chain(&self, name: &str) -> (Chain<Intake, Addressed>, Tally) {
        self.chain_in_mode(name, self.input.is_replayed)
    }

    pub(crate) fn chain_in_mode(
        &self,
        name: &str,
        is_replayed: bool,
    ) -> (Chain<Intake, Addressed>, Tally) {
        let (chain, tally) = chain::build(name, &self.input, &self.nodes, is_replayed);
        (chain, tally.watching(&self.paths))
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.nodes.iter().map(|node| &node.name).collect();
        (f.debug_struct("Flow").field("steps", &steps)).finish_non_exhaustive()
    }
}
