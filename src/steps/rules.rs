//! The `rules` step: a QBroker `AggregateNode`, read from its own file.

use std::sync::Arc;

use super::{Arrivals, Departures, Leaving, Look, Outlet, Placement, Sight, Step, Unread};
use crate::options::{Problem, Setting, Source, Table};
use crate::rules::{self, Node, Severity};

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    match table.require("config", config) {
        Some(node) => Box::new(node),
        // The node's links are not known, so no route can be called wrong.
        None => Box::new(Unread(Vec::new())),
    }
}

fn config(setting: Setting<'_>) -> Option<Node> {
    let path = setting.reading.folder.join(setting.text()?);
    let unreadable =
        |cause| setting.error(format!("cannot read {}: {cause}", path.display()), None);
    let (node, problems) = load_node(&Source::read(&path).map_or_else(unreadable, Some)?);
    setting.reading.problems.borrow_mut().extend(problems);
    node
}

/// The node unless it has errors, and its problems, at their places in `file`.
pub(crate) fn load_node(file: &Arc<Source>) -> (Option<Node>, Vec<Problem>) {
    let placed = |problem: &rules::Problem| {
        let is_error = problem.severity == Severity::Error;
        Problem {
            is_error,
            is_harmless: !is_error && problem.message.starts_with("has no effect"),
            file: Some(Arc::clone(file)),
            ..Problem::error(problem.span.clone(), problem.headline())
        }
    };
    let loaded = Node::load(&file.text);
    let problems = (loaded.as_ref()).map_or_else(|error| &error.problems[..], Node::warnings);
    let problems = problems.iter().map(placed).collect();
    (loaded.ok(), problems)
}

impl Step for Node {
    fn outlets(&self) -> Vec<Outlet> {
        let outlet = |name: &String| Outlet {
            name: name.clone().into(),
            is_off: false,
        };
        Node::outlets(self).iter().map(outlet).collect()
    }

    fn passes_on_errors(&self) -> bool {
        true
    }

    fn look(&self) -> Option<Look> {
        Some(|group| Sight {
            key: rules::session_key(group),
            body: rules::open_sessions(group),
            missing: None,
        })
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let messages = chain.map(|arrival| arrival.to_message());
        let results = if placement.durable {
            self.extend(messages, placement.name)
        } else {
            self.extend_in_memory(messages, placement.name)
        };
        let outlets = Step::outlets(self);
        results.map(move |(by, message)| Leaving(outlets[by.index()].clone(), message.clone()))
    }
}
