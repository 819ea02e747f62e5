//! From the opening message and the merged items to the message that is released.

use std::collections::HashMap;
use std::sync::Arc;

use gatherer_actors::{Fold, Missing, OpenGroup, Position, Refusal, Release};
use serde::{Deserialize, Serialize};

use super::{Collect, select};
use crate::expression::{Expression, id_of, key_of};
use crate::message::{Aggregation, Json, Message, Parent, uuid_text};
use crate::steps::merge::{Item, Merge};
use crate::steps::{Arrival, Sight, shown_key};

/// What a release takes from the message that opened it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Opening {
    headers: Json,
    /// As written.
    key: Option<Json>,
    /// Set if the group rejoins a split.
    parent: Option<Arc<Parent>>,
    /// The list that `expect` gave, as written.
    expected: Option<Json>,
}

/// A collection that has closed: its opening, its body, and what its folds skipped.
type Closed = (Opening, Json, Option<Json>);

/// A step's merge as the engine's fold.
pub(super) struct Folding<M>(pub Arc<Collect<M>>);

impl<M: Merge> Fold<Arrival> for Folding<M> {
    type Part = M::Part;
    type State = (Opening, M::State);
    type Output = Closed;

    const KEEPS_PARTS: bool = M::KEEPS_PARTS;
    const INFALLIBLE: bool = true;

    fn start(&self, arrival: &Arrival) -> Self::State {
        let (settings, message) = (&self.0.settings, &arrival.message);
        // The engine has just evaluated these, and refuses a message on which they fail.
        let value =
            |of: &Option<Expression>| of.as_ref()?.value(arrival.scope()).ok().map(Json::detached);
        let key = value(&settings.group_by).or_else(|| {
            settings
                .is_group
                .then(|| Json::string(&message.correlation_id))
        });
        let parent = message
            .sequence
            .as_ref()
            .and_then(|sequence| sequence.parent.clone());
        let opening = Opening {
            headers: message.headers.clone().detached(),
            parent: parent.filter(|_| select::is_keyed_by_correlation_id(settings, arrival)),
            expected: value(&settings.expect),
            key,
        };
        (opening, M::State::default())
    }

    #[inline]
    fn prefetch(&self, arrival: &Arrival) {
        arrival.prefetch();
    }

    fn read(&self, arrival: &Arrival) -> Result<M::Part, Refusal> {
        // The engine never applies this part, so the message need not fit the merge.
        if select::is_skipped(&self.0.settings, arrival)? {
            return Ok(M::Part::default());
        }
        let content = self.0.settings.content.as_ref();
        self.0.merge.read(Item { arrival, content })
    }

    fn check(&self, (_, state): &Self::State, part: &M::Part) -> Result<(), Refusal> {
        self.0.merge.check(state, part)
    }

    fn apply(&self, (_, state): &mut Self::State, part: M::Part, position: Position) {
        self.0.merge.apply(state, part, position);
    }

    fn finish(&self, (opening, state): Self::State) -> Self::Output {
        let skipped = self.0.merge.skipped(&state);
        (opening, self.0.merge.finish(state), skipped)
    }
}

pub(super) fn message(release: &Release<String, Closed>, is_group: bool) -> Message {
    let ((opening, body, skipped), gathered) = (&release.body, &release.aggregation);
    let group_id = opening.key.as_ref().filter(|_| is_group).and_then(id_of);
    let id = group_id.unwrap_or_else(|| uuid_text(gathered.id));
    let aggregation = Aggregation {
        missing: (!gathered.missing.is_empty()).then(|| missing(&gathered.missing, opening)),
        skipped: skipped.clone(),
        ..Aggregation::of(gathered, &id, opening.key.as_ref())
    };
    let aggregation = Some(aggregation.to_json());
    let (correlation_id, sequence) = match opening.parent.as_deref() {
        Some(parent) => (Arc::clone(&parent.correlation_id), parent.sequence.clone()),
        None => (id, None),
    };
    Message {
        id: uuid_text(release.id),
        correlation_id,
        sequence,
        headers: opening.headers.clone(),
        body: body.clone(),
        at: gathered.closed_at.or(Some(gathered.last_arrival)),
        aggregation,
        error: None,
        source: None,
    }
}

pub(super) fn sight(group: &OpenGroup) -> Sight {
    let key = group.key::<String>().ok().filter(|key| !key.is_empty());
    let closed = group.body::<Closed>().ok();
    let (opening, body) = closed.map(|(opening, body, _)| (opening, body)).unzip();
    let parts = &group.aggregation.missing;
    // A list of groups lacks the expected values as they were written, and has them as keys.
    let as_keys = parts.iter().filter_map(|part| match part {
        Missing::Index(index) => Some(Json::from(*index)),
        Missing::Value(key) => shown_key(key),
        _ => None,
    });
    Sight {
        key: key.as_deref().and_then(shown_key),
        body,
        missing: Some(opening.map_or_else(|| Json::array(as_keys), |it| missing(parts, &it))),
    }
}

fn missing(parts: &[Missing], opening: &Opening) -> Json {
    let expected = opening.expected.iter().flat_map(Json::elements);
    let written: HashMap<_, _> = expected
        .filter_map(|value| Some((key_of(&value)?, value)))
        .collect();
    Json::array(parts.iter().filter_map(|part| match part {
        Missing::Index(index) => Some(Json::from(*index)),
        // A list that a later message gave is kept only as keys.
        Missing::Value(key) => written.get(key).cloned().or_else(|| shown_key(key)),
        _ => None,
    }))
}
