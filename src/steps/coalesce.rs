//! The `coalesce` step: the engine's queue, whose reader merges what is already waiting.

use std::time::Duration;

use gatherer_actors::{CorrelationId, Mergeable, Merged, Queue, Refusal};
use serde::{Deserialize, Serialize};

use super::refusal::{impossible, keyless};
use super::{Arrival, Arrivals, Departures, Leaving, Outlet, Placement, Step};
use crate::expression::{Expression, key_of};
use crate::message::{Aggregation, Json, Kind, Message, uuid_text};
use crate::options::{Setting, Table};

const PRIORITY: &str = "a whole number that fits in 32 bits";

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    Box::new(Coalesce {
        group_by: (table.require("group_by", Setting::expression)).unwrap_or_default(),
        priority: table.read("priority", priority).unwrap_or_default(),
        threshold: (table.read("threshold", Setting::size))
            .unwrap_or(Expression::constant(100.into())),
        enabled: table.read("enabled", Setting::boolean).unwrap_or(true),
        tag_below_percent: table.read("tag_below_percent", percent).unwrap_or(100),
        merge_below_percent: table.read("merge_below_percent", percent).unwrap_or(100),
        pace: table.read("pace", Setting::duration),
    })
}

fn priority(setting: Setting<'_>) -> Option<Expression> {
    let priority = setting.expression()?;
    match priority.as_constant().map(priority_of) {
        Some(None) => setting.must_be(&format!("{PRIORITY}, or an expression")),
        _ => Some(priority),
    }
}

fn priority_of(value: &Json) -> Option<i32> {
    if value.is_null() {
        return Some(0);
    }
    let number = whole(value)?;
    (f64::from(number as i32) == number).then_some(number as i32)
}

fn percent(setting: Setting<'_>) -> Option<u32> {
    let percent = setting.as_scalar().as_ref().and_then(whole);
    (percent.map(|percent| percent.clamp(1.0, 100.0) as u32))
        .or_else(|| setting.must_be("a whole number"))
}

fn whole(value: &Json) -> Option<f64> {
    let number: f64 = value.to_text().trim().parse().ok()?;
    (number.fract() == 0.0).then_some(number)
}

#[derive(Clone)]
struct Coalesce {
    group_by: Expression,
    /// None is 0.
    priority: Expression,
    threshold: Expression,
    enabled: bool,
    tag_below_percent: u32,
    merge_below_percent: u32,
    pace: Option<Duration>,
}

/// What the queue keeps of a message.
#[derive(Clone, Serialize, Deserialize)]
struct Event {
    key: String,
    written_key: Json,
    priority: i32,
    threshold: u64,
    headers: Json,
    values: Vec<Json>,
}

impl Mergeable for Event {
    fn tag(&self) -> CorrelationId {
        CorrelationId::hash(&self.key)
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn count(&self) -> u64 {
        self.values.len() as u64
    }

    fn merges_with(&self, later: &Self) -> bool {
        self.key == later.key
    }

    fn merge(&mut self, later: Self) {
        self.values.extend(later.values);
    }
}

impl Coalesce {
    fn event(&self, arrival: &Arrival) -> Result<Event, Refusal> {
        let (scope, Message { headers, body, .. }) = (arrival.scope(), &*arrival.message);
        let written_key = self.group_by.value(scope)?;
        let key = key_of(&written_key).ok_or_else(|| keyless(&self.group_by))?;
        let (priority, threshold) = (self.priority.value(scope)?, self.threshold.value(scope)?);
        Ok(Event {
            key,
            written_key,
            priority: priority_of(&priority)
                .ok_or_else(|| impossible(&self.priority, &priority, PRIORITY))?,
            threshold: (threshold.to_count().filter(|count| *count > 0)).ok_or_else(|| {
                impossible(&self.threshold, &threshold, "a positive whole number")
            })?,
            headers: headers.clone(),
            values: match body.kind() {
                Kind::Array => body.elements().collect(),
                _ => vec![body.clone()],
            },
        })
    }

    fn queue(&self, placement: &Placement<'_>) -> Queue<Event> {
        let mut queue = Queue::new(placement.name)
            .threshold(|event: &Event| event.threshold)
            .enabled(self.enabled)
            .tag_below_percent(self.tag_below_percent)
            .merge_below_percent(self.merge_below_percent);
        if let Some(pace) = self.pace {
            queue = queue.pace(pace);
        }
        if !placement.durable {
            queue = queue.in_memory();
        }
        queue
    }
}

/// A message that is still for the queue, or is past it.
#[derive(Clone, Serialize, Deserialize)]
enum Progress {
    Queued(Event),
    Left(Leaving),
}

impl Step for Coalesce {
    fn outlets(&self) -> Vec<Outlet> {
        vec![Outlet::DONE, Outlet::FAILURE]
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let step = self.clone();
        chain
            .map(move |arrival| match step.event(arrival) {
                Ok(event) => Progress::Queued(event),
                Err(refusal) => Progress::Left(Leaving::failed(arrival.to_message(), refusal)),
            })
            .branch(
                |progress| match progress {
                    Progress::Queued(event) => Some(event.clone()),
                    Progress::Left(_) => None,
                },
                |events| {
                    (events.coalesce(self.queue(placement)))
                        .map(|merged| Progress::Left(Leaving(Outlet::DONE, message(merged))))
                },
            )
            .flat_map(|progress| match progress {
                Progress::Left(leaving) => Some(leaving.clone()),
                Progress::Queued(_) => None,
            })
    }
}

fn message(merged: &Merged<Event>) -> Message {
    let (event, id) = (&merged.body, uuid_text(merged.id));
    let aggregation = Aggregation::of(&merged.aggregation, &id, Some(&event.written_key));
    Message {
        headers: event.headers.clone(),
        at: merged.aggregation.closed_at,
        aggregation: Some(aggregation.to_json()),
        ..Message::with_id(id.clone(), Json::array(&event.values))
    }
}
