//! The foreach mediator: a split, the mediators, and a group that puts their results back.

use std::collections::HashSet;

use toml::Table;

use super::enrich::payload_path;
use super::paths::{Path, members};
use super::split::with_members;
use crate::import::element::Element;
use crate::import::graph::{Demand, End};
use crate::import::outline::{Effects, references};
use crate::import::text::jinja_string;
use crate::import::walk::{Importer, Walked, context_of};
use crate::xml::SOAP_NAMESPACES;

/// The property that numbers the items, from 0.
pub(super) const COUNTER: &str = "FOREACH_COUNTER";

/// The expressions that take a body apart and put it together again.
struct Plan {
    has_items: String,
    is_json: bool,
    /// The split's path.
    path: String,
    /// The headers that carry the rest of the body meanwhile.
    kept: Vec<(String, String)>,
    /// The body that the mediators get, unless it is the bare item.
    item: Option<String>,
    /// What is taken from each result, unless it is the whole.
    content: Option<String>,
    /// The new body, from the list of results.
    whole: String,
}

impl<'a> Importer<'a> {
    pub fn for_each_item(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let context = context_of(&from);
        // Each foreach has headers of its own, since they nest.
        let header = format!("foreach-{}", self.graph.steps.len());
        let path = element.attribute("expression");
        let plan = match path.and_then(|it| self.path(element, it).ok()) {
            Some(Path::Xml(path)) if self.selects_nodes(&path) && !context.is_json => {
                Some(Plan::xml(path, &header))
            }
            Some(Path::Json { path, .. }) => Plan::json(&path, &header),
            _ => None,
        };
        let plan = plan.filter(|plan| plan.kept.iter().all(|(_, it)| self.is_valid(it)));
        let (Some(plan), Some(mut assigned)) = (plan, self.assigned_in(element)) else {
            return self.unknown(element, self.outline.role(element), from);
        };
        element.take("expression");
        element.take("continueLoopOnFailure");
        let counter =
            (element.take("id")).map_or(COUNTER.into(), |id| format!("{}_{COUNTER}", id.value));
        assigned.push(&counter);

        // What one item sets is there for the next item, and for what follows.
        let (mut passed, mut itemless) = self.filter(element, plan.has_items.into(), from);
        for name in assigned {
            passed.context.forget(name);
            itemless.context.forget(name);
        }
        let outer = passed.context.clone();
        let is_json = plan.is_json;
        let step = self.add("keep-rest", "set", vec![passed]);
        let kept = plan
            .kept
            .iter()
            .map(|(name, it)| (name.clone(), it.as_str().into()));
        self.graph.set(step, "headers", Table::from_iter(kept));
        let step = self.add("items", "split", vec![self.graph.done(step)]);
        match is_json {
            true => self.graph.set(step, "json", plan.path),
            false => self.split_by_xpath(step, &plan.path),
        }
        let mut item = self.changed(step);
        let is_counted = self.outline.read_variables.contains(counter.as_str());
        if is_counted || plan.item.is_some() {
            let step = self.add("item", "set", vec![item]);
            self.graph.set_some(step, "body", plan.item);
            let index = is_counted.then(|| (counter.as_str(), "sequence.index | string".into()));
            item = self.assign(step, index);
        }
        item.context.is_json = is_json;

        let results = self.mediators(element, vec![item])?;
        let is_converted = results.iter().any(|end| end.context.is_json != is_json);
        let step = self.add("results", "group", results);
        self.graph.set_some(step, "content", plan.content);
        self.graph.set(step, "eviction", "0s");
        let step = self.add("put-back", "set", vec![self.graph.done(step)]);
        let whole = match is_converted {
            true => self.block(element.line, format!("{element} mixes XML and JSON")),
            false => plan.whole.into(),
        };
        self.graph.set(step, "body", whole);
        let cleared = plan.kept.into_iter().map(|(name, _)| (name, "none".into()));
        self.graph.set(step, "headers", Table::from_iter(cleared));
        let mut done = self.graph.end(step, "done", Demand::Route);
        done.context = outer;
        done.context.is_changed = true;
        Ok(vec![done, itemless])
    }

    /// The properties that the mediators of a foreach may set. None if they may do more than that
    /// and change the item, since the flow runs them for each item on its own.
    fn assigned_in(&self, foreach: &'a Element) -> Option<Vec<&'a str>> {
        let leaves = Effects::STEP | Effects::DROP | Effects::OTHER;
        let (mut pending, mut followed, mut names) = (vec![foreach], HashSet::new(), Vec::new());
        while let Some(element) = pending.pop() {
            let skips_failures = (element.peek("continueLoopOnFailure"))
                .is_some_and(|it| it.eq_ignore_ascii_case("true"));
            if skips_failures || self.outline.effects(element).has(leaves) {
                return None;
            }
            match element.kind() {
                "header" | "makefault" => return None,
                "property" if element.peek("scope").is_some_and(|it| it != "default") => {
                    return None;
                }
                "property" => names.extend(element.peek("name")),
                "enrich" => names.extend(element.child("target")?.peek("property")),
                "log" | "payloadFactory" => {}
                _ => pending.extend(&element.children),
            }
            for name in references(element).filter(|name| followed.insert(*name)) {
                // One that is not defined gets a note of its own when it is followed.
                pending.extend(self.outline.definitions.get(name).copied());
            }
        }
        Some(names)
    }
}

impl Plan {
    /// Synapse gives each item an envelope of its own, and appends all the results to the parent of
    /// the first item. A processing instruction marks that place.
    fn xml(path: String, header: &str) -> Self {
        let holds = |path: &str| format!("xpath({})", jinja_string(&format!("boolean({path})")));
        let envelope_header = format!("{header}-envelope");
        let [rest, envelope] =
            [header, &envelope_header].map(|it| format!("headers[{}]", jinja_string(it)));
        let [soap11, soap12] = SOAP_NAMESPACES.map(|uri| {
            let body = "<soapenv:Header/><soapenv:Body/>";
            jinja_string(&format!(
                r#"<soapenv:Envelope xmlns:soapenv="{uri}">{body}</soapenv:Envelope>"#
            ))
        });
        let is_soap12 = holds(&format!(r#"/*[namespace-uri()="{}"]"#, SOAP_NAMESPACES[1]));
        let parent = jinja_string(&format!("({path})[1]/.."));
        let marked = format!("xml_edit(body, {parent}, 'append', '<?foreach?>')");
        let emptied = format!("xml_edit({marked}, {}, 'remove')", jinja_string(&path));
        let is_inside = holds(&format!("({path})[1]/parent::*"));
        let mark = r#"'//processing-instruction("foreach")'"#;
        Self {
            has_items: holds(&path),
            is_json: false,
            path,
            kept: vec![
                (header.into(), format!("{emptied} if {is_inside} else none")),
                (
                    envelope_header,
                    format!("{soap12} if {is_soap12} else {soap11}"),
                ),
            ],
            item: Some(format!("soap({envelope}, body)")),
            content: Some(format!("xml({}) | default('')", payload_path())),
            // Several results in the place of the root need the envelope that Synapse has them in.
            whole: format!(
                "xml_edit({rest}, {mark}, 'replace', body | join) if {rest} is not none \
                 else body[0] if body | length == 1 else soap({envelope}, body | join)"
            ),
        }
    }

    /// None unless the path has only the names of members.
    fn json(path: &str, header: &str) -> Option<Self> {
        let names = members(path)?;
        let rest = format!("headers[{}]", jinja_string(header));
        Some(Self {
            // What is no list goes on to the split, and leaves by its outlet `empty`.
            has_items: format!("{} != []", path.replacen('$', "body", 1)),
            is_json: true,
            path: format!("{path}[:]"),
            kept: vec![(header.into(), with_members("body", &[(&names, "[]")]))],
            item: None,
            content: None,
            whole: with_members(&rest, &[(&names, "body")]),
        })
    }
}
