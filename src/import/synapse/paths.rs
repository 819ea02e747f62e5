//! Synapse's XPath and JSONPath, with its own variables and functions.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use toml::Value;

use crate::import::context::{Context, Variable};
use crate::import::element::{Attribute, Element};
use crate::import::text::{jinja_string, pattern};
use crate::import::walk::Importer;
use crate::message::JsonPath;
use crate::xml::{Namespaces, XPath};

/// Synapse wraps plain XML in an envelope, so `$body` is the SOAP Body or else the document.
pub(super) const BODY: &str = "(/ | /*[local-name()='Envelope']/*[local-name()='Body'])[last()]";

/// A prefix in an XPath, or a string, in which nothing is one.
static PREFIX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""[^"]*"|'[^']*'|([\p{L}_][\w.-]*)(:[\p{L}_*])"#));

/// The ways to name the SOAP Body at the start of a path, or a string.
static SOAP_BODY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#""[^"]*"|'[^']*'|(^|[|(,]\s*)(?:\$body\b|(?://|/[\w.-]+:Envelope/)?[\w.-]+:Body\b)"#)
});

/// The start of a path that is relative to the envelope, which a flow's body may lack.
static RELATIVE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[.*@]|[\p{L}_][\w.:-]*\s*(?:$|[/\[|=<>!*]))"));

/// The elements under which Synapse shows JSON to an XPath.
static JSON_AS_XML: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bjson(Object|Array|Element)\b"));

/// A property or a transport header.
static PROPERTY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:get-property\(\s*(?:'(?<scope>default|transport)'\s*,\s*)?'(?<name>[^']+)'\s*\)|\$(?<prefix>ctx|trp):(?<local>[\w.-]+))$",
    )
});

/// A JSONPath that can have only one match.
static SINGLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\$(?:\.[\p{L}_]\w*|\[\d+\]|\['[^']*'\])*$"));

pub(super) enum Path {
    /// Under the flow's prefixes.
    Xml(String),
    Json {
        path: String,
        is_single: bool,
    },
}

/// Whether one match of an XPath may lie inside another. Plain steps give matches of one depth.
pub(super) fn may_nest(path: &str) -> bool {
    let steps = path.replace(BODY, "");
    ["//", "|", "::"].iter().any(|it| steps.contains(it))
}

/// The names in a JSONPath that has nothing else.
pub(super) fn members(path: &str) -> Option<Vec<&str>> {
    let is_plain = SINGLE.is_match(path) && path.is_ascii() && !path.contains('[');
    Some(path.split('.').skip(1).collect()).filter(|it: &Vec<_>| is_plain && it.len() <= 16)
}

impl<'a> Importer<'a> {
    /// The element's `expression`, to split or merge by; else what to write in its place.
    pub(super) fn node_path(
        &mut self,
        element: &'a Element,
        context: &Context,
    ) -> Result<Path, Value> {
        let Some(attribute) = element.take("expression") else {
            return Err(self.missing(element, "expression"));
        };
        match self.path(element, attribute) {
            Ok(Path::Xml(path)) if !self.selects_nodes(&path) => {
                Err(self.refuse(attribute, "selects no nodes"))
            }
            Ok(Path::Xml(_)) if context.is_json => {
                Err(self.refuse(attribute, "reads JSON as XML; write a JSONPath"))
            }
            Ok(path) => Ok(path),
            Err(cause) => Err(self.block(attribute.line, format!("{attribute}: {cause}"))),
        }
    }

    pub(super) fn selects_nodes(&self, path: &str) -> bool {
        XPath::new(path, &self.namespaces()).is_ok_and(|path| path.selects_nodes())
    }

    /// The value of a template's parameter, and the element whose prefixes it uses.
    fn argument(&self, text: &str) -> Option<(&'a str, &'a Element)> {
        let name = text.strip_prefix("$func:")?;
        let mut given = self.mediation.template_calls.last()?.children.iter();
        let argument = given.find(|it| it.peek("name") == Some(name))?;
        Some((argument.peek("value")?, argument))
    }

    pub(super) fn path(
        &mut self,
        element: &Element,
        attribute: &Attribute,
    ) -> Result<Path, String> {
        let written = attribute.value.trim();
        // Two pairs of braces pass the expression itself, and not its value.
        let passed = self.argument(written).and_then(|(value, argument)| {
            Some((
                value.trim().strip_prefix("{{")?.strip_suffix("}}")?,
                argument,
            ))
        });
        let (written, element) = passed.unwrap_or((written, element));
        match written
            .strip_prefix("json-eval(")
            .and_then(|it| it.strip_suffix(')'))
        {
            Some(path) => json_path(path),
            None if element.peek("evaluator") == Some("json") => json_path(written),
            None => self.xpath(element, written.trim()).map(Path::Xml),
        }
    }

    fn xpath(&mut self, element: &Element, written: &str) -> Result<String, String> {
        let path = SOAP_BODY.replace_all(written, |found: &Captures| match found.get(1) {
            Some(before) if names_soap(&found[0], element) => format!("{}{BODY}", before.as_str()),
            _ => found[0].to_owned(),
        });
        XPath::new(&path, &Namespaces::from_iter(&*element.scope)).map_err(|it| it.to_string())?;
        if RELATIVE.is_match(&path) {
            return Err("it is relative to the SOAP envelope; start it with `/`".into());
        }
        if JSON_AS_XML.is_match(&path) {
            return Err("it reads JSON as XML; write a JSONPath".into());
        }
        let renamed = PREFIX.replace_all(&path, |found: &Captures| {
            match (found.get(1)).and_then(|prefix| element.scope.get(prefix.as_str())) {
                Some(uri) => self.graph.prefix(&found[1], uri) + &found[2],
                None => found[0].to_owned(),
            }
        });
        Ok(renamed.into_owned())
    }

    /// A `filter`'s `xpath`.
    pub(super) fn condition(&mut self, element: &Element, attribute: &Attribute) -> Value {
        match self.path(element, attribute) {
            Ok(Path::Xml(path)) => {
                let truth = jinja_string(&format!("boolean({path})"));
                self.checked(attribute, format!("xpath({truth})"))
            }
            Ok(Path::Json { .. }) => self.refuse(attribute, "is not an XPath"),
            Err(cause) => self.block(attribute.line, format!("{attribute}: {cause}")),
        }
    }

    /// The text that `get-property(…)` or `$ctx:…` gives, if that is the same for every message.
    pub(super) fn constant<'c>(&self, written: &str, context: &'c Context) -> Option<&'c str> {
        match context
            .variables
            .get(property(written).filter(|it| !it.1)?.0)?
        {
            Variable::Text(text) => Some(text),
            _ => None,
        }
    }

    /// An expression for the text that Synapse makes of an attribute's expression.
    pub(super) fn text_of(
        &mut self,
        element: &Element,
        attribute: &Attribute,
        context: &Context,
    ) -> Option<String> {
        let written = attribute.value.trim();
        if let Some((value, _)) = self.argument(written) {
            return (!value.trim_start().starts_with('{')).then(|| jinja_string(value));
        }
        if let Some(text) = self.constant(written, context) {
            return Some(jinja_string(text));
        }
        let value = match property(written) {
            Some((name, true)) if !context.is_reply => format!("header({})", jinja_string(name)),
            Some(("MessageID", false)) => "id".into(),
            Some(("Action", false)) if !context.is_reply => {
                "header('soapAction') | trim('\"')".into()
            }
            // Synapse sets many properties itself, so one that the file does not set is unknown.
            Some((name, false)) if context.variables.contains_key(name) => {
                context.variable(name)?
            }
            Some(_) => return None,
            None => match self.path(element, attribute).ok()? {
                Path::Xml(_) if context.is_json => return None,
                Path::Xml(path) if self.selects_nodes(&path) => {
                    format!("xml_text({})", jinja_string(&path))
                }
                Path::Xml(path) => format!("xpath({})", jinja_string(&format!("string({path})"))),
                json => {
                    let value = json.json_value()?;
                    return Some(format!(
                        "({value} | default('') if {value} is string or {value} is none else {value} | tojson)"
                    ));
                }
            },
        };
        Some(format!("({value} | default(''))"))
    }
}

impl Path {
    /// An expression for the match of a JSONPath that can have only one.
    pub fn json_value(&self) -> Option<String> {
        match self {
            Self::Json { path, is_single } if *is_single => Some(match members(path) {
                Some(_) => path.replacen('$', "body", 1),
                None => format!("jsonpath({})", jinja_string(path)),
            }),
            _ => None,
        }
    }
}

fn json_path(written: &str) -> Result<Path, String> {
    let path = match written.trim() {
        "$." => "$",
        path => path,
    };
    JsonPath::parse(path).map_err(|cause| cause.to_string())?;
    Ok(Path::Json {
        path: path.to_owned(),
        is_single: SINGLE.is_match(path),
    })
}

/// The name that an expression reads, and whether that is a transport header's.
fn property(written: &str) -> Option<(&str, bool)> {
    let found = PROPERTY.captures(written.trim())?;
    let scope = found.name("scope").or(found.name("prefix"));
    let is_header = scope.is_some_and(|it| matches!(it.as_str(), "transport" | "trp"));
    Some((
        found.name("name").or(found.name("local"))?.as_str(),
        is_header,
    ))
}

/// `s11` and `s12` are SOAP's prefixes even where nothing declares them.
fn names_soap(start: &str, element: &Element) -> bool {
    let Some(prefix) = start.strip_suffix(":Body") else {
        return true;
    };
    let prefix = prefix
        .rsplit(['/', '|', '(', ',', ' '])
        .next()
        .unwrap_or_default();
    match element.scope.get(prefix) {
        Some(uri) => crate::xml::SOAP_NAMESPACES.contains(&uri.as_str()),
        None => matches!(prefix, "s11" | "s12"),
    }
}
