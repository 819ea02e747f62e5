//! Divides a flow's steps into stages.
//!
//! A step shares the stage of the steps that feed it only if all their messages are sure to be on
//! its partition already. Otherwise it begins a later stage, and every message for it is handed
//! over and merged in order, even one that stays on its partition. So no step meets a message that
//! has overtaken another.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Time;
use crate::expression::{Scope, key_of_text};
use crate::flow::routes::{Node, Target};
use crate::message::Message;
use crate::steps::Home;

/// The key of the partition that has every window with one watermark. They are together so that a
/// window can see the watermark of one that feeds it.
const WINDOWS: &str = "(windows)";

/// The text of an expression, or none for the correlation id.
type Key = Option<String>;

/// Where messages are, as far as the flow file tells.
#[derive(Clone, PartialEq)]
enum Spread {
    /// On the partition that read them.
    Read,
    /// There, and that is the one partition for this key.
    ReadByKey(Key),
    /// All on the partition of this key.
    Together(String),
    /// On the partition of this key.
    ByKey(Key),
    Unknown,
}

pub(super) struct PlannedStep {
    pub name: Arc<str>,
    pub stage: u32,
    pub home: Home,
}

pub(super) struct Plan {
    /// By [`Node::number`].
    pub steps: Vec<PlannedStep>,
}

impl Plan {
    /// `nodes` are in an order in which all routes lead forward.
    pub fn of(nodes: &[Node], has_keyed_input: bool) -> Self {
        let mut planned: Vec<(&Node, PlannedStep, Spread)> = Vec::new();
        // A keyed input is divided by the first key in the file, and by no other.
        let keys = nodes
            .iter()
            .filter_map(|it| Some((it.number, key_of(&it.step.home())?)));
        let input_key = keys.min().filter(|_| has_keyed_input).map(|(_, key)| key);
        for node in nodes {
            let feeds = |other: &Node| {
                let mut targets = other.routes.iter().flat_map(|(_, targets)| targets);
                targets.any(|it| *it == Target::Step(node.number))
            };
            let feeders = planned.iter().filter(|(other, ..)| feeds(other));
            let mut feeders = Vec::from_iter(feeders.map(|(_, step, spread)| (step.stage, spread)));
            if node.number == 0 {
                feeders.push((0, &Spread::Read));
            }
            let (stage, home, spread) = place(node, &feeders, input_key.as_ref());
            let keeps_key = matches!(node.kind, "dedupe" | "filter" | "resequence");
            let spread = match spread {
                Spread::ByKey(_) | Spread::ReadByKey(_) if !keeps_key => Spread::Unknown,
                spread => spread,
            };
            let name = node.name.clone();
            planned.push((node, PlannedStep { name, stage, home }, spread));
        }
        planned.sort_by_key(|(node, ..)| node.number);
        let steps = planned.into_iter().map(|(_, step, _)| step).collect();
        Self { steps }
    }

    /// For each step with a key, whether its state is on the partitions that read the input.
    pub fn on_readers(&self, nodes: &[Node]) -> BTreeMap<String, bool> {
        let keyed = nodes.iter().filter(|it| key_of(&it.step.home()).is_some());
        let steps = keyed.map(|node| &self.steps[node.number]);
        (steps.map(|it| (it.name.to_string(), matches!(it.home, Home::Anywhere)))).collect()
    }

    pub fn stages(&self) -> u32 {
        self.steps.iter().map(|it| it.stage).max().unwrap_or(1)
    }
}

fn key_of(home: &Home) -> Option<Key> {
    match home {
        Home::ByKey(by) => Some(by.as_ref().map(|by| by.normal_form())),
        _ => None,
    }
}

/// A step's stage, its home, and where the messages are that it takes.
fn place(node: &Node, feeders: &[(u32, &Spread)], input_key: Option<&Key>) -> (u32, Home, Spread) {
    let latest = feeders.iter().map(|(stage, _)| *stage).max().unwrap_or(0);
    let is_all = |spread: &Spread| feeders.iter().all(|(_, own)| *own == spread);
    let common = (feeders.first().map(|(_, spread)| *spread)).filter(|spread| is_all(spread));
    let home = node.step.home();
    let wanted = match &home {
        Home::One => Spread::Together(node.name.to_string()),
        Home::WithWindows => Spread::Together(WINDOWS.into()),
        Home::ByKey(_) => Spread::ByKey(key_of(&home).flatten()),
        Home::InOrder(_) if !matches!(common, Some(Spread::Together(_))) => {
            return (latest + 1, home, Spread::Unknown);
        }
        Home::Anywhere | Home::InOrder(_) => {
            let spread = common.cloned().unwrap_or(Spread::Unknown);
            return (latest.max(1), Home::Anywhere, spread);
        }
    };
    if let Spread::ByKey(key) = &wanted
        && let spread = Spread::ReadByKey(key.clone())
        && input_key == Some(key)
        && (is_all(&Spread::Read) || is_all(&spread))
    {
        return (1, Home::Anywhere, spread);
    }
    let is_there = (feeders.iter()).all(|(stage, spread)| *stage < latest || **spread == wanted);
    match is_there {
        true => (latest.max(1), home, wanted),
        false => (latest + 1, home, wanted),
    }
}

impl PlannedStep {
    /// The key of the message's partition. None if any will do, as for a message that the step is
    /// going to refuse.
    pub fn key(&self, message: &Message) -> Option<String> {
        match &self.home {
            Home::Anywhere => None,
            Home::One => Some(self.name.to_string()),
            Home::WithWindows => Some(WINDOWS.into()),
            Home::ByKey(None) => Some(key_of_text(&message.correlation_id)),
            // The flow was checked for keys that read the time.
            Home::ByKey(Some(by)) => by.key(Scope::of(message, Time::EPOCH)).ok()?,
            Home::InOrder(key) => key(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::Flow;

    /// Each step's stage, with a star if it stays where its messages are.
    fn stages(steps: &[&str], has_keyed_input: bool) -> String {
        let step = |(number, step)| format!("[[step]]\nname = 's{number}'\ntype = {step}\n");
        let text = String::from_iter(steps.iter().enumerate().map(step));
        let plan = Plan::of(
            &Flow::parse(&text, "f.toml").unwrap().nodes,
            has_keyed_input,
        );
        let show = |step: &PlannedStep| match step.home {
            Home::Anywhere => format!("{}*", step.stage),
            _ => step.stage.to_string(),
        };
        Vec::from_iter(plan.steps.iter().map(show)).join(" ")
    }

    const DEDUPE: &str = "'dedupe'\nid = 'body.a'";
    const GROUP: &str = "'group'\ngroup_by = 'body . a'\nsize = 2";
    const OTHER: &str = "'group'\ngroup_by = 'body.b'\nsize = 2";
    const FILTER: &str = "'filter'\nwhen = true";
    const SET: &str = "'set'\nheaders = { a = '1' }";
    const WINDOW: &str = "'window'\nlength = '1m'";

    #[test]
    fn steps_share_a_stage_only_while_the_key_is_sure_to_be_the_same() {
        assert_eq!(stages(&[DEDUPE, FILTER, GROUP, GROUP], false), "1 1* 1 2");
        assert_eq!(stages(&[DEDUPE, SET, GROUP], false), "1 1* 2");
        assert_eq!(stages(&[SET, DEDUPE, OTHER], false), "1* 2 3");
        assert_eq!(stages(&[WINDOW, SET, WINDOW, GROUP], false), "1 1* 1 2");
    }

    #[test]
    #[cfg(feature = "http")]
    fn a_call_brings_the_messages_of_each_order_key_together() {
        let call = "'call'\nhttp = 'http://127.0.0.1:1'";
        assert_eq!(stages(&[call, DEDUPE, call, GROUP], false), "1 2 3 4");
    }

    #[test]
    fn a_keyed_input_spares_the_first_key_its_hand_over() {
        assert_eq!(stages(&[SET, DEDUPE, GROUP, OTHER], true), "1* 1* 1* 2");
        assert_eq!(stages(&[WINDOW, GROUP], true), "1 2");
        let both = format!("{FILTER}\nroute.done = ['s1', 's2']");
        let ending = format!("{GROUP}\nroute.done = 'output'");
        assert_eq!(stages(&[&both, &ending, OTHER], true), "1* 1* 2");
    }
}
