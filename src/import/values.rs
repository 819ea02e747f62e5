//! Attribute values as option values. One that cannot be translated never becomes a default.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use toml::Value;

use super::Note;
use super::element::{Attribute, Element};
use super::mule::dataweave;
use super::text::pattern;
use super::walk::Importer;
use crate::expression::Expression;
use crate::xml::Namespaces;

/// No expression, path, number or duration, so `check` refuses any option that holds it.
pub(super) const UNTRANSLATED: &str = "<untranslated>";
pub(super) const UNSET_PROPERTY: &str =
    "uses a property that is not set; import its `.properties` file too";

/// Each unit, the one that a flow writes for it, and its length in nanoseconds.
const UNITS: [(&str, &str, i128); 7] = [
    ("NANOSECONDS", "ms", 1),
    ("MICROSECONDS", "ms", 1_000),
    ("MILLISECONDS", "ms", MILLISECOND),
    ("SECONDS", "s", 1_000 * MILLISECOND),
    ("MINUTES", "m", 60_000 * MILLISECOND),
    ("HOURS", "h", 3_600_000 * MILLISECOND),
    ("DAYS", "d", 86_400_000 * MILLISECOND),
];
const MILLISECOND: i128 = 1_000_000;

static PROPERTY: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{([^}]*)\}"));

/// Numbers with a meaning of their own, such as -1, and the option's value for each, if any.
pub(super) type Special = [(i64, Option<&'static str>)];
pub(super) const EVICTION: &Special = &[(-1, Some("forever")), (0, Some("0s"))];
pub(super) const UNLIMITED: &Special = &[(-1, None)];
pub(super) const UNLIMITED_OR_ZERO: &Special = &[(-1, None), (0, None)];

impl Importer<'_> {
    /// The flow's prefixes so far.
    pub fn namespaces(&self) -> Namespaces {
        Namespaces::from_iter(&self.graph.namespaces)
    }

    /// Whether a translation is within the limits of an expression.
    pub fn is_valid(&self, expression: &str) -> bool {
        Expression::parse(expression, &self.namespaces()).is_ok()
    }

    /// The translation of an attribute, unless `check` would refuse it.
    pub fn checked(&mut self, attribute: &Attribute, expression: String) -> Value {
        match Expression::parse(&expression, &self.namespaces()) {
            Ok(_) => expression.into(),
            Err(cause) => self.block(attribute.line, format!("{attribute}: {cause}")),
        }
    }

    pub fn note(&mut self, line: usize, message: impl AsRef<str>) {
        self.notes.push(Note::new(line, message));
    }

    /// Notes why an option has no value, and gives what to write for it.
    pub fn block(&mut self, line: usize, message: impl AsRef<str>) -> Value {
        let message = format!("{}; replace {UNTRANSLATED} in the flow", message.as_ref());
        self.notes.push(Note {
            blocking: true,
            ..Note::new(line, message)
        });
        UNTRANSLATED.into()
    }

    pub fn refuse(&mut self, attribute: &Attribute, why: &str) -> Value {
        let why = if !self.outline.is_mule || self.resolve(attribute).is_some() {
            why
        } else {
            UNSET_PROPERTY
        };
        self.block(attribute.line, format!("{attribute} {why}"))
    }

    pub fn missing(&mut self, element: &Element, name: &str) -> Value {
        self.block(element.line, format!("{element} has no {name}"))
    }

    /// The value with the file's `${properties}` filled in; none if one is set elsewhere.
    pub fn resolve(&self, attribute: &Attribute) -> Option<String> {
        let text = PROPERTY.replace_all(&attribute.value, |found: &Captures| {
            self.outline
                .properties
                .get(&found[1])
                .map_or(&found[0], |value| value)
                .to_owned()
        });
        (!PROPERTY.is_match(&text)).then(|| text.into_owned())
    }

    pub fn number(&self, attribute: &Attribute) -> Option<i64> {
        dataweave::body(&self.resolve(attribute)?)?.parse().ok()
    }

    pub fn flag(&mut self, element: &Element, name: &str, default: bool) -> bool {
        let Some(attribute) = element.take(name) else {
            return default;
        };
        let flag = self
            .resolve(attribute)
            .and_then(|text| text.trim().to_lowercase().parse().ok());
        flag.unwrap_or_else(|| {
            self.note(
                attribute.line,
                format!("{attribute} is neither true nor false, and is taken as {default}"),
            );
            default
        })
    }

    pub fn count(&mut self, attribute: &Attribute, special: &Special) -> Option<Value> {
        let number = self.number(attribute);
        match (
            number,
            special.iter().find(|(special, _)| Some(*special) == number),
        ) {
            (_, Some((_, meaning))) => meaning.map(Value::from),
            (Some(count @ 1..), _) => Some(count.into()),
            _ => Some(self.refuse(attribute, "is not a positive whole number")),
        }
    }

    /// The attribute `name`, in the unit that `<name>Unit` gives, or in seconds.
    pub fn duration(&mut self, element: &Element, name: &str, special: &Special) -> Option<Value> {
        let unit = element.take(&format!("{name}Unit"));
        let attribute = element.take(name)?;
        match self.count(attribute, special)? {
            Value::Integer(amount) => Some(self.in_unit(attribute, amount, unit)),
            other => Some(other),
        }
    }

    pub fn in_unit(
        &mut self,
        attribute: &Attribute,
        amount: i64,
        unit: Option<&Attribute>,
    ) -> Value {
        let name = unit.map_or(Some("SECONDS".to_owned()), |unit| self.resolve(unit));
        let Some((_, suffix, length)) = UNITS
            .iter()
            .find(|(known, ..)| Some(*known) == name.as_deref())
        else {
            return self.refuse(unit.unwrap_or(attribute), "is not a time unit");
        };
        let nanoseconds = i128::from(amount) * length;
        if nanoseconds / MILLISECOND > i64::MAX.into() {
            return self.refuse(attribute, "is too long a time");
        }
        if nanoseconds % MILLISECOND != 0 {
            self.note(
                attribute.line,
                format!("{attribute} is rounded up to whole milliseconds"),
            );
        }
        let length = MILLISECOND.max(*length);
        format!("{}{suffix}", (nanoseconds + length - 1) / length).into()
    }
}
