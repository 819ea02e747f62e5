//! What a release says about how it was gathered.

use gatherer_actors::Time;

use super::Json;
use super::write::Object;

/// The makings of a message's `aggregation` member. What is `None` is left out.
#[derive(Clone, Debug)]
pub struct Aggregation<'a> {
    /// A group's key, or a batch's UUID.
    pub id: &'a str,
    /// The opening message's key, as written.
    pub key: Option<&'a Json>,
    /// The start and the end of its window.
    pub window: Option<(Time, Time)>,
    /// How many items it holds.
    pub count: u64,
    /// How many it was to hold.
    pub size: Option<u64>,
    /// Whether it closed because it was whole.
    pub complete: bool,
    /// What closed it.
    pub reason: Option<&'a str>,
    /// The list of expected values, or of sequence indexes, that it lacks.
    pub missing: Option<Json>,
    /// For each fold that passed over items without a value, how many they were.
    pub skipped: Option<Json>,
    /// When its first item arrived.
    pub first_arrival: Time,
    /// When its latest item arrived.
    pub last_arrival: Time,
    /// When it closed.
    pub closed_at: Option<Time>,
}

impl<'a> Aggregation<'a> {
    /// The engine's attributes, but for what is missing, under an id and a key as records show them.
    pub(crate) fn of(
        gathered: &gatherer_actors::Aggregation,
        id: &'a str,
        key: Option<&'a Json>,
    ) -> Self {
        Self {
            id,
            key,
            window: None,
            count: gathered.count,
            size: gathered.size,
            complete: gathered.complete,
            reason: gathered.reason.map(|reason| reason.as_str()),
            missing: None,
            skipped: None,
            first_arrival: gathered.first_arrival,
            last_arrival: gathered.last_arrival,
            closed_at: gathered.closed_at,
        }
    }

    /// The object that a record shows.
    pub fn to_json(&self) -> Json {
        Json::written(|out| {
            let mut object = Object::begin(out);
            object.string("id", self.id);
            if let Some(key) = self.key {
                object.json("key", key);
            }
            if let Some((start, end)) = self.window {
                object.time("start", start);
                object.time("end", end);
            }
            object.scalar("count", &self.count);
            if let Some(size) = self.size {
                object.scalar("size", &size);
            }
            object.scalar("complete", &self.complete);
            if let Some(reason) = self.reason {
                object.string("reason", reason);
            }
            if let Some(missing) = &self.missing {
                object.json("missing", missing);
            }
            if let Some(skipped) = &self.skipped {
                object.json("skipped", skipped);
            }
            object.time("first_arrival", self.first_arrival);
            object.time("last_arrival", self.last_arrival);
            if let Some(closed_at) = self.closed_at {
                object.time("closed_at", closed_at);
            }
            object.end();
        })
    }
}
