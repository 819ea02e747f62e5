//! A flow that is cut off from the network, to be tried on samples.

use std::path::Path;
use std::sync::Arc;

use toml::de::DeTable;

use super::{Flow, FlowError, Input, Report};
use crate::options::{Reading, Source, Table};
use crate::steps::Replies;
use crate::xml::Namespaces;

impl Flow {
    /// Its input is read from files, and its `call` steps are answered from `replies`.
    pub(crate) fn offline(mut self, replies: &Arc<Replies>) -> Self {
        self.input = self.input.without_connector();
        for node in &mut self.nodes {
            if let Some(answered) = node.step.answered_by(replies) {
                node.step = answered;
            }
        }
        self
    }

    pub(crate) fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// The names of its steps of one type.
    pub(crate) fn steps_of(&self, kind: &str) -> Vec<&str> {
        let nodes = self.nodes.iter().filter(|node| node.kind == kind);
        nodes.map(|node| &*node.name).collect()
    }
}

impl Input {
    /// The input of a flow whose `[input]` has only this `format`.
    pub fn of_format(format: &str) -> Result<Self, FlowError> {
        let text = format!("format = {}", toml::Value::from(format));
        let (table, _) = DeTable::parse_recoverable(&text);
        let reading = Reading::default();
        let input = Self::from_table(Table::new(table.get_ref(), 0..0, &reading));
        let source = Source::new(&text, Path::new("[input]"));
        match reading.problems.take() {
            problems if problems.is_empty() => Ok(input),
            problems => Err(FlowError::Invalid(Report::new(source, problems))),
        }
    }
}
