//! QBroker's paths into JSON: `.`, `.a.b`, `[0]`, `[-1]`, `[1+1]` and `[#{id} == 2]`.

use crate::message::Json;
use crate::rules::text::{Formula, Number, quoted};

#[derive(Debug)]
pub(crate) struct Path(Vec<Step>);

#[derive(Debug)]
enum Step {
    Member(String),
    /// Counted from the end if negative.
    Index(i128),
    FirstWhere(Formula),
}

impl Path {
    pub fn new(source: &str) -> Result<Self, String> {
        let wrong = |why: &str| format!("{} is not a path: {why}", quoted(source));
        let mut steps = Vec::new();
        let mut rest = source.trim();
        while !rest.is_empty() {
            if let Some(inside) = rest.strip_prefix('[') {
                let end = closing_bracket(inside).ok_or_else(|| wrong("a ] is missing"))?;
                steps.push(Step::bracketed(&inside[..end]).map_err(|why| wrong(&why))?);
                rest = &inside[end + 1..];
            } else if rest.starts_with("..") {
                return Err(wrong("there is no recursive descent"));
            } else {
                let named = rest.strip_prefix('.').unwrap_or(rest);
                let (name, after) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
                if matches!(name, "$" | "*") {
                    return Err(wrong("there is no $ or wildcard; write .a.b"));
                }
                steps.extend((!name.is_empty()).then(|| Step::Member(name.to_owned())));
                rest = after;
            }
        }
        Ok(Self(steps))
    }

    /// The value that the path selects, and its place among its siblings at each level.
    pub fn find(&self, root: &Json) -> Option<(Json, Vec<usize>)> {
        let (mut value, mut places) = (root.clone(), Vec::new());
        for step in &self.0 {
            let (place, child) = match step {
                Step::Member(name) => {
                    let named = value
                        .members()
                        .enumerate()
                        .filter(|(_, (known, _))| known == name);
                    named.last().map(|(place, (_, child))| (place, child))?
                }
                Step::Index(index) => {
                    let from_start = if *index < 0 {
                        index + value.elements().count() as i128
                    } else {
                        *index
                    };
                    value
                        .elements()
                        .enumerate()
                        .nth(from_start.try_into().ok()?)?
                }
                Step::FirstWhere(test) => value.elements().enumerate().find(|(_, element)| {
                    let member = |path: &str| {
                        let mut names = path.split('.').filter(|name| !name.is_empty());
                        Some(
                            names
                                .try_fold(element.clone(), |value, name| value.get(name))?
                                .to_text()
                                .into_owned(),
                        )
                    };
                    test.holds(&member) == Ok(true)
                })?,
            };
            places.push(place);
            value = child;
        }
        Some((value, places))
    }
}

impl Step {
    fn bracketed(source: &str) -> Result<Self, String> {
        let formula = Formula::new(source)?;
        if source.contains("#{") {
            return Ok(Self::FirstWhere(formula));
        }
        match formula.evaluate(&|_| None)?.number()? {
            Number::Integer(index) => Ok(Self::Index(index)),
            Number::Double(_) => Err("an index is a whole number".into()),
        }
    }
}

fn closing_bracket(text: &str) -> Option<usize> {
    let mut in_quotes = false;
    text.find(|c| {
        in_quotes ^= c == '\'';
        c == ']' && !in_quotes
    })
}
