//! Filters that give numbers.

use super::{Builtin, Call, Outcome};
use crate::decimal::{Decimal, NumberError, Rounding};
use crate::expression::Cause;
use crate::expression::operators::Operator;
use crate::expression::value::Value;
use crate::message::Kind;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin::new("number", &["value", "default"], number)
        .required(1)
        .strict(0),
    Builtin::new("float", &["value", "default"], number)
        .required(1)
        .strict(0),
    Builtin::new("int", &["value", "default", "base"], int)
        .required(1)
        .strict(0),
    Builtin::new("abs", &["value"], |call| {
        result(call.get(0).to_number()?.abs().checked())
    }),
    Builtin::new("round", &["value", "precision", "method"], round)
        .required(1)
        .strict(1),
    Builtin::new("sum", &["value", "attribute", "start"], sum)
        .required(1)
        .strict(0),
];

fn result(number: Result<Decimal, NumberError>) -> Outcome {
    number
        .map(Value::Number)
        .map_err(|cause| format!("the result {cause}"))
}

/// What `read` makes of the subject. The default stands in for none, and for what is no number.
fn convert(call: &Call<'_>, read: impl FnOnce(&Value) -> Result<Decimal, Cause>) -> Outcome {
    let default = call.given(1).cloned();
    match call.optional(0).map(read) {
        None => Ok(default.unwrap_or(Value::NULL)),
        Some(Ok(number)) => result(number.checked()),
        Some(Err(cause)) => default.ok_or(cause),
    }
}

fn number(call: &Call<'_>) -> Outcome {
    convert(call, Value::to_number)
}

fn int(call: &Call<'_>) -> Outcome {
    let base = call.whole(2)?.unwrap_or(10);
    let base = u32::try_from(base)
        .ok()
        .filter(|base| (2..=36).contains(base));
    let base = base.ok_or("a base is from 2 to 36")?;
    convert(call, |value| match value.as_text().filter(|_| base != 10) {
        Some(text) => in_base(&text, base)
            .ok_or_else(|| format!("{} is not a number in base {base}", value.shown())),
        None => Ok(value.to_number()?.rounded(0, Rounding::TowardZero)),
    })
}

fn in_base(text: &str, base: u32) -> Option<Decimal> {
    let prefix = match base {
        2 => "0b",
        8 => "0o",
        16 => "0x",
        _ => "",
    };
    let text = text.trim().to_ascii_lowercase();
    let (sign, rest) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let digits = rest.strip_prefix(prefix).unwrap_or(rest);
    i128::from_str_radix(&[sign, digits].concat(), base)
        .ok()
        .map(Decimal::from)
}

fn round(call: &Call<'_>) -> Outcome {
    let rounding = match call.optional(2).map(Value::to_text).as_deref() {
        None | Some("common") => Rounding::Nearest,
        Some("floor") => Rounding::Floor,
        Some("ceil") => Rounding::Ceiling,
        Some(_) => return Err("the method of `round` is common, floor or ceil".into()),
    };
    if call.given(1).is_some_and(Value::is_none) {
        return Ok(Value::NULL);
    }
    let decimals = call
        .whole(1)?
        .unwrap_or(0)
        .clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    result(
        call.get(0)
            .to_number()?
            .rounded(decimals, rounding)
            .checked(),
    )
}

/// Passes over none, as the fold does. With a list as its start, it joins lists.
fn sum(call: &Call<'_>) -> Outcome {
    let mut total = call.optional(2).cloned().unwrap_or(Value::Number(0.into()));
    if total.kind() == Kind::String {
        total = Value::Number(total.to_number()?);
    }
    for item in call.get(0).items()? {
        let term = call.attribute(&item, call.optional(1))?;
        if !term.is_none() {
            total = Operator::Add.apply(&total, &term, call.budget())?;
            call.budget().spend(if total.kind() == Kind::Number {
                total.size() / 8
            } else {
                0
            })?;
        }
    }
    Ok(total)
}
