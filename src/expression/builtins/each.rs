//! Filters that apply a filter or a test to each item of a list.

use super::{Arguments, Builtin, Call, Family, Outcome, Prepared};
use crate::expression::Cause;
use crate::expression::value::Value;
use crate::message::Kind;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin::new("map", &["value"], map).variadic().strict(0),
    Builtin::new("pluck", &["value", "name"], pluck).variadic(),
    Builtin::new("select", &["value"], |call| select(call, None, true))
        .variadic()
        .strict(0),
    Builtin::new("reject", &["value"], |call| select(call, None, false))
        .variadic()
        .strict(0),
    Builtin::new("selectattr", &["value", "attribute"], |call| {
        select(call, call.given(1), true)
    })
    .variadic()
    .strict(0),
    Builtin::new("rejectattr", &["value", "attribute"], |call| {
        select(call, call.given(1), false)
    })
    .variadic()
    .strict(0),
];

/// `map('map', …)` recurses, and a message could supply the names.
const MAX_ARGUMENTS: usize = 32;

/// The filter or test that the argument at `index` names, with the arguments after it.
fn named_by<'a>(
    call: &'a Call<'_>,
    family: Family,
    index: usize,
) -> Result<Option<impl Fn(Value) -> Outcome + 'a>, Cause> {
    let [name, rest @ ..] = call.rest(index) else {
        return Ok(None);
    };
    let named = &call.arguments.named;
    if rest.len() + named.len() > MAX_ARGUMENTS {
        return Err(format!("`{}` has too many arguments", call.builtin.name));
    }
    let builtin = family.find(&name.to_text()).map_err(|error| error.cause)?;
    // The arguments are read again for each item.
    let cost = (rest.iter().chain(named.iter().map(|(_, value)| value)))
        .map(Value::size)
        .sum();
    Ok(Some(move |item| {
        call.budget().spend(cost)?;
        let arguments = Arguments {
            positional: [item].into_iter().chain(rest.iter().cloned()).collect(),
            named: named.clone(),
        };
        builtin.call(call.context, arguments, &Prepared::Nothing)
    }))
}

fn map(call: &Call<'_>) -> Outcome {
    let items = call.get(0).items()?;
    if let Some(filter) = named_by(call, Family::Filter, 1)? {
        return Value::list(items.map(filter), call.budget());
    }
    let (attribute, default) = (call.named("attribute"), call.named("default"));
    if attribute.is_none() || call.arguments.named.len() > 1 + usize::from(default.is_some()) {
        return Err("write `map('filter')` or `map(attribute='name', default=value)`".into());
    }
    let values = items.map(|item| {
        let value = call.attribute(&item, attribute)?;
        Ok(default
            .filter(|_| value.is_none())
            .cloned()
            .unwrap_or(value))
    });
    Value::list(values, call.budget())
}

/// Takes each named member in turn. Of a list it takes that of every item which has it.
fn pluck(call: &Call<'_>) -> Outcome {
    let mut value = call.get(0).clone();
    for name in std::iter::once(call.get(1))
        .chain(call.rest(2))
        .map(Value::to_text)
    {
        if value.kind() != Kind::Array {
            value = value.member(&name);
            continue;
        }
        call.budget().spend(value.size())?;
        let found = value.items()?.map(|item| item.member(&name));
        let list = Value::list(
            found.filter(|it| !matches!(it, Value::Missing)).map(Ok),
            call.budget(),
        )?;
        value = if list.length()? == 0 {
            Value::NULL
        } else {
            list
        };
    }
    Ok(value)
}

fn select(call: &Call<'_>, attribute: Option<&Value>, wanted: bool) -> Outcome {
    let test = named_by(call, Family::Test, 1 + usize::from(attribute.is_some()))?;
    let passes = |item: &Value| {
        let value = call.attribute(item, attribute)?;
        let verdict = match &test {
            Some(test) => test(value)?,
            None => value,
        };
        Ok(verdict.is_true() == wanted)
    };
    let kept = (call.get(0).items()?)
        .filter_map(|item| passes(&item).map(|it| it.then_some(item)).transpose());
    Value::list(kept, call.budget())
}
