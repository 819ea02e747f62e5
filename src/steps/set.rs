//! The `set` step: replaces parts of a message.

use super::{
    Arrival, Arrivals, Departures, Forecast, Forecaster, Home, Leaving, Outlet, Passage, Placement,
    Step,
};
use crate::expression::{EvalError, Expression};
use crate::message::Message;
use crate::options::{Setting, Table};

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    let parts = ["body", "correlation_id", "headers"];
    if !parts.iter().any(|part| table.has(part)) {
        let help = format!("give it one of {}", parts.join(", "));
        table.error("this step needs something to set", help);
    }
    if table.has("correlation_id") {
        table.reading.is_correlated.set(true);
        table.reading.is_correlated_by_key.set(false);
    }
    let headers = table
        .read("headers", Setting::entries)
        .into_iter()
        .flatten();
    let headers = headers.filter_map(|header| Some((header.name().into(), header.expression()?)));
    Box::new(Set {
        body: table.read("body", Setting::expression),
        correlation_id: table.read("correlation_id", Setting::expression),
        headers: headers.collect(),
    })
}

#[derive(Clone)]
struct Set {
    body: Option<Expression>,
    correlation_id: Option<Expression>,
    headers: Vec<(String, Expression)>,
}

impl Set {
    fn apply(&self, arrival: &Arrival) -> Result<Message, EvalError> {
        let scope = arrival.scope();
        let mut message = arrival.to_message();
        if let Some(body) = &self.body {
            message.body = body.value(scope)?;
        }
        if let Some(id) = &self.correlation_id {
            let missing = || id.error("a correlation id cannot be none");
            message.correlation_id = id.id(scope)?.ok_or_else(missing)?;
        }
        for (name, value) in &self.headers {
            message.headers = message.headers.with_member(name, value.value(scope)?);
        }
        Ok(message)
    }
}

impl Step for Set {
    fn home(&self) -> Home {
        Home::Anywhere
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![Outlet::DONE, Outlet::FAILURE]
    }

    fn passage(&self) -> Passage {
        match self.body {
            Some(_) => Passage::Passes,
            None => Passage::Keeps,
        }
    }

    fn forecaster(&self) -> Option<Forecaster> {
        let set = self.clone();
        Some(Box::new(move |arrival| {
            Some(Forecast::Passes(set.apply(arrival).ok()?.into()))
        }))
    }

    fn attach(&self, chain: Arrivals, _: &Placement<'_>) -> Departures {
        let set = self.clone();
        chain.map(move |arrival| match set.apply(arrival) {
            Ok(message) => Leaving(Outlet::DONE, message),
            Err(error) => Leaving::failed(arrival.to_message(), error),
        })
    }
}
