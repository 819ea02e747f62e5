//! Merging JSON bodies into the first one. The base is rebuilt once, when the session closes.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Path;
use crate::message::{Json, Kind};
use crate::rules::field::{Field, View};

#[derive(Debug)]
pub(crate) struct JsonMerge {
    pub source: Path,
    pub target: Option<Path>,
    /// Names the member that an object target stores each value under.
    pub member: Field,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JsonBody {
    base: Json,
    /// The way from the base to the target, as [`Path::find`] gives it.
    places: Vec<usize>,
    target: Target,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Target {
    List(Vec<Json>),
    /// Each member has its place in the order of arrival.
    Object(HashMap<String, (usize, Json)>),
    Unusable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JsonChange {
    Push(Vec<Json>),
    Store(Vec<(String, Json)>),
}

impl JsonMerge {
    pub fn open(&self, body: &str) -> Result<JsonBody, String> {
        let base = parse(body)?;
        let (found, places) = self
            .target
            .as_ref()
            .unwrap_or(&self.source)
            .find(&base)
            .unwrap_or_default();
        let target = match found.kind() {
            Kind::Array => Target::List(found.elements().collect()),
            Kind::Object => Target::Object(HashMap::new()),
            _ => Target::Unusable,
        };
        let mut opened = JsonBody {
            base,
            places,
            target,
        };
        opened.apply(JsonChange::Store(
            found
                .members()
                .map(|(name, value)| (name.into_owned(), value))
                .collect(),
        ));
        Ok(opened)
    }

    pub fn read(
        &self,
        merged: &JsonBody,
        body: &str,
        message: &View<'_>,
    ) -> Result<Option<JsonChange>, String> {
        let Some((value, _)) = self
            .source
            .find(&parse(body)?)
            .filter(|(value, _)| !value.is_null())
        else {
            return Ok(None);
        };
        let value = value.detached();
        Ok(Some(match (&merged.target, value.kind()) {
            (Target::List(_), Kind::Array) => JsonChange::Push(
                value
                    .elements()
                    .filter(|element| !element.is_null())
                    .collect(),
            ),
            (Target::List(_), _) => JsonChange::Push(vec![value]),
            (Target::Object(_), _) if let Some(name) = message.filled(&self.member) => {
                JsonChange::Store(vec![(name.into_owned(), value)])
            }
            (Target::Object(members), Kind::Object) => {
                let new = value
                    .members()
                    .filter(|(name, _)| !members.contains_key(&**name));
                JsonChange::Store(
                    new.map(|(name, value)| (name.into_owned(), value.detached()))
                        .collect(),
                )
            }
            (Target::Object(_), kind) => {
                return Err(format!(
                    "{kind} cannot be merged into an object without a name for it"
                ));
            }
            (Target::Unusable, _) => {
                return Err("the session's first body has no list or object to merge into".into());
            }
        }))
    }
}

impl JsonBody {
    pub fn apply(&mut self, change: JsonChange) {
        match (&mut self.target, change) {
            (Target::List(elements), JsonChange::Push(more)) => elements.extend(more),
            (Target::Object(members), JsonChange::Store(more)) => {
                for (name, value) in more {
                    let next = members.len();
                    members.entry(name).or_insert((next, Json::NULL)).1 = value;
                }
            }
            _ => {}
        }
    }

    pub fn merged(&self) -> Json {
        let target = match &self.target {
            Target::List(elements) => Json::array(elements),
            Target::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_unstable_by_key(|(_, (place, _))| *place);
                Json::object(members.into_iter().map(|(name, (_, value))| (name, value)))
            }
            Target::Unusable => return self.base.clone(),
        };
        replace(&self.base, &self.places, &target)
    }
}

/// Recurses no deeper than [`Json::MAX_DEPTH`].
fn replace(value: &Json, places: &[usize], new: &Json) -> Json {
    let Some((wanted, deeper)) = places.split_first() else {
        return new.clone();
    };
    let child = |place: usize, child: Json| {
        if place == *wanted {
            replace(&child, deeper, new)
        } else {
            child
        }
    };
    match value.kind() {
        Kind::Array => Json::array(
            value
                .elements()
                .enumerate()
                .map(|(place, element)| child(place, element)),
        ),
        _ => Json::object(
            value
                .members()
                .enumerate()
                .map(|(place, (name, member))| (name, child(place, member))),
        ),
    }
}

/// QBroker lets bodies carry comments.
fn parse(body: &str) -> Result<Json, String> {
    static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/"#).expect("the pattern is valid")
    });
    let body = body.trim_start_matches('\u{feff}');
    Json::parse(body).or_else(|error| {
        Json::parse(&STRING_OR_COMMENT.replace_all(body, "$1 ")).map_err(|_| error.to_string())
    })
}
