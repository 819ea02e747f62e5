//! Filters that take lists and objects apart, and put them together.

use super::{Builtin, Call, Outcome};
use crate::expression::Cause;
use crate::expression::value::Value;
use crate::message::Kind;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin::new("default", &["value", "default_value", "boolean"], default)
        .required(1)
        .strict(0),
    Builtin::new("d", &["value", "default_value", "boolean"], default)
        .required(1)
        .strict(0),
    Builtin::new("bool", &["value"], |call| Ok(call.get(0).is_true().into())).strict(0),
    Builtin::new("length", &["value"], length).strict(0),
    Builtin::new("count", &["value"], length).strict(0),
    Builtin::new("attr", &["value", "name"], |call| {
        Ok(call.get(0).item(call.get(1)))
    })
    .strict(0),
    Builtin::new("first", &["value"], |call| {
        Ok(call.get(0).items()?.next().unwrap_or_default())
    })
    .strict(0),
    Builtin::new("last", &["value"], |call| {
        Ok(call.get(0).items()?.last().unwrap_or_default())
    })
    .strict(0),
    Builtin::new("list", &["value"], |call| {
        call.new_list(call.get(0).items()?)
    })
    .strict(0),
    Builtin::new("items", &["value"], |call| {
        pairs(call, call.get(0).members()?)
    })
    .strict(0),
    Builtin::new("reverse", &["value"], reverse),
    Builtin::new("batch", &["value", "count", "fill_with"], batch)
        .required(2)
        .strict(0),
    Builtin::new("slice", &["value", "count", "fill_with"], slice)
        .required(2)
        .strict(0),
    Builtin::new("chain", &["value"], chain)
        .variadic()
        .strict(0),
    Builtin::new("zip", &["value"], zip).variadic().strict(0),
];

fn default(call: &Call<'_>) -> Outcome {
    let kept = call
        .optional(0)
        .filter(|value| value.is_true() || !call.get(2).is_true());
    kept.or(call.given(1))
        .cloned()
        .map_or_else(|| call.new_text(""), Ok)
}

fn length(call: &Call<'_>) -> Outcome {
    Ok(Value::Number(call.get(0).length()?.into()))
}

pub(super) fn pairs(call: &Call<'_>, members: impl Iterator<Item = (Value, Value)>) -> Outcome {
    Value::list(
        members.map(|(name, value)| call.new_list([name, value])),
        call.budget(),
    )
}

fn reverse(call: &Call<'_>) -> Outcome {
    match call.get(0).as_text() {
        Some(text) => call.new_text(&text.chars().rev().collect::<String>()),
        None => call.new_list(call.get(0).to_vec(call.budget())?.into_iter().rev()),
    }
}

fn count(call: &Call<'_>) -> Result<usize, Cause> {
    let count = usize::try_from(call.get(1).to_whole()?)
        .ok()
        .filter(|count| *count > 0);
    count.ok_or_else(|| format!("the count of `{}` must be positive", call.builtin.name))
}

/// `items`, filled up to `length` if the call gives something to fill with.
fn filled(call: &Call<'_>, items: &[Value], length: usize) -> Outcome {
    let filling = call.optional(2).into_iter().cycle();
    call.new_list(items.iter().chain(filling).take(length).cloned())
}

/// Lists of `count` items each.
fn batch(call: &Call<'_>) -> Outcome {
    let (items, count) = (call.get(0).to_vec(call.budget())?, count(call)?);
    Value::list(
        items.chunks(count).map(|chunk| filled(call, chunk, count)),
        call.budget(),
    )
}

/// `count` lists, the longer ones first.
fn slice(call: &Call<'_>) -> Outcome {
    let (items, count) = (call.get(0).to_vec(call.budget())?, count(call)?);
    let (shorter, longer_ones) = (items.len() / count, items.len() % count);
    let start = |index: usize| index * shorter + index.min(longer_ones);
    let slices =
        (0..count).map(|index| filled(call, &items[start(index)..start(index + 1)], shorter + 1));
    Value::list(slices, call.budget())
}

fn chain(call: &Call<'_>) -> Outcome {
    let all = call.rest(0);
    if all.iter().all(|value| value.kind() == Kind::Object) {
        let members: Result<Vec<_>, _> = all.iter().map(Value::members).collect();
        return Value::object(members?.into_iter().flatten(), call.budget());
    }
    let items: Result<Vec<_>, _> = all.iter().map(Value::items).collect();
    call.new_list(items?.into_iter().flatten())
}

fn zip(call: &Call<'_>) -> Outcome {
    let mut all: Vec<_> = call
        .rest(0)
        .iter()
        .map(Value::items)
        .collect::<Result<_, _>>()?;
    let rows = std::iter::from_fn(|| {
        all.iter_mut()
            .map(Iterator::next)
            .collect::<Option<Vec<_>>>()
    });
    Value::list(rows.map(|row| call.new_list(row)), call.budget())
}
