//! The functions, filters and tests that an expression can use.
//!
//! The filters and tests are MiniJinja's, by name and by arguments. They are written again here
//! because MiniJinja's own work on doubles, and turn a missing value into `""` or 0.

mod documents;
mod each;
mod functions;
mod lists;
mod numbers;
mod predicates;
mod prepare;
mod printf;
mod sorting;
mod text;

use std::borrow::Cow;
use std::sync::Arc;

use fancy_regex::Regex;
pub(super) use prepare::{Prepared, prepare};

use super::budget::Budget;
use super::tree::Context;
use super::value::Value;
use super::{Cause, CheckError, did_you_mean};
use crate::untrusted_regex;

type Outcome = Result<Value, Cause>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Function,
    Filter,
    Test,
}

impl Family {
    fn all(self) -> impl Iterator<Item = &'static Builtin> {
        let tables: &[&[Builtin]] = match self {
            Self::Function => &[functions::FUNCTIONS],
            Self::Filter => &[
                numbers::FILTERS,
                text::FILTERS,
                lists::FILTERS,
                sorting::FILTERS,
                each::FILTERS,
            ],
            Self::Test => &[predicates::TESTS],
        };
        tables.iter().copied().flatten()
    }

    pub fn find(self, name: &str) -> Result<&'static Builtin, CheckError> {
        self.all()
            .find(|builtin| builtin.name == name)
            .ok_or_else(|| {
                let names: Vec<_> = self.all().map(|builtin| builtin.name).collect();
                let (family, all) = match self {
                    Self::Function => (
                        "function",
                        Some(format!("the functions are {}", names.join(", "))),
                    ),
                    Self::Filter => ("filter", None),
                    Self::Test => ("test", None),
                };
                CheckError {
                    cause: format!("unknown {family} `{name:.60}`"),
                    help: did_you_mean(name, names).or(all),
                }
            })
    }
}

pub(super) struct Builtin {
    pub name: &'static str,
    /// The subject of a filter or a test is the first.
    parameters: &'static [&'static str],
    /// How many of them must be given.
    required: usize,
    /// Whether it takes further arguments, by place or by any name.
    is_variadic: bool,
    /// If one of this many first arguments is none, so is the result.
    strict: usize,
    apply: fn(&Call<'_>) -> Outcome,
}

impl Builtin {
    /// One that needs all its parameters, and gives none if any of them is none.
    const fn new(
        name: &'static str,
        parameters: &'static [&'static str],
        apply: fn(&Call<'_>) -> Outcome,
    ) -> Self {
        Self {
            name,
            parameters,
            required: parameters.len(),
            is_variadic: false,
            strict: parameters.len(),
            apply,
        }
    }

    const fn required(self, required: usize) -> Self {
        Self { required, ..self }
    }

    const fn strict(self, strict: usize) -> Self {
        Self { strict, ..self }
    }

    const fn variadic(self) -> Self {
        Self {
            is_variadic: true,
            ..self
        }
    }

    /// Checks that so many arguments by place, and these by name, fit the parameters.
    fn check<'a>(
        &self,
        positional: usize,
        named: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Cause> {
        let unfilled = self.parameters.get(positional..).unwrap_or_default();
        let stray = named
            .clone()
            .find(|name| !self.is_variadic && !unfilled.contains(name));
        let mut needed = self.parameters.iter().take(self.required).skip(positional);
        let fault = if let Some(name) = stray {
            format!("unexpected argument `{name:.60}`")
        } else if (positional > self.parameters.len() && !self.is_variadic)
            || needed.any(|name| named.clone().all(|given| given != *name))
        {
            "wrong number of arguments".to_owned()
        } else {
            return Ok(());
        };
        Err(match self.parameters {
            ["value"] => format!("{fault}: `{}` takes none", self.name),
            ["value", rest @ ..] | rest => {
                format!("{fault}: write `{}({})`", self.name, rest.join(", "))
            }
        })
    }

    pub fn call(
        &'static self,
        context: &Context<'_>,
        arguments: Arguments,
        prepared: &Prepared,
    ) -> Outcome {
        let names = arguments.named.iter().map(|(name, _)| &**name);
        self.check(arguments.positional.len(), names)?;
        let call = Call {
            builtin: self,
            context,
            arguments,
            prepared,
        };
        if (0..self.strict)
            .filter_map(|index| call.given(index))
            .any(Value::is_none)
        {
            return Ok(Value::NULL);
        }
        (self.apply)(&call)
    }
}

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub positional: Vec<Value>,
    pub named: Vec<(Arc<str>, Value)>,
}

/// What a builtin is given.
struct Call<'a> {
    builtin: &'static Builtin,
    context: &'a Context<'a>,
    arguments: Arguments,
    prepared: &'a Prepared,
}

impl Call<'_> {
    fn budget(&self) -> &Budget {
        &self.context.budget
    }

    fn named(&self, name: &str) -> Option<&Value> {
        let mut named = self.arguments.named.iter();
        named.find_map(|(given, value)| (**given == *name).then_some(value))
    }

    /// The argument for the parameter at `index`, whether it came by place or by name.
    fn given(&self, index: usize) -> Option<&Value> {
        let by_name = || self.named(self.builtin.parameters.get(index)?);
        self.arguments.positional.get(index).or_else(by_name)
    }

    /// The same, unless it is none.
    fn optional(&self, index: usize) -> Option<&Value> {
        self.given(index).filter(|value| !value.is_none())
    }

    fn get(&self, index: usize) -> &Value {
        self.given(index).unwrap_or(&Value::Missing)
    }

    fn text(&self, index: usize) -> Cow<'_, str> {
        self.get(index).to_text()
    }

    /// The regex that is its second argument. One that comes from a message is paid for, and the
    /// number is the most steps that a further search of so many bytes takes.
    fn regex(&self, bytes: usize) -> Result<(Cow<'_, Regex>, usize), Cause> {
        if let Prepared::Regex(regex) = self.prepared {
            return Ok((Cow::Borrowed(regex), 0));
        }
        let compiled = untrusted_regex::compile(&self.text(1), bytes);
        let (regex, steps) = compiled.map_err(|cause| cause.to_string())?;
        self.budget().spend(steps)?;
        Ok((Cow::Owned(regex), steps))
    }

    fn whole(&self, index: usize) -> Result<Option<i64>, Cause> {
        self.optional(index).map(Value::to_whole).transpose()
    }

    /// The arguments by place, from `index` on.
    fn rest(&self, index: usize) -> &[Value] {
        self.arguments.positional.get(index..).unwrap_or_default()
    }

    fn new_text(&self, text: &str) -> Outcome {
        Value::text(text, self.budget())
    }

    fn new_list(&self, items: impl IntoIterator<Item = Value>) -> Outcome {
        Value::list(items.into_iter().map(Ok), self.budget())
    }

    /// What `item` has at a path such as `price.net` or `lines.0`, or else `item` if there is no path.
    fn attribute(&self, item: &Value, path: Option<&Value>) -> Outcome {
        self.budget().spend_on_items(1)?;
        let Some(path) = path else {
            return Ok(item.clone());
        };
        self.budget().spend(path.size())?;
        let path = path.to_text();
        if let Prepared::Attributes(attributes) = self.prepared {
            let unseen = attributes
                .iter()
                .filter(|it| !it.usage.is_found() && it.name == path);
            unseen.for_each(|attribute| attribute.note(item));
        }
        Ok(path
            .split('.')
            .fold(item.clone(), |of, key| of.attribute(key)))
    }
}
