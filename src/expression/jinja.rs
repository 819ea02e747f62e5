//! Runs an expression in the Jinja interpreter.

use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, Rest, Value};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior};

use super::functions::{self, Patterns};
use super::scope::{Name, Scope};
use super::tokens::{Token, variables};
use super::value::{from_json, is_none, to_json};
use super::{CheckError, compare};
use crate::message::Json;
use crate::xml::Namespaces;

/// About a million operations, or 64 MiB of text built or searched.
const FUEL: u64 = 1 << 20;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.add_function(compare::FUNCTION, compare::chain);
    environment.add_test("none", |value: &Value| is_none(value));
    environment.add_filter("default", default);
    environment.add_filter("d", default);
    environment.add_filter("tojson", |value: &Value| {
        to_json(value).map(|json| json.to_string())
    });
    functions::add_to(&mut environment);
    environment
});

/// Jinja's `default`, for none as well as for a missing member.
fn default(state: &State<'_, '_>, value: &Value, rest: Rest<Value>) -> Result<Value, Error> {
    let value = if is_none(value) {
        &Value::UNDEFINED
    } else {
        value
    };
    minijinja::filters::default(state, value, rest)
}

type Compiled = minijinja::Expression<'static, 'static>;

pub(super) fn compile(source: &str) -> Result<Compiled, CheckError> {
    let compiled = ENVIRONMENT.compile_expression_owned(source.to_owned());
    compiled.map_err(|error| CheckError::new(format!("not an expression: {}", cause(&error))))
}

/// Whether there is a `"filter"` or a `"test"` of this name.
pub(super) fn has(what: &str, name: &str) -> bool {
    let answer = ENVIRONMENT.empty_state().perform_test(what, &[name.into()]);
    answer.unwrap_or(false)
}

/// The error without the place in a template that it would name.
pub(super) fn cause(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too much work".to_owned(),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    }
}

/// A compiled expression, with what it reads.
pub(super) struct Program {
    compiled: Compiled,
    reads: Vec<Name>,
    patterns: Arc<Patterns>,
}

impl Program {
    pub fn new(
        tokens: &[Token<'_>],
        names: &[Name],
        namespaces: &Namespaces,
    ) -> Result<Self, CheckError> {
        let mut source = String::new();
        compare::rewrite(tokens, &mut source);
        let compiled = compile(&source)?;
        let mut used = variables(tokens);
        if used.contains("jsonpath") || used.contains("xpath") {
            used.insert(Name::Body.as_str());
        }
        let reads = names.iter().filter(|name| used.contains(name.as_str()));
        Ok(Self {
            compiled,
            reads: reads.copied().collect(),
            patterns: Arc::new(Patterns::of(tokens, namespaces)?),
        })
    }

    pub fn is_constant(&self) -> bool {
        self.reads.is_empty()
    }

    pub fn value(&self, scope: Scope<'_>) -> Result<Json, String> {
        let variables = self.reads.iter().map(|&name| (name, scope.get(name)));
        let context = Value::from_object(Context {
            variables: variables.collect(),
            patterns: Arc::clone(&self.patterns),
        });
        let value = self.compiled.eval(context);
        (value.and_then(|value| to_json(&value))).map_err(|error| cause(&error))
    }
}

/// The variables of one evaluation.
#[derive(Debug)]
pub(super) struct Context {
    variables: Vec<(Name, Json)>,
    pub patterns: Arc<Patterns>,
}

impl Context {
    /// The name by which our functions reach the context. A flow cannot use it.
    const ITSELF: &str = "_context";

    pub fn of(state: &State<'_, '_>) -> Result<Arc<Self>, Error> {
        let context = state.lookup(Self::ITSELF);
        (context.and_then(|value| value.downcast_object()))
            .ok_or_else(|| ErrorKind::UndefinedError.into())
    }

    pub fn get(&self, wanted: &str) -> Option<&Json> {
        let mut variables = self.variables.iter();
        variables.find_map(|(name, value)| (name.as_str() == wanted).then_some(value))
    }
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if name == Self::ITSELF {
            return Some(Value::from_dyn_object(Arc::clone(self)));
        }
        self.get(name).cloned().map(from_json)
    }
}

/// What `tokens` say, if they are one quoted string.
pub(super) fn string_literal(tokens: &[Token<'_>]) -> Option<String> {
    let [token] = tokens else { return None };
    let compiled = compile(token.is_string().then_some(token.text)?).ok()?;
    Some(compiled.eval(()).ok()?.as_str()?.to_owned())
}
