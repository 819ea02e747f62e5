//! The functions that read, copy and rebuild XML.

use std::borrow::Cow;

use super::{Call, Outcome, Prepared};
use crate::expression::Cause;
use crate::expression::scope::Name;
use crate::expression::value::Value;
use crate::xml::{self, Action, Document, Namespaces, XPath, edit, markup, texts, with_payload};

/// The longest query that a message may supply. The work of a search grows with it.
const MAX_COMPUTED_PATH: usize = 4096;

fn parse(call: &Call<'_>, text: &str) -> Result<Document, Cause> {
    call.budget().spend(text.len())?;
    Document::parse(text).map_err(|cause| cause.to_string())
}

fn path<'a>(call: &Call<'a>, index: usize) -> Result<Cow<'a, XPath>, Cause> {
    let computed = |namespaces| {
        let path = XPath::new(&computed_path(call, index)?, namespaces);
        path.map(Cow::Owned).map_err(|cause| cause.to_string())
    };
    Ok(match call.prepared {
        Prepared::XPath(path, _) => Cow::Borrowed(path),
        Prepared::Namespaces(namespaces) => computed(namespaces)?,
        _ => computed(&Namespaces::default())?,
    })
}

fn body(call: &Call<'_>) -> Result<Document, Cause> {
    let (body, name) = (call.context.scope.get(Name::Body), call.builtin.name);
    let text = (body.as_text()).ok_or_else(|| format!("`{name}` needs a body that is XML text"))?;
    Document::parse(&text).map_err(|cause| cause.to_string())
}

/// Tells the tally whether a path that the flow spells out had a match.
fn note_match(call: &Call<'_>, has_match: bool) {
    if let Prepared::XPath(_, usage) = call.prepared {
        usage.note(has_match);
    }
}

pub(super) fn xpath(call: &Call<'_>) -> Outcome {
    let document = body(call)?;
    let found = (path(call, 0)?.first(&document)).map_err(|cause| cause.to_string())?;
    note_match(call, found.is_some());
    Ok(match found {
        Some(xml::Value::String(text)) => call.new_text(&text)?,
        Some(xml::Value::Boolean(truth)) => truth.into(),
        Some(xml::Value::Number(number)) => Value::Number(number),
        None => Value::NULL,
    })
}

pub(super) fn xml(call: &Call<'_>) -> Outcome {
    let document = body(call)?;
    let path = path(call, 0)?;
    let found = markup(&document, &path).map_err(|cause| cause.to_string())?;
    note_match(call, found.is_some());
    found.map_or(Ok(Value::NULL), |markup| call.new_text(&markup))
}

pub(super) fn xml_text(call: &Call<'_>) -> Outcome {
    let (document, mut joined) = (body(call)?, None::<String>);
    for text in texts(&document, &*path(call, 0)?).map_err(|cause| cause.to_string())? {
        // Matches may lie inside one another, so together they can be far longer than the body.
        call.budget().spend(text.len())?;
        joined.get_or_insert_default().push_str(&text);
    }
    note_match(call, joined.is_some());
    Ok(joined.map_or(Value::NULL, |text| Value::Text(text.into())))
}

pub(super) fn xml_edit(call: &Call<'_>) -> Outcome {
    let text = call.get(0).as_text();
    let document = parse(
        call,
        &text.ok_or("`xml_edit` needs a document that is XML text")?,
    )?;
    let action: Action = call.text(2).parse()?;
    let value = match (action, call.given(3)) {
        (Action::Remove, _) => Cow::Borrowed(""),
        (_, None) => return Err("`xml_edit` needs a value for this action".into()),
        (Action::Text, Some(value)) => value.to_text(),
        (_, Some(value)) => (value.as_text()).ok_or("`xml_edit` needs a value that is XML text")?,
    };
    // No match is an error here, so the tally need not name the path.
    note_match(call, true);
    let edited = edit(&document, &*path(call, 1)?, action, &value);
    call.new_text(&edited.map_err(|cause| cause.to_string())?)
}

pub(super) fn soap(call: &Call<'_>) -> Outcome {
    if call.get(1).is_none() {
        return Ok(Value::NULL);
    }
    let text = call.text(1);
    let payload = (!text.is_empty()).then(|| parse(call, &text)).transpose()?;
    let envelope = (call.get(0).as_text()).filter(|it| it.trim_start().starts_with('<'));
    let envelope = envelope.map(|it| parse(call, &it)).transpose()?;
    let wrapped = envelope.and_then(|envelope| with_payload(&envelope, payload.as_ref()));
    call.new_text(wrapped.as_deref().unwrap_or(&text))
}

pub(super) fn computed_path<'a>(call: &'a Call<'_>, index: usize) -> Result<Cow<'a, str>, Cause> {
    (Some(call.text(index)).filter(|path| path.len() <= MAX_COMPUTED_PATH))
        .ok_or_else(|| format!("a path from a message may have {MAX_COMPUTED_PATH} bytes"))
}
