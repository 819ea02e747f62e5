//! How a message changes a session. Reading the message can fail and changes nothing; it yields a
//! change that cannot fail, and that makes sense without the configuration that produced it.

mod body;
mod fields;
mod json;
mod json_path;
mod statistics;

pub(super) use body::{Body, BodyChange, BodyOperation, XmlMerge};
pub(super) use fields::{Cell, CellChange, Entry, Operation, Scale, read_fields};
pub(super) use json::JsonMerge;
pub(super) use json_path::Path;
