//! The payloadFactory mediator, as an expression that builds the body.

use std::sync::LazyLock;

use regex::Regex;

use super::markup::{Markup, escape, markup};
use super::paths::Path;
use crate::import::context::Context;
use crate::import::element::Element;
use crate::import::graph::End;
use crate::import::text::{jinja_string, pattern};
use crate::import::walk::{Importer, Walked, context_of};
use crate::xml::Scope;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$([0-9]+)"));

static JSON_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s)"(?:[^"\\]|\\.)*"|\$[0-9]+|-?[0-9][0-9.eE+-]*|[a-z]+|\S"#));

/// The expressions for one `arg`, in each place where it may be put.
struct Argument {
    text: String,
    /// Inside an XML element.
    content: String,
    /// As a JSON value.
    value: Option<String>,
}

/// Text and expressions, to be joined.
#[derive(Default)]
struct Template {
    operands: Vec<String>,
    text: String,
}

impl Template {
    /// Adds `text`, with what `argument` gives for each `$1` in it.
    fn fill(
        &mut self,
        text: &str,
        literal: fn(&str) -> String,
        argument: impl Fn(&str) -> Option<String>,
    ) -> Option<()> {
        let mut copied = 0;
        for found in PLACEHOLDER.find_iter(text) {
            self.text.push_str(&literal(&text[copied..found.start()]));
            self.flush();
            self.operands.push(argument(found.as_str())?);
            copied = found.end();
        }
        self.text.push_str(&literal(&text[copied..]));
        Some(())
    }

    fn flush(&mut self) {
        if !self.text.is_empty() {
            (self.operands).push(jinja_string(&std::mem::take(&mut self.text)));
        }
    }

    fn expression(mut self) -> String {
        self.flush();
        match self.operands.is_empty() {
            true => "''".into(),
            false => self.operands.join(" ~ "),
        }
    }
}

impl<'a> Importer<'a> {
    pub fn payload_factory(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        match (self.payload(element, &context_of(&from))).filter(|body| self.is_valid(body)) {
            Some(body) => {
                element.subtree().for_each(Element::take_all);
                let mut ends = self.set_body(element, body.into(), from);
                let is_json = element.peek("media-type") == Some("json");
                ends.iter_mut()
                    .for_each(|end| end.context.is_json = is_json);
                Ok(ends)
            }
            None => Ok(self.untranslated_change(element, from)),
        }
    }

    fn payload(&mut self, element: &Element, context: &Context) -> Option<String> {
        let format = element
            .child("format")
            .filter(|it| it.peek("key").is_none())?;
        let is_default = element
            .peek("template-type")
            .is_none_or(|it| it == "default");
        if !is_default || format.subtree().any(|it| it.mentions("${")) {
            return None;
        }
        let listed = element
            .child("args")
            .into_iter()
            .flat_map(|it| &it.children);
        let arguments: Option<Vec<_>> = listed.map(|it| self.argument_of(it, context)).collect();
        let arguments = arguments?;
        let argument = |placeholder: &str| {
            arguments.get(placeholder[1..].parse::<usize>().ok()?.checked_sub(1)?)
        };
        let mut template = Template::default();
        match (
            element.peek("media-type").unwrap_or("xml"),
            &format.children[..],
        ) {
            ("xml", [root]) if !root.name.is_empty() => {
                let mut pieces = Vec::new();
                markup(root, &Scope::new(), &mut pieces);
                for piece in pieces {
                    match piece {
                        Markup::Tag(tag) => template.text.push_str(&tag),
                        Markup::Content(text) => {
                            template
                                .fill(text, escape, |it| Some(argument(it)?.content.clone()))?;
                        }
                        Markup::Value(text) => {
                            let value = |it: &str| Some(format!("({} | e)", argument(it)?.text));
                            template.fill(text, escape, value)?;
                        }
                    }
                }
                Some(match root.kind() {
                    "Envelope" => template.expression(),
                    _ => format!("soap(body, {})", template.expression()),
                })
            }
            ("text", [text]) if text.name.is_empty() => {
                template.fill(&text.text, str::to_owned, |it| {
                    Some(argument(it)?.text.clone())
                })?;
                Some(template.expression())
            }
            ("json", [text]) if text.name.is_empty() => json(&text.text, argument),
            _ => None,
        }
    }

    fn argument_of(&mut self, argument: &Element, context: &Context) -> Option<Argument> {
        if let Some(value) = argument.peek("value") {
            // Synapse puts in a value that is XML or JSON as such.
            let is_plain = !value.trim_start().starts_with(['<', '{', '[']);
            return is_plain.then(|| Argument {
                text: jinja_string(value),
                content: jinja_string(&escape(value)),
                value: value.parse::<i64>().ok().map(|number| number.to_string()),
            });
        }
        let expression = argument.attribute("expression")?;
        let text = self.text_of(argument, expression, context)?;
        let path = self.path(argument, expression).ok();
        let content = match &path {
            // An element that holds others is copied, and any other node gives its text.
            Some(Path::Xml(path)) if self.selects_nodes(path) => {
                let nodes = format!("({path})[* or not(self::*)] | ({path})[not(*)]/text()");
                format!("(xml({}) | default(''))", jinja_string(&nodes))
            }
            _ => format!("({text} | e)"),
        };
        let value = path.and_then(|path| path.json_value());
        Some(Argument {
            text,
            content,
            // Without quotes around it, a text is read as JSON.
            value: value.map(|it| format!("({it} | fromjson if {it} is string else {it})")),
        })
    }
}

/// An expression for JSON in which nothing is filled in.
pub(super) fn json_literal(text: &str) -> Option<String> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    json(text, |_| None)
}

/// JSON is Jinja too, but for its strings and `null`.
fn json<'a>(format: &str, argument: impl Fn(&str) -> Option<&'a Argument>) -> Option<String> {
    let mut expression = String::new();
    for token in JSON_TOKEN.find_iter(format).map(|found| found.as_str()) {
        expression += &match token {
            "{" | "}" | "[" | "]" | "true" | "false" => token.to_owned(),
            "," | ":" => format!("{token} "),
            "null" => "none".into(),
            _ if token.starts_with('"') => {
                let mut template = Template::default();
                let text: String = serde_json::from_str(token).ok()?;
                template.fill(&text, str::to_owned, |it| Some(argument(it)?.text.clone()))?;
                template.expression()
            }
            _ if token.starts_with('$') => argument(token)?.value.clone()?,
            _ => token
                .parse::<f64>()
                .ok()
                .filter(|it| it.is_finite())
                .map(|_| token.to_owned())?,
        };
    }
    Some(expression)
}
