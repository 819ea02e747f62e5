//! The `filter` step: passes what meets a condition.

use super::{
    Arrivals, Departures, Forecast, Forecaster, Home, Leaving, Outlet, Passage, Placement, Step,
};
use crate::expression::Expression;
use crate::options::{Setting, Table};

const REJECTED: Outlet = Outlet::off("rejected");

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    let when = table.require("when", Setting::condition);
    Box::new(Filter(when.unwrap_or_default()))
}

struct Filter(Expression);

impl Step for Filter {
    fn home(&self) -> Home {
        Home::Anywhere
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![Outlet::DONE, REJECTED, Outlet::FAILURE]
    }

    fn passage(&self) -> Passage {
        Passage::Keeps
    }

    fn passes_on_errors(&self) -> bool {
        true
    }

    fn forecaster(&self) -> Option<Forecaster> {
        let when = self.0.clone();
        Some(Box::new(move |arrival| {
            let holds = when.holds(arrival.scope()).ok()?;
            holds.then(|| Forecast::Passes(arrival.message.clone()))
        }))
    }

    fn attach(&self, chain: Arrivals, _: &Placement<'_>) -> Departures {
        let when = self.0.clone();
        chain.map(move |arrival| {
            let message = arrival.to_message();
            match when.holds(arrival.scope()) {
                Ok(true) => Leaving(Outlet::DONE, message),
                Ok(false) => Leaving(REJECTED, message),
                Err(error) => Leaving::failed(message, error),
            }
        })
    }
}
