//! Typed access to the file's values that reports problems as it goes, so that all are found at once.

use std::cell::RefCell;
use std::ops::Range;
use std::str::FromStr;

use super::document::{Member, Shape, Value};
use super::problem::{Problem, Severity};
use crate::rules::text::quoted;
use crate::zone::Zone;

pub(super) struct Report {
    pub zone: Zone,
    line_ends: Vec<usize>,
    problems: RefCell<Vec<Problem>>,
}

impl Report {
    pub fn new(source: &str, zone: Zone) -> Self {
        Self {
            zone,
            line_ends: source.match_indices('\n').map(|(at, _)| at).collect(),
            problems: RefCell::default(),
        }
    }

    pub fn add(
        &self,
        severity: Severity,
        rule: Option<&str>,
        property: Option<&str>,
        span: Range<usize>,
        message: String,
    ) {
        self.problems.borrow_mut().push(Problem {
            severity,
            message,
            rule: rule.map(str::to_owned),
            property: property.map(str::to_owned),
            line: 1 + self.line_ends.partition_point(|end| *end < span.start),
            span,
        });
    }

    pub fn into_problems(self) -> Vec<Problem> {
        let mut problems = self.problems.into_inner();
        problems.sort_by_key(|problem| problem.span.start);
        problems
    }
}

/// A value, with the rule and the property that it belongs to.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub report: &'a Report,
    pub rule: Option<&'a str>,
    pub property: Option<&'a str>,
    pub value: &'a Value,
}

impl<'a> Item<'a> {
    /// Reports an error, and gives the `None` that stands for the value from there on.
    pub fn error<T>(self, message: impl Into<String>) -> Option<T> {
        self.report(Severity::Error, message.into());
        None
    }

    pub fn warn(self, message: impl Into<String>) {
        self.report(Severity::Warning, message.into());
    }

    fn report(self, severity: Severity, message: String) {
        let Range { start, end } = self.value.span;
        // A whole rule would be too much to underline.
        let end = if matches!(self.value.shape, Shape::List(_) | Shape::Map(_)) {
            start + 1
        } else {
            end
        };
        self.report
            .add(severity, self.rule, self.property, start..end, message);
    }

    pub fn text(self) -> Option<&'a str> {
        match &self.value.shape {
            Shape::Text(text) => Some(text),
            _ => self.error("must be text"),
        }
    }

    /// Compiles the text, and reports why if it cannot.
    pub fn compile<T>(self, compile: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        compile(self.text()?).map_or_else(|why| self.error(why), Some)
    }

    pub fn integer<T: FromStr>(self) -> Option<T> {
        self.compile(|text| {
            text.parse()
                .map_err(|_| format!("{} is not a whole number, or is too large", quoted(text)))
        })
    }

    pub fn boolean(self) -> bool {
        let text = self.text().unwrap_or("false");
        if !["true", "false"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
        {
            self.warn(format!("{} counts as false", quoted(text)));
        }
        text.eq_ignore_ascii_case("true")
    }

    pub fn is_list(self) -> bool {
        matches!(self.value.shape, Shape::List(_))
    }

    /// Null, or empty text.
    pub fn is_blank(self) -> bool {
        match &self.value.shape {
            Shape::Text(text) => text.is_empty(),
            shape => matches!(shape, Shape::Null),
        }
    }

    pub fn list(self) -> Vec<Self> {
        match &self.value.shape {
            Shape::List(values) => values.iter().map(|value| Self { value, ..self }).collect(),
            _ => self.error("must be a list").unwrap_or_default(),
        }
    }

    /// The elements of a list, or else this value alone.
    pub fn one_or_more(self) -> Vec<Self> {
        if self.is_list() {
            self.list()
        } else {
            vec![self]
        }
    }

    pub fn map(self) -> Option<Map<'a>> {
        match &self.value.shape {
            Shape::Map(members) => Some(Map {
                item: self,
                members,
                asked: RefCell::default(),
            }),
            _ => self.error("must be an object"),
        }
    }
}

/// An object that remembers which names were asked for, to warn of the others.
pub(super) struct Map<'a> {
    pub item: Item<'a>,
    members: &'a [Member],
    asked: RefCell<Vec<&'a str>>,
}

impl<'a> Map<'a> {
    pub fn members(&self) -> impl Iterator<Item = (&'a str, Item<'a>)> + use<'a> {
        let parent = self.item;
        self.members.iter().map(move |member| {
            (
                &*member.name,
                Item {
                    property: Some(&member.name),
                    value: &member.value,
                    ..parent
                },
            )
        })
    }

    pub fn get(&self, name: &'a str) -> Option<Item<'a>> {
        self.asked.borrow_mut().push(name);
        self.members()
            .find(|(known, _)| *known == name)
            .map(|(_, item)| item)
    }

    /// A property that is there and is not empty text.
    pub fn filled(&self, name: &'a str) -> Option<Item<'a>> {
        self.get(name).filter(|item| !item.is_blank())
    }

    pub fn required(&self, name: &'a str) -> Option<Item<'a>> {
        self.filled(name).or_else(|| {
            Item {
                property: Some(name),
                ..self.item
            }
            .error("is required")
        })
    }

    /// Warns of each of `names` that is there and that nothing has asked for.
    pub fn unused(&self, names: &[&'a str], why: &str) {
        for name in names {
            let asked = self.asked.borrow().contains(name);
            if let Some(item) = self.filled(name).filter(|_| !asked) {
                item.warn(format!("has no effect {why}"));
            }
        }
    }

    pub fn warn_of_unknown(&self) {
        let asked = self.asked.borrow();
        for member in self
            .members
            .iter()
            .filter(|member| !asked.contains(&&*member.name))
        {
            let distance = |known: &str| {
                strsim::damerau_levenshtein(&known.to_lowercase(), &member.name.to_lowercase())
            };
            let nearest = asked
                .iter()
                .min_by_key(|known| distance(known))
                .filter(|known| distance(known) <= 2);
            let hint = nearest
                .map(|known| format!("; did you mean {known}?"))
                .unwrap_or_default();
            let message = format!("is unknown, and is ignored{hint}");
            self.item.report.add(
                Severity::Warning,
                self.item.rule,
                Some(&member.name),
                member.name_span.clone(),
                message,
            );
        }
    }
}
