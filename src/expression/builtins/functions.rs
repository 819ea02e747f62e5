//! The functions.

use std::fmt::Write;

use chrono::{DateTime, SecondsFormat};

use super::documents::computed_path;
use super::{Builtin, Call, Outcome, Prepared, documents};
use crate::expression::scope::Name;
use crate::expression::value::Value;
use crate::expression::{Cause, strftime};
use crate::message::{self, JsonPath};
use crate::zone::Zone;

pub(super) const FUNCTIONS: &[Builtin] = &[
    Builtin::new("md5", &["x"], digest::<md5::Md5>),
    Builtin::new("sha1", &["x"], digest::<sha1::Sha1>),
    Builtin::new("sha256", &["x"], digest::<sha2::Sha256>),
    Builtin::new("capture", &["text", "regex"], capture),
    Builtin::new("parse_time", &["text", "strftime", "zone"], parse_time).required(1),
    Builtin::new("format_time", &["time", "strftime", "zone"], format_time).required(1),
    Builtin::new("jsonpath", &["path"], jsonpath),
    Builtin::new("xpath", &["path"], documents::xpath),
    Builtin::new("xml", &["path"], documents::xml),
    Builtin::new("xml_text", &["path"], documents::xml_text),
    Builtin::new(
        "xml_edit",
        &["document", "path", "action", "value"],
        documents::xml_edit,
    )
    .required(3),
    Builtin::new("soap", &["envelope", "payload"], documents::soap).strict(0),
    Builtin::new("header", &["name"], header),
    Builtin::new("range", &["start", "stop", "step"], range).required(1),
    Builtin::new("dict", &[], dict).variadic(),
];

fn digest<D: sha2::Digest>(call: &Call<'_>) -> Outcome {
    let sum = match call.get(0).as_text() {
        Some(text) => D::digest(text.as_bytes()),
        None => D::digest(call.get(0).clone().into_json().canonical().as_str()),
    };
    let nibbles = sum.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let hex: String = (nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16))).collect();
    call.new_text(&hex)
}

fn capture(call: &Call<'_>) -> Outcome {
    let text = call.text(0);
    let (regex, _) = call.regex(text.len())?;
    let found = regex.captures(&*text).map_err(|cause| cause.to_string())?;
    let group = found.and_then(|groups| groups.get(usize::from(groups.len() > 1)));
    group.map_or(Ok(Value::NULL), |group| call.new_text(group.as_str()))
}

fn zone(call: &Call<'_>) -> Result<Zone, Cause> {
    match (call.prepared, call.given(2)) {
        (Prepared::Zone(zone), _) => Ok(*zone),
        (_, Some(name)) => name
            .to_text()
            .parse::<Zone>()
            .map_err(|cause| cause.to_string()),
        (_, None) => Ok(Zone::UTC),
    }
}

fn millis(time: &str) -> Result<i64, Cause> {
    let time = message::parse_time(time).map_err(|cause| cause.to_string())?;
    Ok(time.as_millis())
}

fn parse_time(call: &Call<'_>) -> Outcome {
    let (text, zone) = (call.text(0), zone(call)?);
    let Some(format) = call.given(1).map(Value::to_text) else {
        return Ok(Value::Number(millis(&text)?.into()));
    };
    let years = call
        .context
        .years
        .map(|years| (years, call.context.scope.at()));
    let millis = strftime::parse(&text, &format, zone, years).map_err(|cause| {
        format!("`{text:.60}` is not a time in the form `{format:.60}`: {cause}")
    })?;
    Ok(Value::Number(millis.into()))
}

fn format_time(call: &Call<'_>) -> Outcome {
    let time = DateTime::from_timestamp_millis(millis(&call.text(0))?);
    let time = time
        .ok_or("the time is out of range")?
        .with_timezone(&zone(call)?);
    let Some(format) = call.given(1).map(Value::to_text) else {
        return call.new_text(&time.to_rfc3339_opts(SecondsFormat::Millis, true));
    };
    // Two characters of a format can stand for about thirty.
    call.budget().spend(format.len().saturating_mul(16))?;
    let mut text = String::new();
    write!(text, "{}", time.format(&format))
        .map_err(|_| format!("`{format:.60}` is not a strftime format"))?;
    Ok(Value::Text(text.into()))
}

fn jsonpath(call: &Call<'_>) -> Outcome {
    let body = call.context.scope.get(Name::Body).into_json();
    let found = match call.prepared {
        Prepared::JsonPath(path, usage) => {
            path.first(&body).inspect(|it| _ = usage.note(it.is_some()))
        }
        _ => (JsonPath::parse_untrusted(&computed_path(call, 0)?)
            .map_err(|cause| cause.to_string())?)
        .first(&body),
    };
    Ok(Value::Json(
        found
            .map_err(|cause| cause.to_string())?
            .unwrap_or_default(),
    ))
}

/// HTTP's names have no case, and each client spells them its own way.
fn header(call: &Call<'_>) -> Outcome {
    let (headers, name) = (
        call.context.scope.get(Name::Headers).into_json(),
        call.text(0),
    );
    let in_any_case = || {
        let mut members = headers.members();
        members.find_map(|(its, value)| its.eq_ignore_ascii_case(&name).then_some(value))
    };
    Ok(Value::Json(
        headers.get(&name).or_else(in_any_case).unwrap_or_default(),
    ))
}

fn range(call: &Call<'_>) -> Outcome {
    let (start, stop) = match (call.get(0).to_whole()?, call.whole(1)?) {
        (start, Some(stop)) => (start, stop),
        (stop, None) => (0, stop),
    };
    let step = call.whole(2)?.unwrap_or(1);
    if step == 0 {
        return Err("the step of a range cannot be 0".into());
    }
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    let numbers = numbers.take_while(|number| stop.cmp(number) == step.cmp(&0));
    call.new_list(numbers.map(|number| Value::Number(number.into())))
}

fn dict(call: &Call<'_>) -> Outcome {
    if call.rest(0).len() > 1 {
        return Err("wrong number of arguments: write `dict(object, name=value)`".into());
    }
    let named = call.arguments.named.iter();
    let named = named.map(|(name, value)| (Value::Text(name.clone()), value.clone()));
    Value::object(call.get(0).members()?.chain(named), call.budget())
}
