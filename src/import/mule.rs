//! Mule's aggregators, their listeners, the idempotent validator and For Each.

use super::element::Element;
use super::graph::{Demand, End, TIMED_OUT};
use super::values::{EVICTION, UNLIMITED};
use super::walk::{Importer, Walked};
use super::{ImportError, dataweave};

const DEFAULT_EVICTION: i64 = 180;

impl<'a> Importer<'a> {
    pub fn aggregator(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let grouped = element.kind() == "group-based-aggregator";
        let timed = element.kind() == "time-based-aggregator";
        let step = self.step(element, if grouped { "group" } else { "batch" }, &from);
        if grouped {
            self.group_options(element, step);
        } else if timed {
            let period = self
                .duration(element, "period", &[])
                .unwrap_or_else(|| self.missing(element, "period"));
            self.graph.set(step, "period", period);
            let size = element
                .take("maxSize")
                .and_then(|size| self.size(size, UNLIMITED));
            self.graph.set_some(step, "size", size);
        } else {
            let size = element
                .take("maxSize")
                .and_then(|size| self.size(size, &[]));
            let size = size.unwrap_or_else(|| self.missing(element, "maxSize"));
            self.graph.set(step, "size", size);
        }
        let timeout = if timed {
            None
        } else {
            self.duration(element, "timeout", UNLIMITED)
        };
        let times_out = timeout.is_some();
        self.graph.set_some(step, "timeout", timeout);

        let text = element.take_child("content").map(Element::take_text);
        let content = text
            .as_ref()
            .or_else(|| element.take("content"))
            .map(|content| self.selector(content, None));
        self.graph.set_some(
            step,
            "content",
            content.filter(|content| content.as_str() != Some("body")),
        );
        self.aggregator_store(element, step);

        let routes = [
            (
                "incremental-aggregation",
                End::new(step, "incremental", Demand::Route),
            ),
            ("aggregation-complete", End::done(step)),
        ];
        for (route, end) in routes {
            if let Some(route) = element.take_child(route) {
                let ends = self.chain(&route.children, vec![end])?;
                self.graph.finish(ends);
            }
        }
        self.connect_listeners(element, step, times_out)?;
        Ok(vec![End::new(step, "through", Demand::Nobody)])
    }

    fn group_options(&mut self, element: &Element, step: usize) {
        let key = element
            .take("groupId")
            .map(|key| self.selector(key, Some("String")));
        self.graph
            .set(step, "group_by", key.unwrap_or("correlation_id".into()));
        let size = element
            .take("groupSize")
            .and_then(|size| self.size(size, &[]));
        self.graph
            .set(step, "size", size.unwrap_or("sequence.size".into()));
        let eviction = self
            .duration(element, "evictionTime", EVICTION)
            .or_else(|| {
                // A unit alone applies to the default amount.
                let unit = element.take("evictionTimeUnit")?;
                Some(self.in_unit(unit, DEFAULT_EVICTION, Some(unit)))
            });
        self.graph.set_some(step, "eviction", eviction);
    }

    fn connect_listeners(
        &mut self,
        aggregator: &Element,
        step: usize,
        times_out: bool,
    ) -> Result<(), ImportError> {
        let name = aggregator.peek("name");
        let listens = |(listener, _): &mut (&Element, _)| {
            name.is_some() && listener.peek("aggregatorName") == name
        };
        for (listener, flow) in self.listeners.extract_if(.., listens).collect::<Vec<_>>() {
            if flow.unwrap_or(listener).is_read() {
                self.note(
                    listener.line,
                    format!("{listener} is not connected: its flow is also entered another way"),
                );
                continue;
            }
            listener.mark_read();
            listener.take("aggregatorName");
            let mut ends = vec![End::new(step, "done", Demand::Route)];
            let partial = End::new(step, "partial", Demand::Route);
            if self.flag(listener, "includeTimedOutGroups", false) {
                ends.extend(times_out.then_some(partial));
            } else if times_out {
                self.graph.route(&[partial], TIMED_OUT);
                self.graph.comment(step, "Its listener takes no timed-out groups. Mule discards them; here a file keeps them.");
            }
            let ends = self.chain(flow, ends)?;
            self.graph.finish(ends);
        }
        Ok(())
    }

    /// A listener to an aggregator in another file reads the output of that file's flow.
    pub fn lone_listener(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let step = self.step(element, "filter", &from);
        let when = match self.flag(element, "includeTimedOutGroups", false) {
            true => "aggregation.complete or aggregation.reason == 'timeout'",
            false => "aggregation.complete",
        };
        self.graph.set(step, "when", when);
        let name = element
            .take("aggregatorName")
            .map_or("", |name| &name.value);
        let advice = "pipe the output of its flow into this one";
        self.note(
            element.line,
            format!("no aggregator \"{name}\" in this file feeds {element}: {advice}"),
        );
        Ok(vec![End::done(step)])
    }

    pub fn validator(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let step = self.step(element, "dedupe", &from);
        let id = element
            .take("idExpression")
            .map(|id| self.selector(id, Some("String")));
        self.graph
            .set(step, "id", id.unwrap_or("correlation_id".into()));
        self.needless(element, "valueExpression", step, "has no effect in Mule");
        self.validator_store(element, step);
        Ok(vec![End::done(step)])
    }

    /// For Each gives the sequence that a group-based aggregator counts and sorts by.
    pub fn for_each(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let step = self.step(element, "split", &from);
        let batches = element.take("batchSize").filter(|size| size.value != "1");
        let path = match (batches, element.take("collection")) {
            (Some(size), _) => self.refuse(size, "makes parts of several items"),
            (_, Some(collection)) => match self
                .resolve(collection)
                .and_then(|text| dataweave::items(&text))
            {
                Some(path) => path.into(),
                None => self.refuse(collection, "is not a plain selector of the payload"),
            },
            _ => "$[*]".into(),
        };
        self.graph.set(step, "json", path);
        let ends = self.chain(&element.children, vec![End::done(step)])?;
        self.graph.finish(ends);
        if element.kind() == "parallel-foreach" {
            self.note(
                element.line,
                format!(
                    "what follows {element} gets the original message, not the list of results"
                ),
            );
        }
        Ok(vec![End::new(step, "parent", Demand::Nobody)])
    }

    /// Accounts for an attribute whose absence changes nothing.
    pub fn needless(&mut self, element: &Element, name: &str, step: usize, why: &str) {
        if let Some(attribute) = element.take(name) {
            self.graph.comment(
                step,
                format!("{attribute}, line {}, {why}.", attribute.line),
            );
        }
    }
}
