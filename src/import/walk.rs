//! Follows the configuration as a message would: along chains, into scopes, through references.

use std::collections::{HashMap, HashSet};

use super::element::{Attribute, Element};
use super::graph::{DROP, Demand, End, Graph};
use super::synapse::Parts;
use super::{ImportError, Note};

const MAX_DEPTH: usize = 100;
const MAX_VISITS: usize = 1_000_000;

const STEPS: [&str; 7] = [
    "size-based-aggregator",
    "time-based-aggregator",
    "group-based-aggregator",
    "idempotent-message-validator",
    "split",
    "iterate",
    "aggregate",
];

/// The named chains at the top of a file.
const DEFINITIONS: [&str; 5] = ["flow", "sub-flow", "sequence", "proxy", "api"];

/// The outlets that lead on from a point in a chain. There are none at its start.
pub(super) type Walked = Result<Vec<End>, ImportError>;

#[derive(Default)]
pub(super) struct Importer<'a> {
    pub graph: Graph,
    pub notes: Vec<Note>,
    pub properties: HashMap<&'a str, &'a str>,
    pub stores: HashMap<&'a str, &'a Element>,
    pub endpoints: HashMap<&'a str, &'a Element>,
    /// Each listener, and its flow if it has one.
    pub listeners: Vec<(&'a Element, Option<&'a Element>)>,
    /// The splits that no aggregate has rejoined, innermost last.
    pub splits: Vec<Parts>,
    definitions: HashMap<&'a str, &'a Element>,
    /// The definitions in which, or through whose references, there is a step.
    fruitful: HashSet<&'a str>,
    depth: usize,
    visits: usize,
}

impl<'a> Importer<'a> {
    pub fn run(root: &'a Element) -> Result<(Graph, Vec<Note>), ImportError> {
        let mut top = Vec::new();
        for element in &root.children {
            if matches!(element.kind(), "mule" | "definitions" | "synapse") {
                element.mark_read();
                top.extend(&element.children);
            } else {
                top.push(element);
            }
        }
        let mut importer = Self::default();
        let (mut chains, loose) = importer.survey(top);

        let ends = importer.chain(loose, Vec::new())?;
        importer.graph.finish(ends);
        // What is referred to, or waits for a release or for parts, is reached from the others.
        let referred: HashSet<_> = root.subtree().flat_map(references).collect();
        chains.sort_by_cached_key(|chain| {
            let holds = |kind| chain.subtree().any(|element| element.kind() == kind);
            let is_referred = chain
                .peek("name")
                .is_some_and(|name| referred.contains(name));
            (
                is_referred,
                holds("aggregator-listener"),
                holds("aggregate") && !holds("iterate"),
            )
        });
        for chain in chains {
            if !chain.is_read() {
                importer
                    .splits
                    .iter_mut()
                    .for_each(|parts| parts.elsewhere = true);
                let ends = importer.element(chain, Vec::new())?;
                importer.graph.finish(ends);
            }
        }
        for parts in importer.splits {
            importer.graph.finish(parts.ends);
        }
        importer.graph.join_entries();
        Ok((importer.graph, importer.notes))
    }

    /// Indexes the global elements, and parts the rest into chains and a fragment's processors.
    fn survey(&mut self, top: Vec<&'a Element>) -> (Vec<&'a Element>, Vec<&'a Element>) {
        let (mut chains, mut loose) = (Vec::new(), Vec::new());
        for element in top {
            match (element.kind(), element.peek("name")) {
                ("object-store", Some(name)) => {
                    self.stores.entry(name).or_insert(element);
                }
                ("endpoint", Some(name)) => {
                    self.endpoints.entry(name).or_insert(element);
                }
                ("global-property", Some(name)) => {
                    element.mark_read();
                    element.take("name");
                    self.properties.extend(
                        element
                            .take("value")
                            .map(|value| (name, value.value.as_str())),
                    );
                }
                ("aggregator-listener", _) => {
                    self.listeners.push((element, None));
                    chains.push(element);
                }
                (kind, name) if DEFINITIONS.contains(&kind) && element.peek("key").is_none() => {
                    if let Some(name) = name.filter(|_| !matches!(kind, "proxy" | "api")) {
                        self.definitions.entry(name).or_insert(element);
                    }
                    let listener = element
                        .children
                        .iter()
                        .find(|child| child.kind() == "aggregator-listener");
                    self.listeners
                        .extend(listener.map(|listener| (listener, Some(element))));
                    chains.push(element);
                }
                _ => loose.push(element),
            }
        }

        let mut callers = HashMap::<&str, Vec<&str>>::new();
        let mut pending = Vec::new();
        for (&name, definition) in &self.definitions {
            pending.extend(self.holds_steps(definition).then_some(name));
            for callee in definition.subtree().flat_map(references) {
                callers.entry(callee).or_default().push(name);
            }
        }
        while let Some(name) = pending.pop() {
            self.fruitful.insert(name);
            pending.extend(callers.remove(name).unwrap_or_default());
        }
        (chains, loose)
    }

    fn holds_steps(&self, element: &Element) -> bool {
        (element.subtree()).any(|inner| {
            STEPS.contains(&inner.kind())
                || references(inner).any(|name| self.fruitful.contains(name))
        })
    }

    pub fn chain(
        &mut self,
        elements: impl IntoIterator<Item = &'a Element>,
        from: Vec<End>,
    ) -> Walked {
        elements
            .into_iter()
            .try_fold(from, |ends, element| self.element(element, ends))
    }

    pub fn element(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        self.visits += 1;
        if self.depth == MAX_DEPTH || self.visits > MAX_VISITS {
            return Err(ImportError::TooComplex(element.line));
        }
        self.depth += 1;
        let ends = self.translate(element, from);
        self.depth -= 1;
        ends
    }

    fn translate(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let translate = match element.kind() {
            "size-based-aggregator" | "time-based-aggregator" | "group-based-aggregator" => {
                Self::aggregator
            }
            "aggregator-listener" if element.is_read() => return Ok(from),
            "aggregator-listener" => Self::lone_listener,
            "idempotent-message-validator" => Self::validator,
            "split" | "iterate" => Self::split,
            "aggregate" => Self::aggregate,
            "send" | "call" => return self.send(element, from),
            "drop" => Self::discard,
            "flow-ref" => Self::flow_ref,
            "flow" | "sub-flow" | "try" | "sequence" | "proxy" | "api" | "resource" | "target"
            | "in" | "out" | "inSequence" | "outSequence" => Self::scope,
            _ if !self.holds_steps(element) => return Ok(consumed(from)),
            "choice" => Self::choice,
            "foreach" | "parallel-foreach" if element.peek("expression").is_none() => {
                Self::for_each
            }
            _ => Self::unknown_scope,
        };
        element.mark_read();
        translate(self, element, from)
    }

    /// Adds the step for an element, named after it where it has a name.
    pub fn step(&mut self, element: &Element, kind: &'static str, from: &[End]) -> usize {
        let name = element.take("name").or(element.take("doc:name"));
        let step = self
            .graph
            .add(name.map_or(element.kind(), |name| &name.value), kind, from);
        self.graph
            .comment(step, format!("From {element}, line {}.", element.line));
        if let Some(description) = element.peek("doc:description") {
            self.graph.comment(step, description);
        }
        if from.is_empty() && step > 0 {
            let name = &self.graph.steps[step].name;
            let entry = format!("it takes the messages whose header `entry` is \"{name}\"");
            self.note(
                element.line,
                format!("{element} starts another chain, and a flow has one input: {entry}"),
            );
        }
        step
    }

    /// A scope that only holds a chain, or refers to one.
    fn scope(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        element.take("name");
        let ends = self.follow(element.take("key").or(element.take("inSequence")), from)?;
        let ends = self.chain(&element.children, ends)?;
        self.follow(element.take("outSequence"), ends)
    }

    fn flow_ref(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        self.follow(element.take("name"), from)
    }

    /// Goes through the flow or sequence that an attribute names, if there is such an attribute.
    pub fn follow(&mut self, reference: Option<&Attribute>, from: Vec<End>) -> Walked {
        let Some(reference) = reference else {
            return Ok(from);
        };
        let Some(&definition) = self.definitions.get(reference.value.as_str()) else {
            self.note(
                reference.line,
                format!("{reference} is not defined in this file, so it is not translated"),
            );
            return Ok(consumed(from));
        };
        if !definition.is_read() {
            return self.element(definition, from);
        }
        if self.fruitful.contains(reference.value.as_str()) {
            // A copy of the steps would split their state, and sharing them could close a cycle.
            let why = format!(
                "{reference} is entered a second time, and a step cannot return to two callers"
            );
            let stand_in = self
                .graph
                .add(&format!("call-{}", reference.value), "filter", &from);
            let when = self.block(reference.line, why);
            self.graph.set(stand_in, "when", when);
            return Ok(vec![End::done(stand_in)]);
        }
        if definition.subtree().flat_map(references).next().is_some() {
            // It may lead back here, and holds no step.
            return Ok(consumed(from));
        }
        self.element(definition, from)
    }

    /// `<drop/>` after a processor that is not translated must not lose what that one sent on.
    fn discard(&mut self, _: &'a Element, from: Vec<End>) -> Walked {
        let (kept, dropped): (Vec<_>, Vec<_>) = from
            .into_iter()
            .partition(|end| end.demand == Demand::Processor);
        self.graph.route(&dropped, DROP);
        Ok(kept)
    }

    /// Each message takes the first branch that wants it.
    fn choice(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let mut ends = Vec::new();
        for branch in element.take_children("when") {
            let (inner, rejected) = self.guard(branch, &from)?;
            ends.extend(inner);
            from = vec![rejected];
        }
        let otherwise = element
            .take_children("otherwise")
            .flat_map(|branch| &branch.children);
        ends.extend(self.chain(otherwise, from)?);
        Ok(ends)
    }

    fn unknown_scope(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let (mut ends, rejected) = self.guard(element, &from)?;
        ends.push(rejected);
        Ok(ends)
    }

    /// A filter stands for a scope that decides which messages reach the steps. Gives the ends
    /// of the scope's chain, and the outlet of the messages that stay out of it.
    fn guard(
        &mut self,
        element: &'a Element,
        from: &[End],
    ) -> Result<(Vec<End>, End), ImportError> {
        let filter = self.step(element, "filter", from);
        let why =
            format!("{element} is not translated, and decides which messages reach the steps");
        let when = self.block(element.line, why);
        self.graph.set(filter, "when", when);
        let ends = self.chain(&element.children, vec![End::done(filter)])?;
        Ok((ends, End::new(filter, "rejected", Demand::Route)))
    }
}

/// The ends, after a processor that is not translated.
pub(super) fn consumed(mut ends: Vec<End>) -> Vec<End> {
    ends.iter_mut()
        .for_each(|end| end.demand = Demand::Processor);
    ends
}

fn references(element: &Element) -> impl Iterator<Item = &str> {
    let attributes: &[&str] = match element.kind() {
        "flow-ref" => &["name"],
        "sequence" => &["key"],
        "send" => &["receive"],
        _ => &["sequence", "inSequence", "outSequence"],
    };
    attributes.iter().filter_map(|name| element.peek(name))
}
