//! Synapse's services, sequences, templates and conditions.

use toml::Value;

use crate::import::element::{Attribute, Element};
use crate::import::graph::{DROP, Demand, End};
use crate::import::text::jinja_string;
use crate::import::walk::{Importer, Walked, context_of, with_gap};

impl<'a> Importer<'a> {
    /// A proxy, or an API, each of whose resources is a chain of its own.
    pub fn service(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        element.take("name");
        for part in &element.children {
            if matches!(part.kind(), "target" | "resource") && self.outline.holds_steps(part) {
                let mut ends = self.element(part, std::mem::take(&mut from))?;
                ends.extend(self.mediation.take_waiting());
                self.finish(ends);
            }
        }
        Ok(from)
    }

    /// A list of mediators. Requests go through it first, and then the replies to what they sent.
    pub fn sequence(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        element.take("name");
        let is_out = |it: &&Element| matches!(it.kind(), "out" | "outSequence");
        let (mut outs, others): (Vec<_>, Vec<_>) = element.children.iter().partition(is_out);
        let was_inbound = self.mediation.is_inbound;
        let is_inbound = was_inbound || matches!(element.kind(), "in" | "inSequence");
        // A reply starts at the service's own out sequence, and never comes to an `out` in here.
        if is_inbound && !outs.is_empty() {
            outs.clear();
            if from.iter().any(|end| end.context.is_reply) {
                let cause = format!("the way of a reply through {element} is not translated");
                from = self.close_gaps(with_gap(from, element.line, cause));
            }
        }
        self.mediation.is_inbound = is_inbound || element.peek("inSequence").is_some();
        let out_reference = element.take("outSequence");
        let has_out = !outs.is_empty() || out_reference.is_some();
        let awaited = self.mediation.awaits_replies;
        self.mediation.awaits_replies |= has_out;

        let ends = self.follow(element.take("key").or(element.take("inSequence")), from)?;
        let mut ends = self.chain(
            others.into_iter().filter(|it| it.kind() != "endpoint"),
            ends,
        )?;
        if element.kind() == "target" {
            ends = self.send_if_addressed(element, ends)?;
        }
        self.mediation.awaits_replies = awaited;
        self.mediation.is_inbound = was_inbound;
        if !has_out {
            return Ok(ends);
        }
        let mut replies = std::mem::take(&mut self.mediation.replies);
        let referred = out_reference.and_then(|it| self.outline.definitions.get(it.value.as_str()));
        if outs
            .iter()
            .chain(referred)
            .any(|it| self.outline.holds_steps(it))
        {
            // The untranslated part may have sent messages, whose replies would come this way.
            replies.extend(ends.extract_if(.., |end| end.context.gap.is_some()));
        }
        replies = self.follow(out_reference, replies)?;
        replies = self.chain(outs, replies)?;
        self.finish(replies);
        let again = std::mem::take(&mut self.mediation.replies);
        let cause = "the second pass of a reply through the out sequence is not translated";
        self.finish(with_gap(again, element.line, cause.into()));
        Ok(ends)
    }

    /// The sequence that an element holds, or else the one that it refers to and its own mediators.
    pub fn mediators(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let reference = (element.take("sequence")).filter(|_| element.child("sequence").is_none());
        let ends = self.follow(reference, from)?;
        let mediators = element.children.iter().filter(|it| it.kind() != "endpoint");
        self.chain(mediators, ends)
    }

    pub fn call_template(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        element.take_children("with-param").for_each(|parameter| {
            parameter.take("name");
            parameter.take("value");
        });
        self.mediation.template_calls.push(element);
        let ends = self.follow(element.take("target"), from);
        self.mediation.template_calls.pop();
        ends
    }

    /// What goes back to the client goes to the output.
    pub fn respond(&mut self, _: &'a Element, mut from: Vec<End>) -> Walked {
        from.iter_mut().for_each(|end| end.demand = Demand::Route);
        self.finish(from);
        Ok(Vec::new())
    }

    pub fn loop_back(&mut self, _: &'a Element, from: Vec<End>) -> Walked {
        self.mediation.replies.extend(from);
        Ok(Vec::new())
    }

    /// `<drop/>` after a log must not lose what that showed.
    pub fn discard(&mut self, _: &'a Element, from: Vec<End>) -> Walked {
        let (kept, mut dropped): (Vec<_>, Vec<_>) =
            (from.into_iter()).partition(|end| end.demand == Demand::Processor);
        dropped.retain(|end| end.demand != Demand::Sent);
        self.graph.route(&dropped, DROP);
        self.finish(kept);
        Ok(Vec::new())
    }

    pub fn filter_mediator(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let context = context_of(&from);
        let when = match (element.take("xpath"), element.take("source")) {
            (Some(path), _) => self.condition(element, path),
            (None, Some(source)) => {
                let text = self.text_of(element, source, &context);
                self.matches(text.ok_or(source), element)
            }
            (None, None) => self.missing(element, "condition"),
        };
        if element.child("then").or(element.child("else")).is_none() {
            let (mut ends, rejected) = self.branch(element, when, from)?;
            ends.push(rejected);
            return Ok(ends);
        }
        let (passed, rejected) = self.filter(element, when, from);
        let mut ends = Vec::new();
        for (kind, end) in [("then", passed), ("else", rejected)] {
            ends.extend(match element.take_child(kind) {
                Some(branch) => self.mediators(branch, vec![end])?,
                None => vec![end],
            });
        }
        Ok(ends)
    }

    pub fn switch(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let Some(source) = element.take("source") else {
            return Ok(self.untranslated_change(element, from));
        };
        let text = self.text_of(element, source, &context_of(&from));
        let mut ends = Vec::new();
        for case in element.take_children("case") {
            let when = self.matches(text.clone().ok_or(source), case);
            let (inner, rejected) = self.branch(case, when, from)?;
            ends.extend(inner);
            from = vec![rejected];
        }
        let default = element.take_children("default");
        ends.extend(self.chain(default.flat_map(|it| &it.children), from)?);
        Ok(ends)
    }

    /// Whether the `regex` of `element` matches the whole of a text.
    fn matches(&mut self, text: Result<String, &Attribute>, element: &Element) -> Value {
        let Some(regex) = element.take("regex") else {
            return self.missing(element, "regex");
        };
        let whole = jinja_string(&format!("^({})$", regex.value));
        match text {
            Ok(text) => self.checked(regex, format!("capture({text}, {whole}) is not none")),
            Err(source) => self.refuse(source, "has no translation here"),
        }
    }
}
