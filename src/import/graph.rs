//! The flow being built: steps, and the routes between them.

use std::collections::{BTreeMap, HashSet};

use toml::Value;

use super::print::one_line;
use super::values::jinja_string;

pub(super) const OUTPUT: &str = "output";
pub(super) const DROP: &str = "drop";
/// The named output for timed-out aggregations that a listener declines.
pub(super) const TIMED_OUT: &str = "timed-out";

pub(super) struct Step {
    pub name: String,
    pub kind: &'static str,
    pub comments: Vec<String>,
    pub options: Vec<(&'static str, Value)>,
    pub routes: BTreeMap<&'static str, Vec<String>>,
}

/// An outlet that is not yet connected to what follows it.
#[derive(Clone, Copy)]
pub(super) struct End {
    step: usize,
    outlet: &'static str,
    pub demand: Demand,
}

/// Who wants an end's messages if no step takes them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    /// The outlet keeps its default.
    Nobody,
    /// The configuration asks for them.
    Route,
    /// A processor that is not translated worked on them.
    Processor,
}

impl End {
    pub fn new(step: usize, outlet: &'static str, demand: Demand) -> Self {
        Self {
            step,
            outlet,
            demand,
        }
    }

    pub fn done(step: usize) -> Self {
        Self::new(step, "done", Demand::Nobody)
    }
}

#[derive(Default)]
pub(super) struct Graph {
    pub steps: Vec<Step>,
    pub namespaces: BTreeMap<String, String>,
    names: HashSet<String>,
    /// The steps that no other step feeds.
    entries: Vec<String>,
}

impl Graph {
    /// Adds a step under a name like `name` that nothing else has.
    pub fn add(&mut self, name: &str, kind: &'static str, from: &[End]) -> usize {
        let name = match one_line(name) {
            name if name.trim().is_empty() => kind.to_owned(),
            // A flow reserves the names that start so.
            name if name.starts_with('(') => format!("{kind} {name}"),
            name => name,
        };
        let mut unique = name.clone();
        let mut copy = 1;
        while ["input", OUTPUT, DROP, TIMED_OUT].contains(&unique.as_str())
            || !self.names.insert(unique.clone())
        {
            copy += 1;
            unique = format!("{name}-{copy}");
        }
        if from.is_empty() {
            self.entries.push(unique.clone());
        }
        self.route(from, &unique);
        self.steps.push(Step {
            name: unique,
            kind,
            comments: Vec::new(),
            options: Vec::new(),
            routes: BTreeMap::new(),
        });
        self.steps.len() - 1
    }

    pub fn set(&mut self, step: usize, option: &'static str, value: impl Into<Value>) {
        let options = &mut self.steps[step].options;
        options.retain(|(name, _)| *name != option);
        options.push((option, value.into()));
    }

    pub fn set_some(&mut self, step: usize, option: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(step, option, value);
        }
    }

    pub fn comment(&mut self, step: usize, text: impl Into<String>) {
        self.steps[step].comments.push(text.into());
    }

    pub fn route(&mut self, from: &[End], to: &str) {
        for end in from {
            let targets = self.steps[end.step].routes.entry(end.outlet).or_default();
            if !targets.iter().any(|target| target == to) {
                targets.push(to.to_owned());
            }
        }
    }

    /// Ends a chain: what is still wanted goes to the output.
    pub fn finish(&mut self, mut ends: Vec<End>) {
        ends.retain(|end| end.demand != Demand::Nobody);
        self.route(&ends, OUTPUT);
    }

    /// A flow has one input. The first chain takes it, and a header chooses any other.
    pub fn join_entries(&mut self) {
        let entries = std::mem::take(&mut self.entries);
        let Some((first, others)) = entries.split_first() else {
            return;
        };
        let mut rest = Vec::new();
        for entry in others {
            let filter = self.add(&format!("enter-{entry}"), "filter", &rest);
            self.set(
                filter,
                "when",
                format!("headers.entry == {}", jinja_string(entry)),
            );
            self.route(&[End::done(filter)], entry);
            rest = vec![End::new(filter, "rejected", Demand::Route)];
        }
        self.route(&rest, first);
        self.steps.rotate_right(others.len());
    }

    /// The prefix under which the flow knows a namespace: `prefix`, unless that means another.
    pub fn prefix(&mut self, prefix: &str, uri: &str) -> String {
        let mut free = prefix.to_owned();
        let mut copy = 1;
        while self
            .namespaces
            .entry(free.clone())
            .or_insert_with(|| uri.to_owned())
            != uri
        {
            copy += 1;
            free = format!("{prefix}{copy}");
        }
        free
    }
}
