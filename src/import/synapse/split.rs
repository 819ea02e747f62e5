//! The mediators that make several messages of one: iterate and clone.

use toml::{Table, Value};

use super::paths::{Path, may_nest, members};
use super::{Split, TO};
use crate::import::context::Variable;
use crate::import::element::{Attribute, Element};
use crate::import::graph::{Demand, End};
use crate::import::outline::Effects;
use crate::import::text::jinja_string;
use crate::import::walk::{Importer, Walked, context_of};

/// The header that keeps a SOAP envelope while its parts are cut out of it.
const ENVELOPE: &str = "envelope";

impl<'a> Importer<'a> {
    pub fn split(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let mut iterates: Vec<_> = element.take_children("iterate").collect();
        if iterates.is_empty() {
            iterates.push(element);
        }
        let mut continues = self.flag(element, "continueParent", false);
        let mut called = Vec::new();
        for iterate in iterates {
            continues |= self.flag(iterate, "continueParent", false);
            let (split, parts, parent) = self.iterate(iterate, from);
            let (mut ends, replies_before) = (Vec::new(), self.mediation.replies.len());
            if iterate.take_child("target").is_none() {
                ends.push(parts.clone());
            }
            let mut copies = 0;
            for target in iterate.take_children("target") {
                let replies = self.mediation.replies.len();
                let onward = self.target(target, parts.clone(), element.kind() == "split")?;
                let is_sent = self.mediation.replies.len() > replies;
                copies += usize::from(is_sent || !onward.is_empty());
                ends.extend(onward);
            }
            self.mediation.splits[split].copies = copies;
            called.extend(self.after_targets(ends, replies_before));
            from = parent;
        }
        called.extend(from.into_iter().filter(|_| continues));
        Ok(called)
    }

    /// Adds the steps that cut the parts. Gives the split's number, its parts and its parent.
    fn iterate(&mut self, iterate: &'a Element, from: Vec<End>) -> (usize, End, Vec<End>) {
        let preserves = self.flag(iterate, "preservePayload", false);
        let attach = iterate.take("attachPath").filter(|_| preserves);
        let path = self.node_path(iterate, &context_of(&from));
        let needs_envelope = Effects::SOAP | Effects::CHANGE;
        let is_xml = matches!(path, Ok(Path::Xml(_)));
        let keeps_envelope =
            is_xml && !preserves && self.outline.effects(iterate).has(needs_envelope);
        let mut wholes = self.close_gaps(from);
        let mut parent = None;
        if keeps_envelope {
            parent = Some(wholes.clone());
            let step = self.add("keep-envelope", "set", wholes);
            let headers = Table::from_iter([(ENVELOPE.to_owned(), "soap(body, '')".into())]);
            self.graph.set(step, "headers", headers);
            wholes = vec![self.graph.done(step)];
        }
        let step = self.step(iterate, "split", wholes);
        // The body of each part, where the split does not give it.
        let mut body = keeps_envelope.then(|| format!("soap(headers.{ENVELOPE}, body)").into());
        let mut preserve = preserves;
        match path {
            Ok(Path::Json { path, is_single }) => {
                let items = if is_single { "[:]" } else { "" };
                self.graph.set(step, "json", format!("{path}{items}"));
                body = (preserves.then(|| self.attach_json(iterate, &path, attach))).flatten();
                preserve = body.is_some();
            }
            Ok(Path::Xml(path)) => {
                let place = attach.filter(|attach| !self.is_parent(iterate, attach, &path));
                let why = "is not the parent of the matches, where a split leaves each part";
                body = place.map(|attach| self.refuse(attach, why)).or(body);
                self.split_by_xpath(step, &path);
            }
            Err(untranslated) => self.graph.set(step, "xml", untranslated),
        }
        self.graph
            .set_some(step, "preserve", preserve.then_some(true));
        let is_bare = is_xml && !preserves && !keeps_envelope;
        let (split, mut parts) = self.open_split(iterate.take("id"), step, is_bare);
        self.mediation.splits[split].is_sequential = self.flag(iterate, "sequential", false);
        if let Some::<Value>(body) = body {
            let step = self.add("place-part", "set", vec![parts]);
            self.graph.set(step, "body", body);
            parts = self.graph.end(step, "done", Demand::Route);
        }
        parts.context.is_json = !is_xml;
        let mut parent =
            parent.unwrap_or_else(|| vec![self.graph.end(step, "parent", Demand::Route)]);
        parent.iter_mut().for_each(|end| end.demand = Demand::Route);
        (split, parts, parent)
    }

    /// Synapse takes every match out of the document, and so out of any match around it.
    pub(super) fn split_by_xpath(&mut self, step: usize, path: &str) {
        self.graph.set(step, "xml", path);
        (self.graph).set_some(step, "detach", may_nest(path).then_some(true));
    }

    fn open_split(
        &mut self,
        id: Option<&'a Attribute>,
        step: usize,
        is_bare: bool,
    ) -> (usize, End) {
        let split = self.mediation.splits.len();
        self.mediation.splits.push(Split {
            id: id.map(|id| id.value.as_str()),
            step,
            copies: 1,
            is_bare,
            is_clone: false,
            is_sequential: false,
        });
        let mut parts = self.graph.end(step, "done", Demand::Route);
        parts.context.splits.push(split);
        parts.context.is_changed = false;
        parts.context.is_reply = false;
        (split, parts)
    }

    /// Whether `attach` selects the element that holds the matches of `path`, as far as their text shows.
    fn is_parent(&mut self, iterate: &'a Element, attach: &'a Attribute, path: &str) -> bool {
        let Ok(Path::Xml(attach)) = self.path(iterate, attach) else {
            return false;
        };
        let Some((parent, _)) = path.rsplit_once('/').filter(|_| !path.contains('|')) else {
            return false;
        };
        parent == attach || (attach.starts_with("//") && parent.ends_with(&attach[1..]))
    }

    /// Synapse empties the list and puts the item at `attachPath`, where a split leaves a list of one.
    /// None if the item replaces the whole document.
    fn attach_json(
        &mut self,
        iterate: &'a Element,
        list: &str,
        attach: Option<&'a Attribute>,
    ) -> Option<Value> {
        let attach = attach?;
        let place = match self.path(iterate, attach) {
            Ok(Path::Json { path, .. }) if path == "$" => return None,
            Ok(Path::Json { path, .. }) => path,
            _ => String::new(),
        };
        let (Some(list), Some(place)) = (members(list), members(&place)) else {
            return Some(self.refuse(attach, "and the `expression` must be plain JSON members"));
        };
        let item = format!(
            "{}[0]",
            ["body"]
                .iter()
                .chain(&list)
                .copied()
                .collect::<Vec<_>>()
                .join(".")
        );
        let mut changes = vec![(&place[..], item.as_str())];
        if !list.starts_with(&place) {
            changes.push((&list[..], "[]"));
        }
        Some(self.checked(attach, with_members("body", &changes)))
    }

    pub fn clone_message(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let continues = self.flag(element, "continueParent", false);
        let mut parent = self.close_gaps(from);
        let targets = Vec::from_iter(element.take_children("target"));
        let copies = self.copies(element, targets.len(), parent.clone());
        let (mut ends, replies_before) = (Vec::new(), self.mediation.replies.len());
        for (target, copy) in targets.into_iter().zip(copies) {
            ends.extend(self.target(target, copy, false)?);
        }
        let mut ends = self.after_targets(ends, replies_before);
        if continues {
            parent.iter_mut().for_each(|end| end.demand = Demand::Route);
            ends.extend(parent);
        }
        Ok(ends)
    }

    /// Copies of each message. They are the parts of a split, so that a group can rejoin them.
    pub fn copies(&mut self, element: &'a Element, count: usize, from: Vec<End>) -> Vec<End> {
        let list = self.add("copies", "set", from);
        let place = self.files.place(element.line);
        let purpose = format!("A copy for each target of {element}, {place}.");
        self.graph.comment(list, purpose);
        let body = format!("[{}]", vec!["body"; count].join(", "));
        let body = match self.is_valid(&body) {
            true => body.into(),
            false => self.block(element.line, format!("{element} has too many targets")),
        };
        self.graph.set(list, "body", body);
        let step = self.step(element, "split", vec![self.graph.done(list)]);
        self.graph.set(step, "json", "$[*]");
        let (split, mut rest) = self.open_split(element.take("id"), step, false);
        self.mediation.splits[split].is_clone = true;
        let mut copies = Vec::new();
        for number in 1..count {
            let step = self.add(&format!("target-{number}"), "filter", vec![rest]);
            (self.graph).set(step, "when", format!("sequence.index == {}", number - 1));
            copies.push(self.graph.end(step, "done", Demand::Route));
            rest = self.graph.end(step, "rejected", Demand::Route);
        }
        copies.push(rest);
        copies
    }

    /// Only the first proposal's `split` sends to a target's endpoint after its sequence. Synapse
    /// and WSO2 take the sequence alone.
    fn target(&mut self, target: &'a Element, mut part: End, is_proposal: bool) -> Walked {
        if let Some(to) = target.peek("to") {
            (part.context.variables).insert(TO.to_owned(), Variable::Text(to.to_owned()));
        }
        let mut ends = vec![part];
        let header = |name: &str| {
            let value = jinja_string(&target.take(name)?.value);
            Some((name.to_owned(), value.into()))
        };
        let headers = Table::from_iter(["to", "soapAction"].into_iter().filter_map(header));
        if !headers.is_empty() {
            let step = self.step(target, "set", ends);
            self.graph.set(step, "headers", headers);
            ends = vec![self.graph.end(step, "done", Demand::Route)];
        }
        let was_inbound = std::mem::replace(&mut self.mediation.is_inbound, true);
        let mut ends = self.mediators(target, ends)?;
        self.mediation.is_inbound = was_inbound;
        if is_proposal || (target.child("sequence").is_none() && target.peek("sequence").is_none())
        {
            ends = self.send_if_addressed(target, ends)?;
        }
        ends.retain(|end| end.demand != Demand::Sent);
        Ok(ends)
    }

    /// Only a part that a `call` has answered goes on after its iterate or clone.
    fn after_targets(&mut self, ends: Vec<End>, replies_before: usize) -> Vec<End> {
        let goes_on = |end: &End| end.context.is_reply && !end.context.is_release;
        let (called, others): (Vec<_>, Vec<_>) = ends.into_iter().partition(goes_on);
        // Where replies are to be rejoined, a copy that was only logged is not among them.
        let has_replies = !called.is_empty() || self.mediation.replies.len() > replies_before;
        let waits = |end: &End| {
            !end.context.splits.is_empty() && (!has_replies || end.context.gap.is_some())
        };
        let (parts, ended): (Vec<_>, Vec<_>) = others.into_iter().partition(waits);
        self.mediation.parts.extend(parts);
        self.finish(ended);
        called
    }
}

/// An expression for the object `of` with new values at these paths.
pub(super) fn with_members(of: &str, changes: &[(&[&str], &str)]) -> String {
    if let Some((_, value)) = changes.iter().find(|(path, _)| path.is_empty()) {
        return (*value).to_owned();
    }
    let mut names = Vec::from_iter(changes.iter().map(|(path, _)| path[0]));
    names.dedup();
    let members = names.into_iter().map(|name| {
        let inner = changes.iter().filter(|(path, _)| path[0] == name);
        let inner = Vec::from_iter(inner.map(|(path, value)| (&path[1..], *value)));
        format!("{name}={}", with_members(&format!("{of}.{name}"), &inner))
    });
    format!("dict({of}, {})", Vec::from_iter(members).join(", "))
}
