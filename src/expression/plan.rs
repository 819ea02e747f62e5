//! Chooses the cheapest way to evaluate each part of an expression.

use super::functions::{self, Digest};
use super::jinja::{self, Program, string_literal};
use super::scope::{Name, Scope};
use super::tokens::Token;
use super::value::from_json;
use super::{CheckError, compare};
use crate::message::{Json, JsonPath};
use crate::xml::Namespaces;

/// Only [`Plan::Program`] needs the interpreter. The others keep numbers and order as written.
pub(super) enum Plan {
    Constant(Json),
    Path(Name, Vec<Hop>),
    List(Vec<Plan>),
    Object(Vec<(String, Plan)>),
    Comparison(Box<Plan>, String, Box<Plan>),
    Digest(Digest, Box<Plan>),
    JsonPath(JsonPath),
    Program(Box<Program>),
}

pub(super) enum Hop {
    Member(String),
    Element(usize),
}

impl Plan {
    pub fn new(
        tokens: &[Token<'_>],
        names: &[Name],
        namespaces: &Namespaces,
    ) -> Result<Self, CheckError> {
        let part = |tokens: &[Token<'_>]| Self::new(tokens, names, namespaces);
        if let Some(plan) = path(tokens, names).or_else(|| comparison(tokens, names, part)) {
            return Ok(plan);
        }
        match tokens {
            [list] if list.text == "[" => {
                return list
                    .items()
                    .map(part)
                    .collect::<Result<_, _>>()
                    .map(Self::List);
            }
            [object] if object.text == "{" => {
                if let Some(members) = object.items().map(member).collect::<Option<Vec<_>>>() {
                    let members = members.into_iter().map(|(name, of)| Ok((name, part(of)?)));
                    return members.collect::<Result<_, _>>().map(Self::Object);
                }
            }
            [function, call] if call.text == "(" => {
                let argument = call.items().next().unwrap_or_default();
                if let Some(digest) = functions::digest(function.text) {
                    return Ok(Self::Digest(digest, Box::new(part(argument)?)));
                }
                if let ("jsonpath", Some(query)) = (function.text, string_literal(argument)) {
                    return Ok(Self::JsonPath(
                        JsonPath::parse(&query).map_err(CheckError::new)?,
                    ));
                }
            }
            _ => {}
        }
        let program = Program::new(tokens, names, namespaces)?;
        if program.is_constant() {
            let value = program.value(Scope::EMPTY);
            return value.map(Self::Constant).map_err(CheckError::new);
        }
        Ok(Self::Program(Box::new(program)))
    }

    pub fn as_constant(&self) -> Option<&Json> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn value(&self, scope: Scope<'_>) -> Result<Json, String> {
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Path(name, hops) => (hops.iter())
                .try_fold(scope.get(*name), |value, hop| hop.take(&value))
                .unwrap_or_default(),
            Self::List(parts) => {
                let elements = parts.iter().map(|part| part.value(scope));
                Json::array(elements.collect::<Result<Vec<_>, _>>()?)
            }
            Self::Object(parts) => {
                let members = parts.iter().map(|(name, of)| Ok((name, of.value(scope)?)));
                Json::object(members.collect::<Result<Vec<_>, String>>()?)
            }
            Self::Comparison(left, sign, right) => {
                let [left, right] = [left.value(scope)?, right.value(scope)?].map(from_json);
                let holds = compare::holds(&left, sign, &right);
                holds.map_err(|error| jinja::cause(&error))?.into()
            }
            Self::Digest(digest, of) => Json::string(&digest(&of.value(scope)?)),
            Self::JsonPath(query) => query.first(&scope.get(Name::Body)).unwrap_or_default(),
            Self::Program(program) => program.value(scope)?,
        })
    }
}

impl Hop {
    fn take(&self, from: &Json) -> Option<Json> {
        match self {
            Self::Member(name) => from.get(name),
            Self::Element(index) => match from.text() {
                Some(text) => Some(Json::string(&text.chars().nth(*index)?.to_string())),
                None => from.elements().nth(*index),
            },
        }
    }
}

/// A name followed by nothing but `.member`, `['member']` and `[0]`.
fn path(tokens: &[Token<'_>], names: &[Name]) -> Option<Plan> {
    let (first, mut rest) = tokens.split_first()?;
    let name = *names.iter().find(|name| name.as_str() == first.text)?;
    let mut hops = Vec::new();
    loop {
        let hop;
        (hop, rest) = match rest {
            [] => return Some(Plan::Path(name, hops)),
            [dot, word, rest @ ..] if dot.text == "." && word.is_word() => {
                let member = |_| Hop::Member(word.text.to_owned());
                (word.text.parse().map_or_else(member, Hop::Element), rest)
            }
            [bracket, rest @ ..] if bracket.text == "[" && bracket.inner.len() == 1 => {
                let element = || bracket.inner[0].text.parse().ok().map(Hop::Element);
                let member = string_literal(&bracket.inner).map(Hop::Member);
                (member.or_else(element)?, rest)
            }
            _ => return None,
        };
        hops.push(hop);
    }
}

/// A path compared with one word, string or number.
fn comparison(
    tokens: &[Token<'_>],
    names: &[Name],
    part: impl Fn(&[Token<'_>]) -> Result<Plan, CheckError>,
) -> Option<Plan> {
    let [left @ .., sign, right] = tokens else {
        return None;
    };
    let left = path(left, names).filter(|_| compare::is_comparison(sign))?;
    let right = part(std::slice::from_ref(right)).ok()?;
    Some(Plan::Comparison(
        left.into(),
        sign.text.into(),
        right.into(),
    ))
}

/// `'name': value` in an object.
fn member<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(String, &'t [Token<'a>])> {
    let (name, rest) = tokens.split_at_checked(1)?;
    let (colon, value) = rest.split_first()?;
    Some((string_literal(name).filter(|_| colon.text == ":")?, value))
}
