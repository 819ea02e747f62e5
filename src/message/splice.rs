//! Appends to a list inside a document, without reading the document again.

use serde::{Deserialize, Serialize};

use super::Json;

/// A document, and the end of one of its lists.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ListEnd {
    document: Json,
    /// The offset of the closing bracket.
    at: usize,
}

impl ListEnd {
    /// `list` must be a list that was found in `document`.
    pub fn new(document: Json, list: &Json) -> Self {
        let at = list.offset() - document.offset() + list.as_str().len() - 1;
        Self { document, at }
    }

    /// The document, with the elements of `lists` appended there.
    pub fn append(&self, lists: impl IntoIterator<Item = Json>) -> Json {
        let (head, tail) = self.document.as_str().split_at(self.at);
        Json::written(|out| {
            out.extend_from_slice(head.as_bytes());
            for element in lists
                .into_iter()
                .flat_map(|list| list.elements().collect::<Vec<_>>())
            {
                if out.last() != Some(&b'[') {
                    out.push(b',');
                }
                out.extend_from_slice(element.as_str().as_bytes());
            }
            out.extend_from_slice(tail.as_bytes());
        })
    }
}
