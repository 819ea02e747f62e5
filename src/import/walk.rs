//! Follows the configuration as a message would: along chains, into scopes, through references.
//!
//! A flow must never do something else than the configuration. So what cannot be translated either
//! ends the flow, whose output then has the messages that reach it, or leaves `<untranslated>` in a
//! step, which `check` refuses.

use toml::Value;

use super::context::{Context, Gap};
use super::element::{Attribute, Element};
use super::files::Files;
use super::graph::{Demand, End, Graph};
use super::outline::{Effects, Outline, Role};
use super::synapse::Mediation;
use super::{ImportError, Note};

const MAX_DEPTH: usize = 100;
const MAX_VISITS: usize = 1_000_000;
/// Each reference to a sub-flow copies its `set` steps, so their number could double at each level.
const MAX_STEPS: usize = 2_000;

/// The outlets that lead on from a point in a chain. There are none where no message comes.
pub(super) type Walked = Result<Vec<End>, ImportError>;

pub(super) struct Importer<'a> {
    pub files: &'a Files,
    pub outline: Outline<'a>,
    pub graph: Graph,
    pub notes: Vec<Note>,
    pub mediation: Mediation<'a>,
    /// The definitions that are being followed.
    entered: Vec<&'a str>,
    depth: usize,
    visits: usize,
}

impl<'a> Importer<'a> {
    pub fn run(files: &'a Files) -> Result<(Graph, Vec<Note>), ImportError> {
        let mut outline = Outline::of(files);
        let given = files.properties.iter();
        (outline.properties).extend(given.map(|(name, value)| (name.as_str(), value.as_str())));
        let mut chains = std::mem::take(&mut outline.chains);
        // Entry points go first. A chain that is referred to, or that waits for a release or for parts,
        // is reached from one of them.
        chains.sort_by_cached_key(|chain| {
            let holds = |kind| chain.subtree().any(|element| element.kind() == kind);
            (
                (chain.peek("name")).is_some_and(|name| outline.referred.contains(name)),
                holds("aggregator-listener"),
                holds("aggregate") && !holds("iterate") && !holds("clone"),
            )
        });
        let loose = std::mem::take(&mut outline.loose);
        let mut importer = Self {
            files,
            outline,
            graph: Graph::default(),
            notes: Vec::new(),
            mediation: Mediation::default(),
            entered: Vec::new(),
            depth: 0,
            visits: 0,
        };
        if let Some(first) = loose.iter().find(|it| importer.outline.holds_steps(it)) {
            let entry = importer.enter(first);
            let ends = importer.chain(loose, entry)?;
            importer.finish(ends);
        }
        for chain in chains {
            let listens = chain.subtree().any(|it| it.kind() == "aggregator-listener");
            if !chain.is_read() && (listens || importer.outline.holds_steps(chain)) {
                let entry = importer.enter(chain);
                let ends = importer.element(chain, entry)?;
                importer.finish(ends);
            }
        }
        let waiting = importer.mediation.take_waiting();
        importer.finish(waiting);
        for (line, name) in importer.graph.join_entries() {
            let entry = format!("it takes the messages whose header `entry` is \"{name}\"");
            importer.note(
                line,
                format!("another chain starts here, and a flow has one input: {entry}"),
            );
        }
        Ok((importer.graph, importer.notes))
    }

    /// The messages for a chain that nothing leads to: earlier chains' parts if it rejoins them, or
    /// else a share of the input.
    pub fn enter(&mut self, element: &Element) -> Vec<End> {
        let holds = |kinds: &[&str]| element.subtree().any(|it| kinds.contains(&it.kind()));
        let rejoins = self.outline.effects(element).has(Effects::AGGREGATE)
            && !holds(&["iterate", "clone", "corelateOn", "correlateOn"]);
        match rejoins.then(|| self.mediation.take_waiting()) {
            Some(parts) if !parts.is_empty() => parts,
            _ => vec![self.graph.entry(element.line)],
        }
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
        self.visits += 1 + from.len();
        let is_too_large = self.visits > MAX_VISITS || self.graph.steps.len() > MAX_STEPS;
        if self.depth == MAX_DEPTH || is_too_large {
            return Err(ImportError::TooComplex(self.files.locate(element.line).1));
        }
        let effects = self.outline.effects(element);
        let role = self.outline.role(element);
        let (from, mut passing) = if effects.has(Effects::STEP) {
            let is_fed = !from.is_empty() || element.kind() == "aggregate";
            (if is_fed { from } else { self.enter(element) }, Vec::new())
        } else {
            // After an untranslated element, a path is followed only if a step comes later.
            from.into_iter().partition(|end| end.context.gap.is_none())
        };
        if from.is_empty() && !effects.has(Effects::STEP) {
            return Ok(passing);
        }
        self.depth += 1;
        let ends = match self.outline.is_mule {
            true => self.processor(element, role, from),
            false => self.mediator(element, role, from),
        };
        self.depth -= 1;
        passing.splice(..0, ends?);
        Ok(passing)
    }

    /// An element that has no translation of its own.
    pub fn unknown(&mut self, element: &'a Element, role: Role, from: Vec<End>) -> Walked {
        let effects = self.outline.effects(element);
        if effects.has(Effects::STEP) {
            let why =
                format!("{element} is not translated, and decides which messages reach the steps");
            let when = self.block(element.line, why);
            element.mark_read();
            let (mut ends, rejected) = self.branch(element, when, from)?;
            ends.push(rejected);
            return Ok(ends);
        }
        Ok(match role {
            Role::Change => self.untranslated_change(element, from),
            _ if effects == Effects::NONE => consumed(from),
            _ => self.leave_out(element, from),
        })
    }

    /// A `filter` step for a condition. Gives the ends of the chain in `element`, and the outlet of
    /// the messages that stay out of it.
    pub fn branch(
        &mut self,
        element: &'a Element,
        when: Value,
        from: Vec<End>,
    ) -> Result<(Vec<End>, End), ImportError> {
        let (passed, rejected) = self.filter(element, when, from);
        Ok((self.chain(&element.children, vec![passed])?, rejected))
    }

    pub fn filter(&mut self, element: &Element, when: Value, from: Vec<End>) -> (End, End) {
        let step = self.step(element, "filter", from);
        self.graph.set(step, "when", when);
        let end = |outlet| self.graph.end(step, outlet, Demand::Route);
        (end("done"), end("rejected"))
    }

    /// Adds the step for an element, named after it where it has a name.
    pub fn step(&mut self, element: &Element, kind: &'static str, from: Vec<End>) -> usize {
        let name = element.take("name").or(element.take("doc:name"));
        let name = name.map_or(element.kind(), |name| &name.value);
        let step = self.add(name, kind, from);
        let place = self.files.place(element.line);
        self.graph
            .comment(step, format!("From {element}, {place}."));
        if let Some(description) = element.peek("doc:description") {
            self.graph.comment(step, description);
        }
        step
    }

    pub fn add(&mut self, name: &str, kind: &'static str, from: Vec<End>) -> usize {
        let from = self.close_gaps(from);
        self.graph.add(name, kind, &from)
    }

    /// Puts a step that `check` refuses in the place of what these messages have passed untranslated.
    pub fn close_gaps(&mut self, from: Vec<End>) -> Vec<End> {
        let (gapped, mut ends): (Vec<_>, _) =
            from.into_iter().partition(|end| end.context.gap.is_some());
        if !gapped.is_empty() {
            let step = self.graph.add("untranslated", "set", &gapped);
            for Gap { line, cause } in gapped.into_iter().filter_map(|end| end.context.gap) {
                let body = self.block(line, format!("{cause}, and the result depends on it"));
                self.graph.set(step, "body", body);
                let place = self.files.place(line);
                self.graph.comment(step, format!("{cause}: {place}."));
            }
            ends.push(self.changed(step));
        }
        ends
    }

    /// The `done` outlet of a step that replaces the body.
    pub fn changed(&self, step: usize) -> End {
        let mut end = self.graph.end(step, "done", Demand::Route);
        end.context.is_changed = true;
        end.context.is_json = false;
        end
    }

    /// A `set` step for an element that replaces the body.
    pub fn set_body(&mut self, element: &Element, body: Value, from: Vec<End>) -> Vec<End> {
        let step = self.step(element, "set", from);
        self.graph.set(step, "body", body);
        vec![self.changed(step)]
    }

    /// Even at the end of a flow, leaving out a change would give the output the wrong body.
    pub fn untranslated_change(&mut self, element: &Element, from: Vec<End>) -> Vec<End> {
        element.mark_explained();
        let why = format!("{element} changes the message, and is not translated");
        let body = self.block(element.line, why);
        self.set_body(element, body, from)
    }

    /// The messages after an element that the flow leaves out.
    pub fn leave_out(&mut self, element: &Element, from: Vec<End>) -> Vec<End> {
        element.mark_explained();
        with_gap(from, element.line, format!("{element} is not translated"))
    }

    /// Ends a chain: what is still wanted goes to the output.
    pub fn finish(&mut self, ends: Vec<End>) {
        for Gap { line, cause } in ends.iter().filter_map(|end| end.context.gap.as_ref()) {
            let consequence = "the flow ends there, and its output has the messages that reach it";
            self.note(*line, format!("{cause}: {consequence}"));
        }
        self.graph.finish(ends);
    }

    /// Goes through the flow, sequence or template that an attribute names, if there is one.
    pub fn follow(&mut self, reference: Option<&'a Attribute>, from: Vec<End>) -> Walked {
        let Some(reference) = reference else {
            return Ok(from);
        };
        let name = reference.value.as_str();
        let Some(&definition) = self.outline.definitions.get(name) else {
            let cause = format!("{reference} is not defined in {}", self.files.name());
            let awaits_aggregate =
                |end: &End| end.context.is_reply && !end.context.splits.is_empty();
            return Ok(match from.iter().any(awaits_aggregate) {
                // Without its aggregate the flow would give single replies, and look complete.
                true => self.close_gaps(with_gap(from, reference.line, cause)),
                false => with_gap(from, reference.line, cause),
            });
        };
        if definition.is_read() && self.outline.holds_steps(definition) {
            let Err(from) = self.join_aggregate(definition, from) else {
                return Ok(Vec::new());
            };
            // A copy of the steps would split their state, and sharing them could close a cycle.
            let why = format!(
                "{reference} is entered a second time, and a step cannot return to two callers"
            );
            let stand_in = self.add(&format!("call-{name}"), "filter", from);
            let when = self.block(reference.line, why);
            self.graph.set(stand_in, "when", when);
            return Ok(vec![self.graph.done(stand_in)]);
        }
        if self.entered.contains(&name) {
            let cause = format!("{reference} leads back to itself");
            return Ok(with_gap(from, reference.line, cause));
        }
        self.entered.push(name);
        let ends = self.element(definition, from);
        self.entered.pop();
        Ok(self.after_error_handler(definition, ends?))
    }
}

/// What holds for all of these messages.
pub(super) fn context_of(ends: &[End]) -> Context {
    Context::merge(ends.iter().map(|end| &end.context))
}

pub(super) fn with_gap(mut ends: Vec<End>, line: usize, cause: String) -> Vec<End> {
    for end in &mut ends {
        end.demand = Demand::Processor;
        let cause = cause.clone();
        end.context.gap.get_or_insert(Gap { line, cause });
    }
    ends
}

/// The ends, after a processor that shows their messages to someone, as a logger does.
pub(super) fn consumed(mut ends: Vec<End>) -> Vec<End> {
    for end in ends.iter_mut().filter(|end| end.demand != Demand::Sent) {
        end.demand = Demand::Processor;
    }
    ends
}
