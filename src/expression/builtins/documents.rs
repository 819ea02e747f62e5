//! The functions that copy and rebuild XML.

use std::borrow::Cow;

use super::functions::computed_path;
use super::{Call, Outcome, Prepared};
use crate::expression::Cause;
use crate::expression::scope::Name;
use crate::expression::value::Value;
use crate::xml::{Document, Namespaces, XPath, markup, with_payload};

fn parse(call: &Call<'_>, text: &str) -> Result<Document, Cause> {
    call.budget().spend(text.len())?;
    Document::parse(text).map_err(|cause| cause.to_string())
}

pub(super) fn xml(call: &Call<'_>) -> Outcome {
    let body = call.context.scope.get(Name::Body);
    let text = body
        .as_text()
        .ok_or("`xml` needs a body that is XML text")?;
    let document = Document::parse(&text).map_err(|cause| cause.to_string())?;
    let computed = |namespaces| {
        let path = XPath::new(&computed_path(call)?, namespaces);
        path.map(Cow::Owned).map_err(|cause| cause.to_string())
    };
    let path = match call.prepared {
        Prepared::XPath(path, _) => Cow::Borrowed(path),
        Prepared::Namespaces(namespaces) => computed(namespaces)?,
        _ => computed(&Namespaces::default())?,
    };
    let found = markup(&document, &path).map_err(|cause| cause.to_string())?;
    if let Prepared::XPath(_, usage) = call.prepared {
        usage.note(found.is_some());
    }
    found.map_or(Ok(Value::NULL), |markup| call.new_text(&markup))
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
