//! Makes an [`Incoming`] of a record.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gatherer_actors::Time;

use super::batch::Record;
use super::client::Partition;
use super::{CORRELATION_ID, ID, key};
use crate::connectors::Incoming;
use crate::connectors::common::content::header_text;
use crate::connectors::common::credentials::HeaderFilter;
use crate::message::{Json, Object};

/// The headers that we set. They replace a record's own of the same name.
const OURS: [&str; 6] = [
    "topic",
    "partition",
    "offset",
    "timestamp",
    "key",
    "tombstone",
];
/// The last millisecond of the year 9999. A later timestamp is in another unit, or is no time.
const LATEST_MILLIS: i64 = 253_402_300_799_999;

pub(super) fn blank() -> Incoming {
    let mut incoming = Incoming::new(String::new(), Vec::new(), Json::EMPTY_OBJECT);
    incoming.is_read_once = true;
    incoming
}

/// Overwrites `incoming`, whose buffers serve one record after another. `limit` is the most bytes
/// that a content encoding may be undone to.
pub(super) fn fill(
    incoming: &mut Incoming,
    partition: &Partition,
    record: &Record<'_>,
    (filter, limit): (Option<&HeaderFilter>, usize),
) {
    let key = record.key.map(key::to_text);
    let own = own_headers(record);
    let given = |name: &str| own.get(name)?.as_deref().filter(|it| !it.is_empty());

    let origin = &mut incoming.origin;
    origin.clear();
    let mut digits = itoa::Buffer::new();
    origin.extend([
        "message ",
        &partition.topic,
        ":",
        digits.format(partition.index),
        ":",
    ]);
    origin.push_str(digits.format(record.offset));
    set(
        &mut incoming.id,
        given(ID).or(origin.strip_prefix("message ")),
    );
    let correlation_id = given(CORRELATION_ID).or(key.as_deref().filter(|it| !it.is_empty()));
    set(&mut incoming.correlation_id, correlation_id);

    incoming.payload.clear();
    (incoming.payload).extend_from_slice(record.value.unwrap_or_default());
    incoming.is_tombstone = record.value.is_none();
    incoming.at = (0..=LATEST_MILLIS)
        .contains(&record.timestamp)
        .then(|| Time::from_millis(record.timestamp));
    (incoming.charset, incoming.flaw) = (None, None);

    let ours = Json::written(|out| {
        let mut object = Object::begin(out);
        object.string("topic", &partition.topic);
        object.scalar("partition", &partition.index);
        object.scalar("offset", &record.offset);
        object.scalar("timestamp", &record.timestamp);
        key.iter().for_each(|key| object.string("key", key));
        if incoming.is_tombstone {
            object.scalar("tombstone", &true);
        }
        object.end();
    });
    if own.is_empty() {
        incoming.headers = ours;
        return;
    }
    let own = own.iter().filter(|(name, _)| !OURS.contains(&&***name));
    let own = Json::object(
        own.map(|(name, value)| (name, value.as_deref().map_or(Json::NULL, Json::string))),
    );
    let own = filter.map(|filter| filter.apply(&own)).unwrap_or(own);
    incoming.headers = Json::object(own.members().chain(ours.members()));
    if !incoming.is_tombstone {
        incoming.unpack(limit);
    }
}

/// What it takes in memory, now that it is decompressed.
pub(super) fn bytes(incoming: &Incoming) -> usize {
    incoming.payload.len() + incoming.headers.as_str().len()
}

fn set(place: &mut Option<String>, text: Option<&str>) {
    match text {
        Some(text) => text.clone_into(place.get_or_insert_default()),
        None => *place = None,
    }
}

/// The values of a name that comes again are joined, as HTTP's are.
fn own_headers<'a>(record: &Record<'a>) -> BTreeMap<Cow<'a, str>, Option<Cow<'a, str>>> {
    let mut headers = BTreeMap::new();
    for (name, value) in &record.headers {
        match (headers.entry(header_text(name)), value.map(header_text)) {
            (Entry::Vacant(free), value) => drop(free.insert(value)),
            (Entry::Occupied(taken), Some(value)) => match taken.into_mut() {
                Some(earlier) => earlier.to_mut().extend([", ", &value]),
                none => *none = Some(value),
            },
            (Entry::Occupied(_), None) => {}
        }
    }
    headers
}
