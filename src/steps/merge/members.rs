//! An object that is built from values that arrive in any order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::Json;

/// Each value comes with its place `P` in the order of the items.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::steps) struct Members<P>(BTreeMap<Arc<str>, Member<P>>);

/// A member stands where its name came first, and holds the value that came last.
#[derive(Clone, Serialize, Deserialize)]
struct Member<P> {
    first: P,
    last: P,
    value: Json,
}

impl<P: Ord + Clone> Members<P> {
    pub fn set(&mut self, name: Arc<str>, value: Json, place: P) {
        match self.0.entry(name) {
            Entry::Vacant(entry) => {
                entry.insert(Member {
                    first: place.clone(),
                    last: place,
                    value,
                });
            }
            Entry::Occupied(entry) => {
                let member = entry.into_mut();
                if place > member.last {
                    (member.last, member.value) = (place, value);
                } else if place < member.first {
                    member.first = place;
                }
            }
        }
    }

    pub fn combine(&mut self, other: Self) {
        for (name, Member { first, last, value }) in other.0 {
            self.set(name.clone(), value.clone(), last);
            self.set(name, value, first);
        }
    }

    pub fn into_object(self) -> Json {
        let mut members: Vec<_> = self.0.iter().collect();
        members.sort_by_key(|(_, member)| &member.first);
        Json::object(members.iter().map(|(name, member)| (name, &member.value)))
    }
}

impl<P> Default for Members<P> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}
