//! A flow's steps and routes, for showing to an operator.

use super::routes::{INPUT, Node, Target};
use super::{Flow, Output};
use crate::options::secrets::lacks_an_expression;
use crate::steps::{Look, Outlet};

/// The types of step that move a message only when one comes or a timer fires.
const PASSIVE: [&str; 9] = [
    "batch",
    "group",
    "window",
    "resequence",
    "split",
    "dedupe",
    "rules",
    "set",
    "filter",
];

#[derive(Clone, Debug)]
pub(crate) struct Outline {
    pub name: String,
    pub kind: &'static str,
    /// Each outlet that is on, with the names of its targets.
    pub routes: Vec<(String, Vec<String>)>,
    /// It does nothing by itself, and keeps nothing in memory only.
    pub is_inert: bool,
    pub look: Option<Look>,
}

impl Flow {
    /// The input, then the steps, upstream first.
    pub(crate) fn outline(&self) -> Vec<Outline> {
        let name = |target: &Target| match target {
            Target::Output(name) => Some(name.to_string()),
            Target::Step(number) => (self.nodes.iter())
                .find(|node| node.number == *number)
                .map(|node| node.name.to_string()),
        };
        let route = |outlet: &Outlet, targets: &[Target]| {
            let targets = targets.iter().filter_map(name);
            (outlet.name.to_string(), targets.collect())
        };
        let mut input = Outline {
            name: INPUT.into(),
            kind: INPUT,
            routes: vec![
                route(&Outlet::DONE, &[Target::Step(0)]),
                route(&Outlet::FAILURE, &[Target::Output(Output::DEFAULT.into())]),
            ],
            // A stored copy that lacks an expression would give other results than the flow.
            is_inert: !lacks_an_expression(&self.source.text),
            look: None,
        };
        let repeats = self
            .input
            .connector()
            .map(|_| route(&Outlet::DUPLICATE, &[]));
        input.routes.extend(repeats);
        let step = |node: &Node| Outline {
            name: node.name.to_string(),
            kind: node.kind,
            routes: (node.routes.iter())
                .filter(|(outlet, targets)| !outlet.is_off || !targets.is_empty())
                .map(|(outlet, targets)| route(outlet, targets))
                .collect(),
            is_inert: node.durable && PASSIVE.contains(&node.kind),
            look: node.step.look(),
        };
        let steps = self.nodes.iter().map(step);
        [input].into_iter().chain(steps).collect()
    }
}
