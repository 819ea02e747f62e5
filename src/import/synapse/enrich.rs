//! The enrich mediator.

use std::sync::LazyLock;

use regex::Regex;

use super::markup::literal;
use super::paths::{BODY, Path};
use super::payload::json_literal;
use crate::import::context::{Content, Context, Variable, variable_expression};
use crate::import::element::Element;
use crate::import::graph::End;
use crate::import::text::{jinja_string, pattern};
use crate::import::walk::{Importer, Walked, context_of};

/// WSO2 evaluates what stands in such braces in an inline source.
static INLINE_EXPRESSION: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\{[^\s",<>}\]]+\}"#));

/// The last step of an XPath, and any predicates that hold no others.
static LAST_STEP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"/(?:(?<text>text\(\))|(?<attribute>@)?(?:child::)?(?:[\w.-]+:)?(?:\*|[\p{L}_][\w.-]*))(?:\[[^\[\]]*\])*$",
    )
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Selected {
    Elements,
    Text,
    Attribute,
}

/// An expression for what is copied. It gives none if there is nothing, and then nothing changes.
struct Source {
    value: String,
    content: Content,
}

impl<'a> Importer<'a> {
    pub fn enrich(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let (Some(source), Some(target)) = (element.child("source"), element.child("target"))
        else {
            return Ok(self.untranslated_change(element, from));
        };
        let context = context_of(&from);
        let source = self.enrich_source(source, target, &context);
        let is_kept = target.peek("type") == Some("property") && action(target) == "replace";
        let property = target.peek("property").filter(|_| is_kept);
        let value = source.as_ref().and_then(|source| match property {
            Some(_) => Some(source.value.clone()),
            None => self.enriched(source, target, &context),
        });
        let (Some(source), Some(value)) = (source, value.filter(|it| self.is_valid(it))) else {
            return Ok(self.untranslated_change(element, from));
        };
        element.subtree().for_each(Element::take_all);
        let Some(name) = property else {
            let mut ends = self.set_body(element, value.into(), from);
            for end in &mut ends {
                end.context.is_json = source.content == Content::Json;
            }
            return Ok(ends);
        };
        let step = self.step(element, "set", from);
        let mut end = self.assign(step, [(name, value)]);
        (end.context.variables).insert(name.to_owned(), Variable::Copy(source.content));
        Ok(vec![end])
    }

    fn enrich_source(
        &mut self,
        source: &Element,
        target: &Element,
        context: &Context,
    ) -> Option<Source> {
        let kind = source.peek("type").unwrap_or("custom");
        let (value, content) = match kind {
            "inline" => inline(source)?,
            "property" => self.property_source(source.peek("property")?, context)?,
            "body" if context.is_json => ("body".into(), Content::Json),
            "body" => {
                let value = format!("xml({}) if {} else body", payload_path(), is_xml("body"));
                (format!("({value})"), Content::Payload)
            }
            "envelope" if !context.is_json => ("xml('/*')".into(), Content::Envelope),
            "custom" => match self.enrich_path(source, context)? {
                (path, Selected::Elements) => {
                    (format!("xml({})", jinja_string(&path)), Content::Elements)
                }
                (path, Selected::Text) => {
                    // An element is given each text in turn, and any other node only the first.
                    let path = match self.enrich_path(target, context) {
                        Some((_, Selected::Elements)) => format!("({path})[last()]"),
                        Some(_) => path,
                        None => return None,
                    };
                    (format!("xpath({})", jinja_string(&path)), Content::Text)
                }
                // Synapse passes over attributes, which cannot be what was meant.
                (_, Selected::Attribute) => return None,
            },
            _ => return None,
        };
        // Without a copy, an element leaves its place or is shared with a property.
        let is_copied = (source.peek("clone")).is_none_or(|it| it.eq_ignore_ascii_case("true"));
        (is_copied || kind == "inline" || content == Content::Text)
            .then_some(Source { value, content })
    }

    fn property_source(&self, name: &str, context: &Context) -> Option<(String, Content)> {
        Some(match context.variables.get(name)? {
            Variable::Copy(content) => (variable_expression(name), *content),
            Variable::Element {
                start_tag, end_tag, ..
            } => {
                let markup = format!("{start_tag}{end_tag}");
                (jinja_string(&markup), Content::Element)
            }
            _ => {
                // Synapse copies a string, and not a number or a boolean.
                let mut all = self.files.roots.iter().flat_map(Element::subtree);
                let is_typed = all.any(|it| {
                    it.peek("name") == Some(name)
                        && it.peek("type").is_some_and(|it| it != "STRING")
                });
                let is_string = !is_typed && !name.ends_with(super::foreach::COUNTER);
                (context.variable(name).filter(|_| is_string)?, Content::Text)
            }
        })
    }

    /// The `xpath` of a source or a target, if its text shows what it selects.
    fn enrich_path(&mut self, element: &Element, context: &Context) -> Option<(String, Selected)> {
        let is_custom = element.peek("type").is_none_or(|it| it == "custom");
        let attribute = (element.attribute("xpath")).filter(|_| is_custom && !context.is_json)?;
        let Path::Xml(path) = self.path(element, attribute).ok()? else {
            return None;
        };
        let steps = path.replace(BODY, "/body");
        let last = (LAST_STEP.captures(&steps)).filter(|_| !steps.contains('|'))?;
        let selected = match (last.name("text"), last.name("attribute")) {
            (Some(_), _) => Selected::Text,
            (_, Some(_)) => Selected::Attribute,
            _ => Selected::Elements,
        };
        self.selects_nodes(&path).then_some((path, selected))
    }

    /// An expression for the body with the source in it.
    fn enriched(&mut self, source: &Source, target: &Element, context: &Context) -> Option<String> {
        let Source { value, content } = source;
        let edit = match (action(target), content) {
            ("replace", Content::Text) => "text",
            ("replace", _) => "replace",
            // Synapse adds no text, and adds several siblings in reverse.
            (_, Content::Text | Content::Json) | ("sibling", Content::Elements) => return None,
            ("child", _) => "append",
            ("sibling", _) => "after",
            _ => return None,
        };
        let edited = |path: &str| format!("xml_edit(body, {path}, '{edit}', {value})");
        let body = match (target.peek("type").unwrap_or("custom"), content) {
            ("envelope", Content::Envelope) | ("body", Content::Json) if edit == "replace" => {
                return Some(value.clone());
            }
            (_, Content::Envelope | Content::Json) | ("body", Content::Text) => return None,
            ("body", _) => {
                let edited = edited(&payload_path());
                let has_payload = jinja_string(&format!("boolean({BODY}/*)"));
                let or_fills = format!("xpath({has_payload}) else soap(body, {value})");
                match edit {
                    "replace" => {
                        let xml = format!("{edited} if {} and {or_fills}", is_xml("body"));
                        match content {
                            Content::Payload => {
                                format!("({xml}) if {} else {value}", is_xml(value))
                            }
                            _ => xml,
                        }
                    }
                    _ if context.is_json => return None,
                    _ => format!("{edited} if {or_fills}"),
                }
            }
            _ => match self.enrich_path(target, context)? {
                (path, selected) if selected == Selected::Elements || edit == "text" => {
                    edited(&jinja_string(&path))
                }
                _ => return None,
            },
        };
        Some(match value.starts_with('\'') {
            true => body,
            false => format!("({body}) | default(body)"),
        })
    }
}

fn action(target: &Element) -> &str {
    target.peek("action").unwrap_or("replace")
}

fn inline(source: &Element) -> Option<(String, Content)> {
    let [inner] = &source.children[..] else {
        return None;
    };
    let mut values = inner.subtree().flat_map(Element::values);
    if values.any(|it| INLINE_EXPRESSION.is_match(it)) {
        return None;
    }
    Some(match inner.kind() {
        "" if inner.text.trim_start().starts_with(['{', '[']) => {
            (json_literal(&inner.text)?, Content::Json)
        }
        "" => (jinja_string(&inner.text), Content::Text),
        "Envelope" => (jinja_string(&literal(inner)), Content::Envelope),
        _ => (jinja_string(&literal(inner)), Content::Element),
    })
}

/// The path of what Synapse calls the body: the first element in the SOAP Body.
pub(super) fn payload_path() -> String {
    jinja_string(&format!("{BODY}/*[1]"))
}

/// A condition that a value is XML, and not JSON or other text.
pub(super) fn is_xml(value: &str) -> String {
    format!(r"capture({value}, '^\\s*<') is not none")
}
