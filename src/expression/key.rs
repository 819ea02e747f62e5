//! Values as keys.

use crate::message::{Json, Kind};

/// The text by which `value` is compared as a key, or `None` if it is missing.
///
/// `1` and `"1"` are one key. A list is a compound key, and is missing if any member is none.
/// The order of an object's members does not matter.
pub fn key_of(value: &Json) -> Option<String> {
    match value.kind() {
        Kind::Null => None,
        Kind::Array | Kind::Object => Some(compound(value)?.to_string()),
        _ => {
            let text = value.to_text();
            // Quotes keep a string apart from the compound key that it spells.
            let ambiguous = text.starts_with(['[', '{', '"']);
            Some(if ambiguous {
                Json::string(&text).to_string()
            } else {
                text.into_owned()
            })
        }
    }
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
