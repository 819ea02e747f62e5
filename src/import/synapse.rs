//! Synapse's split, iterate and aggregate mediators.

use toml::{Table, Value};

use super::element::Element;
use super::graph::{Demand, End};
use super::values::{EVICTION, UNLIMITED_OR_ZERO, jinja_string};
use super::walk::{Importer, Walked, consumed};

/// A split's parts. They, or the replies to them, wait here for the next aggregate.
pub(super) struct Parts {
    split: usize,
    /// Empty while the split's own targets are being followed.
    pub ends: Vec<End>,
    /// How many targets pass each part on.
    copies: usize,
    /// Whether they come from another proxy or sequence than the one being followed.
    pub elsewhere: bool,
    /// Whether an endpoint gets them, so that the aggregate gets its replies.
    pub are_sent: bool,
}

impl<'a> Importer<'a> {
    pub fn split(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let mut iterates: Vec<_> = element.take_children("iterate").collect();
        if iterates.is_empty() {
            iterates.push(element);
        }
        let mut continues = self.flag(element, "continueParent", false);
        let mut rejoined = Vec::new();
        for iterate in iterates {
            continues |= self.flag(iterate, "continueParent", false);
            let step = self.step(iterate, "split", &from);
            let path = self.node_path(iterate);
            self.graph.set(step, "xml", path);
            if self.flag(iterate, "preservePayload", false) {
                self.graph.set(step, "preserve", true);
            }

            self.splits.push(Parts {
                split: step,
                ends: Vec::new(),
                copies: 0,
                elsewhere: false,
                are_sent: false,
            });
            let mut ends = Vec::new();
            if iterate.take_child("target").is_none() {
                ends.push(End::done(step));
            }
            let mut copies = 0;
            for target in iterate.take_children("target") {
                let onward = self.target(target, step)?;
                copies += usize::from(!onward.is_empty());
                ends.extend(onward);
            }
            match self.splits.iter_mut().rfind(|parts| parts.split == step) {
                Some(parts) => (parts.ends, parts.copies) = (ends, copies),
                None => rejoined.extend(ends),
            }
            from = vec![End::new(step, "parent", Demand::Route)];
        }
        if continues {
            self.graph.finish(rejoined);
            return Ok(from);
        }
        Ok(rejoined)
    }

    fn target(&mut self, target: &'a Element, split: usize) -> Walked {
        let mut ends = vec![End::new(split, "done", Demand::Route)];
        let header = |name: &str| {
            Some((
                name.to_owned(),
                jinja_string(&target.take(name)?.value).into(),
            ))
        };
        let headers: Table = ["to", "soapAction"]
            .into_iter()
            .filter_map(header)
            .collect();
        if !headers.is_empty() {
            let step = self.step(target, "set", &ends);
            self.graph.set(step, "headers", headers);
            ends = vec![End::done(step)];
        }
        if target.peek("endpoint").is_some() {
            ends = consumed(ends);
        }
        let ends = self.mediators(target, ends)?;
        let call = self.call(target, &ends);
        Ok(call.map_or(ends, |step| vec![End::new(step, "done", Demand::Route)]))
    }

    /// The sequence that an element refers to, then the mediators in it.
    fn mediators(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let ends = self.follow(element.take("sequence"), from)?;
        self.chain(&element.children, ends)
    }

    pub fn aggregate(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let correlation = element
            .take_child("corelateOn")
            .or_else(|| element.take_child("correlateOn"));
        let parts = self
            .splits
            .pop_if(|parts| correlation.is_none() || !parts.elsewhere);
        let copies = parts.as_ref().map_or(0, |parts| parts.copies);
        let are_replies = parts.as_ref().is_some_and(|parts| parts.are_sent);
        let split = parts.map(|parts| {
            if !parts.ends.is_empty() {
                self.graph.finish(std::mem::replace(&mut from, parts.ends));
            }
            parts.split
        });

        let step = self.step(element, "group", &from);
        if let Some(correlation) = correlation {
            self.correlate(correlation, element, step);
        }
        if copies > 1 {
            self.graph
                .set(step, "size", format!("sequence.size * {copies}"));
        }
        if !self.completion(element, step) && correlation.is_some() && split.is_none() {
            self.note(
                element.line,
                format!("{element} has no count or timeout, so each message needs a sequence size"),
            );
        }
        let on_complete = element.take_child("onComplete");
        if let Some(path) = self.merge_path(element, on_complete) {
            self.graph
                .set(step, "merge", Table::from_iter([("xml".to_owned(), path)]));
            if let Some(split) = split.filter(|_| !are_replies) {
                self.graph.set(split, "preserve", true);
                self.graph.comment(
                    split,
                    "The parts keep their document, for the merge to rejoin them in.",
                );
            }
        }

        if let Some(invalidate) = element.take_child("invalidate") {
            let eviction = self.duration(invalidate, "timeout", EVICTION);
            self.graph.set_some(step, "eviction", eviction);
            let ends = self.mediators(invalidate, vec![End::new(step, "late", Demand::Route)])?;
            self.graph.finish(ends);
        } else if correlation.is_some() {
            // Nothing is invalid, so the next message with this key starts the next bundle.
            self.graph.set(step, "eviction", "0s");
        }
        let done = vec![End::done(step)];
        match on_complete {
            Some(on_complete) => self.mediators(on_complete, done),
            None => Ok(done),
        }
    }

    /// Synapse describes `corelateOn` both as a key and as an element that bundled messages have.
    /// The elements that are merged can only be meant as the second.
    fn correlate(&mut self, correlation: &Element, aggregate: &Element, step: usize) {
        let path = correlation.peek("expression").map(str::trim);
        let merges_it = |element: &Element| {
            matches!(element.kind(), "aggregator" | "onComplete")
                && element.peek("expression").map(str::trim) == path
        };
        let key = match self.xpath_call(correlation) {
            Value::String(call)
                if call.starts_with("xpath(") && aggregate.children.iter().any(merges_it) =>
            {
                let comment =
                    "Messages that have the merged element are bundled, whatever its value.";
                self.graph.comment(step, comment);
                format!("'bundle' if {call} is not none else none").into()
            }
            key => key,
        };
        self.graph.set(step, "group_by", key);
    }

    /// Sets the closing options, and says whether there are any.
    fn completion(&mut self, aggregate: &Element, step: usize) -> bool {
        let Some(condition) = aggregate.take_child("completeCondition") else {
            return false;
        };
        let quorum = condition
            .take_child("messageCount")
            .and_then(|counts| self.quorum(counts));
        let timeout = self.duration(condition, "timeout", UNLIMITED_OR_ZERO);
        let (counts, times_out) = (quorum.is_some(), timeout.is_some());
        self.graph.set_some(step, "quorum", quorum);
        self.graph.set_some(step, "timeout", timeout);
        self.graph
            .set_some(step, "min_at_timeout", times_out.then_some(1));
        counts || times_out
    }

    /// Either count completes an aggregation, so the smaller one does.
    fn quorum(&mut self, element: &Element) -> Option<Value> {
        let mut counts: Vec<_> = (["min", "max"].iter().filter_map(|name| element.take(name)))
            .filter_map(|attribute| Some((self.count(attribute, UNLIMITED_OR_ZERO)?, attribute)))
            .collect();
        // An untranslated count sorts first, and so is the one that the flow shows.
        counts.sort_by_key(|(count, _)| count.as_integer());
        if let [
            (Value::Integer(least), _),
            (Value::Integer(most), attribute),
        ] = counts.as_slice()
            && least < most
        {
            self.note(
                attribute.line,
                format!("{attribute} is never reached: the aggregation completes at {least}"),
            );
        }
        counts.into_iter().next().map(|(count, _)| count)
    }

    fn merge_path(&mut self, aggregate: &Element, on_complete: Option<&Element>) -> Option<Value> {
        let aggregator = aggregate.take_child("aggregator");
        if let Some(kind) = aggregator
            .and_then(|aggregator| aggregator.take("type"))
            .filter(|kind| kind.value != "default")
        {
            return Some(self.refuse(kind, "is an aggregation algorithm of your own"));
        }
        let Some(holder) =
            aggregator.or(on_complete.filter(|element| element.peek("expression").is_some()))
        else {
            self.note(
                aggregate.line,
                format!(
                    "{aggregate} has no expression to merge by, so its result is the list of bodies"
                ),
            );
            return None;
        };
        Some(self.node_path(holder))
    }
}
