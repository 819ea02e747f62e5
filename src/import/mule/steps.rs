//! Mule's aggregators, their listeners and the idempotent validator.

use toml::Value;

use super::dataweave::Purpose;
use crate::import::ImportError;
use crate::import::context::Context;
use crate::import::element::{Attribute, Element};
use crate::import::graph::{Demand, End, TIMED_OUT};
use crate::import::values::{EVICTION, Special, UNLIMITED};
use crate::import::walk::{Importer, Walked, context_of};

const DEFAULT_EVICTION: i64 = 180;

impl<'a> Importer<'a> {
    pub fn aggregator(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let grouped = element.kind() == "group-based-aggregator";
        let timed = element.kind() == "time-based-aggregator";
        let context = context_of(&from);
        let step = self.step(element, if grouped { "group" } else { "batch" }, from);
        if grouped {
            self.group_options(element, step, &context);
        } else if timed {
            let period = self
                .duration(element, "period", &[])
                .unwrap_or_else(|| self.missing(element, "period"));
            self.graph.set(step, "period", period);
            let size = element
                .take("maxSize")
                .and_then(|size| self.size(size, UNLIMITED, &context));
            self.graph.set_some(step, "size", size);
        } else {
            let size = element
                .take("maxSize")
                .and_then(|size| self.size(size, &[], &context));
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
            .map(|content| self.script(content, Purpose::Value, &context));
        self.graph.set_some(
            step,
            "content",
            content.filter(|content| content.as_str() != Some("body")),
        );
        self.aggregator_store(element, step);

        let routes = [
            (
                "incremental-aggregation",
                self.release(step, "incremental", Demand::Route),
            ),
            (
                "aggregation-complete",
                self.release(step, "done", Demand::Nobody),
            ),
        ];
        for (route, end) in routes {
            if let Some(route) = element.take_child(route) {
                let ends = self.chain(&route.children, vec![end])?;
                self.finish(ends);
            }
        }
        self.connect_listeners(element, step, times_out)?;
        let mut through = self.graph.end(step, "through", Demand::Nobody);
        // In Mule, what a route sets is there for the message that caused it.
        for name in self.variables_set_in(element) {
            through.context.forget(name);
        }
        Ok(vec![through])
    }

    /// A release has the first item's headers, where Mule has the last one's variables or none.
    fn release(&self, step: usize, outlet: &'static str, demand: Demand) -> End {
        let mut end = self.graph.end(step, outlet, demand);
        end.context = Context {
            is_release: true,
            ..Context::default()
        };
        end
    }

    /// A count, or a script that gives one.
    fn size(&mut self, size: &Attribute, special: &Special, context: &Context) -> Option<Value> {
        if self.number(size).is_none() && size.value.contains("#[") {
            Some(self.script(size, Purpose::Size, context))
        } else {
            self.count(size, special)
        }
    }

    fn group_options(&mut self, element: &Element, step: usize, context: &Context) {
        let key = element
            .take("groupId")
            .map(|key| self.script(key, Purpose::Key, context));
        self.graph
            .set(step, "group_by", key.unwrap_or("correlation_id".into()));
        let size = element
            .take("groupSize")
            .and_then(|size| self.size(size, &[], context));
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
        for (listener, flow) in self
            .outline
            .listeners
            .extract_if(.., listens)
            .collect::<Vec<_>>()
        {
            if flow.unwrap_or(listener).is_read() {
                self.note(
                    listener.line,
                    format!("{listener} is not connected: its flow is also entered another way"),
                );
                continue;
            }
            listener.mark_read();
            listener.take("aggregatorName");
            let mut ends = vec![self.release(step, "done", Demand::Route)];
            let partial = self.release(step, "partial", Demand::Route);
            if self.flag(listener, "includeTimedOutGroups", false) {
                ends.extend(times_out.then_some(partial));
            } else if times_out {
                self.graph.route(&[partial], TIMED_OUT);
                self.graph.comment(step, "Its listener takes no timed-out groups. Mule discards them; here a file keeps them.");
            }
            let ends = self.chain(flow, ends)?;
            self.finish(ends);
        }
        Ok(())
    }

    /// A listener to an aggregator in another file reads the output of that file's flow.
    pub fn lone_listener(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let step = self.step(element, "filter", from);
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
            format!("no aggregator \"{name}\" here feeds {element}: {advice}"),
        );
        Ok(vec![self.release(step, "done", Demand::Nobody)])
    }

    pub fn validator(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let context = context_of(&from);
        let step = self.step(element, "dedupe", from);
        let id = element.take("idExpression").map(|id| {
            // The validator evaluates its attribute, so a whole script needs no brackets.
            let is_bare = id.value.trim_start().starts_with("%dw");
            let bracketed = is_bare.then(|| id.with_value(&format!("#[{}]", id.value)));
            self.script(bracketed.as_ref().unwrap_or(id), Purpose::Key, &context)
        });
        self.graph
            .set(step, "id", id.unwrap_or("correlation_id".into()));
        self.needless(element, "valueExpression", step, "has no effect in Mule");
        self.validator_store(element, step);
        Ok(vec![self.graph.done(step)])
    }

    /// Accounts for an attribute whose absence changes nothing.
    pub fn needless(&mut self, element: &Element, name: &str, step: usize, why: &str) {
        if let Some(attribute) = element.take(name) {
            self.graph.comment(
                step,
                format!("{attribute}, {}, {why}.", self.files.place(attribute.line)),
            );
        }
    }
}
