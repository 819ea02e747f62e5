//! One key and its value, read as each type that options take.

use std::fmt::Display;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeString, DeValue};

use super::{Problem, Reading, Table, suggest};
use crate::expression::{CheckError, Expression};
use crate::message::{Json, Kind};
use crate::xml::XPath;

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub key: &'a Spanned<DeString<'a>>,
    pub value: &'a Spanned<DeValue<'a>>,
    pub reading: &'a Reading,
}

/// How long a timer runs.
#[derive(Clone)]
pub(crate) enum Span {
    Fixed(Duration),
    Of(Expression),
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // humantime reads `M` as months, where minutes are far more likely to be meant.
    humantime::parse_duration(text)
        .ok()
        .filter(|_| !text.contains('M'))
}

impl<'a> Setting<'a> {
    pub fn name(self) -> &'a str {
        self.key.get_ref()
    }

    /// Notes an error that points at the value, and gives no value.
    pub fn error<T>(self, message: impl ToString, help: impl Into<Option<String>>) -> Option<T> {
        let problem = Problem::error(self.value.span(), message);
        self.reading.note(problem.help(help));
        None
    }

    pub fn key_error(self, message: impl ToString, help: impl Into<Option<String>>) {
        let problem = Problem::error(self.key.span(), message);
        self.reading.note(problem.help(help));
    }

    pub fn warn(self, message: impl ToString) {
        (self.reading).note(Problem::warning(self.key.span(), message));
    }

    /// Notes that the value is not `wanted`, such as "a string".
    pub fn must_be<T>(self, wanted: &str) -> Option<T> {
        self.error(format!("`{}` must be {wanted}", self.name()), None)
    }

    /// What `parse` makes of a string.
    pub fn parsed<T, E: Display>(self, parse: impl FnOnce(&'a str) -> Result<T, E>) -> Option<T> {
        let refuse = |cause| self.error(format!("`{}`: {cause}", self.name()), None);
        parse(self.text()?).map_or_else(refuse, Some)
    }

    /// The string, if it is one. Nothing is noted if it is not.
    pub fn as_text(self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub fn text(self) -> Option<&'a str> {
        self.as_text().or_else(|| self.must_be("a string"))
    }

    pub fn boolean(self) -> Option<bool> {
        let value = self.value.get_ref().as_bool();
        value.or_else(|| self.must_be("true or false"))
    }

    /// What the one of `choices` that the string names stands for.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| *name == text);
        chosen.map(|(_, value)| *value).or_else(|| {
            let help = suggest(text, choices.iter().map(|(name, _)| *name));
            self.error(format!("unknown {} `{text}`", self.name()), help)
        })
    }

    /// A string, number or boolean as JSON. Nothing is noted if it is something else.
    pub fn as_scalar(self) -> Option<Json> {
        match self.value.get_ref() {
            DeValue::String(text) => Some(Json::string(text)),
            DeValue::Boolean(truth) => Some((*truth).into()),
            DeValue::Float(number) => number.as_str().trim_start_matches('+').parse().ok(),
            DeValue::Integer(number) => Some(
                i128::from_str_radix(number.as_str(), number.radix())
                    .ok()?
                    .into(),
            ),
            _ => None,
        }
    }

    pub fn count(self) -> Option<u64> {
        let count = self.as_scalar().and_then(|value| value.to_count());
        (count.filter(|count| *count > 0)).or_else(|| self.must_be("a positive whole number"))
    }

    pub fn index(self) -> Option<u64> {
        let index = self.as_scalar().and_then(|index| index.to_count());
        index.or_else(|| self.must_be("a whole number, 0 or more"))
    }

    /// A count of things that are held in memory.
    pub fn limit(self) -> Option<usize> {
        Some(self.count()?.try_into().unwrap_or(usize::MAX))
    }

    /// A limit on nesting. It cannot be raised, since the stack is sized for the default.
    pub fn depth(self) -> Option<usize> {
        (Some(self.limit()?).filter(|levels| *levels <= Json::MAX_DEPTH))
            .or_else(|| self.must_be(&format!("at most {}", Json::MAX_DEPTH)))
    }

    /// An XPath that selects nodes.
    pub fn nodes(self) -> Option<XPath> {
        let path = self.parsed(|path| XPath::new(path, &self.reading.namespaces.borrow()))?;
        (Some(path).filter(XPath::selects_nodes))
            .or_else(|| self.must_be("an XPath that selects nodes, and this computes a value"))
    }

    pub fn duration(self) -> Option<Duration> {
        let duration = self.duration_or_zero()?;
        if duration.is_zero() {
            return self.must_be("longer than zero");
        }
        Some(duration)
    }

    /// A duration that may be zero, or `forever`, which is [`Duration::MAX`].
    pub fn lifetime(self) -> Option<Duration> {
        match self.as_text() {
            Some("forever") => Some(Duration::MAX),
            _ => self.duration_or_zero(),
        }
    }

    /// A duration, or else an expression that takes one from a message.
    pub fn span(self) -> Option<Span> {
        let is_expression = self.as_text().is_some_and(|text| {
            let parsed = Expression::parse(text, &self.reading.namespaces.borrow());
            match parsed {
                _ if parse_duration(text).is_some() => false,
                Ok(expression) => expression.as_constant().is_none(),
                // Anything else is more likely a misspelt duration.
                Err(_) => {
                    text.contains(['(', '[', '|'])
                        || text.starts_with("body.")
                        || text.starts_with("headers.")
                }
            }
        });
        match is_expression {
            true => self.expression().map(Span::Of),
            false => self.duration().map(Span::Fixed),
        }
    }

    pub fn duration_or_zero(self) -> Option<Duration> {
        (self.as_text().and_then(parse_duration))
            .or_else(|| self.must_be(r#"a duration such as "250ms", "30s", "5m", "2h" or "7d""#))
    }

    /// An expression over a message. A TOML number or boolean stands for itself.
    pub fn expression(self) -> Option<Expression> {
        let namespaces = self.reading.namespaces.borrow();
        self.expression_by(|source| Expression::parse(source, &namespaces))
    }

    /// A positive whole number, or an expression that is to give one.
    pub fn size(self) -> Option<Expression> {
        let size = self.expression()?;
        match size.as_constant().map(Json::to_count) {
            Some(None | Some(0)) => self.must_be("a positive whole number, or an expression"),
            _ => Some(size),
        }
    }

    pub fn condition(self) -> Option<Expression> {
        self.as_condition(self.expression()?)
    }

    /// Refuses an expression that can never be true or false.
    pub fn as_condition(self, condition: Expression) -> Option<Expression> {
        match condition.as_constant().map(Json::kind) {
            None | Some(Kind::Bool | Kind::Null) => Some(condition),
            Some(kind) => self.must_be(&format!("a condition, and this is always {kind}")),
        }
    }

    pub fn expression_by(
        self,
        parse: impl FnOnce(&str) -> Result<Expression, CheckError>,
    ) -> Option<Expression> {
        let Some(source) = self.as_text() else {
            let constant = self.as_scalar().map(Expression::constant);
            return constant.or_else(|| self.must_be("an expression, in quotes"));
        };
        let refuse =
            |error: CheckError| self.error(format!("`{}`: {error}", self.name()), error.help);
        let mut expression = parse(source).map_or_else(refuse, Some)?;
        if self.reading.secrets.note_expression(self, source) {
            expression = expression.shown_as(self.name());
        }
        (self.reading.paths.borrow_mut()).extend_from_slice(expression.paths());
        Some(expression.with_years(self.reading.years.borrow().clone()))
    }

    pub fn table(self) -> Option<Table<'a>> {
        match self.value.get_ref() {
            DeValue::Table(table) => Some(Table::new(table, self.value.span(), self.reading)),
            _ => self.must_be("a table"),
        }
    }

    /// The entries of a table whose keys are the user's own.
    pub fn entries(self) -> Option<Vec<Self>> {
        self.table().map(Table::into_settings)
    }

    /// The elements, if it is a list. Nothing is noted if it is not.
    pub fn as_list(self) -> Option<Vec<Self>> {
        let elements = self.value.get_ref().as_array()?.iter();
        Some(elements.map(|value| Self { value, ..self }).collect())
    }
}
