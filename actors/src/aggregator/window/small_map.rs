//! An ordered map that holds a single value in place. Most groups have one pane, and reaching it
//! through a tree would cost each item two misses of the cache.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use serde::{Deserialize, Serialize};

/// At most one of the two holds anything.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SmallMap<V> {
    one: Option<(i64, V)>,
    many: BTreeMap<i64, Box<V>>,
}

impl<V> SmallMap<V> {
    pub fn new() -> Self {
        Self {
            one: None,
            many: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn get(&self, key: i64) -> Option<&V> {
        match &self.one {
            Some((own, value)) => (*own == key).then_some(value),
            None => self.many.get(&key).map(|value| &**value),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: i64) -> Option<&mut V> {
        match &mut self.one {
            Some((own, value)) => (*own == key).then_some(value),
            None => self.many.get_mut(&key).map(|value| &mut **value),
        }
    }

    pub fn insert(&mut self, key: i64, value: V) {
        if self.one.is_none() && self.many.is_empty() {
            self.one = Some((key, value));
        } else {
            let all = self.one.take().into_iter().chain([(key, value)]);
            (self.many).extend(all.map(|(key, value)| (key, Box::new(value))));
        }
    }

    pub fn remove(&mut self, key: i64) -> Option<V> {
        if let Some((_, value)) = self.one.take_if(|(own, _)| *own == key) {
            return Some(value);
        }
        let value = self.many.remove(&key)?;
        if self.many.len() == 1 {
            let last = std::mem::take(&mut self.many).pop_first();
            self.one = last.map(|(key, value)| (key, *value));
        }
        Some(*value)
    }

    #[inline]
    pub fn range(&self, keys: impl RangeBounds<i64>) -> impl DoubleEndedIterator<Item = (i64, &V)> {
        let one = self.one.as_ref().filter(|(key, _)| keys.contains(key));
        let many = self.many.range(keys).map(|(key, value)| (*key, &**value));
        one.map(|(key, value)| (*key, value))
            .into_iter()
            .chain(many)
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        let many = self.many.into_values().map(|value| *value);
        self.one.map(|(_, value)| value).into_iter().chain(many)
    }
}
