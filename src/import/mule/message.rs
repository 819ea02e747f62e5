//! The processors that set Mule's payload and variables.

use toml::{Table, Value};

use super::dataweave::{self, Purpose};
use crate::import::context::{Context, Variable, variable_header};
use crate::import::element::{Attribute, Element};
use crate::import::graph::{Demand, End};
use crate::import::values::UNSET_PROPERTY;
use crate::import::walk::{Importer, Walked, context_of};

/// An expression, or why a script has none.
type Translation = Result<String, String>;

impl<'a> Importer<'a> {
    /// An attribute's script as an expression, or else what to write in its place.
    pub fn script(&mut self, attribute: &Attribute, purpose: Purpose, context: &Context) -> Value {
        let translation = self.try_script(attribute, purpose, context);
        self.or_refuse(attribute, translation)
    }

    /// Mule takes a collection as a script even without brackets.
    pub fn collection(&mut self, attribute: &Attribute, context: &Context) -> Value {
        let translation = self.script_text(attribute).and_then(|text| {
            let script = match text.contains("#[") {
                true => text,
                false => format!("#[{text}]"),
            };
            self.translate(&script, attribute.line, Purpose::Value, context)
        });
        self.or_refuse(attribute, translation)
    }

    fn or_refuse(&mut self, attribute: &Attribute, translation: Translation) -> Value {
        translation.map_or_else(|why| self.refuse(attribute, &why), Into::into)
    }

    fn script_text(&self, attribute: &Attribute) -> Result<String, String> {
        self.resolve(attribute).ok_or_else(|| UNSET_PROPERTY.into())
    }

    fn try_script(
        &mut self,
        attribute: &Attribute,
        purpose: Purpose,
        context: &Context,
    ) -> Translation {
        let text = self.script_text(attribute)?;
        self.translate(&text, attribute.line, purpose, context)
    }

    fn translate(
        &mut self,
        text: &str,
        line: usize,
        purpose: Purpose,
        context: &Context,
    ) -> Translation {
        let mut variables = Vec::new();
        let Some(expression) = dataweave::translate(text, purpose, context, &mut variables) else {
            let unknown = variables.iter().find(|it| context.variable(it).is_none());
            return Err(match unknown {
                Some(name) if context.is_release && !context.variables.contains_key(name) => {
                    format!(
                        "reads \"{name}\" of the last item, and a release has the headers of its first"
                    )
                }
                Some(name) => format!("reads \"{name}\", whose value the flow does not have here"),
                None => "is DataWeave that has no translation here".into(),
            });
        };
        for name in variables {
            self.note_if_unset(line, &name, context);
        }
        Ok(expression)
    }

    pub fn note_if_unset(&mut self, line: usize, name: &str, context: &Context) {
        if !context.variables.contains_key(name) {
            let header = variable_header(name);
            let source = format!("the flow reads it from the header \"{header}\" of its input");
            self.note(
                line,
                format!("nothing sets \"{name}\" before here: {source}"),
            );
        }
    }

    pub fn set_payload(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let Some(value) = element.take("value") else {
            return Ok(self.untranslated_change(element, from));
        };
        // Under any other type, later selectors would read the text as a document.
        let media_type = element.take("mimeType");
        let body = match media_type.filter(|it| !it.value.starts_with("text/plain")) {
            Some(media_type)
                if !value.value.contains("#[") || !media_type.value.contains("json") =>
            {
                self.refuse(media_type, "makes Mule parse the value")
            }
            _ => self.script(value, Purpose::Value, &context_of(&from)),
        };
        if body.as_str() == Some("body") {
            return Ok(from);
        }
        Ok(self.set_body(element, body, from))
    }

    pub fn set_variable(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let Some(name) = element.take("variableName") else {
            return Ok(self.leave_out(element, from));
        };
        if name.value.contains("#[") {
            return Ok(self.leave_out(element, from));
        }
        let name = name.value.as_str();
        if !self.outline.read_variables.contains(name) {
            element.mark_explained();
            let note = format!("{element} is left out, since no step reads \"{name}\"");
            self.note(element.line, note);
            from.iter_mut().for_each(|end| end.context.forget(name));
            return Ok(from);
        }
        let value = match element.take("value") {
            Some(value) => self.try_script(value, Purpose::Value, &context_of(&from)),
            None => Ok("none".into()),
        };
        let Ok(value) = value else {
            self.note_unknown(element, name);
            from.iter_mut().for_each(|end| end.context.forget(name));
            return Ok(from);
        };
        element.take("doc:name");
        let step = self.add(&format!("set-{name}"), "set", from);
        let place = self.files.place(element.line);
        self.graph
            .comment(step, format!("From {element}, {place}."));
        Ok(vec![self.assign(step, [(name, value)])])
    }

    /// Only what reads the variable has to block the flow.
    pub fn note_unknown(&mut self, element: &Element, name: &str) {
        element.mark_explained();
        let note = format!("{element} is not translated, so no step can read \"{name}\"");
        self.note(element.line, note);
    }

    /// Makes a `set` step keep variables in their headers, and gives its `done` outlet.
    pub fn assign<'n>(
        &mut self,
        step: usize,
        variables: impl IntoIterator<Item = (&'n str, String)>,
    ) -> End {
        let mut end = self.graph.end(step, "done", Demand::Route);
        let mut headers = Table::new();
        for (name, value) in variables {
            headers.insert(variable_header(name), value.into());
            (end.context.variables).insert(name.to_owned(), Variable::Header);
        }
        let headers = Some(headers).filter(|headers| !headers.is_empty());
        self.graph.set_some(step, "headers", headers);
        end
    }

    /// Transform Message. Like a `set` step, its scripts all read the message as it came in.
    pub fn transform(&mut self, element: &'a Element, mut from: Vec<End>) -> Walked {
        let parts = Vec::from_iter(element.children.iter().flat_map(|group| &group.children));
        let is_inline = |part: &&Element| part.peek("resource").is_none();
        let is_known = |part: &&Element| match part.kind() {
            "set-payload" => is_inline(part),
            kind => kind == "set-variable" && part.peek("variableName").is_some(),
        };
        if !parts.iter().all(is_known) {
            return Ok(self.untranslated_change(element, from));
        }
        element.children.iter().for_each(Element::mark_read);
        let context = context_of(&from);
        let (mut body, mut variables, mut unknown) = (None, Vec::new(), Vec::new());
        for part in parts {
            part.mark_read();
            let mut script = part.take_text();
            script.value = format!("#[{}]", script.value);
            let Some(name) = part.take("variableName") else {
                body = Some(self.script(&script, Purpose::Value, &context));
                continue;
            };
            let name = name.value.as_str();
            let is_needed = self.outline.read_variables.contains(name);
            match is_needed.then(|| self.try_script(&script, Purpose::Value, &context)) {
                Some(Ok(value)) => variables.push((name, value)),
                _ => {
                    self.note_unknown(part, name);
                    unknown.push(name);
                }
            }
        }
        let body = body.filter(|body| body.as_str() != Some("body"));
        if body.is_some() || !variables.is_empty() {
            let step = self.step(element, "set", from);
            let mut end = self.assign(step, variables);
            end.context.is_changed |= body.is_some();
            self.graph.set_some(step, "body", body);
            from = vec![end];
        }
        for end in &mut from {
            unknown.iter().for_each(|name| end.context.forget(name));
        }
        Ok(from)
    }
}
