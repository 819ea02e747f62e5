//! The `resequence` step: the engine's resequencer, with expressions for the key and the index.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use gatherer_actors::{
    Aggregator, Code, Missing, OpenGroup, Outcome, Refusal, Release, Resequence,
};
use serde::{Deserialize, Serialize};

use super::refusal::{keyless, no_outlet};
use super::{
    Arrival, Arrivals, Departures, Home, Leaving, Look, Outlet, Passage, Placement, Sight, Step,
    With,
};
use crate::expression::{Expression, id_of, key_of_text};
use crate::message::{Aggregation, Json, Message, uuid_text};
use crate::options::{Setting, Table};

const GAP: Outlet = Outlet::on("gap");

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    if table.has("index") && !table.has("group_by") && !table.reading.is_correlated.get() {
        table.warn(
            "the input gives no correlation id, so each message is a sequence of its own",
            "set this step's `group_by`; for one sequence, `group_by = \"'all'\"`",
        );
    }
    Box::new(Resequencer {
        group_by: table.read("group_by", Setting::expression),
        index: table.read("index", Setting::expression),
        first_index: table.read("first_index", Setting::index).unwrap_or(0),
        timeout: (table.require("timeout", Setting::duration)).unwrap_or_default(),
        eviction: table.read("eviction", Setting::lifetime),
        max_open_groups: table.read("max_open_groups", Setting::limit),
        max_group_bytes: table.read("max_group_bytes", Setting::limit),
    })
}

struct Resequencer {
    group_by: Option<Expression>,
    index: Option<Expression>,
    first_index: u64,
    timeout: Duration,
    eviction: Option<Duration>,
    max_open_groups: Option<usize>,
    max_group_bytes: Option<usize>,
}

/// A key's canonical text, by which it compares, and the way that a message wrote it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WrittenKey(String, Json);

impl From<String> for WrittenKey {
    fn from(canonical: String) -> Self {
        Self(canonical, Json::NULL)
    }
}

impl PartialEq for WrittenKey {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for WrittenKey {}

impl Hash for WrittenKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

type Builder = Aggregator<Resequence<Arrival, WrittenKey>>;

impl Step for Resequencer {
    fn home(&self) -> Home {
        Home::ByKey(self.group_by.clone())
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![
            Outlet::DONE,
            GAP,
            Outlet::LATE,
            Outlet::DUPLICATE,
            Outlet::FAILURE,
        ]
    }

    fn passage(&self) -> Passage {
        Passage::Keeps
    }

    fn look(&self) -> Option<Look> {
        Some(sight)
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let (by, of) = (self.group_by.clone(), self.index.clone());
        let key = move |arrival: &Arrival| key(by.as_ref(), arrival);
        let index = move |arrival: &Arrival| index(of.as_ref(), arrival);
        let resequencer = Builder::try_resequence(placement.name, key, index, self.timeout)
            .first_index(self.first_index)
            .with(self.eviction, Builder::eviction)
            .with(self.max_open_groups, Builder::max_open_groups)
            .with(self.max_group_bytes, Builder::max_group_bytes)
            .when(!placement.durable, Builder::in_memory);
        let passed = |arrival: &Arrival| Leaving(Outlet::DONE, arrival.to_message());
        let departures = chain
            .outcomes(resequencer)
            .try_map(move |outcome| match outcome {
                Outcome::Released(release) if release.partial => {
                    Ok(vec![Leaving(GAP, gap(release))])
                }
                Outcome::Released(run) => Ok(run.body.iter().map(passed).collect()),
                Outcome::Refused(refused) => Ok(vec![Leaving::turned_away(refused)]),
                _ => Err(no_outlet()),
            });
        departures.flat_map(Vec::clone)
    }
}

fn key(by: Option<&Expression>, arrival: &Arrival) -> Result<WrittenKey, Refusal> {
    let Some(by) = by else {
        let id = &arrival.message.correlation_id;
        return Ok(WrittenKey(key_of_text(id), Json::string(id)));
    };
    let canonical = by.key(arrival.scope())?.ok_or_else(|| keyless(by))?;
    Ok(WrittenKey(canonical, by.value(arrival.scope())?.detached()))
}

fn index(of: Option<&Expression>, arrival: &Arrival) -> Result<u64, Refusal> {
    let unexpected = |cause: String| Refusal::new(Code::UnexpectedPart, cause);
    let Some(of) = of else {
        let index = (arrival.message.sequence.as_ref()).and_then(|sequence| sequence.index);
        return index.ok_or_else(|| {
            unexpected("it has no `sequence.index`, and the step no `index`".into())
        });
    };
    let value = of.value(arrival.scope())?;
    value.to_count().ok_or_else(|| {
        let value = value.as_str();
        unexpected(format!(
            "`{of}` is {value:.60}, and an index is a whole number from `first_index`"
        ))
    })
}

fn indexes(missing: &[Missing]) -> Json {
    Json::array(missing.iter().filter_map(|part| match part {
        Missing::Index(index) => Some(Json::from(*index)),
        _ => None,
    }))
}

fn gap(release: &Release<WrittenKey, Vec<Arrival>>) -> Message {
    let (key, gap) = (&release.key.1, &release.aggregation);
    let id = id_of(key).unwrap_or_else(|| uuid_text(gap.id));
    let aggregation = Aggregation {
        missing: Some(indexes(&gap.missing)),
        ..Aggregation::of(gap, &id, Some(key))
    };
    let mut message = Message::with_id(uuid_text(release.id), Json::NULL);
    message.aggregation = Some(aggregation.to_json());
    (message.correlation_id, message.at) = (id, gap.closed_at);
    message
}

fn sight(group: &OpenGroup) -> Sight {
    let bodies = |all: Vec<Arrival>| Json::array(all.iter().map(|it| it.message.body.clone()));
    Sight {
        key: group.key().ok().map(|WrittenKey(_, written)| written),
        body: group.body().ok().map(bodies),
        missing: Some(indexes(&group.aggregation.missing)),
    }
}
