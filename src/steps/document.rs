//! XML in a message.

use crate::message::Json;
use crate::xml::Document;

/// The XML that a string holds.
pub(super) fn document(value: &Json) -> Result<Document, String> {
    let not_text = || format!("XML must be a string, and this is {}", value.kind());
    Document::parse(&value.text().ok_or_else(not_text)?).map_err(|cause| cause.to_string())
}
