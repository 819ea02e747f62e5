//! Values as keys.

use std::sync::Arc;

use crate::message::{Json, Kind};

/// The text by which `value` is compared as a key, or `None` if it is missing.
///
/// `1` and `"1"` are one key. A list is a compound key, and is missing if any member is none.
/// The order of an object's members does not matter.
pub fn key_of(value: &Json) -> Option<String> {
    match value.kind() {
        Kind::Null => None,
        Kind::Array | Kind::Object => Some(compound(value)?.to_string()),
        _ => Some(key_of_text(&value.to_text())),
    }
}

/// The key of a string.
pub fn key_of_text(text: &str) -> String {
    // Quotes keep a string apart from the compound key that it spells.
    if text.starts_with(['[', '{', '"']) {
        Json::string(text).to_string()
    } else {
        text.to_owned()
    }
}

/// A key as people read it: a string's text, else compact JSON.
pub fn id_of(value: &Json) -> Option<Arc<str>> {
    let is_missing = matches!(value.kind(), Kind::Null | Kind::Array) && compound(value).is_none();
    (!is_missing).then(|| value.to_text().into())
}

fn compound(value: &Json) -> Option<Json> {
    match value.kind() {
        Kind::Null => None,
        Kind::Array => {
            let members: Option<Vec<_>> = value.elements().map(|part| compound(&part)).collect();
            members.map(Json::array)
        }
        Kind::Object => Some(value.canonical()),
        _ => Some(Json::string(&value.to_text())),
    }
}
