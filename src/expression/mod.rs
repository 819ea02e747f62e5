//! Jinja expressions over a message.
//!
//! MiniJinja parses an expression. It is compiled once into a tree of our own, which is evaluated
//! on the message's own text, with exact decimal numbers and within a budget.

mod budget;
mod builtins;
mod compare;
mod compile;
mod error;
mod key;
mod operators;
mod path;
mod scope;
mod strftime;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod value;

use std::fmt;
use std::sync::Arc;

use crate::message::{Json, Kind};
use crate::xml::Namespaces;
use compile::{Compiler, Reads};
use error::Cause;
pub(crate) use error::did_you_mean;
pub use error::{CheckError, EvalError};
pub use key::{id_of, key_of, key_of_text};
pub use path::PathUsage;
use scope::Name;
pub use scope::{Folds, Scope};
pub use strftime::Years;
use tree::{Context, Node};
use value::Value;

/// A checked expression. Cloning one is cheap.
#[derive(Clone)]
pub struct Expression {
    source: Arc<str>,
    /// What errors call it, if its source may hold a secret.
    alias: Option<Arc<str>>,
    tree: Arc<Node>,
    reads: Arc<Reads>,
    years: Option<Arc<Years>>,
}

impl Expression {
    /// Checks an expression over a message. `namespaces` are the prefixes that `xpath` may use.
    pub fn parse(source: &str, namespaces: &Namespaces) -> Result<Self, CheckError> {
        Self::compile(source, Name::OF_A_MESSAGE, &[], namespaces)
    }

    /// Checks an expression over `count` and these `fields`, for [`Scope::of_folds`].
    pub fn parse_over_folds(source: &str, fields: &[&str]) -> Result<Self, CheckError> {
        Self::compile(source, Name::OF_FOLDS, fields, &Namespaces::default())
    }

    fn compile(
        source: &str,
        names: &[Name],
        folds: &[&str],
        namespaces: &Namespaces,
    ) -> Result<Self, CheckError> {
        let reads = Reads::default();
        let mut compiler = Compiler {
            source,
            names,
            folds,
            namespaces,
            reads,
        };
        let mut tree = compiler.node(&syntax::parse(source)?)?;
        if compiler.reads.names.is_empty() {
            let value = Context::new(Scope::EMPTY, None).value(&tree);
            tree = Node::Constant(Value::Json(value.map_err(CheckError::new)?.into_json()));
        }
        Ok(Self {
            source: source.into(),
            alias: None,
            tree: Arc::new(tree),
            reads: Arc::new(compiler.reads),
            years: None,
        })
    }

    /// An expression that always has this value.
    pub fn constant(value: Json) -> Self {
        Self {
            source: value.as_str().into(),
            alias: None,
            tree: Arc::new(Node::Constant(Value::Json(value))),
            reads: Arc::default(),
            years: None,
        }
    }

    /// The same expression, in which `parse_time` takes a missing year from `years`.
    pub fn with_years(self, years: Option<Arc<Years>>) -> Self {
        Self { years, ..self }
    }

    /// The same expression, which errors call `alias` and do not quote.
    pub(crate) fn shown_as(self, alias: &str) -> Self {
        let alias = Some(alias.into());
        Self { alias, ..self }
    }

    fn shown(&self) -> &Arc<str> {
        self.alias.as_ref().unwrap_or(&self.source)
    }

    /// The value, if it does not depend on the message.
    pub fn as_constant(&self) -> Option<&Json> {
        match &*self.tree {
            Node::Constant(Value::Json(value)) => Some(value),
            _ => None,
        }
    }

    /// The paths that it reads.
    pub fn paths(&self) -> &[Arc<PathUsage>] {
        &self.reads.paths
    }

    /// Text that is the same for two expressions if they differ only in spaces and quotes.
    pub fn normal_form(&self) -> String {
        syntax::normal_form(&self.source)
    }

    /// Whether its value can depend on when it is evaluated.
    pub(crate) fn reads_the_clock(&self) -> bool {
        self.reads.names.contains(&Name::Now)
    }

    /// The value. None is `null`.
    pub fn value(&self, scope: Scope<'_>) -> Result<Json, EvalError> {
        if let Node::Path(path) = &*self.tree {
            return Ok(path.find(scope).unwrap_or_default());
        }
        let value = Context::new(scope, self.years.as_deref()).json(&self.tree);
        value.map_err(|cause| self.error(cause))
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
            expression: Arc::clone(self.shown()),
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
        f.write_str(self.shown())
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(self.shown()).finish()
    }
}
