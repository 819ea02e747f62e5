//! The `dedupe` step: the engine's validator, with an expression for the id.

use std::time::Duration;

use gatherer_actors::{Code, Refusal, Validator};

use super::{
    Arrival, Arrivals, Departures, Forecast, Forecaster, Home, Leaving, Outlet, Passage, Placement,
    Step,
};
use crate::expression::{Expression, key_of_text};
use crate::options::{Setting, Table};

const DEFAULT_TTL: Duration = Duration::from_secs(5 * 60);

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    if !table.has("id") && !table.reading.is_correlated.get() {
        table.warn(
            "the input gives no correlation id, so no message will match an earlier one",
            "set this step's `id`, as in `id = \"body.id\"` or `id = \"sha256(body)\"`",
        );
    }
    if !table.has("id") && table.reading.is_correlated_by_key.get() {
        table.error(
            "with no `id`, records that share a key would be dropped as duplicates",
            "set `id`, as in `id = \"body.id\"`, or `id = \"correlation_id\"` to go by the key"
                .to_owned(),
        );
    }
    let is_durable = (table.peek("durable").and_then(Setting::as_scalar))
        .is_none_or(|durable| durable.as_bool() != Some(false));
    Box::new(Dedupe {
        id: table.read("id", Setting::expression),
        ttl: table.read("ttl", ttl).unwrap_or(DEFAULT_TTL),
        max_entries: (table.read("max_entries", Setting::limit)).unwrap_or(usize::MAX),
        store: table.read("store", |name| store(name, is_durable)),
    })
}

fn ttl(setting: Setting<'_>) -> Option<Duration> {
    (Some(setting.lifetime()?).filter(|ttl| !ttl.is_zero()))
        .or_else(|| setting.must_be("longer than zero"))
}

fn store(setting: Setting<'_>, is_durable: bool) -> Option<String> {
    let name = setting.text()?;
    if name.trim().is_empty() {
        return setting.must_be("a name");
    }
    let mut stores = setting.reading.id_stores.borrow_mut();
    if *stores.entry(name.to_owned()).or_insert(is_durable) != is_durable {
        let cause = format!("the steps that share the store `{name}` must agree on `durable`");
        return setting.error(cause, None);
    }
    Some(name.to_owned())
}

struct Dedupe {
    id: Option<Expression>,
    ttl: Duration,
    max_entries: usize,
    store: Option<String>,
}

fn id(of: Option<&Expression>, arrival: &Arrival) -> Result<String, Refusal> {
    let id = match of {
        Some(of) => of.key(arrival.scope())?,
        None => Some(key_of_text(&arrival.message.correlation_id)),
    };
    id.filter(|id| !id.trim().is_empty()).ok_or_else(|| {
        let of = of.map_or("correlation_id".into(), Expression::to_string);
        Refusal::new(Code::NoMessageId, format!("`{of}` is none or blank"))
    })
}

impl Step for Dedupe {
    fn home(&self) -> Home {
        Home::ByKey(self.id.clone())
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![Outlet::DONE, Outlet::DUPLICATE, Outlet::FAILURE]
    }

    fn passage(&self) -> Passage {
        Passage::Keeps
    }

    fn forecaster(&self) -> Option<Forecaster> {
        Some(Box::new(|arrival| {
            Some(Forecast::Passes(arrival.message.clone()))
        }))
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let of = self.id.clone();
        let mut validator = Validator::new(placement.name, move |arrival: &Arrival| {
            id(of.as_ref(), arrival)
        })
        .ttl(self.ttl)
        .max_entries(self.max_entries);
        if let Some(store) = &self.store {
            validator = validator.store(store);
        }
        if placement.is_replayed {
            validator = validator.own_time(Arrival::own_time);
        }
        if !placement.durable {
            validator = validator.in_memory();
        }
        chain
            .dedupe_outcomes(validator)
            .map(|verdict| match verdict {
                Ok(arrival) => Leaving(Outlet::DONE, arrival.to_message()),
                Err(refused) => Leaving::turned_away(refused),
            })
    }
}
