//! The property and header mediators.

use toml::Table;

use super::TO;
use super::markup::enclosing;
use crate::import::context::{Context, Variable};
use crate::import::element::Element;
use crate::import::graph::{Demand, End};
use crate::import::text::jinja_string;
use crate::import::walk::{Importer, Walked, context_of};

/// Axis2's properties that change where or how a message is sent.
const ADDRESSING: [&str; 2] = ["HTTP_METHOD", "REST_URL_POSTFIX"];

/// The headers that a `call` step writes itself.
const OWN_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "transfer-encoding",
];

impl<'a> Importer<'a> {
    pub fn property(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let name = element.peek("name").unwrap_or_default();
        match element.peek("scope").unwrap_or("default") {
            "default" => {}
            "transport" => return Ok(self.transport_header(element, from)),
            "axis2" if ADDRESSING.contains(&name) => return Ok(self.leave_out(element, from)),
            "axis2" if name == "messageType" && self.converts(element) => {
                return Ok(self.untranslated_change(element, from));
            }
            _ => return Ok(self.pass_over(element, from)),
        }
        let is_read = self.outline.read_variables.contains(name);
        let is_plain =
            element.peek("pattern").is_none() && element.peek("action") != Some("remove");
        let variable = match (element.peek("value"), &element.children[..]) {
            _ if !is_read || !is_plain => Variable::Unknown,
            (Some(text), []) if element.peek("type") != Some("OM") => Variable::Text(text.into()),
            (None, [inner]) if !inner.name.is_empty() => enclosing(inner),
            _ => Variable::Unknown,
        };
        let is_text = element.peek("type").is_none_or(|it| it == "STRING");
        if variable == Variable::Unknown
            && is_read
            && is_plain
            && is_text
            && let Some(value) = self.value_of(element, &context_of(&from))
        {
            element.take_all();
            let step = self.step(element, "set", from);
            return Ok(vec![self.assign(step, [(name, value)])]);
        }
        match variable {
            Variable::Unknown if is_read => self.note_unknown(element, name),
            Variable::Unknown => from = self.pass_over(element, from),
            _ => element.subtree().for_each(Element::take_all),
        }
        for end in &mut from {
            (end.context.variables).insert(name.to_owned(), variable.clone());
        }
        Ok(from)
    }

    /// Whether a `messageType` would turn the XML that the file's paths read into JSON, or the reverse.
    fn converts(&self, element: &Element) -> bool {
        let wants_json = element.peek("value").is_some_and(|it| it.contains("json"));
        let all = self.files.roots.iter().flat_map(Element::subtree);
        let paths = all.filter(|it| matches!(it.kind(), "iterate" | "onComplete"));
        let mut paths = paths.filter_map(|it| it.peek("expression"));
        paths.any(|path| path.contains("json-eval") != wants_json)
    }

    pub fn header(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        if element.peek("scope") == Some("transport") {
            return Ok(self.transport_header(element, from));
        }
        Ok(match element.peek("name") {
            Some(TO) => {
                element.take_all();
                let to = element
                    .peek("value")
                    .map_or(Variable::Unknown, |it| Variable::Text(it.into()));
                for end in &mut from {
                    end.context.variables.insert(TO.to_owned(), to.clone());
                }
                from
            }
            Some("Action") => self.set_header(element, "soapAction", from),
            _ => self.header_block(element, from),
        })
    }

    fn transport_header(&mut self, element: &Element, from: Vec<End>) -> Vec<End> {
        let name = element.peek("name").unwrap_or_default().to_lowercase();
        let is_token = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        match &*name {
            name if OWN_HEADERS.contains(&name) => self.pass_over(element, from),
            "soapaction" => self.set_header(element, "soapAction", from),
            _ if !(1..=255).contains(&name.len()) || !name.chars().all(is_token) => {
                self.leave_out(element, from)
            }
            _ => {
                let mut ends = self.set_header(element, &name, from);
                for end in &mut ends {
                    end.context.transport_headers.insert(name.clone());
                }
                ends
            }
        }
    }

    fn set_header(&mut self, element: &Element, name: &str, from: Vec<End>) -> Vec<End> {
        let value = match element.peek("action") {
            Some("remove") => Some("none".into()),
            _ => self.value_of(element, &context_of(&from)),
        };
        let Some(value) = value else {
            return self.leave_out(element, from);
        };
        element.take_all();
        let step = self.step(element, "set", from);
        let headers = Table::from_iter([(name.to_owned(), value.into())]);
        self.graph.set(step, "headers", headers);
        vec![self.graph.end(step, "done", Demand::Route)]
    }

    pub(super) fn value_of(&mut self, element: &Element, context: &Context) -> Option<String> {
        let value = match element.peek("value") {
            Some(text) => jinja_string(text),
            None => self.text_of(element, element.attribute("expression")?, context)?,
        };
        self.is_valid(&value).then_some(value)
    }

    fn pass_over(&mut self, element: &Element, from: Vec<End>) -> Vec<End> {
        element.mark_explained();
        let note = format!("{element} is left out, since no step depends on it");
        self.note(element.line, note);
        from
    }
}
