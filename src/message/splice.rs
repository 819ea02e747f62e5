//! Appends to the lists of one document those that stand in the same places in others.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::{Json, Kind};

/// A hash of the names and indexes that lead to a list. It is stored, so how it is made must not
/// change.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ListPlace(u64);

impl ListPlace {
    /// The place of each of `lists`, which were found in `document` and are in its order.
    pub fn of_each(document: &Json, lists: &[Json]) -> Vec<Option<Self>> {
        let mut places = vec![None; lists.len()];
        Self::default().visit(document, &mut |list, place| {
            let found = lists.binary_search_by_key(&list.offset(), Json::offset);
            found.map(|index| places[index] = Some(place)).is_err()
        });
        places
    }

    /// Shows `each` the lists in `value`, which is at this place. It says whether to look inside.
    fn visit(self, value: &Json, each: &mut impl FnMut(&Json, Self) -> bool) {
        for (name, member) in value.members() {
            Self(hash(name.as_bytes(), self.0)).visit(&member, each);
        }
        if value.kind() == Kind::Array && each(value, self) {
            for (index, element) in (0_u64..).zip(value.elements()) {
                // Another seed, so that no name stands for an index.
                Self(hash(&index.to_le_bytes(), !self.0)).visit(&element, each);
            }
        }
    }
}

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
        let at = closing_bracket(&document, list);
        Self { document, at }
    }

    /// The document, with the elements of each list appended to its own list in the same place,
    /// or to this one if it has none there.
    pub fn append(&self, lists: Vec<(Json, Option<ListPlace>)>) -> Json {
        let mut ends = HashMap::new();
        ListPlace::default().visit(&self.document, &mut |list, place| {
            ends.insert(place, closing_bracket(&self.document, list));
            true
        });
        let mut additions = BTreeMap::<usize, Vec<Json>>::new();
        for (list, place) in lists {
            let end = place.and_then(|place| ends.get(&place).copied());
            additions
                .entry(end.unwrap_or(self.at))
                .or_default()
                .push(list);
        }
        let (text, mut copied) = (self.document.as_str().as_bytes(), 0);
        Json::written(|out| {
            for (end, lists) in additions {
                out.extend_from_slice(&text[copied..end]);
                copied = end;
                for element in lists.iter().flat_map(Json::elements) {
                    if out.last() != Some(&b'[') {
                        out.push(b',');
                    }
                    out.extend_from_slice(element.as_str().as_bytes());
                }
            }
            out.extend_from_slice(&text[copied..]);
        })
    }
}

fn closing_bracket(document: &Json, list: &Json) -> usize {
    list.offset() - document.offset() + list.as_str().len() - 1
}
