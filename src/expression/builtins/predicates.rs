//! The tests, as in `body.n is odd`.

use super::{Builtin, Call, Family, Outcome};
use crate::decimal::Decimal;
use crate::expression::compare::Comparison::{
    self, AtLeast, AtMost, Equal, Greater, In, Less, NotEqual,
};
use crate::expression::value::Value;
use crate::message::Kind;

const fn unary(name: &'static str, apply: fn(&Call<'_>) -> Outcome) -> Builtin {
    Builtin::new(name, &["value"], apply).strict(0)
}

const fn binary(name: &'static str, apply: fn(&Call<'_>) -> Outcome) -> Builtin {
    Builtin::new(name, &["value", "other"], apply).strict(0)
}

pub(super) const TESTS: &[Builtin] = &[
    unary("defined", |call| {
        is(call, |it| !matches!(it, Value::Missing))
    }),
    unary("undefined", |call| {
        is(call, |it| matches!(it, Value::Missing))
    }),
    unary("none", |call| is(call, Value::is_none)),
    unary("boolean", |call| is(call, |it| it.kind() == Kind::Bool)),
    unary("true", |call| {
        is(call, |it| it.kind() == Kind::Bool && it.is_true())
    }),
    unary("false", |call| {
        is(call, |it| it.kind() == Kind::Bool && !it.is_true())
    }),
    unary("number", |call| {
        is(call, |it| matches!(it.kind(), Kind::Number | Kind::Bool))
    }),
    unary("integer", |call| is(call, is_integer)),
    unary("int", |call| is(call, is_integer)),
    unary("float", |call| {
        is(call, |it| it.kind() == Kind::Number && !is_integer(it))
    }),
    unary("string", |call| is(call, |it| it.kind() == Kind::String)),
    unary("sequence", |call| is(call, |it| it.kind() == Kind::Array)),
    unary("mapping", |call| is(call, |it| it.kind() == Kind::Object)),
    unary("iterable", |call| {
        is(call, |it| !it.is_none() && it.items().is_ok())
    }),
    unary("odd", |call| leaves(call, &2.into(), 1)),
    unary("even", |call| leaves(call, &2.into(), 0)),
    binary("divisibleby", |call| {
        leaves(call, &call.get(1).to_number()?, 0)
    }),
    unary("lower", |call| {
        is_text(call, |it| minijinja::tests::is_lower(&it.into()))
    }),
    unary("upper", |call| {
        is_text(call, |it| minijinja::tests::is_upper(&it.into()))
    }),
    binary("startingwith", |call| {
        has_affix(call, |text, affix| text.starts_with(affix))
    }),
    binary("endingwith", |call| {
        has_affix(call, |text, affix| text.ends_with(affix))
    }),
    unary("filter", |call| {
        is_text(call, |name| Family::Filter.find(name).is_ok())
    }),
    unary("test", |call| {
        is_text(call, |name| Family::Test.find(name).is_ok())
    }),
    // Nothing is escaped on output, so no text is marked as exempt.
    unary("safe", |_| Ok(false.into())),
    unary("escaped", |_| Ok(false.into())),
    binary("sameas", same),
    binary("in", |call| compare(call, In)),
    binary("eq", |call| compare(call, Equal)),
    binary("equalto", |call| compare(call, Equal)),
    binary("==", |call| compare(call, Equal)),
    binary("ne", |call| compare(call, NotEqual)),
    binary("!=", |call| compare(call, NotEqual)),
    binary("lt", |call| compare(call, Less)),
    binary("lessthan", |call| compare(call, Less)),
    binary("<", |call| compare(call, Less)),
    binary("le", |call| compare(call, AtMost)),
    binary("<=", |call| compare(call, AtMost)),
    binary("gt", |call| compare(call, Greater)),
    binary("greaterthan", |call| compare(call, Greater)),
    binary(">", |call| compare(call, Greater)),
    binary("ge", |call| compare(call, AtLeast)),
    binary(">=", |call| compare(call, AtLeast)),
];

fn is(call: &Call<'_>, test: fn(&Value) -> bool) -> Outcome {
    Ok(test(call.get(0)).into())
}

fn is_text(call: &Call<'_>, test: fn(&str) -> bool) -> Outcome {
    Ok(call.get(0).as_text().is_some_and(|text| test(&text)).into())
}

/// A number that is written without a fraction or an exponent.
fn is_integer(value: &Value) -> bool {
    value.kind() == Kind::Number && !value.to_text().contains(['.', 'e', 'E'])
}

/// Whether dividing the subject leaves `remainder`. Text that spells a number is that number.
fn leaves(call: &Call<'_>, divisor: &Decimal, remainder: i32) -> Outcome {
    if !Decimal::is_spelled_by(&call.text(0)) {
        return Ok(false.into());
    }
    let left = call.get(0).to_number()?.modulo(divisor);
    Ok(
        (left.map_err(|cause| format!("`{}` {cause}", call.builtin.name))? == remainder.into())
            .into(),
    )
}

fn has_affix(call: &Call<'_>, has: fn(&str, &str) -> bool) -> Outcome {
    let both = call.optional(0).zip(call.optional(1));
    Ok(both
        .is_some_and(|(text, affix)| has(&text.to_text(), &affix.to_text()))
        .into())
}

fn compare(call: &Call<'_>, comparison: Comparison) -> Outcome {
    comparison
        .holds(call.get(0), call.get(1), call.budget())
        .map(Value::from)
}

fn same(call: &Call<'_>) -> Outcome {
    let (left, right) = (call.get(0), call.get(1));
    let is_alike = left.kind() == right.kind() && is_integer(left) == is_integer(right);
    Ok((is_alike && Equal.holds(left, right, call.budget())?).into())
}
