//! Tells each split which groups rejoin its parts.

use std::collections::HashSet;

use super::routes::{Node, Target};
use crate::steps::{Outlet, Passage, Rejoin};

pub(super) fn link(nodes: &mut [Node]) {
    for place in 0..nodes.len() {
        if let Passage::Splits = nodes[place].step.passage() {
            let rejoins = rejoins(&nodes[place..]);
            nodes[place].step.rejoined_by(rejoins);
        }
    }
}

/// `nodes` begin with the split, and are in an order in which all routes lead forward.
fn rejoins(nodes: &[Node]) -> Vec<Rejoin> {
    // Each step that the parts reach, with how many splits deep they are there.
    let mut reached = HashSet::from([(nodes[0].number, 0)]);
    let mut rejoins = Vec::new();
    for node in nodes {
        let here = reached.iter().filter(|(number, _)| *number == node.number);
        let depths: Vec<usize> = here.map(|(_, depth)| *depth).collect();
        let passage = node.step.passage();
        if let (Passage::Rejoins(Some(path)), true) = (&passage, depths.contains(&1)) {
            let (step, path) = (node.name.to_string(), path.clone());
            rejoins.push(Rejoin { step, path });
        }
        for (outlet, targets) in &node.routes {
            let is_done = outlet.name == Outlet::DONE.name;
            let onward = depths.iter().filter_map(|&depth| match passage {
                Passage::Splits if is_done => Some(depth + 1),
                Passage::Splits | Passage::Passes => Some(depth),
                Passage::Rejoins(_) if is_done => Some(depth - 1),
                Passage::Rejoins(_) | Passage::Gathers => None,
            });
            for depth in onward.filter(|depth| *depth > 0) {
                reached.extend(targets.iter().filter_map(|target| match target {
                    Target::Step(number) => Some((*number, depth)),
                    Target::Output(_) => None,
                }));
            }
        }
    }
    rejoins
}
