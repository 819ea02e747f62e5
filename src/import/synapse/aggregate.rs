//! The aggregate mediator.

use toml::{Table, Value};

use super::paths::{BODY, Path};
use crate::import::context::{Context, Variable};
use crate::import::element::Element;
use crate::import::graph::{Demand, End};
use crate::import::outline::Role;
use crate::import::text::jinja_string;
use crate::import::values::{EVICTION, UNLIMITED_OR_ZERO};
use crate::import::walk::{Importer, Walked, context_of};

impl<'a> Importer<'a> {
    pub fn aggregate(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let correlation =
            (element.take_child("corelateOn")).or_else(|| element.take_child("correlateOn"));
        let is_part = |end: &End| !end.context.splits.is_empty();
        if correlation.is_none() || from.is_empty() {
            from.extend(self.mediation.take_waiting());
        }
        if from.is_empty() {
            from.push(self.graph.entry(element.line));
        }
        // Synapse lets a message that is not a part, such as a split's parent, pass the aggregate.
        let has_parts = correlation.is_none() && from.iter().any(is_part);
        let (from, passing): (Vec<_>, Vec<_>) =
            from.into_iter().partition(|end| !has_parts || is_part(end));
        let split = from[0].context.splits.last().copied();
        let is_one_split = from
            .iter()
            .all(|end| end.context.splits.last() == split.as_ref());
        let context = context_of(&from);

        let step = self.step(element, "group", from);
        self.mediation.aggregates.push((element, step, split));
        let id = element.take("id").map(|id| id.value.as_str());
        let rejoined = split.map(|split| &self.mediation.splits[split]);
        let copies = rejoined.map_or(1, |split| split.copies);
        let has_other_id = rejoined.is_some_and(|split| split.id != id);
        let has_limit = self.completion(element, step, &context);
        // An aggregate without an id gets the parts of any split, but not their number.
        let is_foreign = has_other_id && (id.is_some() || !has_limit);
        let key = match correlation {
            Some(correlation) => Some(self.correlate(correlation, element)),
            None if !is_one_split || is_foreign => {
                let why = format!(
                    "{element} gets parts that are not of the one iterate or clone with its `id`"
                );
                Some(self.block(element.line, why))
            }
            None => None,
        };
        self.graph.set_some(step, "group_by", key);
        if copies > 1 {
            (self.graph).set(step, "size", format!("sequence.size * {copies}"));
        }
        if !has_limit && split.is_none() {
            let need = "so each message needs a correlation id and a sequence size";
            let note = format!("{element} has no count or timeout, and no split before it, {need}");
            self.note(element.line, note);
        }

        let mut done = self.graph.done(step);
        done.context.is_release = true;
        done.context.is_changed = false;
        done.context.splits.pop();
        if correlation.is_some() {
            done.context.splits.clear();
        }
        let on_complete = element.take_child("onComplete");
        if let Some(body) = self.merge(element, step, &context) {
            let step = self.add("enclose", "set", vec![done]);
            self.graph.set(step, "body", body);
            done = self.graph.done(step);
        }
        if let Some(invalidate) = element.take_child("invalidate") {
            let eviction = self.duration(invalidate, "timeout", EVICTION);
            self.graph.set_some(step, "eviction", eviction);
            let late = self.graph.end(step, "late", Demand::Route);
            let ends = self.mediators(invalidate, vec![late])?;
            self.finish(ends);
        } else if correlation.is_some() {
            // Without `invalidate`, the next message with this key starts the next bundle.
            self.graph.set(step, "eviction", "0s");
        }
        let mut ends = match on_complete {
            Some(on_complete) => self.mediators(on_complete, vec![done])?,
            None => vec![done],
        };
        ends.extend(passing);
        Ok(ends)
    }

    /// Sends the parts to the group that an earlier target's parts went to, if `sequence` begins
    /// with its aggregate. Gives them back otherwise.
    pub fn join_aggregate(&mut self, sequence: &Element, from: Vec<End>) -> Result<(), Vec<End>> {
        let first = (sequence.children.iter()).find(|it| self.outline.role(it) != Role::Passive);
        let mut aggregates = self.mediation.aggregates.iter();
        let Some(&(_, step, Some(split))) =
            aggregates.find(|(it, ..)| first.is_some_and(|first| std::ptr::eq(*it, first)))
        else {
            return Err(from);
        };
        // The group of an iterate has been sized for one target's parts.
        let is_clone = self.mediation.splits[split].is_clone;
        if !is_clone
            || !from
                .iter()
                .all(|end| end.context.splits.last() == Some(&split))
        {
            return Err(from);
        }
        let from = self.close_gaps(from);
        self.graph
            .route(&from, &self.graph.steps[step].name.clone());
        Ok(())
    }

    /// Synapse and WSO2 bundle all the messages in which `correlateOn` finds something, whatever it
    /// finds. The first proposal's `corelateOn` is a key, unless it names the elements that are merged.
    fn correlate(&mut self, correlation: &Element, aggregate: &Element) -> Value {
        let Some(attribute) = correlation.take("expression") else {
            return self.missing(correlation, "expression");
        };
        let merges_it = |element: &Element| {
            matches!(element.kind(), "aggregator" | "onComplete")
                && element.peek("expression").map(str::trim) == Some(attribute.value.trim())
        };
        let is_key =
            correlation.kind() == "corelateOn" && !aggregate.children.iter().any(merges_it);
        let call = |function, path: &str| format!("{function}({})", jinja_string(path));
        let condition = match self.path(correlation, attribute) {
            Err(cause) => return self.block(attribute.line, format!("{attribute}: {cause}")),
            Ok(Path::Xml(path)) if is_key => return call("xpath", &path).into(),
            Ok(Path::Json { path, .. }) if is_key => return call("jsonpath", &path).into(),
            Ok(Path::Xml(path)) => call("xpath", &format!("boolean({path})")),
            Ok(Path::Json { path, .. }) => call("jsonpath", &path) + " is not none",
        };
        self.checked(attribute, format!("'bundle' if {condition} else none"))
    }

    /// Sets the closing options, and says whether there are any.
    fn completion(&mut self, aggregate: &Element, step: usize, context: &Context) -> bool {
        let Some(condition) = aggregate.take_child("completeCondition") else {
            return false;
        };
        let counts = condition.take_child("messageCount");
        let quorum = counts.and_then(|counts| self.quorum(counts, context));
        let timeout = self.duration(condition, "timeout", UNLIMITED_OR_ZERO);
        let (counts, times_out) = (quorum.is_some(), timeout.is_some());
        self.graph.set_some(step, "quorum", quorum);
        self.graph.set_some(step, "timeout", timeout);
        (self.graph).set_some(step, "min_at_timeout", times_out.then_some(1));
        counts || times_out
    }

    /// Either count completes an aggregation, so the smaller one does.
    fn quorum(&mut self, element: &Element, context: &Context) -> Option<Value> {
        let mut counts = Vec::new();
        for attribute in ["min", "max"].iter().filter_map(|name| element.take(name)) {
            let computed = attribute.value.trim().strip_prefix('{');
            let constant = computed.and_then(|it| self.constant(it.strip_suffix('}')?, context));
            let constant = constant.map(|text| attribute.with_value(text));
            let count = self.count(constant.as_ref().unwrap_or(attribute), UNLIMITED_OR_ZERO);
            counts.extend(count.map(|count| (count, attribute)));
        }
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

    /// Sets `content` and `merge`. Gives the body that a further step has to make of the release.
    fn merge(&mut self, aggregate: &'a Element, step: usize, context: &Context) -> Option<Value> {
        let (aggregator, on_complete) = (
            aggregate.take_child("aggregator"),
            aggregate.child("onComplete"),
        );
        let of_result = |name| on_complete.and_then(|it| it.take(name));
        let algorithm = aggregator.and_then(|it| it.take("type"));
        let holder = aggregator
            .or(on_complete)
            .filter(|it| it.peek("expression").is_some());
        let mut path = match (algorithm.filter(|it| it.value != "default"), holder) {
            (Some(kind), _) => Err(self.refuse(kind, "is an aggregation algorithm of your own")),
            (None, Some(holder)) => self.node_path(holder, context),
            (None, None) => Ok(Path::Xml(format!("{BODY}/*[1]"))),
        };
        if let Some(kind) = of_result("aggregateElementType").filter(|it| it.value != "root") {
            path = Err(self.refuse(kind, "merges the members of the results"));
        }
        let enclosing = of_result("enclosingElementProperty");
        let enclosing = enclosing.map(|name| (name, context.variables.get(&name.value)));
        let path = match (path, enclosing) {
            (Err(untranslated), _) => untranslated,
            (Ok(Path::Xml(path)), None) => {
                self.keep_documents(context);
                path.into()
            }
            (
                Ok(Path::Xml(path)),
                Some((
                    name,
                    Some(Variable::Element {
                        start_tag, end_tag, ..
                    }),
                )),
            ) => {
                let [start, path, end] = [start_tag, &path, end_tag].map(|it| jinja_string(it));
                let content =
                    self.checked(name, format!("soap(body, {start} ~ xml({path}) ~ {end})"));
                self.graph.set(step, "content", content);
                format!("{BODY}/*/*").into()
            }
            (Ok(json), enclosing @ (None | Some((_, Some(Variable::Element { .. }))))) => {
                let content = match json.json_value() {
                    Some(content) => content.into(),
                    None => {
                        let why = format!("the JSONPath of {aggregate} may have several matches");
                        self.block(aggregate.line, why)
                    }
                };
                let content = Some(content).filter(|it| it.as_str() != Some("body"));
                self.graph.set_some(step, "content", content);
                let (_, Some(Variable::Element { local_name, .. })) = enclosing? else {
                    return None;
                };
                return Some(format!("{{{}: body}}", jinja_string(local_name)).into());
            }
            (Ok(_), Some((name, _))) => {
                self.refuse(name, "is not set to an empty element before the aggregate")
            }
        };
        (self.graph).set(step, "merge", Table::from_iter([("xml".to_owned(), path)]));
        None
    }

    /// A bare element has no parent that a merge could append to.
    fn keep_documents(&mut self, context: &Context) {
        let Some(split) = context.splits.last().map(|&it| &self.mediation.splits[it]) else {
            return;
        };
        if split.is_bare && !context.is_changed && !context.is_release {
            self.graph.set(split.step, "preserve", true);
            let why = "The parts keep their document, for the merge to rejoin them in.";
            self.graph.comment(split.step, why);
        }
    }
}
