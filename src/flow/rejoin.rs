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
    // Each step that the parts reach, with how many splits deep they are there, and whether they
    // may have other bodies by then.
    let mut reached = HashSet::from([(nodes[0].number, 0, false)]);
    let mut rejoins = Vec::new();
    for node in nodes {
        let here = reached.iter().filter(|(number, ..)| *number == node.number);
        let ways: Vec<(usize, bool)> = here.map(|&(_, depth, worked)| (depth, worked)).collect();
        let passage = node.step.passage();
        if let Passage::Rejoins(Some(path)) | Passage::Merges(path) = &passage
            && ways.iter().any(|(depth, _)| *depth == 1)
        {
            rejoins.push(Rejoin {
                step: node.name.to_string(),
                path: path.clone(),
                is_after_work: !ways.contains(&(1, false)),
            });
        }
        for (outlet, targets) in &node.routes {
            let is_done = outlet.name == Outlet::DONE.name;
            let onward = ways.iter().filter_map(|&(depth, worked)| match passage {
                Passage::Splits if is_done => Some((depth + 1, worked)),
                Passage::Splits | Passage::Keeps => Some((depth, worked)),
                Passage::Passes => Some((depth, true)),
                Passage::Rejoins(_) if is_done => Some((depth - 1, worked)),
                Passage::Rejoins(_) | Passage::Gathers | Passage::Merges(_) => None,
            });
            for (depth, worked) in onward.filter(|(depth, _)| *depth > 0) {
                reached.extend(targets.iter().filter_map(|target| match target {
                    Target::Step(number) => Some((*number, depth, worked)),
                    Target::Output(_) => None,
                }));
            }
        }
    }
    rejoins
}
