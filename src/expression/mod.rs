//! Jinja expressions over a message.
//!
//! Paths, literals and simple comparisons are resolved on the message's own text. Only the rest
//! runs in the Jinja interpreter.

mod check;
mod compare;
mod functions;
mod jinja;
mod key;
mod plan;
mod scope;
mod strftime;
#[cfg(test)]
mod tests;
mod tokens;
mod value;

use std::fmt;
use std::sync::Arc;

use crate::message::{Json, Kind};
use crate::xml::Namespaces;
pub(crate) use check::did_you_mean;
pub use key::{id_of, key_of, key_of_text};
use plan::Plan;
use scope::Name;
pub use scope::Scope;

/// A checked expression. Cloning one is cheap.
#[derive(Clone)]
pub struct Expression {
    source: Arc<str>,
    plan: Arc<Plan>,
    /// The folds that it is known not to read.
    unread_fields: Arc<[String]>,
}

/// Why some text is not an [`Expression`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct CheckError {
    /// What is wrong.
    pub cause: String,
    /// What may have been meant.
    pub help: Option<String>,
}

impl CheckError {
    fn new(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self { cause, help: None }
    }
}

/// Why an [`Expression`] has no usable value for one message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{expression}`: {cause}")]
pub struct EvalError {
    /// The expression, as written.
    pub expression: Arc<str>,
    /// What went wrong.
    pub cause: String,
}

impl Expression {
    /// Checks an expression over a message. `namespaces` are the prefixes that `xpath` may use.
    pub fn parse(source: &str, namespaces: &Namespaces) -> Result<Self, CheckError> {
        Self::parse_over(source, Name::OF_A_MESSAGE, namespaces)
    }

    /// Checks an expression over `count` and these `fields`, for [`Scope::of_folds`].
    pub fn parse_over_folds(source: &str, fields: &[&str]) -> Result<Self, CheckError> {
        let expression = Self::parse_over(source, Name::OF_FOLDS, &Namespaces::default())?;
        let unread_fields = check::unread_fields(&tokens::parse(source)?, fields)?.into();
        Ok(Self {
            unread_fields,
            ..expression
        })
    }

    /// Whether [`Scope::of_folds`] has to be given this field.
    pub(crate) fn reads_field(&self, name: &str) -> bool {
        self.unread_fields.iter().all(|unread| unread != name)
    }

    /// Whether its value can depend on when it is evaluated.
    #[cfg(feature = "cluster")]
    pub(crate) fn reads_the_clock(&self) -> bool {
        let tokens = tokens::parse(&self.source).unwrap_or_default();
        tokens::variables(&tokens).contains(Name::Now.as_str())
    }

    fn parse_over(
        source: &str,
        names: &'static [Name],
        namespaces: &Namespaces,
    ) -> Result<Self, CheckError> {
        let tokens = tokens::parse(source)?;
        check::names(source, &tokens, names)?;
        check::calls(&tokens)?;
        Ok(Self {
            source: source.into(),
            plan: Arc::new(Plan::new(&tokens, names, namespaces)?),
            unread_fields: Arc::default(),
        })
    }

    /// An expression that always has this value.
    pub fn constant(value: Json) -> Self {
        Self {
            source: value.as_str().into(),
            plan: Arc::new(Plan::Constant(value)),
            unread_fields: Arc::default(),
        }
    }

    /// The value, if it does not depend on the message.
    pub fn as_constant(&self) -> Option<&Json> {
        self.plan.as_constant()
    }

    /// The value. None is `null`.
    pub fn value(&self, scope: Scope<'_>) -> Result<Json, EvalError> {
        self.plan.value(scope).map_err(|cause| self.error(cause))
    }

    /// The value, unless it is none.
    pub fn optional(&self, scope: Scope<'_>) -> Result<Option<Json>, EvalError> {
        Ok(Some(self.value(scope)?).filter(|value| !value.is_null()))
    }

    /// The value as a condition: none is false, and anything else but a boolean is an error.
    pub fn holds(&self, scope: Scope<'_>) -> Result<bool, EvalError> {
        let value = self.value(scope)?;
        match value.kind() {
            Kind::Null | Kind::Bool => Ok(value.as_bool() == Some(true)),
            kind => Err(self.error(format!("a condition must be true or false, not {kind}"))),
        }
    }

    /// The value as a key, unless it is missing: see [`key_of`].
    pub fn key(&self, scope: Scope<'_>) -> Result<Option<String>, EvalError> {
        Ok(key_of(&self.value(scope)?))
    }

    /// The value as an id, unless it is missing: see [`id_of`].
    pub fn id(&self, scope: Scope<'_>) -> Result<Option<Arc<str>>, EvalError> {
        Ok(id_of(&self.value(scope)?))
    }

    /// An error about this expression's value.
    pub fn error(&self, cause: impl ToString) -> EvalError {
        EvalError {
            expression: Arc::clone(&self.source),
            cause: cause.to_string(),
        }
    }
}

/// Always none.
impl Default for Expression {
    fn default() -> Self {
        Self::constant(Json::NULL)
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source).finish()
    }
}
