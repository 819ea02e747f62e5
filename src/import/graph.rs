//! The flow being built: steps, and the routes between them.

use std::collections::{BTreeMap, HashSet};

use toml::Value;

use super::context::Context;
use super::text::{jinja_string, one_line};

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
    /// Of the messages that it takes.
    context: Context,
}

/// An outlet that is not yet connected to what follows it.
#[derive(Clone)]
pub(super) struct End {
    step: usize,
    outlet: &'static str,
    pub demand: Demand,
    pub context: Context,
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
    /// They have been sent, and go on only to what would do more than log them.
    Sent,
}

#[derive(Default)]
pub(super) struct Graph {
    pub steps: Vec<Step>,
    pub namespaces: BTreeMap<String, String>,
    names: HashSet<String>,
    /// The step that stands for the start of each chain, and the line of that.
    entries: Vec<(usize, usize)>,
}

impl Graph {
    /// Adds a step under a name like `name` that nothing else has.
    pub fn add(&mut self, name: &str, kind: &'static str, from: &[End]) -> usize {
        let name = match one_line(name) {
            name if name.trim().is_empty() => kind.to_owned(),
            // A flow reserves the names that start with a bracket.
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
        self.route(from, &unique);
        let mut context = Context::merge(from.iter().map(|end| &end.context));
        context.gap = None;
        self.steps.push(Step {
            context,
            name: unique,
            kind,
            comments: Vec::new(),
            options: Vec::new(),
            routes: BTreeMap::new(),
        });
        self.steps.len() - 1
    }

    pub fn end(&self, step: usize, outlet: &'static str, demand: Demand) -> End {
        End {
            step,
            outlet,
            demand,
            context: self.steps[step].context.clone(),
        }
    }

    pub fn done(&self, step: usize) -> End {
        self.end(step, "done", Demand::Nobody)
    }

    /// The start of a chain. Its step passes everything, and stays only if it has several targets.
    pub fn entry(&mut self, line: usize) -> End {
        let step = self.add("start", "filter", &[]);
        self.set(step, "when", true);
        self.entries.push((step, line));
        self.done(step)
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
        let (comments, text) = (&mut self.steps[step].comments, text.into());
        if !comments.contains(&text) {
            comments.push(text);
        }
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
        ends.retain(|end| !matches!(end.demand, Demand::Nobody | Demand::Sent));
        self.route(&ends, OUTPUT);
    }

    /// A flow has one input. The first chain takes it, and a header chooses any other. Gives the line
    /// and the header's value for each of those. No end may be used after this.
    pub fn join_entries(&mut self) -> Vec<(usize, String)> {
        let (mut chains, mut needless) = (Vec::new(), HashSet::new());
        for (step, line) in std::mem::take(&mut self.entries) {
            let Step { name, routes, .. } = &self.steps[step];
            match routes.get("done").map_or(&[][..], Vec::as_slice) {
                targets if targets.iter().all(|it| it == OUTPUT || it == DROP) => {}
                [first] => chains.push((line, first.clone())),
                _ => {
                    chains.push((line, name.clone()));
                    continue;
                }
            }
            needless.insert(name.clone());
        }
        let Some(((_, first), others)) = chains.split_first() else {
            self.steps.clear();
            return Vec::new();
        };
        let mut rest = Vec::new();
        for (_, entry) in others {
            let filter = self.add(&format!("enter-{entry}"), "filter", &rest);
            let when = format!("headers.entry == {}", jinja_string(entry));
            self.set(filter, "when", when);
            self.route(&[self.done(filter)], entry);
            rest = vec![self.end(filter, "rejected", Demand::Route)];
        }
        self.route(&rest, first);
        self.steps.retain(|step| !needless.contains(&step.name));
        self.steps.rotate_right(others.len());
        // The input goes to whichever step is written first.
        if others.is_empty() {
            let place = self.steps.iter().position(|step| step.name == *first);
            self.steps[..=place.unwrap_or_default()].rotate_right(1);
        }
        others.to_vec()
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
