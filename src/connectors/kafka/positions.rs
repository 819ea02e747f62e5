//! How far each topic has been read. This is stored with the records that it covers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::client::Topic;
use super::log::Log;

/// A topic that is no longer asked for stays, so that it is not read again if it comes back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Positions(BTreeMap<Arc<str>, TopicPosition>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct TopicPosition {
    id: Uuid,
    /// The next offset of each partition, and the leader epoch that goes with it.
    offsets: BTreeMap<i32, (i64, i32)>,
}

impl Positions {
    pub fn has(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    pub fn offset(&self, topic: &str, partition: i32) -> Option<(i64, i32)> {
        self.0.get(topic)?.offsets.get(&partition).copied()
    }

    /// Whether its offsets are those of an earlier topic with this name.
    pub fn is_of_another(&self, topic: &Topic) -> bool {
        let stored = self.0.get(&topic.name);
        stored.is_some_and(|it| are_different(it.id, topic.id))
    }

    /// Has every partition of the topic read from its beginning.
    pub fn restart(&mut self, topic: &Topic) {
        let position = self.0.entry(topic.name.clone()).or_default();
        position.id = topic.id;
        position.offsets.clear();
    }

    /// Takes the positions of these logs, and says whether any has moved.
    pub fn update(&mut self, logs: &[Log]) -> bool {
        let mut has_moved = false;
        for (log, offset) in logs.iter().filter_map(|log| Some((log, log.position()?))) {
            let topic = self.0.entry(log.partition.topic.clone()).or_default();
            if !are_different(topic.id, log.topic_id) {
                topic.id = log.topic_id;
                let place = (offset, log.epoch());
                has_moved |= topic.offsets.insert(log.partition.index, place) != Some(place);
            }
        }
        has_moved
    }
}

/// An old broker gives no ids, and then topics cannot be told apart.
fn are_different(one: Uuid, other: Uuid) -> bool {
    one != other && !one.is_nil() && !other.is_nil()
}
