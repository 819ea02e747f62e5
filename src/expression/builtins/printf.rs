//! The `format` filter. MiniJinja does each conversion but `%f`, which has to be exact.

use std::sync::LazyLock;

use minijinja::formatting::{self, FormatStyle};
use regex::{Captures, Regex};

use super::{Call, Outcome};
use crate::decimal::{Decimal, Rounding};
use crate::expression::value::Value;
use crate::expression::{Cause, syntax};
use crate::message::Kind;

static CONVERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%(?:\((?<name>[^)%]*)\))?(?<flags>[-+ #0]*)(?<width>[0-9]*)(?:\.(?<precision>[0-9]*))?[hlL]?(?<type>.?)")
        .expect("the regex is valid")
});

/// Like `~`, it gives none if a value is none.
pub(super) fn format(call: &Call<'_>) -> Outcome {
    let template = call.text(0);
    let (mut text, mut copied) = (String::new(), 0);
    let mut values = call.rest(1).iter();
    for found in CONVERSION.captures_iter(&template) {
        let whole = found.get_match();
        text.push_str(&template[copied..whole.start()]);
        copied = whole.end();
        call.budget().spend_on_items(1)?;
        if whole.as_str() == "%%" {
            text.push('%');
            continue;
        }
        let value = match found.name("name").map(|name| name.as_str()) {
            Some(name) => {
                call.budget()
                    .spend(call.get(1).size() + call.arguments.named.len())?;
                call.named(name)
                    .cloned()
                    .unwrap_or_else(|| call.get(1).member(name))
            }
            None => values
                .next()
                .ok_or("the format has more conversions than values")?
                .clone(),
        };
        if value.is_none() {
            return Ok(Value::NULL);
        }
        text.push_str(&convert(call, &found, &value)?);
    }
    text.push_str(&template[copied..]);
    call.new_text(&text)
}

fn convert(call: &Call<'_>, found: &Captures<'_>, value: &Value) -> Result<String, Cause> {
    let size = |digits: &str| match digits {
        "" => Ok(0),
        _ => digits
            .parse::<u16>()
            .map(usize::from)
            .map_err(|_| format!("{digits:.20} is too wide")),
    };
    let (flags, kind, width) = (&found["flags"], &found["type"], size(&found["width"])?);
    let precision = found
        .name("precision")
        .map(|it| size(it.as_str()))
        .transpose()?;
    call.budget()
        .spend(width + precision.unwrap_or(0) + value.size())?;
    let argument = match kind {
        "f" | "F" => {
            return Ok(fixed(
                &value.to_number()?,
                flags,
                width,
                precision.unwrap_or(6),
            ));
        }
        "e" | "E" | "g" | "G" => value.to_number()?.to_f64().into(),
        "c" if value.kind() == Kind::Number => value.to_whole()?.into(),
        "d" | "i" | "o" | "x" | "X" => {
            let whole = value
                .to_number()?
                .rounded(0, Rounding::TowardZero)
                .to_i128();
            whole
                .ok_or_else(|| format!("{} is too long for `%{kind}`", value.shown()))?
                .into()
        }
        _ => minijinja::Value::from(&*value.to_text()),
    };
    let precision = precision
        .map(|digits| format!(".{digits}"))
        .unwrap_or_default();
    let conversion = format!("%{flags}{}{precision}{kind}", &found["width"]);
    formatting::format(FormatStyle::Printf, &conversion, &[argument])
        .map_err(|error| syntax::cause(&error))
}

fn fixed(number: &Decimal, flags: &str, width: usize, decimals: usize) -> String {
    let rounded = number.rounded(decimals.try_into().unwrap_or(i32::MAX), Rounding::Nearest);
    let asked_for = ["+", " "].into_iter().find(|sign| flags.contains(sign));
    let sign = if rounded.is_negative() {
        "-"
    } else {
        asked_for.unwrap_or_default()
    };
    let digits = rounded.abs().to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let point = if decimals > 0 || flags.contains('#') {
        "."
    } else {
        ""
    };
    let digits = format!("{whole}{point}{fraction:0<decimals$}");
    if flags.contains('-') {
        format!("{:<width$}", [sign, &digits].concat())
    } else if flags.contains('0') {
        format!("{sign}{digits:0>0$}", width.saturating_sub(sign.len()))
    } else {
        format!("{:>width$}", [sign, &digits].concat())
    }
}
