//! From the text of a node file to a [`Node`], or to everything that is wrong with it.

mod aggregation;
mod document;
mod formatter;
mod links;
mod plugins;
mod problem;
mod reader;
mod rule;
mod selector;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::document::{Shape, Value};
use self::plugins::{Constructor, Instances};
pub use self::problem::{LoadError, Problem, Severity};
use self::reader::{Item, Map, Report};
use self::rule::{Display, Inherited};
use super::rule::Rule;
use super::ruleset::Ruleset;
use super::text::quoted;
use super::{Node, Plugin, PluginError};
use crate::message::Json;
use crate::zone::Zone;

/// Loads node files, given what they cannot say for themselves. [`Node::load`] needs none of it.
#[derive(Default)]
#[must_use]
pub struct Loader {
    classes: HashMap<String, Constructor>,
    variables: Vec<(String, String)>,
    zone: Option<String>,
}

impl Loader {
    /// A loader with no plugins and no variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a plugin under the `ClassName` that rules know it by. `construct` gets the rule's
    /// `AggregatorArgument`, in which every scalar is a string, or `null` if there is none.
    pub fn plugin<P: Plugin>(
        mut self,
        class_name: impl Into<String>,
        construct: impl Fn(&Json) -> Result<P, PluginError> + Send + Sync + 'static,
    ) -> Self {
        self.classes.insert(
            class_name.into(),
            Box::new(move |argument| Ok(Arc::new(construct(argument)?))),
        );
        self
    }

    /// Defines a global variable: `##name##` is replaced throughout the file, once, as it loads.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The IANA zone of time patterns. The default is the one that `TZ` names, or else UTC.
    pub fn time_zone(mut self, name: impl Into<String>) -> Self {
        self.zone = Some(name.into());
        self
    }

    /// Reads the text of a node file.
    pub fn load(&self, source: &str) -> Result<Node, LoadError> {
        let name = self
            .zone
            .clone()
            .or_else(|| std::env::var("TZ").ok())
            .filter(|name| !name.is_empty());
        let name = name
            .as_deref()
            .map_or("UTC", |name| name.trim_start_matches(':'));
        let zone = name.parse::<Zone>();
        let report = Report::new(source, zone.clone().unwrap_or(Zone::UTC));
        if zone.is_err() {
            let (severity, outcome) = if self.zone.is_some() {
                (Severity::Error, "")
            } else {
                (Severity::Warning, ", so TZ is ignored")
            };
            report.add(
                severity,
                None,
                None,
                0..0,
                format!("{} is not an IANA time zone{outcome}", quoted(name)),
            );
        }
        let ruleset = match Value::parse(source, &self.variables) {
            Ok(root) => Item {
                report: &report,
                rule: None,
                property: None,
                value: &root,
            }
            .map()
            .map(|node| self.node(&node)),
            Err((span, message)) => {
                report.add(Severity::Error, None, None, span, message);
                None
            }
        };
        let problems = report.into_problems();
        match ruleset {
            Some(ruleset)
                if problems
                    .iter()
                    .all(|problem| problem.severity == Severity::Warning) =>
            {
                Ok(Node::new(ruleset, problems))
            }
            _ => Err(LoadError { problems }),
        }
    }

    fn node(&self, node: &Map<'_>) -> Ruleset {
        let name = node
            .required("Name")
            .and_then(Item::text)
            .unwrap_or_default();
        let links = links::read(node);
        let session_size = node
            .filled("SessionSize")
            .and_then(Item::integer)
            .unwrap_or(64);
        let inherited = Inherited {
            links: &links,
            session_size,
            display: Display::default().overridden_by(node),
        };
        let rules = self.rules(node, &inherited);
        let seconds = node
            .filled("Heartbeat")
            .and_then(Item::integer::<i64>)
            .filter(|seconds| *seconds > 0);
        check_wiring(node);
        node.warn_of_unknown();
        Ruleset {
            name: name.to_owned(),
            heartbeat: Duration::from_secs(seconds.map_or(60, i64::unsigned_abs)),
            nohit_display: inherited.display.mask(node),
            places: rules
                .iter()
                .enumerate()
                .map(|(place, rule)| (Arc::clone(&rule.name), place))
                .collect(),
            rules,
            links,
        }
    }

    fn rules(&self, node: &Map<'_>, inherited: &Inherited<'_>) -> Vec<Rule> {
        let limit = node.filled("MaxNumberRule").and_then(Item::integer::<i64>);
        let limit = limit
            .and_then(|limit| usize::try_from(limit).ok())
            .filter(|limit| *limit > 0)
            .unwrap_or(512);
        let mut plugins = Instances::new(&self.classes);
        let mut rules: Vec<Rule> = Vec::new();
        for entry in node.get("Ruleset").map(Item::list).unwrap_or_default() {
            let Some(mut map) = resolve(entry, node).and_then(Item::map) else {
                continue;
            };
            map.item.rule = map.required("Name").and_then(Item::text);
            let name = map.item.rule.unwrap_or_default();
            if name == "nohit"
                || rules
                    .iter()
                    .any(|rule| !name.is_empty() && *rule.name == *name)
            {
                Item {
                    property: Some("Name"),
                    ..map.item
                }
                .warn("is taken, so the rule is dropped");
            } else if rules.len() + 1 >= limit {
                map.item.warn(format!(
                    "MaxNumberRule is {limit}, counting nohit, so the rule is dropped"
                ));
            } else {
                rules.push(rule::read(name, &map, inherited, &mut plugins));
            }
        }
        rules
    }
}

/// An entry of `Ruleset` is a rule, or the name of a property of the node that holds one.
fn resolve<'a>(entry: Item<'a>, node: &Map<'a>) -> Option<Item<'a>> {
    let Shape::Text(name) = &entry.value.shape else {
        return Some(entry);
    };
    let rule = node.get(name);
    if rule.is_none() {
        entry.warn(format!(
            "the node has no property {}, so the rule is skipped",
            quoted(name)
        ));
    }
    rule
}

/// The properties that place a node in a QBroker flow, and have no bearing on its results.
fn check_wiring(node: &Map<'_>) {
    node.unused(
        &["Threshold", "WaitTime", "BufferSize", "XAMode"],
        links::NOT_A_QUEUE,
    );
    node.unused(&["Debug", "CheckpointExpiration"], "here");
    for description in ["Description", "Operation", "LinkName"] {
        node.get(description);
    }
    if let Some(threshold) = node.filled("Threshold") {
        threshold.compile(|text| match links::integers(text).as_deref() {
            Some([0] | [_, _, _, ..]) => Ok(()),
            _ => Err("must be three numbers with commas between them, or 0".into()),
        });
    }
    if let Some(class) = node.filled("ClassName")
        && class
            .text()
            .is_some_and(|name| !name.ends_with("AggregateNode"))
    {
        class.warn("is not AggregateNode, but the node runs as one");
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("plugins", &self.classes.keys())
            .field("variables", &self.variables)
            .field("zone", &self.zone)
            .finish()
    }
}
