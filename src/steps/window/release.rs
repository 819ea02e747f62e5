//! From a window's messages to the message that is released.

use std::sync::Arc;

use gatherer_actors::{Combine, Fold, OpenGroup, Position, Refusal, Release, Time, Windowed};
use serde::{Deserialize, Serialize};

use super::options::Settings;
use crate::message::{Aggregation, Json, Message, uuid_text};
use crate::steps::merge::{AnyPart, AnyState, Item};
use crate::steps::{Arrival, Sight, shown_key};

/// What a release takes from the message that came first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Opening {
    arrival: u64,
    headers: Json,
    /// As written.
    key: Option<Json>,
}

/// A window that has closed: its opening, its body, and what its folds skipped.
type Closed = (Opening, Json, Option<Json>);

/// A step's merge as the engine's fold.
pub(super) struct Folding(pub Arc<Settings>);

impl Fold<Arrival> for Folding {
    type Part = AnyPart;
    type State = (Opening, AnyState);
    type Output = Closed;

    const INFALLIBLE: bool = true;

    fn start(&self, arrival: &Arrival) -> Self::State {
        let key = (self.0.group_by.as_ref()).and_then(|by| by.value(arrival.scope()).ok());
        let opening = Opening {
            arrival: u64::MAX,
            headers: arrival.message.headers.clone().detached(),
            key: key.map(Json::detached),
        };
        (opening, self.0.merge.start())
    }

    fn read(&self, arrival: &Arrival) -> Result<AnyPart, Refusal> {
        let content = self.0.content.as_ref();
        self.0.merge.read(Item { arrival, content })
    }

    fn check(&self, (_, state): &Self::State, part: &AnyPart) -> Result<(), Refusal> {
        self.0.merge.check(state, part)
    }

    fn apply(&self, (opening, state): &mut Self::State, part: AnyPart, position: Position) {
        opening.arrival = opening.arrival.min(position.arrival());
        self.0.merge.apply(state, part, position);
    }

    fn finish(&self, (opening, state): Self::State) -> Closed {
        let (body, skipped) = self.0.merge.finish(state);
        (opening, body, skipped)
    }
}

impl Combine<Arrival> for Folding {
    fn combine(&self, (opening, state): &mut Self::State, (other_opening, other): Self::State) {
        if other_opening.arrival < opening.arrival {
            *opening = other_opening;
        }
        self.0.merge.combine(state, other);
    }

    fn is_compact(&self) -> bool {
        !self.0.merge.keeps_parts()
    }

    fn name(&self) -> &str {
        self.0.merge.name()
    }
}

pub(super) fn message(release: &Release<String, Windowed<Closed>>) -> Message {
    let (window, id) = (&release.body, uuid_text(release.aggregation.id));
    let (opening, body, skipped) = &window.value;
    let aggregation = Aggregation {
        window: Some((window.start, window.end)),
        skipped: skipped.clone(),
        ..Aggregation::of(&release.aggregation, &id, opening.key.as_ref())
    };
    let mut message = Message::with_id(uuid_text(release.id), body.clone());
    message.aggregation = Some(aggregation.to_json());
    message.correlation_id = id;
    message.headers = opening.headers.clone();
    message.at = Some(window.time());
    message
}

/// A group that is one window shows its body. Another shows each session, or each stretch of time.
pub(super) fn sight(group: &OpenGroup) -> Sight {
    let (key, start) = group.key::<(String, Option<Time>)>().unwrap_or_default();
    let time = |time: Time| Json::string(&time.to_string());
    let stretch = |it: &Windowed<Closed>| {
        let body = it.value.1.clone();
        Json::object([
            ("start", time(it.start)),
            ("end", time(it.end)),
            ("body", body),
        ])
    };
    let body = group.windows::<Closed>().ok().map(|all| match &all[..] {
        [window] if start.is_some() => window.value.1.clone(),
        all => Json::array(all.iter().map(stretch)),
    });
    Sight {
        key: shown_key(&key).filter(|_| !key.is_empty()),
        body,
        missing: None,
    }
}
