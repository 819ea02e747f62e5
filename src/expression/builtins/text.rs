//! Filters on text.

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::Environment;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Builtin, Call, Outcome, printf};
use crate::expression::syntax;
use crate::expression::value::Value;
use crate::message::{Json, Kind};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin::new("string", &["value"], |call| call.new_text(&call.text(0))),
    Builtin::new("safe", &["value"], |call| call.new_text(&call.text(0))),
    Builtin::new("lower", &["value"], |call| {
        call.new_text(&call.text(0).to_lowercase())
    }),
    Builtin::new("upper", &["value"], |call| {
        call.new_text(&call.text(0).to_uppercase())
    }),
    Builtin::new("title", &["value"], |call| by_minijinja(call, &[])),
    Builtin::new("capitalize", &["value"], |call| by_minijinja(call, &[])),
    Builtin::new("escape", &["value"], |call| by_minijinja(call, &[])),
    Builtin::new("e", &["value"], |call| by_minijinja(call, &[])),
    Builtin::new("indent", &["value", "width", "first", "blank"], indent)
        .required(1)
        .strict(1),
    Builtin::new("trim", &["value", "chars"], trim)
        .required(1)
        .strict(1),
    Builtin::new("replace", &["value", "old", "new", "count"], replace)
        .required(3)
        .strict(3),
    Builtin::new(
        "regex_replace",
        &["value", "regex", "new", "count"],
        regex_replace,
    )
    .required(3)
    .strict(3),
    Builtin::new("split", &["value", "separator", "maxsplits"], split)
        .required(1)
        .strict(1),
    Builtin::new("lines", &["value"], |call| {
        pieces(call, call.text(0).lines())
    }),
    Builtin::new("join", &["value", "d", "attribute"], join)
        .required(1)
        .strict(1),
    Builtin::new("format", &["value"], printf::format).variadic(),
    Builtin::new("tojson", &["value"], tojson),
    Builtin::new("urlencode", &["value"], urlencode),
    Builtin::new("pprint", &["value"], tojson),
    Builtin::new("fromjson", &["value"], fromjson),
];

/// MiniJinja's filter of the same name, for those that take text and give text.
fn by_minijinja(call: &Call<'_>, options: &[minijinja::Value]) -> Outcome {
    static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(Environment::new);
    let text = call.text(0);
    call.budget().spend(text.len())?;
    let arguments = [&[minijinja::Value::from(&*text)], options].concat();
    let result = ENVIRONMENT
        .empty_state()
        .apply_filter(call.builtin.name, &arguments);
    let result = result.map_err(|error| syntax::cause(&error))?;
    call.new_text(result.as_str().unwrap_or_default())
}

/// An object becomes a query, without its members that are none.
fn urlencode(call: &Call<'_>) -> Outcome {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_');
    let encoded = |value: &Value| utf8_percent_encode(&value.to_text(), ENCODED).to_string();
    let value = call.get(0);
    if value.kind() != Kind::Object {
        return call.new_text(&encoded(value));
    }
    let members = value.members()?.filter(|(_, value)| !value.is_none());
    let pairs = members.map(|(name, value)| format!("{}={}", encoded(&name), encoded(&value)));
    call.new_text(&Vec::from_iter(pairs).join("&"))
}

fn indent(call: &Call<'_>) -> Outcome {
    let width =
        usize::try_from(call.whole(1)?.unwrap_or(4)).map_err(|_| "a width cannot be negative")?;
    call.budget()
        .spend(call.text(0).split('\n').count().saturating_mul(width))?;
    by_minijinja(
        call,
        &[
            width.into(),
            call.get(2).is_true().into(),
            call.get(3).is_true().into(),
        ],
    )
}

fn trim(call: &Call<'_>) -> Outcome {
    let text = call.text(0);
    call.new_text(match call.optional(1) {
        Some(chars) => {
            let chars: HashSet<_> = chars.to_text().chars().collect();
            text.trim_matches(|next| chars.contains(&next))
        }
        None => text.trim(),
    })
}

/// A negative limit is no limit.
fn limit(given: Option<i64>) -> usize {
    given
        .and_then(|it| it.try_into().ok())
        .unwrap_or(usize::MAX)
}

fn replace(call: &Call<'_>) -> Outcome {
    let (text, old, new) = (call.text(0), call.text(1), call.text(2));
    let count = text.matches(&*old).take(limit(call.whole(3)?)).count();
    call.budget()
        .spend(count.saturating_mul(new.len()).saturating_add(text.len()))?;
    Ok(Value::Text(text.replacen(&*old, &new, count).into()))
}

/// In the new text, `$1` or `${name}` stands for a group, and `$$` for a dollar sign.
fn regex_replace(call: &Call<'_>) -> Outcome {
    let (text, new) = (call.text(0), call.text(2));
    let (regex, steps) = call.regex(text.len())?;
    let (mut replaced, mut copied) = (String::new(), 0);
    let references = new.matches('$').count();
    call.budget().spend(text.len())?;
    for groups in regex.captures_iter(&*text).take(limit(call.whole(3)?)) {
        let groups = groups.map_err(|cause| cause.to_string())?;
        let Some(whole) = groups.get(0) else { continue };
        // The budget is charged before expanding, since a long group may be referred to many times.
        // Each match also costs a new search.
        let longest = groups.iter().flatten().map(|it| it.as_str().len()).max();
        let most = references.saturating_mul(longest.unwrap_or(0));
        (call.budget()).spend(most.saturating_add(new.len()).saturating_add(steps))?;
        replaced.push_str(&text[copied..whole.start().max(copied)]);
        groups.expand(&new, &mut replaced);
        copied = whole.end().max(copied);
    }
    replaced.push_str(&text[copied..]);
    Ok(Value::Text(replaced.into()))
}

fn split(call: &Call<'_>) -> Outcome {
    let (text, splits) = (call.text(0), limit(call.whole(2)?));
    if let Some(separator) = call.optional(1) {
        return pieces(
            call,
            text.splitn(splits.saturating_add(1), &*separator.to_text()),
        );
    }
    let mut rest = text.trim_start();
    let words = (0..=splits).map_while(|index| {
        let cut = rest
            .split_once(char::is_whitespace)
            .filter(|_| index < splits);
        let (word, after) = cut.unwrap_or((rest, ""));
        rest = after.trim_start();
        (!word.is_empty()).then_some(word)
    });
    pieces(call, words)
}

fn pieces<'a>(call: &Call<'_>, pieces: impl Iterator<Item = &'a str>) -> Outcome {
    Value::list(pieces.map(|piece| call.new_text(piece)), call.budget())
}

/// Like `~`, it gives none if a piece is none.
fn join(call: &Call<'_>) -> Outcome {
    let separator = call.optional(1).map(Value::to_text).unwrap_or_default();
    let mut joined = String::new();
    for (index, item) in call.get(0).items()?.enumerate() {
        let piece = call.attribute(&item, call.optional(2))?;
        if piece.is_none() {
            return Ok(Value::NULL);
        }
        call.budget().spend(separator.len() + piece.size())?;
        joined.extend([if index > 0 { &*separator } else { "" }, &piece.to_text()]);
    }
    Ok(Value::Text(joined.into()))
}

fn fromjson(call: &Call<'_>) -> Outcome {
    let value = call.get(0);
    let not_text = || format!("`fromjson` needs text, and this is {}", value.kind());
    let text = value.as_text().ok_or_else(not_text)?;
    call.budget().spend(text.len())?;
    let parsed = Json::parse(&text).map_err(|cause| format!("{}: {cause}", value.shown()));
    parsed.map(Value::Json)
}

fn tojson(call: &Call<'_>) -> Outcome {
    call.new_text(call.get(0).clone().into_json().as_str())
}
