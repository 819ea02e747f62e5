//! The functions that a flow can call.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use chrono::format::StrftimeItems;
use fancy_regex::Regex;
use minijinja::{Environment, Error, State, Value};

use super::CheckError;
use super::jinja::{Context, string_literal};
use super::scope::Name;
use super::strftime;
use super::tokens::{Token, end_with, walk};
use super::value::{from_json, invalid, is_none, to_json};
use crate::message::{self, Json, JsonPath};
use crate::xml::{self, Document, Namespaces, XPath};

/// Each function's name, its arguments as the manual shows them, and how many it takes.
const SIGNATURES: [(&str, &str, RangeInclusive<usize>); 9] = [
    ("md5", "x", 1..=1),
    ("sha1", "x", 1..=1),
    ("sha256", "x", 1..=1),
    ("capture", "text, regex", 2..=2),
    ("parse_time", "text, strftime", 1..=2),
    ("jsonpath", "path", 1..=1),
    ("xpath", "path", 1..=1),
    ("range", "start, stop, step", 1..=3),
    ("dict", "name=value", 0..=usize::MAX),
];

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    SIGNATURES.into_iter().map(|(name, ..)| name)
}

pub(super) fn check_arity(function: &str, given: usize) -> Result<(), CheckError> {
    match SIGNATURES.iter().find(|(name, ..)| *name == function) {
        Some((name, arguments, count)) if !count.contains(&given) => Err(CheckError::new(format!(
            "wrong number of arguments: write `{name}({arguments})`"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn add_to(environment: &mut Environment<'static>) {
    for (name, digest) in DIGESTS {
        environment.add_function(name, move |of: &Value| to_json(of).map(|of| digest(&of)));
    }
    environment.add_function("capture", capture);
    environment.add_function("parse_time", parse_time);
    environment.add_function("jsonpath", jsonpath);
    environment.add_function("xpath", xpath);
}

pub(super) type Digest = fn(&Json) -> String;

const DIGESTS: [(&str, Digest); 3] = [
    ("md5", hex::<md5::Md5>),
    ("sha1", hex::<sha1::Sha1>),
    ("sha256", hex::<sha2::Sha256>),
];

pub(super) fn digest(function: &str) -> Option<Digest> {
    (DIGESTS.into_iter()).find_map(|(name, digest)| (name == function).then_some(digest))
}

fn hex<D: sha2::Digest>(of: &Json) -> String {
    let sum = match of.text() {
        Some(text) => D::digest(text.as_bytes()),
        None => D::digest(of.canonical().as_str()),
    };
    let nibbles = sum.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    (nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16))).collect()
}

/// The regexes and paths that an expression spells out, compiled when it is checked.
#[derive(Debug, Default)]
pub(super) struct Patterns {
    regexes: HashMap<String, Regex>,
    json_paths: HashMap<String, JsonPath>,
    xpaths: HashMap<String, XPath>,
    namespaces: Namespaces,
}

impl Patterns {
    pub fn of(tokens: &[Token<'_>], namespaces: &Namespaces) -> Result<Self, CheckError> {
        let mut patterns = Self {
            namespaces: namespaces.clone(),
            ..Self::default()
        };
        walk(tokens, &mut |before, from| match from {
            [function, call, ..] if call.text == "(" && !end_with(before, &["."]) => {
                let position = usize::from(matches!(function.text, "capture" | "parse_time"));
                let literal = call.items().nth(position).and_then(string_literal);
                literal.map_or(Ok(()), |literal| patterns.add(function.text, literal))
            }
            _ => Ok(()),
        })?;
        Ok(patterns)
    }

    fn add(&mut self, function: &str, literal: String) -> Result<(), CheckError> {
        match function {
            "capture" if literal.contains('\u{8}') => {
                return Err(CheckError {
                    cause: r"in a Jinja string, `\b` is a backspace".into(),
                    help: Some(r"for a word boundary, Jinja must see `\\b`".into()),
                });
            }
            "capture" => {
                let regex = regex(&literal).map_err(CheckError::new)?;
                self.regexes.insert(literal, regex);
            }
            "jsonpath" => {
                let path = JsonPath::parse(&literal).map_err(CheckError::new)?;
                self.json_paths.insert(literal, path);
            }
            "xpath" => {
                let path = XPath::new(&literal, &self.namespaces).map_err(CheckError::new)?;
                self.xpaths.insert(literal, path);
            }
            "parse_time" if StrftimeItems::new(&literal).parse().is_err() => {
                return Err(CheckError::new(format!(
                    "`{literal}` is not a strftime format"
                )));
            }
            _ => {}
        }
        Ok(())
    }
}

fn regex(source: &str) -> Result<Regex, String> {
    Regex::new(source).map_err(|error| format!("`{source}` is not a regex: {error}"))
}

/// The pattern that was compiled ahead, or else one that the message supplied.
fn pattern<'a, T: Clone, E: ToString>(
    ready: &'a HashMap<String, T>,
    source: &str,
    compile: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Cow<'a, T>, Error> {
    match ready.get(source) {
        Some(pattern) => Ok(Cow::Borrowed(pattern)),
        None => compile(source).map(Cow::Owned).map_err(invalid),
    }
}

fn text_of(value: &Value) -> Result<Option<Cow<'_, str>>, Error> {
    Ok(match value.as_str() {
        Some(text) => Some(text.into()),
        None if is_none(value) => None,
        None if value.as_object().is_some() => Some(to_json(value)?.to_string().into()),
        None => Some(value.to_string().into()),
    })
}

fn capture(state: &State<'_, '_>, text: &Value, source: &str) -> Result<Value, Error> {
    let context = Context::of(state)?;
    let regex = pattern(&context.patterns.regexes, source, regex)?;
    let Some(text) = text_of(text)? else {
        return Ok(().into());
    };
    let found = regex.captures(&*text).map_err(invalid)?;
    let group = found.and_then(|groups| groups.get(usize::from(groups.len() > 1)));
    Ok(group.map(|group| group.as_str()).into())
}

fn parse_time(text: &Value, format: Option<&str>) -> Result<Option<i64>, Error> {
    let parse = |text: Cow<'_, str>| match format {
        Some(format) => strftime::parse(&text, format).map_err(|cause| {
            invalid(format!(
                "`{text:.60}` is not a time in the form `{format}`: {cause}"
            ))
        }),
        None => Ok(message::parse_time(&text).map_err(invalid)?.as_millis()),
    };
    text_of(text)?.map(parse).transpose()
}

fn jsonpath(state: &State<'_, '_>, source: &str) -> Result<Value, Error> {
    let context = Context::of(state)?;
    let path = pattern(&context.patterns.json_paths, source, JsonPath::parse)?;
    let found = (context.get(Name::Body.as_str())).and_then(|body| path.first(body));
    Ok(from_json(found.unwrap_or_default()))
}

fn xpath(state: &State<'_, '_>, source: &str) -> Result<Value, Error> {
    let context = Context::of(state)?;
    let compile = |source: &str| XPath::new(source, &context.patterns.namespaces);
    let path = pattern(&context.patterns.xpaths, source, compile)?;
    let text = context.get(Name::Body.as_str()).and_then(Json::text);
    let text = text.ok_or_else(|| invalid("`xpath` needs a body that is XML text"))?;
    let document = Document::parse(&text).map_err(invalid)?;
    Ok(match path.first(&document).map_err(invalid)? {
        Some(xml::Value::String(text)) => text.into(),
        Some(xml::Value::Boolean(truth)) => truth.into(),
        // XPath has only floats, but a count should read as `3`.
        Some(xml::Value::Number(whole)) if whole as i64 as f64 == whole => (whole as i64).into(),
        Some(xml::Value::Number(number)) if !number.is_nan() => number.into(),
        _ => ().into(),
    })
}
