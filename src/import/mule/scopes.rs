//! Mule's scopes and routers.

use super::dataweave::Purpose;
use crate::import::element::Element;
use crate::import::graph::{Demand, End};
use crate::import::outline::Effects;
use crate::import::walk::{Importer, Walked, context_of, with_gap};

impl<'a> Importer<'a> {
    pub fn scope(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        element.take("name");
        let ends = self.chain(&element.children, from)?;
        Ok(match element.kind() {
            "try" => self.after_error_handler(element, ends),
            _ => ends,
        })
    }

    /// In Mule a duplicate goes on after `on-error-continue`, and in a flow it leaves for the output.
    pub fn after_error_handler(&mut self, scope: &Element, ends: Vec<End>) -> Vec<End> {
        let handler = scope.child("error-handler");
        match handler.and_then(|handler| handler.child("on-error-continue")) {
            Some(handler) if self.outline.holds_steps(scope) => {
                let cause =
                    format!("{handler}, which lets refused messages go on, is not translated");
                with_gap(ends, handler.line, cause)
            }
            _ => ends,
        }
    }

    pub fn flow_ref(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let ends = self.follow(element.take("name"), from)?;
        Ok(match element.take("target") {
            Some(target) => {
                let cause = format!("{target} of {element} is not translated");
                with_gap(ends, target.line, cause)
            }
            None => ends,
        })
    }

    /// The scope works on a copy, and the message goes on as it was.
    pub fn asynchronously(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        element.take("name");
        let ends = self.chain(&element.children, from.clone())?;
        self.finish(ends);
        Ok(from)
    }

    /// Each message takes the first branch that wants it.
    pub fn choice(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let mut ends = Vec::new();
        for branch in element.take_children("when") {
            let when = match branch.take("expression") {
                Some(condition) => self.script(condition, Purpose::Condition, &context_of(&from)),
                None => self.missing(branch, "expression"),
            };
            let (inner, rejected) = self.branch(branch, when, from)?;
            ends.extend(inner);
            from = vec![rejected];
        }
        let otherwise = element.take_children("otherwise");
        ends.extend(self.chain(otherwise.flat_map(|branch| &branch.children), from)?);
        Ok(ends)
    }

    /// For Each gives the sequence that a group-based aggregator counts and sorts by.
    pub fn for_each(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let context = context_of(&from);
        let batches = element.take("batchSize").filter(|size| size.value != "1");
        let list = match (batches, element.take("collection")) {
            (Some(size), _) => self.refuse(size, "makes parts of several items"),
            (_, Some(collection)) => self.collection(collection, &context),
            _ => "body".into(),
        };
        let step = self.step(element, "split", from);
        self.graph.set(step, "list", list);

        let mut parts = self.changed(step);
        parts.demand = Demand::Nobody;
        let mut parent = self.graph.end(step, "parent", Demand::Nobody);
        // In Mule, what one item sets is there for the next item and for what follows the scope.
        for name in self.variables_set_in(element) {
            parts.context.forget(name);
            parent.context.forget(name);
        }
        let name = |option, default| element.take(option).map_or(default, |it| it.value.as_str());
        (parts.context).forget(name("rootMessageVariableName", "rootMessage"));
        let counter = name("counterVariableName", "counter");
        parts.context.forget(counter);
        let mut parts = vec![parts];
        if self.outline.read_variables.contains(counter) {
            let step = self.add(counter, "set", parts);
            parts = vec![self.assign(step, [(counter, "sequence.index + 1".into())])];
        }
        let ends = self.chain(&element.children, parts)?;
        self.finish(ends);
        if element.kind() == "parallel-foreach" {
            let cause = format!("the list of results of {element} is not translated");
            return Ok(with_gap(vec![parent], element.line, cause));
        }
        Ok(vec![parent])
    }

    /// The variables that an element may set, itself or through the flows that it refers to.
    pub fn variables_set_in(&self, element: &'a Element) -> Vec<&'a str> {
        let refers = element.subtree().any(|it| it.kind() == "flow-ref");
        let may_set = Effects::ASSIGNMENT | Effects::CHANGE;
        let mut places = vec![element];
        if refers && self.outline.effects(element).has(may_set) {
            let definitions = self.outline.definitions.iter();
            let referred = definitions.filter(|(name, _)| self.outline.referred.contains(*name));
            places.extend(referred.map(|(_, definition)| *definition));
        }
        let all = places.into_iter().flat_map(Element::subtree);
        all.filter_map(|it| it.peek("variableName")).collect()
    }
}
